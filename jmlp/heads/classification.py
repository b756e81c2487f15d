"""Heads that learn the probabilities of labels. A row of NaN gets the label -1."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jmlp import checks
from jmlp.heads.base import Head, Shape, VectorHead


def _label(labels: Array, unknown: Array) -> Array:
    return jnp.where(unknown, -1, labels.astype(jnp.int32))


class Bernoulli(VectorHead):
    """Learns independent binary labels, with probabilities `p = sigmoid(outputs)`.

    A row's loss is the cross-entropy `-y log(p) - (1 - y) log(1 - p)`, summed over the labels.
    Targets and predictions are 0 or 1. It supports `predict_proba`, `log_prob` and `sample`.

    Args:
        d: The number of labels. With None, each row has one, and predictions are `(rows,)`.

    Examples:
        >>> import jmlp, numpy as np
        >>> jmlp.heads.Bernoulli(2).predict(np.array([-1.0, 3.0])).tolist()
        [0, 1]
    """

    d: int | None = None
    labels: ClassVar[bool] = True

    def accepts(self, y: Any) -> Any:
        return (y == 0) | (y == 1)

    @property
    def valid_targets(self) -> str:
        return "the labels 0 and 1"

    def loss(self, outputs: Array, y: Array) -> Array:
        return self.weighted_loss(outputs, y, jnp.ones((), outputs.dtype))

    def weighted_loss(self, outputs: Array, y: Array, weight: Array) -> Array:
        each = optax.losses.sigmoid_binary_cross_entropy(outputs, self._columns(y))
        return jnp.sum(weight * each, axis=-1)

    def log_prob(self, outputs: Array, y: Array) -> Array:
        return -self.loss(outputs, y)

    def probabilities(self, outputs: Array) -> Array:
        return self._targets(jax.nn.sigmoid(outputs))

    def decide(self, probabilities: Array) -> Array:
        return _label(probabilities > 0.5, jnp.isnan(probabilities))

    def predict(self, outputs: Array) -> Array:
        return self.decide(self.probabilities(outputs))

    def sample(self, key: Array, outputs: Array) -> Array:
        chance = self.probabilities(outputs)
        return _label(jax.random.bernoulli(key, chance), jnp.isnan(chance))


class Categorical(Head):
    """Learns one of several classes, with probabilities `p = softmax(outputs)`.

    A row's loss is the cross-entropy `-log(p[y])`. Targets are class indices from 0, or one-hot
    rows, and predictions are indices. It supports `predict_proba`, `log_prob` and `sample`.

    Args:
        classes: The number of classes, at least 2.
        smoothing: Label smoothing: the fraction of each target that the loss spreads evenly over
            all classes. It does not affect `log_prob`.

    Raises:
        ValueError: `classes` is below 2, or `smoothing` is not in [0, 1).

    Examples:
        >>> import jmlp, numpy as np
        >>> print(jmlp.heads.Categorical(3).predict(np.array([0.0, 2.0, 1.0])))
        1

    References:
        Szegedy, Vanhoucke, Ioffe, Shlens and Wojna, *Rethinking the Inception Architecture for
        Computer Vision*, 2016, for label smoothing.
    """

    classes: int
    smoothing: float = 0.0
    labels: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._set(
            classes=checks.whole("classes", self.classes, 2),
            smoothing=checks.number("smoothing", self.smoothing, 0, 1, closed=True),
        )

    @property
    def width(self) -> int:
        return self.classes

    def read_targets(self, y: Any, rows: Shape) -> Any:
        if y.shape != (*rows, self.classes):
            return super().read_targets(y, rows)
        one_hot = ((y == 1).sum(-1) == 1) & ((y != 0).sum(-1) == 1)
        return checks.namespace(y).where(one_hot, y.argmax(-1), -1)

    def accepts(self, y: Any) -> Any:
        return (y >= 0) & (y < self.classes) & (y % 1 == 0)

    @property
    def valid_targets(self) -> str:
        return f"whole labels from 0 to {self.classes - 1}, or one-hot rows"

    def _cross_entropy(self, outputs: Array, y: Array, smoothing: float) -> Array:
        target = jax.nn.one_hot(y.astype(jnp.int32), self.classes, dtype=outputs.dtype)
        if smoothing:
            target = optax.losses.smooth_labels(target, smoothing)
        return -jnp.sum(target * jax.nn.log_softmax(outputs), axis=-1)

    def loss(self, outputs: Array, y: Array) -> Array:
        return self._cross_entropy(outputs, y, self.smoothing)

    def log_prob(self, outputs: Array, y: Array) -> Array:
        return -self._cross_entropy(outputs, y, 0.0)

    def probabilities(self, outputs: Array) -> Array:
        return jax.nn.softmax(outputs)

    def decide(self, probabilities: Array) -> Array:
        return _label(jnp.argmax(probabilities, axis=-1), jnp.isnan(probabilities).any(axis=-1))

    def predict(self, outputs: Array) -> Array:
        return self.decide(outputs)  # softmax keeps the order

    def sample(self, key: Array, outputs: Array) -> Array:
        return self.decide(outputs + jax.random.gumbel(key, outputs.shape, outputs.dtype))
