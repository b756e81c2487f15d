"""Heads that learn a density over real targets."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from jax.scipy.stats import norm

from jmlp import checks
from jmlp.checks import HostArray
from jmlp.heads.base import VectorHead

# The least standard deviation, in scaled units. It stops a collapse onto repeated targets.
SCALE_FLOOR = 1e-3


class _Density(VectorHead):
    def loss(self, outputs: Array, y: Array) -> Array:
        return -self.log_prob(outputs, y)

    def log_prob(self, outputs: Array, y: Array) -> Array:
        return -self.weighted_loss(outputs, y, jnp.ones((), outputs.dtype))


class Independent(_Density):
    """A head whose `d` targets are independent, given the inputs."""

    d: int | None = None
    parts_per_target: ClassVar[int] = 1  # blocks of `d` raw outputs; the second is the spread's

    @property
    def width(self) -> int:
        return self.parts_per_target * super().width

    @property
    def spread_outputs(self) -> HostArray | None:
        is_spread = np.arange(self.parts_per_target) == 1
        return np.repeat(is_spread, self.d or 1) if is_spread.any() else None

    @abc.abstractmethod
    def log_probs(self, outputs: Array, y: Array) -> Array:
        """The log density or log probability of each target, both `(..., d)`."""

    def weighted_loss(self, outputs: Array, y: Array, weight: Array) -> Array:
        return -jnp.sum(weight * self.log_probs(outputs, self._columns(y)), axis=-1)


def _normals(outputs: Array) -> tuple[Array, Array]:
    mean, raw = jnp.split(outputs, 2, axis=-1)
    return mean, jax.nn.softplus(raw) + SCALE_FLOOR


class Gaussian(Independent):
    """Learns a normal distribution for each of `d` independent targets, and predicts its mean.

    The raw outputs are the means and, through a softplus, the standard deviations. Those stay
    above 0.001 in scaled units, so that the density cannot collapse onto repeated targets.

    Its loss is the negative log-likelihood. It supports `log_prob`, `predict_interval`,
    `predict_variance` and `sample`.

    Args:
        d: The number of targets. With None, each row has one, and predictions are `(rows,)`.

    Examples:
        >>> import jmlp, numpy as np
        >>> head, outputs = jmlp.heads.Gaussian(), np.array([2.0, 10.0])
        >>> print(f"{head.predict(outputs):.1f} ± {head.variance(outputs) ** 0.5:.1f}")
        2.0 ± 10.0

    References:
        Nix and Weigend, *Estimating the Mean and Variance of the Target Probability
        Distribution*, 1994.
    """

    parts_per_target = 2

    def predict(self, outputs: Array) -> Array:
        return self._targets(_normals(outputs)[0])

    def variance(self, outputs: Array) -> Array:
        return self._targets(_normals(outputs)[1] ** 2)

    def log_probs(self, outputs: Array, y: Array) -> Array:
        return norm.logpdf(y, *_normals(outputs))

    def cdf(self, outputs: Array, y: Array) -> Array:
        return self._targets(norm.cdf(self._columns(y), *_normals(outputs)))

    def quantile(self, outputs: Array, level: Any) -> Array:
        mean, scale = _normals(outputs)
        return self._targets(mean + scale * ndtri(level))

    def sample(self, key: Array, outputs: Array) -> Array:
        mean, scale = _normals(outputs)
        return self._targets(mean + scale * jax.random.normal(key, mean.shape, mean.dtype))


class Mixture(_Density):
    """A mixture density network, for targets with several modes. It predicts the mixture's mean.

    The density is `sum_k(weight[k] * normal(y; mean[k], deviation[k]))`, with a diagonal
    covariance in each component. Standard deviations stay above 0.001 in scaled units. Targets of
    weight 0 are marginalized out.

    Its loss is the negative log-likelihood. It supports `log_prob`, `predict_interval`,
    `predict_variance` and `sample`.

    Args:
        components: The number of Gaussians.
        d: The number of targets. With None, each row has one, and predictions are `(rows,)`.

    Examples:
        >>> import jmlp, numpy as np
        >>> log_weights, means, deviations = jmlp.heads.Mixture(3, d=2).parts(np.zeros(15))
        >>> log_weights.shape, means.shape
        ((3,), (3, 2))

    References:
        Bishop, *Mixture Density Networks*, 1994.
    """

    components: int
    d: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(components=checks.whole("components", self.components))

    @property
    def width(self) -> int:
        return self.components * (1 + 2 * super().width)

    @property
    def spread_outputs(self) -> HostArray:
        each = np.tile(np.repeat([False, True], self.d or 1), self.components)
        return np.pad(each, (self.components, 0))

    def parts(self, outputs: Array) -> tuple[Array, Array, Array]:
        """Log weights `(..., components)`, and means and scales `(..., components, d)`."""
        logits, rest = jnp.split(outputs, [self.components], axis=-1)
        return jax.nn.log_softmax(logits), *_normals(rest.reshape(*logits.shape, 2 * (self.d or 1)))

    def _average(self, log_weights: Array, values: Array) -> Array:
        # On a CPU, XLA's reduction over so short an axis takes longer than all the rest.
        parts = jnp.unstack(jnp.exp(log_weights)[..., None] * values, axis=-2)
        return self._targets(functools.reduce(jnp.add, parts))

    def predict(self, outputs: Array) -> Array:
        log_weights, mean, _ = self.parts(outputs)
        return self._average(log_weights, mean)

    def variance(self, outputs: Array) -> Array:
        log_weights, mean, scale = self.parts(outputs)
        offset = mean - self._columns(self.predict(outputs))[..., None, :]
        return self._average(log_weights, scale**2 + offset**2)

    def weighted_loss(self, outputs: Array, y: Array, weight: Array) -> Array:
        # Weights of 0 and 1 give the marginal density of the targets of weight 1.
        log_weights, mean, scale = self.parts(outputs)
        weight = jnp.atleast_1d(weight)
        largest = weight.max(axis=-1)
        each = norm.logpdf(self._columns(y)[..., None, :], mean, scale)
        each *= (weight / jnp.where(largest > 0, largest, 1)[..., None])[..., None, :]
        return -largest * jax.nn.logsumexp(log_weights + jnp.sum(each, axis=-1), axis=-1)

    def cdf(self, outputs: Array, y: Array) -> Array:
        log_weights, mean, scale = self.parts(outputs)
        return self._average(log_weights, norm.cdf(self._columns(y)[..., None, :], mean, scale))

    def quantile(self, outputs: Array, level: Any) -> Array:
        _, mean, scale = self.parts(outputs)
        each = self._targets(jnp.moveaxis(mean + scale * ndtri(level), -2, 0))
        return mixture_quantile(lambda y: self.cdf(outputs, y), level, each)

    def sample(self, key: Array, outputs: Array) -> Array:
        log_weights, mean, scale = self.parts(outputs)
        choice_key, noise_key = jax.random.split(key)
        chosen = jax.random.categorical(choice_key, log_weights)[..., None, None]
        draws = mean + scale * jax.random.normal(noise_key, mean.shape, mean.dtype)
        return self._targets(jnp.take_along_axis(draws, chosen, axis=-2)[..., 0, :])


def mixture_quantile(cdf: Callable[[Array], Array], level: Any, each: Array) -> Array:
    """Solves `cdf(y) = level` between the least and greatest of `each`, stacked on axis 0."""
    low, high = jax.lax.stop_gradient((each.min(axis=0), each.max(axis=0)))
    floats = np.finfo(np.promote_types(low.dtype, np.float32))

    def bisect(excess: Callable[[Array], Array], _: Array) -> Array:
        def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bounds[0] + bounds[1]) / 2
            below = excess(middle) < 0
            return jnp.where(below, middle, bounds[0]), jnp.where(below, bounds[1], middle)

        root: Array = jax.lax.fori_loop(0, floats.bits, halve, (low, high))[1]
        return root

    def divide_by_density(linear: Callable[[Array], Array], y: Array) -> Array:
        return y / jnp.maximum(linear(jnp.ones_like(y)), float(floats.tiny) ** 0.5)

    # Bisection has no useful derivative; the implicit function theorem gives the true one.
    root: Array = jax.lax.custom_root(lambda y: cdf(y) - level, low, bisect, divide_by_density)
    return root
