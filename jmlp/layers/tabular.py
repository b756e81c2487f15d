"""Layers that prepare a table's columns, after RealMLP (Holzmüller et al. 2024)."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmlp import checks, randomness
from jmlp.description import Params
from jmlp.layers.base import Layer


class SmoothClip(Layer):
    """`x / sqrt(1 + (x / limit)²)`: nearly the identity close to 0, and never beyond `limit`."""

    limit: float = 3.0

    def __post_init__(self) -> None:
        self._set(limit=checks.number("limit", self.limit, 0))

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        x = jnp.clip(x, -1e6 * self.limit, 1e6 * self.limit)  # so that the square stays finite
        return x * jax.lax.rsqrt(1 + jnp.square(x / self.limit))


class FeatureScale(Layer):
    """A learned factor for each input, from 1. It learns `speed` times as fast under Adam."""

    speed: float = 6.0

    def __post_init__(self) -> None:
        self._set(speed=checks.number("speed", self.speed, 0))

    def initialize(self, key: Array, inputs: int) -> Params:
        return {"gain": jnp.zeros(inputs)}

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        return x * (1 + self.speed * jnp.asarray(params["gain"]))


class Periodic(Layer):
    """Appends `waves` periodic functions of each of the first `columns` inputs, or of all.

    Frequencies and phases are learned. Frequencies start spread from 0.1 to `highest` cycles a
    unit, the faster waves with smaller amplitudes. This lets a network fit sharp detail.
    """

    waves: int = 8
    columns: int | None = None
    highest: float = 3.0

    def __post_init__(self) -> None:
        self._set(
            waves=checks.whole("waves", self.waves),
            columns=None if self.columns is None else checks.whole("columns", self.columns),
            highest=checks.number("highest", self.highest, 0),
        )

    def output_width(self, inputs: int) -> int:
        if (self.columns or 0) > inputs:
            raise ValueError(f"{self!r} has only {inputs} inputs.")
        return inputs + self.waves * (self.columns or inputs)

    def initialize(self, key: Array, inputs: int) -> Params:
        columns = self.columns or inputs
        jitter, phase = randomness.uniform(key, (2, self.waves * columns)).astype(float)
        octave = (jnp.arange(self.waves * columns) // columns + jitter) / self.waves
        return {"frequency": 0.1 * jnp.exp(octave * math.log(self.highest / 0.1)), "phase": phase}

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        numbers = x[..., : self.columns]
        turns = jnp.tile(numbers, self.waves) * params["frequency"] + params["phase"]
        turns -= jnp.floor(turns) + 0.5
        # Two parabolas, within 0.06 of a sine. XLA's own sine is not vectorized on a CPU.
        wave = 16 * turns * (0.5 - jnp.abs(turns))
        amplitude = np.repeat(np.geomspace(AMP[0], AMP[1], self.waves), numbers.shape[-1])
        return jnp.concatenate([x, wave * amplitude.astype(x.dtype)], axis=-1)


AMP = [0.5, 0.1]


class Embedding(Layer):
    """Replaces the last `len(sizes)` inputs, which are category codes, by learned vectors.

    A column of size n takes the codes 0 to n - 1, and any other value gives NaN. Scaling would
    destroy the codes, so train with `standardize=False`.
    """

    sizes: Sequence[int]
    width: int = 8

    def __post_init__(self) -> None:
        sizes = tuple(checks.whole("A size", size) for size in np.ravel(self.sizes))
        checks.whole("The number of sizes", len(sizes))
        self._set(sizes=sizes, width=checks.whole("width", self.width))

    def output_width(self, inputs: int) -> int:
        if len(self.sizes) > inputs:
            raise ValueError(f"{self!r} has only {inputs} inputs.")
        return inputs + len(self.sizes) * (self.width - 1)

    def initialize(self, key: Array, inputs: int) -> Params:
        # Small, so that a category that training hardly saw says little.
        return {"table": 0.1 * randomness.normal(key, (sum(self.sizes), self.width)).astype(float)}

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        others, codes = jnp.split(x, [x.shape[-1] - len(self.sizes)], axis=-1)
        sizes = np.array(self.sizes, np.int32)
        valid = (codes >= 0) & (codes < sizes) & (codes == jnp.floor(codes))
        rows = jnp.where(valid, codes.astype(np.int32) + (np.cumsum(sizes) - sizes), sizes.sum())
        vectors = jnp.take(params["table"], rows, axis=0, fill_value=np.nan)
        return jnp.concatenate(
            [others, vectors.reshape(*x.shape[:-1], sizes.size * self.width)], -1
        )
