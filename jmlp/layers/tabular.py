"""Layers that prepare a table's columns. The clip and scale follow Holzmüller et al. (2024)."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmlp import checks, randomness
from jmlp.checks import HostArray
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


class Piecewise(Layer):
    """Appends `bins` ramps for each of the first `columns` inputs, or for all.

    A ramp rises by `height` between two neighbouring edges and is flat elsewhere, which lets a
    network fit sharp detail (Gorishniy et al. 2022). `params["edges"]`, `(bins + 1, columns)`, do
    not learn. They start where standardized inputs lie; `edges_for` finds better ones.
    """

    bins: int = 16
    columns: int | None = None
    height: float = 0.3
    fixed: ClassVar[tuple[str, ...]] = ("edges",)

    def __post_init__(self) -> None:
        self._set(
            bins=checks.whole("bins", self.bins),
            columns=None if self.columns is None else checks.whole("columns", self.columns),
            height=checks.number("height", self.height, 0),
        )

    def output_width(self, inputs: int) -> int:
        if (self.columns or 0) > inputs:
            raise ValueError(f"{self!r} has only {inputs} inputs.")
        return inputs + self.bins * (self.columns or inputs)

    def initialize(self, key: Array, inputs: int) -> Params:
        edges = jnp.linspace(-2.5, 2.5, self.bins + 1)[:, None]
        return {"edges": jnp.tile(edges, self.columns or inputs)}

    def edges_for(self, x: HostArray) -> HostArray:
        """Edges at quantiles of the rows `x`, as they reach this layer."""

        def of(column: HostArray) -> Any:
            values, counts = np.unique(np.clip(column, -1e30, 1e30), return_counts=True)
            if len(values) <= self.bins + 1:
                return np.pad(values, (0, self.bins + 1 - len(values)), "edge")
            total = np.cumsum(np.sqrt(counts))  # so that one frequent value does not take all bins
            return values[np.searchsorted(total, np.linspace(0, total[-1], self.bins + 1))]

        return np.stack([of(column) for column in x.T[: self.columns]], axis=1)

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        edges = jax.lax.stop_gradient(params["edges"])
        width = jnp.ravel(edges[1:] - edges[:-1])
        middle, slope = jnp.ravel(edges[:-1]) + width / 2, jnp.where(width > 0, 1 / width, 0)
        ramps = jnp.clip((jnp.tile(x[..., : self.columns], self.bins) - middle) * slope, -0.5, 0.5)
        return jnp.concatenate([x, self.height * ramps], axis=-1)


class Embedding(Layer):
    """Replaces the last `len(sizes)` inputs, which are category codes, by learned vectors.

    A column of size n takes the codes 0 to n - 1, and any other value gives NaN. It must be the
    first layer, whose codes `fit` leaves unscaled.
    """

    sizes: Sequence[int]
    width: int = 8

    def __post_init__(self) -> None:
        sizes = tuple(checks.whole("A size", size) for size in np.ravel(self.sizes))
        checks.whole("The number of sizes", len(sizes))
        self._set(sizes=sizes, width=checks.whole("width", self.width))

    @property
    def codes(self) -> int:
        return len(self.sizes)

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
