"""Tables, and sets of their rows. The same code runs in NumPy, and in JAX under `train`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jmlp import checks, scaler, weights
from jmlp.description import Params
from jmlp.model import Model
from jmlp.training.batches import Examples

Statistics = dict[str, scaler.Columns]  # of "x", and of "y" if that is real-valued


def take(array: Any, rows: Any) -> Any:
    """`array[rows]`, by the faster `np.take` where that does not first copy the array."""
    on_host = isinstance(array, np.ndarray) and isinstance(rows, np.ndarray)
    quick = on_host and array.flags.c_contiguous and array.flags.aligned
    return array.take(rows, axis=0) if quick else array[rows]


def _summarize(rows: "Rows") -> Statistics:
    table = rows.table
    x, y, weight = jax.lax.stop_gradient(rows.take((table.arrays.x, table.targets, table.weight)))
    found = {"x": scaler.summarize_all(x, weights.of_rows(weight))}
    return (
        found if y is None or table.labels else found | {"y": scaler.summarize_targets(y, weight)}
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """A pytree of arrays that share their rows."""

    arrays: Any  # `Examples`, or the arrays of a term
    targets: Any = None  # y, if the head can take it
    labels: bool = jax.tree.static(default=False)  # whether the targets are such
    dtypes: tuple[Any, ...] = jax.tree.static(default=())  # of the leaves, if others on the device
    summarize: Callable[["Rows"], Statistics] = jax.tree.static(default=_summarize)

    def __len__(self) -> int:
        return len(self.arrays[0])

    @property
    def weight(self) -> Any:
        return self.arrays.weight if isinstance(self.arrays, Examples) else None

    def batch_shapes(self, rows: int) -> Any:
        """The shapes and types of the arrays in a batch of so many rows."""
        leaves, structure = jax.tree.flatten(self.arrays)
        dtypes = list(self.dtypes or (leaf.dtype for leaf in leaves))
        if isinstance(self.arrays, Examples):
            dtypes[0] = checks.float_dtype()
        shapes = ((rows, *leaf.shape[1:]) for leaf in leaves)
        return jax.tree.unflatten(structure, map(jax.ShapeDtypeStruct, shapes, dtypes))


class Rows:
    """The rows of a table that have these sorted numbers, or with `complement` all others."""

    def __init__(self, table: Table, numbers: Any = (), *, complement: bool = True) -> None:
        self.table, self.complement = table, complement
        self.numbers = checks.namespace(numbers).asarray(numbers, np.int32)
        self._scalings: dict[Any, Params] = {}

    def __len__(self) -> int:
        return len(self.table) - len(self.numbers) if self.complement else len(self.numbers)

    def at(self, positions: Any) -> Any:
        """The table's row numbers for these positions in the set."""
        xp = checks.namespace(self.numbers, positions)
        if not self.complement:
            return xp.take(self.numbers, positions)
        kept_before = self.numbers - np.arange(len(self.numbers), dtype=np.int32)
        return positions + xp.searchsorted(kept_before, positions, side="right")

    def index(self) -> Any:
        """The table's row numbers. They are not kept, as a bagged ensemble would hold many."""
        if not self.complement:
            return self.numbers
        every = np.arange(len(self.table), dtype=np.int32)
        if isinstance(self.numbers, jax.Array):
            return jnp.delete(every, self.numbers, assume_unique_indices=True)
        return np.delete(every, self.numbers)

    def split(self, positions: Any) -> tuple["Rows", "Rows"]:
        """The rest, and the rows at these positions. Only a complement is ever split."""
        xp = checks.namespace(self.numbers, positions)
        held_out = xp.sort(self.at(positions))
        excluded = xp.sort(xp.concatenate([self.numbers, held_out]))
        return Rows(self.table, excluded), Rows(self.table, held_out, complement=False)

    def take(self, tree: Any, positions: Any = None) -> Any:
        """From each array of a pytree, these rows or those of them at `positions`."""
        if positions is None and len(self) == len(self.table):
            return tree
        index = self.index() if positions is None else self.at(positions)
        return jax.tree.map(lambda array: take(array, index), tree)

    @functools.cached_property
    def statistics(self) -> Statistics:
        return self.table.summarize(self)

    def scaling(self, model: Model, only_targets: bool) -> Params:
        """The scaling that these rows call for. The runs of a sweep share it."""
        key = model.head, model.codes, only_targets
        if key not in self._scalings:
            x, y = self.statistics["x"], self.statistics.get("y")
            self._scalings[key] = scaler.learn_scaling(model, x, y, only_targets=only_targets)
        return self._scalings[key]
