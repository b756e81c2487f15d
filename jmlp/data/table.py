"""The user's data or a term's arrays, checked, on the host."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jmlp import checks, column_names, weights
from jmlp.checks import HostArray
from jmlp.column_names import ColumnNames
from jmlp.data import values
from jmlp.model import Model
from jmlp.params import named_leaves
from jmlp.training import arrays
from jmlp.training.batches import Examples
from jmlp.training.objective import Term


@dataclasses.dataclass(eq=False)
class Table:
    """A pytree of NumPy arrays that share their rows, and hold finite, valid values."""

    arrays: Any  # `Examples`, or the arrays of a term
    dtypes: list[Any]  # of its leaves, on the device
    targets: HostArray | None = None  # y, if the head can take it
    numeric: dict[str, tuple[str, HostArray, HostArray]] = dataclasses.field(default_factory=dict)
    """For `"x"` and for real-valued targets `"y"`: the name in errors, the array, its extremes."""

    def __len__(self) -> int:
        return len(self.arrays[0])

    @property
    def weight(self) -> HostArray | None:
        return self.arrays.weight if isinstance(self.arrays, Examples) else None

    @property
    def row_cells(self) -> int:
        """The numbers in one row."""
        return sum(leaf[0].size for leaf in jax.tree.leaves(self.arrays) if leaf is not self.weight)


def read_examples(
    model: Model,
    x: Any,
    y: Any,
    weight: Any,
    *,
    own_loss: bool,
    columns: ColumnNames | None,
    suffix: str = "",
) -> Table:
    """`x`, `y` and sample weights, with the columns of `x` matched to `columns`."""
    head, x_name, y_name = model.head, f"x{suffix}", f"y{suffix}"
    x = column_names.matched(x_name, x, columns)
    rows, targets = arrays.read_examples(checks.host_array, model, x, y, weight, own_loss, suffix)
    numeric = {"x": (x_name, rows.x, values.finite_extremes(x_name, rows.x))}
    limits = [
        values.finite_extremes(f"{y_name}.{name}".rstrip("."), leaf)
        for name, leaf in named_leaves(rows.y).items()
    ]
    if targets is not None:
        try:
            values.check_targets(y_name, head, targets, np.asarray(y))
        except ValueError:
            if not own_loss:
                raise
            targets = None
    if targets is not None and not head.labels:
        same = targets.size == rows.y.size
        numeric["y"] = (
            y_name,
            targets,
            limits[0] if same else values.finite_extremes(y_name, targets),
        )
    if weight is not None:
        rows = rows._replace(weight=values.normalized_weights(rows.weight))
    for name, array, ends in numeric.values():
        weight = weights.of_rows(rows.weight) if name == x_name else rows.weight
        measured = ends.shape[1] - (model.codes if name == x_name else 0)
        values.refuse_missing_codes(name, array, ends[:, :measured], weight)

    floats = checks.float_dtype()
    dtypes = [rows.x.dtype if rows.x.dtype.itemsize == 1 else floats]  # pixels stay small
    dtypes += [arrays.device_type(each) if own_loss else floats for each in limits]
    return Table(rows, dtypes + [floats] * (rows.weight is not None), targets, numeric)


def read_term(name: str, term: Term, columns: ColumnNames | None) -> Table:
    """A term's arrays."""
    rows = arrays.read_term(checks.host_array, name, term, columns)
    limits = map(values.finite_extremes, arrays.term_array_names(name, term), rows)
    return Table(rows, [np.dtype(arrays.device_type(each)) for each in limits])
