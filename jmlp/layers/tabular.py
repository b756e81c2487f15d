"""Layers that encode a table's columns."""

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
    """Clips its inputs smoothly: `x / sqrt(1 + (x / limit)²)`, nearly the identity close to 0.

    Args:
        limit: The positive bound on the outputs' magnitude.

    Examples:
        >>> import jmlp, numpy as np
        >>> small, large = jmlp.layers.SmoothClip(3.0).apply({}, np.array([0.1, 1000.0]), None)
        >>> print(f"{small:.2f} {large:.2f}")
        0.10 3.00

    References:
        Holzmüller, Grinsztajn and Steinwart, *Better by Default: Strong Pre-Tuned MLPs and Boosted
        Trees on Tabular Data*, 2024.
    """

    limit: float = 3.0

    def __post_init__(self) -> None:
        self._set(limit=checks.number("limit", self.limit, 0))

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        x = jnp.clip(x, -1e6 * self.limit, 1e6 * self.limit)  # so that the square stays finite
        return x * jax.lax.rsqrt(1 + jnp.square(x / self.limit))


class FeatureScale(Layer):
    """Multiplies each input by a learned factor, which starts at 1: `x * (1 + speed * gain)`.

    Args:
        speed: How many times as fast as other params the factors change under Adam.

    Examples:
        >>> import jmlp, numpy as np
        >>> params = {"gain": np.array([0.0, 0.5])}
        >>> jmlp.layers.FeatureScale(speed=6.0).apply(params, np.ones(2), None).tolist()
        [1.0, 4.0]

    References:
        Holzmüller, Grinsztajn and Steinwart, *Better by Default: Strong Pre-Tuned MLPs and Boosted
        Trees on Tabular Data*, 2024.
    """

    speed: float = 6.0

    def __post_init__(self) -> None:
        self._set(speed=checks.number("speed", self.speed, 0))

    def initialize(self, key: Array, inputs: int) -> Params:
        return {"gain": jnp.zeros(inputs)}

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        return x * (1 + self.speed * jnp.asarray(params["gain"]))


class Piecewise(Layer):
    """Appends a piecewise linear encoding of its inputs, which helps a network fit sharp detail.

    Each bin adds a ramp, which rises between two neighbouring edges and is flat elsewhere.
    `params["edges"]`, of shape `(bins + 1, columns)`, is not trained. It starts evenly spaced from
    -2.5 to 2.5, for standardized inputs; `edges_for` gives edges at quantiles.

    Args:
        bins: The number of ramps for each encoded input.
        columns: How many inputs to encode, from the first. By default, all.
        height: How far each ramp rises. It is centred on 0.

    Raises:
        ValueError: `columns` exceeds the number of inputs.

    Examples:
        >>> import jmlp, numpy as np
        >>> params = {"edges": np.array([[0.0], [1.0], [2.0]])}
        >>> jmlp.layers.Piecewise(2, height=1.0).apply(params, np.array([1.25]), None).tolist()
        [1.25, 0.5, -0.25]

    References:
        Gorishniy, Rubachev and Babenko, *On Embeddings for Numerical Features in Tabular Deep
        Learning*, 2022.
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

    It must be the first layer: `fit` then leaves the codes unscaled.

    Args:
        sizes: The number of categories in each of those columns. A column of size `n` takes the
            codes 0 to `n - 1`, and any other value gives NaN.
        width: The length of each vector.

    Raises:
        ValueError: `sizes` is empty, or longer than the number of inputs.

    Examples:
        >>> import jmlp, numpy as np
        >>> params = {"table": np.array([[10.0, 11.0], [20.0, 21.0]])}
        >>> jmlp.layers.Embedding([2], width=2).apply(params, np.array([0.5, 1]), None).tolist()
        [0.5, 20.0, 21.0]

    References:
        Guo and Berkhahn, *Entity Embeddings of Categorical Variables*, 2016.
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
        # Small, so that a category that is rare in training has little effect.
        return {"table": 0.1 * randomness.normal(key, (sum(self.sizes), self.width)).astype(float)}

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        others, codes = jnp.split(x, [x.shape[-1] - len(self.sizes)], axis=-1)
        sizes = np.array(self.sizes, np.int32)
        valid = (codes >= 0) & (codes < sizes) & (codes == jnp.floor(codes))
        ends = np.cumsum(sizes, dtype=np.int32)
        rows = jnp.where(valid, codes.astype(np.int32) + (ends - sizes), ends[-1])
        vectors = jnp.take(params["table"], rows, axis=0, fill_value=np.nan)
        return jnp.concatenate(
            [others, vectors.reshape(*x.shape[:-1], sizes.size * self.width)], -1
        )
