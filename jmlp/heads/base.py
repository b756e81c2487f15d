"""The base classes of heads."""

import abc
import functools
import math
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmlp import checks, initializers
from jmlp.checks import HostArray
from jmlp.description import Description, Params
from jmlp.programs import broadcasting

Shape = tuple[int, ...]
TargetScaling = Literal["standardize", "scale", "none"]


class Head(Description):
    """The base class of heads: a linear output layer, its loss and its prediction.

    A subclass lists its settings as annotated fields, and defines `loss` and `predict`. In all
    methods, `outputs` is `(..., width)` and `y` is `(..., *target_shape)`. A head sees scaled
    targets only: the model converts units.

    Raises:
        TypeError: A function needs an optional method that the head does not define.
        ValueError: The targets do not have the head's shape.

    Examples:
        >>> import jax.numpy as jnp, jmlp
        >>> class LogCosh(jmlp.heads.Head):
        ...     def loss(self, outputs, y):
        ...         error = outputs[..., 0] - y
        ...         return jnp.logaddexp(error, -error)
        ...
        ...     def predict(self, outputs):
        ...         return outputs[..., 0]
        >>> jmlp.mlp(3, [8], LogCosh()).widths
        [3, 8, 1]
    """

    labels: ClassVar[bool] = False
    """Whether targets are labels. They are never scaled, they stratify the validation split, and
    the history gains an accuracy."""

    @property
    def target_scaling(self) -> TargetScaling:
        """How `fit` scales the targets: to mean 0 and variance 1, by a factor only, or not at all.

        By default, targets are standardized only if `predict` is unbounded above and below.
        """
        return "none" if self.labels or (self.has_own_code and _is_bounded(self)) else "standardize"

    @property
    def target_shape(self) -> Shape:
        """The shape of one row's target."""
        return ()

    @property
    def width(self) -> int:
        """The number of raw outputs."""
        return math.prod(self.target_shape)

    @property
    def spread_outputs(self) -> HostArray | None:
        """True at the raw outputs that widen the predicted spread, for `fit` to recalibrate."""
        return None

    @abc.abstractmethod
    def loss(self, outputs: Array, y: Array) -> Array:
        """One loss for each row."""

    @abc.abstractmethod
    def predict(self, outputs: Array) -> Array:
        """The prediction, whose last axes are `target_shape`."""

    def initialize(self, key: Array, inputs: int) -> Params:
        """Initial params for the output layer."""
        w = initializers.matrix(key, inputs, self.width, "lecun_normal")
        # Predictions that start near the mean, or near equal probabilities, generalize better.
        return {"w": w / 4, "b": jnp.zeros(self.width)}

    def apply(self, params: Params, x: Array) -> Array:
        """The raw outputs."""
        return jnp.dot(x, params["w"]) + params["b"]  # type: ignore[no-any-return]

    def output_shift(self, mean: Any) -> Any:
        """What the scaling adds to the raw outputs, given the unscaled targets' mean; or None."""
        return None

    def weighted_loss(self, outputs: Array, y: Array, weight: Array) -> Array:
        """`loss`, with each target's part of it multiplied by its `weight`, `(..., d)`."""
        raise TypeError(
            f"{self!r} takes no per-target weights. Give sample_weight one number a row."
        )

    def read_targets(self, y: Any, rows: Shape) -> Any:
        """A NumPy or JAX array `y` as `(*rows, *target_shape)`. It never broadcasts."""
        shape = rows + self.target_shape
        one_number = math.prod(self.target_shape) == 1
        if y.shape == shape or (one_number and y.shape in (rows, (*rows, 1))):
            return y.reshape(shape)
        remedy = ""
        if "d" in self.settings() and y.shape[:-1] == rows:
            remedy = f" For {y.shape[-1]} targets, give the head d={y.shape[-1]}."
        raise ValueError(
            f"y has shape {y.shape}, but {self!r} needs {shape} for these rows of x.{remedy}"
        )

    def accepts(self, y: Any) -> Any:
        """Which elements of a NumPy or JAX array are valid targets; None if any number is."""
        return None

    @property
    def valid_targets(self) -> str:
        """What `accepts` accepts, for error messages."""
        return "other targets"

    def error(self, prediction: Array, y: Array) -> Array:
        """Each row's loss from its prediction, in any units. `sweep` ranks by it, if defined."""
        raise self._lacks("loss in terms of predictions", "Mean, Median or Quantile")

    # A head with a distribution defines those of the following that it can.

    def probabilities(self, outputs: Array) -> Array:
        """The probabilities of the labels."""
        raise self._lacks("class probabilities", "Bernoulli or Categorical")

    def decide(self, probabilities: Array) -> Array:
        """The most probable labels."""
        raise self._lacks("class probabilities", "Bernoulli or Categorical")

    def log_prob(self, outputs: Array, y: Array) -> Array:
        """The log density or log probability of each row's target."""
        raise self._lacks("distribution", "Gaussian, Mixture, Bernoulli or Categorical")

    def sample(self, key: Array, outputs: Array) -> Array:
        """One draw for each row."""
        raise self._lacks("distribution", "Gaussian, Mixture, Bernoulli or Categorical")

    def quantile(self, outputs: Array, level: Any) -> Array:
        """The quantile at `level` of each target."""
        raise self._lacks("intervals", "Gaussian, Mixture or Quantile")

    def check_quantile(self, level: float) -> None:
        """Raises if `quantile` is not available at this level."""

    def variance(self, outputs: Array) -> Array:
        """The variance of each target."""
        raise self._lacks("variance", "Gaussian or Mixture")

    def cdf(self, outputs: Array, y: Array) -> Array:
        """The probability that each target is at most `y`. An ensemble's quantiles need it."""
        raise self._lacks("distribution function", "Gaussian or Mixture")

    def defines(self, method: str) -> bool:
        """Whether this head has its own version of an optional method."""
        return getattr(type(self), method) is not getattr(Head, method)

    def _lacks(self, what: str, others: str) -> TypeError:
        return TypeError(f"{self!r} has no {what}. Use a head that does: {others}.")


@functools.lru_cache(maxsize=64)
def _is_bounded(head: Head) -> bool:
    """Whether some prediction stays on one side of 1 or of -1, however large the outputs."""
    outputs = np.random.default_rng(0).normal(0, 20, (256, head.width)).astype(np.float32)
    with jax.ensure_compile_time_eval(), jax.debug_nans(False), jax.debug_infs(False):
        predictions = np.asarray(broadcasting(head.predict)(jnp.asarray(outputs)))
    return not ((predictions > 1).any(axis=0) & (predictions < -1).any(axis=0)).all()


class VectorHead(Head):
    """A head with a field `d`: the number of targets, or None for a scalar target."""

    def __post_init__(self) -> None:
        if self.target_shape:
            self._set(d=checks.whole("d", self.target_shape[0]))

    @property
    def target_shape(self) -> Shape:
        d = self.d  # type: ignore[attr-defined]
        return () if d is None else (d,)

    def _columns(self, y: Array) -> Array:
        """Targets as `(..., d)`, whether or not `d` was given."""
        return y if self.target_shape else y[..., None]

    def _targets(self, columns: Array) -> Array:
        """The inverse of `_columns`."""
        return columns if self.target_shape else columns[..., 0]
