"""Heads that learn a statistic of the target."""

import abc
import itertools
import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmlp import checks
from jmlp.checks import HostArray
from jmlp.heads.base import VectorHead

_SAME_LEVEL = 1e-6


class _Statistic(VectorHead):
    """A head whose loss depends on its prediction alone."""

    def loss(self, outputs: Array, y: Array) -> Array:
        return self.error(self.predict(outputs), y)

    def weighted_loss(self, outputs: Array, y: Array, weight: Array) -> Array:
        return jnp.mean(weight * self.errors(self.predict(outputs), y), axis=-1)

    def error(self, prediction: Array, y: Array) -> Array:
        return jnp.mean(self.errors(prediction, y), axis=-1)

    @abc.abstractmethod
    def errors(self, prediction: Array, y: Array) -> Array:
        """The loss of each target, `(..., d)`."""


class _Point(_Statistic):
    d: int | None = None

    def predict(self, outputs: Array) -> Array:
        return self._targets(outputs)


class Mean(_Point):
    """Learns the conditional mean. A row's loss is `(prediction - y)²`, averaged over the targets.

    Args:
        d: The number of targets. With None, each row has one, and predictions are `(rows,)`.

    Examples:
        >>> import jmlp, numpy as np
        >>> print(jmlp.heads.Mean(2).loss(np.array([1.0, 3.0]), np.zeros(2)))
        5.0
    """

    def errors(self, prediction: Array, y: Array) -> Array:
        return jnp.square(self._columns(prediction - y))


class Median(_Point):
    """Learns the conditional median. A row's loss is `|prediction - y|`, averaged over the targets.

    Args:
        d: The number of targets. With None, each row has one, and predictions are `(rows,)`.

    Examples:
        >>> import jmlp, numpy as np
        >>> print(jmlp.heads.Median(2).loss(np.array([1.0, 3.0]), np.zeros(2)))
        2.0
    """

    def errors(self, prediction: Array, y: Array) -> Array:
        return jnp.abs(self._columns(prediction - y))


class Quantile(_Statistic):
    """Learns conditional quantiles, which never cross.

    A row's loss is the pinball loss `max(level * e, (level - 1) * e)`, with `e = y - prediction`,
    averaged over levels and targets. The raw outputs are the middle quantile and, through a
    softplus, the gaps between neighbouring quantiles. `jmlp.predict_interval` works where both
    ends are among the levels.

    Args:
        levels: Increasing probabilities, each between 0 and 1.
        d: The number of targets. Predictions are `(rows, levels, d)`, or with None,
            `(rows, levels)`.

    Raises:
        ValueError: `levels` is empty, does not increase or is out of range.

    Examples:
        >>> import jmlp, numpy as np
        >>> head = jmlp.heads.Quantile([0.05, 0.5, 0.95])
        >>> print(head.predict(np.zeros(3, "float32")).round(2))  # those of a standard normal
        [-1.64  0.    1.64]

    References:
        Koenker and Bassett, *Regression Quantiles*, 1978.
    """

    levels: Sequence[float]
    d: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        levels = tuple(checks.number("A level", level, 0, 1) for level in np.ravel(self.levels))
        if not levels or any(a >= b for a, b in itertools.pairwise(levels)):
            raise ValueError(f"levels must be one or more increasing numbers, got {levels}.")
        self._set(levels=levels)

    @property
    def width(self) -> int:
        return len(self.levels) * super().width

    @property
    def spread_outputs(self) -> HostArray:
        count = len(self.levels)
        return np.repeat(np.arange(count) != count // 2, self.d or 1)

    def _quantiles(self, outputs: Array) -> Array:
        """`(..., levels, d)`. Sorting raw outputs instead would give the loss local minima."""
        raw = outputs.reshape(*outputs.shape[:-1], len(self.levels), self.d or 1)
        normal = [NormalDist().inv_cdf(level) for level in self.levels]
        middle = len(normal) // 2
        below, centre, above = jnp.split(raw, [middle, middle + 1], axis=-2)
        # Outputs of zero give the quantiles of a standard normal.
        unit = (np.diff(normal)[:, None] / math.log(2)).astype(raw.dtype)
        gaps = jax.nn.softplus(jnp.concatenate([below, above], axis=-2)) * unit
        rises = jnp.cumulative_sum(gaps, axis=-2, include_initial=True)
        return centre + normal[middle] + (rises - rises[..., middle, None, :])

    def predict(self, outputs: Array) -> Array:
        return self._targets(self._quantiles(outputs))

    def errors(self, prediction: Array, y: Array) -> Array:
        error = self._columns(y)[..., None, :] - self._columns(prediction)
        levels = jnp.asarray(self.levels, error.dtype)[:, None]
        return jnp.mean(error * (levels - (error < 0)), axis=-2)

    def quantile(self, outputs: Array, level: Any) -> Array:
        match = jnp.abs(jnp.asarray(self.levels) - level) < _SAME_LEVEL
        nearest = self._quantiles(outputs)[..., jnp.argmax(match), :]
        return self._targets(jnp.where(match.any(), nearest, jnp.nan))

    def check_quantile(self, level: float) -> None:
        if all(abs(learned - level) >= _SAME_LEVEL for learned in self.levels):
            raise ValueError(
                f"This interval needs the quantile {level:g}, but the head learns {self.levels}. "
                "Choose another level, or add that quantile to the head."
            )
