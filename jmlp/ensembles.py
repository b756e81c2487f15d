"""`Ensemble`: several networks of one architecture, with the same methods as `Model`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmlp import checks, scaling
from jmlp.description import Description, Params
from jmlp.heads import Head
from jmlp.heads.density import mixture_quantile
from jmlp.model import Model
from jmlp.randomness import key_of, member_seed, seed_of, subkey


class Ensemble(Description):
    """The description of several networks of one architecture. `ensemble` builds it.

    Args:
        member: The architecture of each network.
        size: The number of networks, which is the length of every param's leading axis.

    Raises:
        TypeError: `member` is not a `Model`.

    Examples:
        >>> import jmlp
        >>> single = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> model = jmlp.ensemble(single, 5)
        >>> model.size, model.member == single
        (5, True)
    """

    member: Model
    size: int

    def __post_init__(self) -> None:
        if not isinstance(self.member, Model):
            raise TypeError(f"An ensemble is made of one Model, got {self.member!r}.")
        self._set(size=checks.whole("The number of members", self.size))

    @property
    def features(self) -> int:
        return self.member.features

    @property
    def head(self) -> Head:
        return self.member.head

    @property
    def member_axes(self) -> tuple[int, ...]:
        """The leading axes of every param."""
        return (self.size,)

    def each(self, function: Callable[[Any, Any], Any], params: Any, key: Array | None) -> Any:
        """`function(params, key)` of each member, stacked."""

        def one(own: Any, index: Array) -> Any:
            return function(own, None if key is None else key_of(member_seed(seed_of(key), index)))

        return jax.vmap(one)(params, jnp.arange(self.size))

    def initialize(self, key: Array) -> Params:
        params: Params = self.each(lambda _, key: self.member.initialize(key), None, key)
        return params

    def hidden(self, params: Params, x: Array, key: Array | None = None) -> Array:
        return jnp.asarray(self.each(lambda p, k: self.member.hidden(p, x, k), params, key))

    def forward(self, params: Params, x: Array, key: Array | None = None) -> Array:
        return jnp.asarray(self.each(lambda p, k: self.member.forward(p, x, k), params, key))

    def row_losses(
        self, params: Params, x: Array, y: Array, key: Array | None, weight: Any = None
    ) -> Array:
        each = self.each(lambda p, k: self.member.row_losses(p, x, y, k, weight), params, key)
        return jnp.mean(each, axis=0)

    def predict_each(self, params: Params, x: Array, key: Array | None) -> Array:
        return jnp.asarray(self.each(lambda p, k: self.member.predict(p, x, k), params, key))

    def predict(self, params: Params, x: Array, key: Array | None) -> Array:
        if self.head.defines("decide"):
            return self.head.decide(self.probabilities(params, x, key))
        return jnp.mean(self.predict_each(params, x, key), axis=0)

    def probabilities(self, params: Params, x: Array, key: Array | None) -> Array:
        return jnp.mean(self.each(lambda p, k: self.member.probabilities(p, x, k), params, key), 0)

    def log_prob(self, params: Params, x: Array, y: Array) -> Array:
        each = jax.vmap(lambda own: self.member.log_prob(own, x, y))(params)
        return jax.nn.logsumexp(each, axis=0) - math.log(self.size)

    def quantile(self, params: Params, x: Array, level: float) -> Array:
        each = jax.vmap(lambda own: self.member.quantile(own, x, level))(params)
        if not self.head.defines("cdf"):
            return jnp.mean(each, axis=0)
        outputs = self.forward(params, x)

        def cdf(y: Array) -> Array:
            scaled = jax.vmap(lambda own: scaling.scale(own, "y", y))(params)
            return jnp.mean(jax.vmap(self.head.cdf)(outputs, scaled), axis=0)

        return mixture_quantile(cdf, level, each)

    def variances(self, params: Params, x: Array) -> tuple[Array, Array]:
        noise, _ = jax.vmap(lambda own: self.member.variances(own, x))(params)
        return jnp.mean(noise, axis=0), jnp.var(self.predict_each(params, x, None), axis=0)

    def sample(self, params: Params, x: Array, key: Array) -> Array:
        draws = self.each(lambda p, k: self.member.sample(p, x, k), params, subkey(key, 0))
        chosen = jax.random.randint(subkey(key, 1), x.shape[:-1], 0, self.size)
        chosen = chosen.reshape(1, *chosen.shape, *[1] * len(self.head.target_shape))
        return jnp.take_along_axis(draws, chosen, axis=0)[0]

    def __str__(self) -> str:
        return f"Ensemble of {self.size}, each a {self.member}"

    _repr_pretty_ = Model._repr_pretty_


AnyModel = Model | Ensemble


def ensemble(model: Model, n: int) -> Ensemble:
    """Describes an ensemble of `n` independently trained copies of a model.

    Every function that takes a model takes an ensemble. Its predictive distribution is the equal
    mixture of its members', or their average if the head has no distribution.

    Args:
        model: The architecture of each member.
        n: The number of members.

    Returns:
        The `Ensemble`. Its params have a leading axis over the members.

    Raises:
        TypeError: `model` is not a `Model`. Ensembles do not nest.
        ValueError: `n` is below 1.

    Examples:
        >>> import jax, jmlp
        >>> model = jmlp.ensemble(jmlp.mlp(3, [8], jmlp.heads.Gaussian()), 4)
        >>> jmlp.init(jax.random.key(0), model)["layers"][0]["w"].shape
        (4, 3, 8)

    References:
        Lakshminarayanan, Pritzel and Blundell, *Simple and Scalable Predictive Uncertainty
        Estimation using Deep Ensembles*, 2017.
    """
    return Ensemble(model, n)
