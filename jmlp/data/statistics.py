"""The statistics of some rows of a table on the host, in bounded memory."""

from typing import NamedTuple

import numpy as np

from jmlp import scaler, weights
from jmlp.checks import HostArray
from jmlp.data import parts, values
from jmlp.training.rows import Rows, Statistics, take


class Numbers(NamedTuple):
    """The inputs of a table, or its real-valued targets."""

    name: str  # in errors
    array: HostArray
    extremes: HostArray  # of all rows


def summarize(numbers: dict[str, Numbers], rows: Rows) -> Statistics:
    """Of the rows that have weight. Raises if the float type cannot resolve a column."""
    index, weight, found = _with_weight(rows), weights.of_rows(rows.table.weight), {}
    if weight is not None:
        weight = scaler.repeats(weight if index is None else weight[index])
    for side, (name, array, limits) in numbers.items():
        positions = scaler.sample_positions(len(array if index is None else index), limits.shape[1])
        sample = take(array, positions if index is None else index[positions])
        sample = sample.reshape(len(sample), -1)
        found[side] = scaler.summarize(
            sample,
            None if weight is None else weight[positions],
            limits if index is None else parts.extremes(array, index),
        )
        if side == "y" and weights.is_per_target(rows.table.weight, array.shape[:1]):
            found[side] = scaler.summarize_targets(*rows.take((array, rows.table.weight)))
        if values.may_round(sample.dtype):
            values.check_precision(name, sample, found[side])
    return found


def require_weight(rows: Rows) -> None:
    """Raises if none of the rows has weight."""
    if rows.table.weight is not None and not rows.take(rows.table.weight).any():
        raise ValueError(
            "sample_weight is zero for every row on one side of the validation split. Drop the "
            "rows of no weight, or pass validation=(x_val, y_val)."
        )


def _with_weight(rows: Rows) -> HostArray | None:
    """The numbers of the rows that have weight; None if those are all of the table."""
    weight = weights.of_rows(rows.table.weight)
    if weight is None or weight.all():
        return None if len(rows) == len(rows.table) else rows.index()
    require_weight(rows)
    index: HostArray = rows.index()
    return index[np.flatnonzero(weight[index])]
