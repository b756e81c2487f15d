"""Sets of a table's rows, and their statistics."""

import functools
from typing import Any

import jax
import numpy as np

from jmlp import scaler, weights
from jmlp.checks import HostArray
from jmlp.data import parts, values
from jmlp.data.table import Table
from jmlp.description import Params
from jmlp.model import Model
from jmlp.training.prepare import Shapes


class Rows:
    """The rows of a table that have these sorted numbers, or with `complement` all others."""

    def __init__(self, table: Table, numbers: Any = (), *, complement: bool = True) -> None:
        self.table, self.numbers, self.complement = table, np.asarray(numbers, np.int32), complement
        self._scalings: dict[Any, Params] = {}

    def __len__(self) -> int:
        return len(self.table) - len(self.numbers) if self.complement else len(self.numbers)

    def at(self, positions: HostArray) -> HostArray:
        """The table's row numbers for these positions in the set."""
        if not self.complement:
            return self.numbers[positions]
        kept_before = self.numbers - np.arange(len(self.numbers), dtype=np.int32)
        return positions + np.searchsorted(kept_before, positions, side="right")

    def index(self) -> HostArray:
        """The table's row numbers. They are not kept, as a bagged ensemble would hold many."""
        if not self.complement:
            return self.numbers
        return np.delete(np.arange(len(self.table), dtype=np.int32), self.numbers)

    def split(self, positions: HostArray) -> tuple["Rows", "Rows"]:
        """The rest, and the rows at these positions. Only a complement is ever split."""
        held_out = np.sort(self.at(positions))
        excluded = np.sort(np.concatenate([self.numbers, held_out]))
        return Rows(self.table, excluded), Rows(self.table, held_out, complement=False)

    def take(self, tree: Any) -> Any:
        """These rows of each array in a pytree."""
        if len(self) == len(self.table):
            return tree
        index = self.index()
        return jax.tree.map(lambda array: parts.take(array, index), tree)

    @functools.cached_property
    def shapes(self) -> Shapes:
        leaves, structure = jax.tree.flatten(self.table.arrays)
        shapes = map(jax.ShapeDtypeStruct, map(np.shape, leaves), self.table.dtypes)
        return Shapes(
            len(self), jax.tree.unflatten(structure, shapes), self.table.targets is not None
        )

    def counted(self) -> HostArray | None:
        """The numbers of the rows that have weight; None if those are all of the table."""
        weight = weights.of_rows(self.table.weight)
        if weight is None or weight.all():
            return None if len(self) == len(self.table) else self.index()
        rows = self.index()
        if not weight[rows].any():
            raise ValueError(
                "sample_weight is zero for every row on one side of the validation split. Drop "
                "the rows of no weight, or pass validation=(x_val, y_val)."
            )
        return rows[np.flatnonzero(weight[rows])]

    def scaling(self, model: Model, only_targets: bool) -> Params:
        """The scaling that these rows call for. The runs of a sweep share it."""
        key = model.head, model.codes, only_targets
        if key not in self._scalings:
            x, y = self.statistics["x"], self.statistics.get("y")
            self._scalings[key] = scaler.learn_scaling(model, x, y, only_targets=only_targets)
        return self._scalings[key]

    @functools.cached_property
    def statistics(self) -> dict[str, scaler.Columns]:
        """Of `"x"`, and of `"y"` if that is real-valued. Raises if floats cannot resolve them."""
        rows, weight, found = self.counted(), weights.of_rows(self.table.weight), {}
        if weight is not None:
            weight = scaler.repeats(weight if rows is None else weight[rows])
        for side, (name, array, limits) in self.table.numeric.items():
            positions = scaler.sample_positions(
                len(array if rows is None else rows), limits.shape[1]
            )
            sample = parts.take(array, positions if rows is None else rows[positions])
            sample = sample.reshape(len(sample), -1)
            found[side] = scaler.summarize(
                sample,
                None if weight is None else weight[positions],
                limits if rows is None else parts.extremes(array, rows),
            )
            if side == "y" and weights.is_per_target(self.table.weight, array.shape[:1]):
                found[side] = scaler.summarize_targets(*self.take((array, self.table.weight)))
            if values.may_round(sample.dtype):
                values.check_precision(name, sample, found[side])
        return found
