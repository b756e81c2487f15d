"""From a call's arrays to tables. Their structure and shapes are checked here, but no value."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jmlp import checks, column_names, weights
from jmlp.column_names import ColumnNames
from jmlp.model import Model
from jmlp.training.batches import DATA, Examples
from jmlp.training.objective import Term
from jmlp.training.options import Options
from jmlp.training.rows import Table

Read = Callable[[str, Any], Any]  # from a name and a user's value to an array


class Tables(NamedTuple):
    """All the arrays of a call."""

    train: dict[str, Table]  # the data, and each term
    validation: Table | None
    columns: ColumnNames | None


def read_tables(read: Read, model: Model, x: Any, y: Any, options: Options) -> Tables:
    """The data, the terms and any validation rows, with the columns of frames matched by name."""
    columns = (options.params or {}).get("columns") or column_names.names_of(x)
    own_loss, train, validation = options.loss is not None, {}, None
    if x is not None:
        x = column_names.matched_to(options.params, x)
        train[DATA] = _examples(read, model, Examples(x, y, options.sample_weight), own_loss, "")
    train |= {name: _term(read, name, each, columns) for name, each in options.all_terms.items()}
    if given := options.validation_rows:
        x_val = column_names.matched("x_val", given.x, columns)
        y_val = column_names.matched_targets(given.y, y)
        validation = _examples(read, model, given._replace(x=x_val, y=y_val), own_loss, "_val")
    return Tables(train, validation, columns)


def _examples(read: Read, model: Model, given: Examples, own_loss: bool, suffix: str) -> Table:
    x, y, weight, head = read(f"x{suffix}", given.x), given.y, given.weight, model.head
    checks.matrix(f"x{suffix}", x.shape, model.features)

    def rows_of(name: str, value: Any) -> Any:
        return _with_rows(name, read(name, value), f"x{suffix}", len(x))

    if weight is not None:
        weight = rows_of(f"sample_weight{suffix}", weight)
        weight = weights.read(weight, x.shape[:1], head.target_shape)
    if not own_loss:
        if y is None or isinstance(y, dict):
            kind = "None" if y is None else "a dict"
            raise TypeError(f"y{suffix} is {kind}, which only a loss of your own can take.")
        y = head.read_targets(rows_of(f"y{suffix}", y), x.shape[:1])
        if weight is not None and y.dtype.kind == "f":
            y = weights.filled(y, weight)
        return Table(Examples(x, y, weight), y, head.labels)
    y = jax.tree.map_with_path(
        lambda path, leaf: rows_of(f"y{suffix}{jax.tree_util.keystr(path)}", leaf),
        y,
        is_leaf=lambda node: _is_list_of_rows(node, len(x)),
    )
    try:
        targets = head.read_targets(y, x.shape[:1]) if hasattr(y, "shape") else None
    except ValueError:
        targets = None
    return Table(Examples(x, y), targets, head.labels)


def _term(read: Read, name: str, term: Term, columns: ColumnNames | None) -> Table:
    arrays = [
        read(term_array_name(name, i), column_names.matched_if_alike(array, columns))
        for i, array in enumerate(term.arrays)
    ]
    if not arrays[0].ndim or not arrays[0].size:
        raise ValueError(
            f"{term_array_name(name, 0)} has shape {arrays[0].shape}, but needs one or more rows."
        )
    for i, array in enumerate(arrays):
        _with_rows(term_array_name(name, i), array, "its first array", len(arrays[0]))
    return Table(tuple(arrays))


def term_array_name(name: str, number: int) -> str:
    """What errors call one of a term's arrays."""
    return f"terms[{name!r}].arrays[{number}]"


def device_type(array: Any) -> Any:
    """The type in which the user's code gets an array: integers stay so, if they fit in 32 bits."""
    if array.dtype.kind not in "biu":
        return checks.float_dtype()
    fits = isinstance(array, jax.core.Tracer) or -(2**31) < array.min() <= array.max() < 2**31
    return np.dtype(np.int32) if fits else checks.float_dtype()


def _with_rows(name: str, array: Any, other: str, count: int) -> Any:
    if array.shape[:1] != (count,) or not array.size:
        raise ValueError(f"{name} has shape {array.shape}, but {other} has {count} rows.")
    return array


def _is_list_of_rows(node: Any, count: int) -> bool:
    """Whether a list or tuple is one array, and not a pytree of arrays that each have the rows."""
    if type(node) not in (list, tuple):
        return False
    of_arrays = all(not np.isscalar(item) and not isinstance(item, list) for item in node)
    if len(node) != count:
        return not of_arrays
    return isinstance(node, list) or not all(np.shape(item)[:1] == (count,) for item in node)
