"""Choosing rows to hold out. The same code runs in NumPy, and in JAX under `train`."""

import math
from typing import Any, NamedTuple

import numpy as np

from jmlp import checks, randomness
from jmlp.randomness import Seed, Stream, branch
from jmlp.training.arrays import Tables
from jmlp.training.batches import DATA
from jmlp.training.rows import Rows, Table


class Split(NamedTuple):
    """The rows that a network trains and validates on."""

    train: dict[str, Rows]
    validation: dict[str, Rows]
    held_out: Any = None  # the row numbers that a validation share took


def split_rows(
    seed: Seed, tables: Tables, share: float | None, *, without: Any = (), held_out: Any = None
) -> Split:
    """The split for a validation `share`, or for the rows `held_out` if a file has fixed those.

    The rows `without` take no part.
    """
    name = set_to_split(tables)
    train = {each: Rows(own, without if each == name else ()) for each, own in tables.train.items()}
    if share is None:
        return Split(train, {} if tables.validation is None else {DATA: Rows(tables.validation)})
    rows = train[name]
    if held_out is None:
        held_out = random_order(seed, rows)[: _held_out_count(share, len(rows))]
    kept, held = rows.split(held_out)
    return Split(train | {name: kept}, ({} if name == DATA else train) | {name: held}, held.numbers)


def set_to_split(tables: Tables) -> str:
    """The set that a validation share is taken from: the data, or else the longest term."""
    sets = tables.train
    return DATA if DATA in sets else max(sorted(sets), key=lambda name: len(sets[name]))


def random_order(seed: Seed, rows: Rows) -> Any:
    """The positions of the rows, shuffled so that each stretch has its share of every label.

    One row of each label comes at the very end, so that holding out a start leaves it to train on.
    """
    count, labels = len(rows), rows.take(stratifying_labels(rows.table))
    xp = checks.namespace(seed, labels)
    order = xp.argsort(randomness.bits(branch(seed, Stream.SPLIT), (count,))).astype(np.int32)
    if labels is None:
        return order
    labels = xp.asarray(labels)[order]
    by_label = xp.argsort(labels, stable=True)
    grouped = labels[by_label]
    first, end = (xp.searchsorted(grouped, grouped, side=side) for side in ("left", "right"))
    rank, size = (xp.arange(count) - first).astype(np.float32), (end - first).astype(np.float32)
    place = xp.where(rank + 1 < size, (rank + 0.5) / size, 1)
    return order[xp.argsort(place[xp.argsort(by_label)], stable=True)]


def stratifying_labels(table: Table) -> Any:
    """One label a row, if the targets are such; else None."""
    single = table.labels and table.targets is not None and table.targets.size == len(table)
    return table.targets.reshape(-1) if single else None


def _held_out_count(share: float, count: int) -> int:
    held = min(math.ceil(share * count - 1e-9), count - 1)
    if held < 1:
        raise ValueError(
            f"validation={share} has no row to hold out of {count}. Pass validation=(x_val, "
            "y_val), or none."
        )
    return held
