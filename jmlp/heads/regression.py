"""Heads that learn a statistic of the target."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jmlp import checks
from jmlp.heads.base import VectorHead

_SAME_LEVEL = 1e-6


class _Statistic(VectorHead):
    """A head whose outputs are its predictions."""

    def error(self, prediction: Array, y: Array) -> Array:
        return self.loss(prediction.reshape(*self._columns(y).shape[:-1], self.width), y)


class _Point(_Statistic):
    d: int | None = None

    def predict(self, outputs: Array) -> Array:
        return self._targets(outputs)


class Mean(_Point):
    """Learns the conditional mean, by squared error averaged over the `d` targets."""

    def loss(self, outputs: Array, y: Array) -> Array:
        return jnp.mean(jnp.square(outputs - self._columns(y)), axis=-1)


class Median(_Point):
    """Learns the conditional median, by absolute error averaged over the `d` targets."""

    def loss(self, outputs: Array, y: Array) -> Array:
        return jnp.mean(jnp.abs(outputs - self._columns(y)), axis=-1)


class Quantile(_Statistic):
    """Learns conditional quantiles, by the mean pinball loss.

    Predictions are `(..., levels)`, or `(..., levels, d)`. They are sorted, so they never cross.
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

    def _sorted(self, outputs: Array) -> Array:
        shape = (*outputs.shape[:-1], len(self.levels), self.d or 1)
        return jnp.sort(outputs.reshape(shape), axis=-2)

    def loss(self, outputs: Array, y: Array) -> Array:
        error = self._columns(y)[..., None, :] - self._sorted(outputs)
        levels = jnp.asarray(self.levels, outputs.dtype)[:, None]
        return jnp.mean(error * (levels - (error < 0)), axis=(-2, -1))

    def predict(self, outputs: Array) -> Array:
        return self._targets(self._sorted(outputs))

    def quantile(self, outputs: Array, level: Any) -> Array:
        match = jnp.abs(jnp.asarray(self.levels) - level) < _SAME_LEVEL
        nearest = self._sorted(outputs)[..., jnp.argmax(match), :]
        return self._targets(jnp.where(match.any(), nearest, jnp.nan))

    def check_quantile(self, level: float) -> None:
        if all(abs(learned - level) >= _SAME_LEVEL for learned in self.levels):
            raise ValueError(
                f"This interval needs the quantile {level:g}, but the head learns {self.levels}. "
                "Choose another level, or add that quantile to the head."
            )
