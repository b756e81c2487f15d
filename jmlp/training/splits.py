"""Choosing rows to hold out. The same code runs in NumPy, and in JAX under `train`."""

import math
from typing import Any

import numpy as np

from jmlp import checks, randomness
from jmlp.randomness import Seed, Stream, branch
from jmlp.training.batches import DATA


def random_order(seed: Seed, count: int, labels: Any = None) -> Any:
    """The numbers of `count` rows, shuffled so that each stretch has its share of every label.

    One row of each label comes at the very end, so that holding out a start leaves it to train on.
    """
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


def set_to_split(counts: dict[str, int]) -> str:
    """The set that a validation share is taken from: the data, or else the longest term."""
    return DATA if DATA in counts else max(sorted(counts), key=counts.__getitem__)


def held_out_count(share: float, count: int) -> int:
    """How many of `count` rows the option `validation=share` holds out."""
    held = min(math.ceil(share * count - 1e-9), count - 1)
    if held < 1:
        raise ValueError(
            f"validation={share} has no row to hold out of {count}. Pass validation=(x_val, "
            "y_val), or none."
        )
    return held


def stratifying_labels(head: Any, targets: Any) -> Any:
    """One label a row, if the targets are such; else None."""
    single = head.labels and targets is not None and math.prod(targets.shape[1:]) == 1
    return targets.reshape(-1) if single else None
