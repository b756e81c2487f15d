"""Sample weights: one for each row, or one for each target. The code runs in NumPy and in JAX."""

import math
from typing import Any

from jmlp import checks

Shape = tuple[int, ...]


def read(weight: Any, rows: Shape, target_shape: Shape) -> Any:
    """`weight` with the shape `rows`, or with that of the targets."""
    if weight.shape in (rows, (*rows, 1)):
        return weight.reshape(rows)
    if weight.shape != rows + target_shape:
        other = f", or one a target, {rows + target_shape}" if math.prod(target_shape) > 1 else ""
        raise ValueError(
            f"sample_weight has shape {weight.shape}; it needs one number a row, {rows}{other}."
        )
    return weight


def is_per_target(weight: Any, rows: Shape) -> bool:
    """Whether weights from `read` differ within a row."""
    return weight is not None and weight.ndim > len(rows)


def of_rows(weight: Any, axes: int = 1) -> Any:
    """Each row's weight: the mean of its targets'. Rows take up the first `axes` axes."""
    return weight if weight is None or weight.ndim == axes else weight.mean(axis=-1)


def within_rows(weight: Any) -> Any:
    """Each target's weight divided by its row's mean weight; NaN for a negative one."""
    xp, mean = checks.namespace(weight), weight.mean(axis=-1, keepdims=True)
    return xp.where(weight < 0, float("nan"), weight) / xp.where(mean == 0, 1, mean)


def filled(targets: Any, weight: Any) -> Any:
    """The targets, with 1 in place of each NaN of zero weight. Every head accepts 1."""
    xp = checks.namespace(targets, weight)
    ignored = (weight == 0).reshape(weight.shape + (1,) * (targets.ndim - weight.ndim))
    return xp.where(ignored & xp.isnan(targets), 1, targets)
