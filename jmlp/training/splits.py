"""Splitting rows into training and validation sets: shuffled, and stratified for labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jmlp import checks
from jmlp.checks import HostArray
from jmlp.ensembles import AnyModel
from jmlp.randomness import Seed, Stream, generator
from jmlp.training.data import Rows, Table

Split = tuple[Rows, Rows | None]


def validation_split(
    seed: Seed, model: AnyModel, table: Table, validation: Any, index: HostArray | None = None
) -> Split:
    """`fit`'s training and validation rows, from the rows in `index` or from all."""
    if validation is None:
        return Rows(table, index), None
    if isinstance(validation, tuple | list):
        if len(validation) != 2:
            raise ValueError("validation must be a fraction or a pair (x_val, y_val).")
        x, y = validation
        held_out = Table(model, x, y, None, own_loss=table.own_loss, suffix="_val")
        if held_out.header != table.header and set(held_out.header) == set(table.header):
            raise ValueError("x_val has the columns of x in another order. Use x_val[x.columns].")
        return Rows(table, index), Rows(held_out)
    share = checks.number("validation", validation, 0, 1)
    strata = _strata(seed, table, index)
    # Rounding the running total shares out the odd rows. Every class keeps a row to train on.
    sizes = np.array([len(stratum) for stratum in strata])
    spare = np.cumsum(np.where(sizes > 1, sizes, 0))
    quotas = np.minimum(np.diff(np.ceil(share * spare - 1e-9), prepend=0), sizes - 1).astype(int)
    if not quotas.any():
        raise ValueError(
            f"validation={share} has no row to hold out of {sizes.sum()}, as each class must keep "
            "one. Pass validation=(x_val, y_val), or none."
        )
    held, kept = zip(*(np.split(s, [q]) for s, q in zip(strata, quotas, strict=True)), strict=True)
    return Rows(table, _join(kept)), Rows(table, _join(held))


def folds(seed: Seed, table: Table, count: int) -> list[tuple[HostArray, HostArray]]:
    """The training and held-out row numbers of each of `count` folds."""
    if count > len(table):
        raise ValueError(f"folds={count} is more than the {len(table)} rows.")
    dealt = np.concatenate(_strata(seed, table, None))
    held = [slice(fold, None, count) for fold in range(count)]
    return [(_join([np.delete(dealt, rows)]), _join([dealt[rows]])) for rows in held]


def _strata(seed: Seed, table: Table, index: HostArray | None) -> list[HostArray]:
    """Row numbers in random order: an array for each class, or one for all."""
    dtype = np.int32 if len(table) < 2**31 else np.int64
    rows: HostArray = np.arange(len(table), dtype=dtype) if index is None else index.astype(dtype)
    generator(seed, Stream.SPLIT).shuffle(rows)
    if not (table.labels and table.has_targets and table.targets[0].size == 1):
        return [rows]
    labels: HostArray = table.targets.reshape(-1)[rows]
    order = np.argsort(labels, kind="stable")
    labels = labels[order]
    return np.split(rows[order], np.flatnonzero(labels[1:] != labels[:-1]) + 1)


def _join(pieces: Sequence[HostArray]) -> HostArray:
    rows = np.concatenate(pieces)
    rows.sort()
    return rows
