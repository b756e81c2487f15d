"""Heads for counts, for positive amounts and for heavy tails."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats

from jmlp.heads.base import TargetScaling
from jmlp.heads.density import SCALE_FLOOR, Independent, mixture_quantile

_LEAST_VARIATION = 0.01  # a smaller coefficient of variation loses precision in float32


class Poisson(Independent):
    """Learns a Poisson distribution for each of `d` counts, and predicts its rate, `exp(outputs)`.

    Targets are at least 0, and are not scaled. They need not be integers, so you can fit counts
    per unit of exposure, with the exposure as `sample_weight`.

    Its loss is the negative log-likelihood. It supports `log_prob`, `predict_interval`,
    `predict_variance` and `sample`.

    Args:
        d: The number of targets. With None, each row has one, and predictions are `(rows,)`.

    Examples:
        >>> import jmlp, numpy as np
        >>> print(f"{jmlp.heads.Poisson().predict(np.log([4.0])):.1f}")
        4.0

    References:
        Nelder and Wedderburn, *Generalized Linear Models*, 1972.
    """

    @property
    def target_scaling(self) -> TargetScaling:
        return "none"

    def output_shift(self, mean: Any) -> Any:
        xp = mean.__array_namespace__()
        return xp.log(xp.maximum(mean, 1e-6))

    def accepts(self, y: Any) -> Any:
        return y >= 0

    @property
    def valid_targets(self) -> str:
        return "counts of at least 0"

    def predict(self, outputs: Array) -> Array:
        return self._targets(jnp.exp(outputs))

    def variance(self, outputs: Array) -> Array:
        return self.predict(outputs)

    def log_probs(self, outputs: Array, y: Array) -> Array:
        # Expanded around rate = y, since the usual three terms cancel in float32 for large counts.
        size = jnp.maximum(y, 1)
        excess = outputs - jnp.log(size)
        stirling = -jnp.log(2 * np.pi * size) / 2 - 1 / (12 * size) + 1 / (360 * size**3)
        at_size = jnp.where(y < 30, y * jnp.log(size) - size - special.gammaln(y + 1), stirling)
        return at_size + y * excess - size * jnp.expm1(excess)

    def cdf(self, outputs: Array, y: Array) -> Array:
        below = special.gammaincc(jnp.floor(jnp.maximum(y, 0)) + 1, self.predict(outputs))
        return jnp.where(y < 0, 0, below)

    def quantile(self, outputs: Array, level: Any) -> Array:
        outputs = jax.lax.stop_gradient(outputs)  # an integer quantile has no gradient
        bounds = _cantelli(self.predict(outputs), self.variance(outputs), level)
        return jnp.round(mixture_quantile(lambda y: self.cdf(outputs, y), level, bounds))

    def sample(self, key: Array, outputs: Array) -> Array:
        draws = jax.random.poisson(key, jnp.exp(jnp.nan_to_num(outputs)))
        return self._targets(draws + 0 * outputs)  # NaN stays NaN


class Gamma(Independent):
    """Learns a gamma distribution for each of `d` positive targets, and predicts its mean.

    The raw outputs are the logarithms of the means and, through a softplus, the coefficients of
    variation. A standard deviation is at least 1% of its mean.

    Its loss is the negative log-likelihood. It supports `log_prob`, `predict_interval`,
    `predict_variance` and `sample`.

    Args:
        d: The number of targets. With None, each row has one, and predictions are `(rows,)`.

    Examples:
        >>> import jmlp, numpy as np
        >>> print(f"{jmlp.heads.Gamma().predict(np.array([np.log(4), 0.0])):.1f}")
        4.0

    References:
        Nelder and Wedderburn, *Generalized Linear Models*, 1972.
    """

    parts_per_target = 2

    @property
    def target_scaling(self) -> TargetScaling:
        return "scale"

    def accepts(self, y: Any) -> Any:
        return y > 0

    @property
    def valid_targets(self) -> str:
        return "targets above 0"

    def parts(self, outputs: Array) -> tuple[Array, Array]:
        """The shapes and the scales, each `(..., d)`."""
        log_mean, raw = jnp.split(outputs, 2, axis=-1)
        shape = (jax.nn.softplus(raw) + _LEAST_VARIATION) ** -2
        return shape, jnp.exp(log_mean) / shape

    def predict(self, outputs: Array) -> Array:
        return self._targets(jnp.multiply(*self.parts(outputs)))

    def variance(self, outputs: Array) -> Array:
        shape, scale = self.parts(outputs)
        return self._targets(shape * scale**2)

    def log_probs(self, outputs: Array, y: Array) -> Array:
        shape, scale = self.parts(outputs)
        return stats.gamma.logpdf(y, shape, scale=scale)

    def cdf(self, outputs: Array, y: Array) -> Array:
        shape, scale = self.parts(outputs)
        return self._targets(stats.gamma.cdf(self._columns(y), shape, scale=scale))

    def quantile(self, outputs: Array, level: Any) -> Array:
        bounds = _cantelli(self.predict(outputs), self.variance(outputs), level)
        return mixture_quantile(lambda y: self.cdf(outputs, y), level, bounds)

    def sample(self, key: Array, outputs: Array) -> Array:
        shape, scale = self.parts(outputs)
        return self._targets(scale * jax.random.gamma(key, jnp.nan_to_num(shape, nan=1)))


class StudentT(Independent):
    """Learns a Student's t distribution for each of `d` targets. Its mean is robust to outliers.

    The raw outputs are the means and, through a softplus, the scales and the degrees of freedom.
    Those stay above 2, so that the variance exists.

    Its loss is the negative log-likelihood. It supports `log_prob`, `predict_interval`,
    `predict_variance` and `sample`.

    Args:
        d: The number of targets. With None, each row has one, and predictions are `(rows,)`.

    Examples:
        >>> import jmlp, numpy as np
        >>> freedom, mean, scale = jmlp.heads.StudentT().parts(np.zeros(3))
        >>> print(f"{freedom[0]:.1f}")
        4.8

    References:
        Lange, Little and Taylor, *Robust Statistical Modeling Using the t Distribution*, 1989.
    """

    parts_per_target = 3

    def parts(self, outputs: Array) -> tuple[Array, Array, Array]:
        """The degrees of freedom, the means and the scales, each `(..., d)`."""
        mean, scale, freedom = jnp.split(outputs, 3, axis=-1)
        return 2.01 + 4 * jax.nn.softplus(freedom), mean, jax.nn.softplus(scale) + SCALE_FLOOR

    def predict(self, outputs: Array) -> Array:
        return self._targets(self.parts(outputs)[1])

    def variance(self, outputs: Array) -> Array:
        freedom, _, scale = self.parts(outputs)
        return self._targets(scale**2 * freedom / (freedom - 2))

    def log_probs(self, outputs: Array, y: Array) -> Array:
        # Not `stats.t.logpdf`: the gradient of its `betaln` takes five seconds to compile.
        freedom, mean, scale = self.parts(outputs)
        power = (freedom + 1) / 2
        peak = special.gammaln(power) - special.gammaln(freedom / 2) - jnp.log(np.pi * freedom) / 2
        return peak - jnp.log(scale) - power * jnp.log1p(((y - mean) / scale) ** 2 / freedom)

    def cdf(self, outputs: Array, y: Array) -> Array:
        freedom, mean, scale = self.parts(outputs)
        t = (self._columns(y) - mean) / scale
        # Of two equivalent incomplete beta functions, one is precise near 0 and one in the tails.
        near = t**2 < freedom
        a, b = jnp.where(near, 0.5, freedom / 2), jnp.where(near, freedom / 2, 0.5)
        area = special.betainc(a, b, jnp.where(near, t**2, freedom) / (freedom + t**2))
        tail = jnp.where(near, 1 - area, area) / 2
        return self._targets(jnp.where(t < 0, tail, 1 - tail))

    def quantile(self, outputs: Array, level: Any) -> Array:
        _, mean, scale = self.parts(outputs)
        # It lies between the normal quantile and that of two degrees of freedom.
        ends = special.ndtri(level), (2 * level - 1) / jnp.sqrt(2 * level * (1 - level))
        bounds = jnp.stack([self._targets(mean + scale * end) for end in ends])
        return mixture_quantile(lambda y: self.cdf(outputs, y), level, bounds)

    def sample(self, key: Array, outputs: Array) -> Array:
        freedom, mean, scale = self.parts(outputs)
        draws = jax.random.t(key, jnp.nan_to_num(freedom, nan=3), mean.shape, mean.dtype)
        return self._targets(mean + scale * draws)


def _cantelli(mean: Array, variance: Array, level: Any) -> Array:
    """Cantelli's lower and upper bounds on a quantile of a non-negative variable, stacked."""
    odds = level / (1 - level)
    return jnp.stack(
        [jnp.maximum(mean - jnp.sqrt(variance / odds), 0), mean + jnp.sqrt(variance * odds)]
    )
