"""Going through a large array a part at a time, so that nothing copies the whole of it."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jmlp import host, scaler
from jmlp.checks import HostArray
from jmlp.training.rows import take

T = TypeVar("T")

_PART_CELLS = 2**20


def each_part(
    function: Callable[[slice, HostArray], T], array: HostArray, rows: HostArray | None = None
) -> list[T]:
    """`function(span, part)` over the given rows, or all, in parts of bounded size."""
    size, count = max(1, _PART_CELLS // array[0].size), len(array if rows is None else rows)

    def one(start: int) -> T:
        span = slice(start, min(count, start + size))
        return function(span, take(array, span if rows is None else rows[span]))

    return host.in_parallel(one, range(0, count, size))


def extremes(array: HostArray, rows: HostArray | None = None) -> HostArray:
    """`scaler.extremes` of the given rows, or of all."""
    found = each_part(lambda _, part: scaler.extremes(part.reshape(len(part), -1)), array, rows)
    return scaler.extremes(np.concatenate(found)) if len(found) > 1 else found[0]  # type: ignore[no-any-return]


def first_refused(array: HostArray, accepts: Callable[[HostArray], Any]) -> tuple[int, ...]:
    """The index of the first element that `accepts` turns down; empty if there is none."""

    def first(span: slice, part: HostArray) -> tuple[int, ...]:
        accepted = accepts(part)
        if accepted is None or accepted.all():
            return ()
        row, *rest = map(int, np.argwhere(~np.asarray(accepted))[0])
        return (span.start + row, *rest)

    return next(filter(None, each_part(first, array)), ())
