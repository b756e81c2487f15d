"""The names of a frame's columns, which params keep so that later frames are matched to them."""

import dataclasses
import reprlib
from typing import Any

import jax

from jmlp import checks


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class ColumnNames:
    """`params["columns"]`. It has no leaves, so transformations and optimizers ignore it."""

    names: tuple[str, ...]


def entry(names: ColumnNames | None) -> dict[str, ColumnNames]:
    """The entry of the params that holds these names, if there are any."""
    return {"columns": names} if names else {}


def names_of(table: Any) -> ColumnNames | None:
    """The names in a pandas, polars or Arrow table, or in a pandas row; None if it has none."""
    labels = getattr(table, "column_names", None) if hasattr(table, "schema") else None
    if labels is None:
        is_row = hasattr(table, "iloc") and table.ndim == 1
        labels = table.index if is_row else getattr(table, "columns", ())
    names = tuple(map(str, labels))
    return None if names in _numbered(len(names)) else ColumnNames(names)


def _numbered(count: int) -> list[tuple[str, ...]]:
    """The labels that pandas and polars give to columns without names."""
    return [tuple(f"{prefix}{i}" for i in range(count)) for prefix in ("", "column_")]


def matched(name: str, table: Any, expected: ColumnNames | None) -> Any:
    """`table` with its columns in the expected order. Columns without names count by position."""
    found = names_of(table)
    if found is None or found == expected:
        return table
    if expected is None:
        if set(found.names) in map(set, _numbered(len(found.names))):
            raise ValueError(
                f"{name} has numbered columns out of order: {reprlib.repr(found.names)}. Sort "
                f"them, or pass {name}.to_numpy() to take them by position."
            )
        return table
    position = {column: i for i, column in enumerate(found.names)}
    lacking = [column for column in expected.names if column not in position]
    unknown = sorted(position.keys() - set(expected.names))
    if lacking or unknown or not len(position) == len(found.names) == len(expected.names):
        raise ValueError(
            f"{name} must have the columns of the training rows, each once. It lacks "
            f"{reprlib.repr(lacking)}, and has {reprlib.repr(unknown)} besides. Select or rename "
            f"them, or pass {name}.to_numpy() to take them by position."
        )
    return checks.host_array(name, table)[..., [position[column] for column in expected.names]]


def matched_targets(y_val: Any, y: Any) -> Any:
    """Validation targets in the order of `y`'s columns. A series is returned unchanged."""
    frames = hasattr(y_val, "columns") and hasattr(y, "columns")
    return matched("y_val", y_val, names_of(y)) if frames else y_val


def matched_if_alike(table: Any, expected: ColumnNames | None) -> Any:
    """Reorders a frame that has exactly the expected columns. Anything else is unchanged."""
    found = names_of(table) if hasattr(table, "columns") else None
    alike = found and expected and sorted(found.names) == sorted(expected.names)
    return matched("A term's frame", table, expected) if alike else table


def matched_to(params: Any, x: Any) -> Any:
    """The inputs `x`, matched to the columns that `params` were trained on."""
    if not hasattr(x, "columns") and not hasattr(x, "iloc"):
        return x
    return matched("x", x, params.get("columns") if isinstance(params, dict) else None)
