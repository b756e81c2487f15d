"""A call's tables on the host, with every value checked."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jmlp import checks, weights
from jmlp.data import statistics, values
from jmlp.data.statistics import Numbers
from jmlp.model import Model
from jmlp.params import named_leaves
from jmlp.training import arrays
from jmlp.training.arrays import Tables
from jmlp.training.batches import DATA
from jmlp.training.options import Options
from jmlp.training.rows import Table


def checked_tables(model: Model, x: Any, y: Any, options: Options) -> Tables:
    """The data, the terms and any validation rows, if they hold finite, valid values."""
    train, validation, columns = arrays.read_tables(checks.host_array, model, x, y, options)
    own_loss = options.loss is not None
    train = {
        name: _examples(model, table, y, own_loss, "") if name == DATA else _term(name, table)
        for name, table in train.items()
    }
    if validation is not None and (given := options.validation_rows):
        validation = _examples(model, validation, given.y, own_loss, "_val")
    return Tables(train, validation, columns)


def _examples(model: Model, table: Table, given_y: Any, own_loss: bool, suffix: str) -> Table:
    rows, targets, x_name, y_name = table.arrays, table.targets, f"x{suffix}", f"y{suffix}"
    numbers = {"x": Numbers(x_name, rows.x, values.finite_extremes(x_name, rows.x))}
    limits = [
        values.finite_extremes(f"{y_name}.{name}".rstrip("."), leaf)
        for name, leaf in named_leaves(rows.y).items()
    ]
    if targets is not None:
        try:
            values.check_targets(y_name, model.head, targets, np.asarray(given_y))
        except ValueError:
            if not own_loss:
                raise
            targets = None
    if targets is not None and not table.labels:
        ends = limits[0] if targets.size == rows.y.size else values.finite_extremes(y_name, targets)
        numbers["y"] = Numbers(y_name, targets, ends)
    if rows.weight is not None:
        rows = rows._replace(
            weight=values.normalized_weights(f"sample_weight{suffix}", rows.weight)
        )
    for side, (name, array, ends) in numbers.items():
        weight = weights.of_rows(rows.weight) if side == "x" else rows.weight
        measured = ends.shape[1] - (model.codes if side == "x" else 0)
        values.refuse_missing_codes(name, array, ends[:, :measured], weight)

    floats = checks.float_dtype()
    dtypes = [rows.x.dtype if rows.x.dtype.itemsize == 1 else floats]  # pixels stay small
    dtypes += [arrays.device_type(each) if own_loss else floats for each in limits]
    dtypes += [floats] * (rows.weight is not None)
    summarize = functools.partial(statistics.summarize, numbers)
    return Table(rows, targets, table.labels, tuple(dtypes), summarize)


def _term(name: str, table: Table) -> Table:
    limits = (
        values.finite_extremes(arrays.term_array_name(name, i), array)
        for i, array in enumerate(table.arrays)
    )
    return dataclasses.replace(table, dtypes=tuple(map(arrays.device_type, limits)))
