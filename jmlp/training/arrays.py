"""The form of a run's arrays: their structure, shapes and types. No value is checked here."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jmlp import checks, weights
from jmlp.column_names import ColumnNames, matched_if_alike
from jmlp.model import Model
from jmlp.training.batches import Examples
from jmlp.training.objective import Term

Read = Callable[[str, Any], Any]  # from a name and a user's value to an array


def read_examples(
    read: Read, model: Model, x: Any, y: Any, weight: Any, own_loss: bool, suffix: str = ""
) -> tuple[Examples, Any]:
    """The arrays, and `y` as the head's targets. Those are None if the head cannot take it."""
    x = read(f"x{suffix}", x)
    checks.matrix(f"x{suffix}", x.shape, model.features)

    def rows_of(name: str, value: Any) -> Any:
        return _with_rows(name, read(name, value), f"x{suffix}", len(x))

    if weight is not None:
        weight = weights.read(
            rows_of("sample_weight", weight), x.shape[:1], model.head.target_shape
        )
    if not own_loss:
        if y is None or isinstance(y, dict):
            kind = "None" if y is None else "a dict"
            raise TypeError(f"y{suffix} is {kind}, which only a loss of your own can take.")
        y = model.head.read_targets(rows_of(f"y{suffix}", y), x.shape[:1])
        if weight is not None and y.dtype.kind == "f":
            y = weights.filled(y, weight)
        return Examples(x, y, weight), y
    y = jax.tree.map_with_path(
        lambda path, leaf: rows_of(f"y{suffix}{jax.tree_util.keystr(path)}", leaf),
        y,
        is_leaf=lambda node: _is_list_of_rows(node, len(x)),
    )
    try:
        targets = model.head.read_targets(y, x.shape[:1]) if hasattr(y, "shape") else None
    except ValueError:
        targets = None
    return Examples(x, y, weight), targets


def read_term(read: Read, name: str, term: Term, columns: ColumnNames | None) -> tuple[Any, ...]:
    """A term's arrays. A frame of the network's inputs is matched to their `columns`."""
    names = term_array_names(name, term)
    arrays = [
        read(own, matched_if_alike(array, columns))
        for own, array in zip(names, term.arrays, strict=True)
    ]
    if not arrays[0].ndim or not arrays[0].size:
        raise ValueError(f"{names[0]} has shape {arrays[0].shape}, but needs one or more rows.")
    return tuple(
        _with_rows(own, array, "its first array", len(arrays[0]))
        for own, array in zip(names, arrays, strict=True)
    )


def term_array_names(name: str, term: Term) -> list[str]:
    """What errors call a term's arrays."""
    return [f"terms[{name!r}].arrays[{i}]" for i in range(len(term.arrays))]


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
