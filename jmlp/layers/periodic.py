"""Layers of sines, for signals with fine detail, which other networks are slow to learn."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jmlp import checks, randomness
from jmlp.description import Params
from jmlp.layers.base import Units


class Fourier(Units):
    """Random Fourier features (Tancik et al. 2020): `sin(x @ f)` and `cos(x @ f)`, `width` in all.

    The frequencies `f` are normal with deviation `scale`, in radians for each unit of the
    standardized input. They do not learn.
    """

    scale: float = 1.0
    fixed: ClassVar[tuple[str, ...]] = ("frequencies",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(scale=checks.number("scale", self.scale, 0))
        if self.width % 2:
            raise ValueError(f"width must be even, for a sine and a cosine each; got {self.width}.")

    def initialize(self, key: Array, inputs: int) -> Params:
        unit = randomness.normal(key, (inputs, self.width // 2)).astype(float)
        return {"frequencies": self.scale * unit}

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        angles = jnp.dot(x, jax.lax.stop_gradient(params["frequencies"]))
        return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)


class Sine(Units):
    """`sin(frequency * (x @ w + b))`, with SIREN's initialization (Sitzmann et al. 2020).

    As a network's first layer, `w` starts uniform within `1 / inputs`, so that `frequency` sets the
    detail. Later layers start within `sqrt(6 / inputs) / frequency`.
    """

    frequency: float = 30.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(frequency=checks.number("frequency", self.frequency, 0))

    @property
    def gain(self) -> float:
        return self.frequency

    def initialize(self, key: Array, inputs: int) -> Params:
        return self._uniform(key, inputs, math.sqrt(6 / inputs) / self.frequency)

    def initialize_first(self, key: Array, inputs: int) -> Params:
        return self._uniform(key, inputs, 1 / inputs)

    def _uniform(self, key: Array, inputs: int, bound: float) -> Params:
        unit = 2 * randomness.uniform(key, (inputs + 1, self.width)).astype(float) - 1
        return {"w": bound * unit[1:], "b": math.pi / self.frequency * unit[0]}  # any phase

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        return self.frequency * (jnp.dot(x, params["w"]) + jnp.asarray(params["b"]))

    def activate(self, params: Params, z: Array) -> Array:
        return jnp.sin(z)
