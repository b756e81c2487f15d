"""What a run minimizes: the head's loss or the user's, any terms, and the penalty."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jmlp import checks, scaling, weights
from jmlp.description import Params, Scalar
from jmlp.model import Model
from jmlp.programs import broadcasting
from jmlp.training.batches import DATA, Batch

Loss = Callable[..., Any]  # loss(params, model, x, y, *, key) -> value, or (value, parts)
Residual = Callable[..., Any]  # residual(params, *row)
Metrics = dict[str, Array]  # means over a batch, under their names in the history


@jax.tree_util.register_pytree_node_class
class Term:
    """A part of the objective: `weight` times the mean square of `function(params, *row)`.

    Args:
        function: The residual or residuals of one row. It may use `params["extra"]`.
        *arrays: They share a leading axis, and `function` gets one row of each.
        weight: A number of at least 0.

    Raises:
        TypeError: `function` is not callable.
        ValueError: There is no array, or the weight is negative.

    Examples:
        A line through the origin whose slope is 2:

        >>> import jax, jmlp, numpy as np
        >>> x, key = np.linspace(0, 1, 30)[:, None], jax.random.key(0)
        >>> model = jmlp.mlp(1, [], jmlp.heads.Mean())
        >>> def slope(params, point):
        ...     return jax.grad(jmlp.predict, argnums=2)(params, model, point) - 2
        >>> terms = {"slope": jmlp.Term(slope, x)}
        >>> result = jmlp.fit(key, model, [[0.0]], [0.0], terms=terms, optimizer="lm")
        >>> round(float(jmlp.predict(result.params, model, [4.0])), 2)
        8.0

    References:
        Raissi, Perdikaris and Karniadakis (2019), Physics-informed neural networks.
    """

    def __init__(self, function: Residual, *arrays: Any, weight: ArrayLike = 1.0) -> None:
        if not callable(function):
            raise TypeError(f"A Term starts with a function(params, *row), got {function!r}.")
        if not arrays:
            raise ValueError(
                "A Term needs an array of rows: Term(function, points). For a function of the "
                "params alone, give it one row to ignore."
            )
        self.function, self.arrays = function, arrays
        self.weight = checks.number("A Term's weight", weight, 0, closed=True)

    def tree_flatten(self) -> tuple[Any, Residual]:
        return (self.arrays, self.weight), self.function

    @classmethod
    def tree_unflatten(cls, function: Residual, children: Any) -> "Term":
        term = object.__new__(cls)  # JAX puts placeholders in leaves, so skip the checks
        term.function, (term.arrays, term.weight) = function, children
        return term


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    """The objective of one network, without its rows."""

    model: Model
    l2: Scalar
    term_weights: dict[str, Scalar] = dataclasses.field(default_factory=dict)
    term_functions: tuple[tuple[str, Residual], ...] = jax.tree.static(default=())
    loss: Loss | None = jax.tree.static(default=None)
    accuracy: bool = jax.tree.static(default=False)
    compresses: bool = jax.tree.static(default=True)  # if not, the program leaves that out

    @property
    def is_open(self) -> bool:
        """Whether it holds a loss or terms of the user's."""
        return self.loss is not None or bool(self.term_functions)

    def measure(self, params: Params, name: str, batch: Batch, key: Array | None) -> Metrics:
        """The loss of a batch of the set `name`, under that name, and any other metrics of it."""
        params = self.simplified(params)
        if name != DATA:
            residuals = jax.vmap(lambda row: self.residuals(params, name, row))(batch.arrays)
            return {name: batch.mean(jnp.mean(jnp.square(residuals), axis=1))}
        if self.loss is None:
            return self._of_head(params, batch, key)
        x, y, _ = batch.arrays
        value, parts = split_loss(self.loss(params, self.model, x, y, key=key))
        return (self._of_head(params, batch, key) if self.accuracy else {}) | parts | {DATA: value}

    def simplified(self, params: Params) -> Params:
        """The params, without a compression that is known to be idle."""
        return params if self.compresses else scaling.without_compression(params)

    def residuals(self, params: Params, name: str, row: tuple[Any, ...]) -> Array:
        """A term's residuals of one row, as a vector."""
        return ravel_pytree(dict(self.term_functions)[name](params, *row))[0].astype(float)

    def total(self, losses: Mapping[str, Any]) -> Any:
        """The weighted sum of those sets' losses that are among `losses`; without the penalty."""
        terms = (weight * losses[n] for n, weight in self.term_weights.items() if n in losses)
        return sum(terms, losses.get(DATA, 0.0))

    @broadcasting
    def _of_head(self, params: Params, batch: Batch, key: Array | None) -> Metrics:
        (x, y, weight), head = batch.arrays, self.model.head
        outputs = self.model.forward(params, x, key)
        metrics = {DATA: batch.mean(self.model.score(params, outputs, y, weight), weight)}
        if self.accuracy:
            right = head.predict(outputs) == head.read_targets(y, x.shape[:1])
            right = right.reshape(len(right), -1).astype(float)
            if weights.is_per_target(weight, x.shape[:1]):
                right *= weights.within_rows(weight)
            metrics["accuracy"] = batch.mean(right.mean(axis=1), weight)
        return metrics


def split_loss(result: Any) -> tuple[Array, Metrics]:
    """The value and the named parts in what a user's loss returned."""
    value, parts = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
    if not isinstance(parts, Mapping) or isinstance(value, tuple | list | dict | None):
        raise TypeError('loss must return a number, or a pair (number, {"name": number}).')
    for name, number in {"loss": value, **{f"loss's part {n!r}": parts[n] for n in parts}}.items():
        if jnp.shape(number):
            raise ValueError(
                f"{name} must return one number, got shape {jnp.shape(number)}. Take the mean."
            )
    return jnp.asarray(value), {name: jnp.asarray(part, float) for name, part in parts.items()}


def check_names(what: str, names: Any) -> None:
    """Raises unless these names are free in the history."""
    for name in names:
        if not isinstance(name, str) or name in ("loss", "accuracy", DATA) or name[:4] == "val_":
            raise ValueError(
                f'{what} cannot be named {name!r}. Choose text other than "loss", "accuracy" and '
                f'"{DATA}" that does not start with "val_".'
            )
