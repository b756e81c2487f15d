"""Layers of sines, for high frequencies, which ordinary networks learn slowly."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jmlp import checks, randomness
from jmlp.description import Params
from jmlp.layers.base import Units


class Fourier(Units):
    """Random Fourier features: `sin(x @ f)` and `cos(x @ f)`, side by side.

    The frequencies `f` are drawn from a normal distribution, and are not trained.

    Args:
        width: The number of outputs, half of them sines. It must be even.
        scale: The standard deviation of `f`, in radians per unit of the standardized input.

    Raises:
        ValueError: `width` is odd, or `scale` is not positive.

    Examples:
        >>> import jmlp, numpy as np
        >>> params = {"frequencies": np.array([[np.pi / 6]])}
        >>> sine, cosine = jmlp.layers.Fourier(2).apply(params, np.ones(1), None)
        >>> print(f"{sine:.2f} {cosine:.2f}")
        0.50 0.87

    References:
        Tancik et al., *Fourier Features Let Networks Learn High Frequency Functions in Low
        Dimensional Domains*, 2020.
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
    """A SIREN layer: `sin(frequency * (x @ w + b))`.

    In a network's first layer, `w` starts uniform within `1 / inputs`, so that `frequency` sets
    the level of detail. In later layers it starts within `sqrt(6 / inputs) / frequency`.

    Args:
        width: The number of units.
        frequency: A positive factor. The default learning rate is divided by it.

    Examples:
        >>> import jmlp
        >>> jmlp.Model(2, [jmlp.layers.Sine(128)] * 3, jmlp.heads.Mean(3)).widths  # pixel to colour
        [2, 128, 128, 128, 3]

    References:
        Sitzmann, Martel, Bergman, Lindell and Wetzstein, *Implicit Neural Representations with
        Periodic Activation Functions*, 2020.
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
