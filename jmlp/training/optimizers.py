"""The named optimizers and learning-rate schedules."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jmlp import checks, scaling
from jmlp.description import Params, Scalar
from jmlp.model import Model, count
from jmlp.params import weight_mask
from jmlp.training import bfgs, levenberg_marquardt

Optimizer: TypeAlias = optax.GradientTransformation
Schedule = Callable[[Array], ArrayLike]  # from the step to the learning rate

_MOST_FLAT = 2**15  # parameters. Checkpoints hold the state as it is, so this is part of the format
_WARM_UP = 0.05  # the share of a cosine run over which the rate rises
_UNITS, _LEAST_UNITS = 400, 25  # hidden units at which Adam has its listed rate, and 4 times it


class Hyperparameters(NamedTuple):
    """The settings of a named optimizer. They are traced, so that changing one compiles nothing."""

    learning_rate: Scalar
    schedule_steps: Scalar
    b2: Scalar  # Adam's decay of the mean square
    gradient_unit: Scalar  # scales any epsilon; below 1 for a loss in tiny units


Builder = Callable[[Hyperparameters], Optimizer]


class Curvature(NamedTuple):
    """The default length and the limit of an optimizer that holds a matrix of the params."""

    steps: int
    steps_with_terms: int
    most_parameters: int


class NamedOptimizer(NamedTuple):
    """How to build an optimizer for one step, and its default rate.

    It counts as jmlp's own code, so equal ones share a program without being traced again.
    """

    build: Builder
    rate: float | None  # None if it finds its own steps, for which it needs the full batch
    rate_by_size: bool = False
    curvature: Curvature | None = None

    def default_rate(self, model: Model) -> float:
        """Adam moves every weight by about its rate, which adds up to more in a larger network."""
        sized = zip(model.layers, model.widths[1:], strict=False)
        units = sum(width for layer, width in sized if layer.has_params)
        by_size = math.sqrt(_UNITS / max(units, _LEAST_UNITS)) if self.rate_by_size else 1
        return (self.rate or 1) * by_size / max([1, *(layer.gain for layer in model.layers)])


AnyOptimizer: TypeAlias = str | NamedOptimizer | Optimizer


def default_b2(steps_per_epoch: int) -> float:
    """A memory of 10 epochs, from 20 to 1,000 steps.

    A short memory converges faster. But one that forgets a rare row before it returns damps that
    row's gradient, and so biases probabilities and means.
    """
    return 1 - 1 / min(max(10 * steps_per_epoch, 20), 1000)


def _flat_if_small(optimizer: Optimizer) -> Optimizer:
    """An elementwise optimizer on one vector, which compiles sooner, where copying costs little."""

    def suited(tree: Params) -> Optimizer:
        return optax.flatten(optimizer) if count(tree) <= _MOST_FLAT else optimizer

    return optax.GradientTransformation(
        lambda params: suited(params).init(params),
        lambda grads, state, params: suited(grads).update(grads, state, params),
    )


def _elementwise(build: Callable[..., Optimizer], **settings: Any) -> Builder:
    return lambda h: _flat_if_small(build(h, **settings))


def _sgd(h: Hyperparameters, **settings: Any) -> Optimizer:
    return optax.sgd(h.learning_rate, **settings)


def _adam(h: Hyperparameters, nesterov: bool = False, weight_decay: float = 0.0) -> Optimizer:
    eps = 1e-8 * h.gradient_unit
    # Without eps_root, a run has no derivative wherever a gradient was exactly 0.
    moves = optax.scale_by_adam(b2=h.b2, eps=eps, eps_root=(1e-4 * eps) ** 2, nesterov=nesterov)
    decay = [optax.add_decayed_weights(weight_decay, weight_mask)] if weight_decay else []
    return optax.chain(_flat_if_small(moves), *decay, optax.scale(-h.learning_rate))


def _adamax(h: Hyperparameters) -> Optimizer:
    return optax.adamax(h.learning_rate, eps=1e-8 * h.gradient_unit)


def _adagrad(h: Hyperparameters) -> Optimizer:
    eps = 1e-10 * h.gradient_unit**2
    return optax.adagrad(h.learning_rate, initial_accumulator_value=0, eps=eps)


def _rmsprop(h: Hyperparameters) -> Optimizer:
    return optax.rmsprop(h.learning_rate, eps=1e-8 * h.gradient_unit**2)


OPTIMIZERS = {
    "sgd": NamedOptimizer(_sgd, 0.05),
    "momentum": NamedOptimizer(_elementwise(_sgd, momentum=0.9), 0.01),
    "nag": NamedOptimizer(_elementwise(_sgd, momentum=0.9, nesterov=True), 0.01),
    "adagrad": NamedOptimizer(_elementwise(_adagrad), 0.03),
    "adadelta": NamedOptimizer(_elementwise(lambda h: optax.adadelta(h.learning_rate)), 1.0),
    "rmsprop": NamedOptimizer(_elementwise(_rmsprop), 0.002),
    "adam": NamedOptimizer(_adam, 0.005, rate_by_size=True),
    "adamax": NamedOptimizer(_elementwise(_adamax), 0.01),
    "nadam": NamedOptimizer(functools.partial(_adam, nesterov=True), 0.005, rate_by_size=True),
    "adamw": NamedOptimizer(functools.partial(_adam, weight_decay=0.1), 0.005, rate_by_size=True),
    "lbfgs": NamedOptimizer(lambda _: optax.lbfgs(), None),
    "bfgs": NamedOptimizer(
        lambda _: bfgs.bfgs(), None, curvature=Curvature(2000, 5000, bfgs.MOST_PARAMETERS)
    ),
    # Its step needs the residuals and not a gradient, so `least_squares.update` takes it.
    "lm": NamedOptimizer(
        lambda _: optax.identity()._replace(init=levenberg_marquardt.init),
        None,
        curvature=Curvature(100, 200, levenberg_marquardt.MOST_PARAMETERS),
    ),
}


def named(optimizer: AnyOptimizer) -> NamedOptimizer | None:
    """What a name stands for; None for an optax optimizer."""
    if isinstance(optimizer, str):
        return checks.named("optimizer", optimizer, OPTIMIZERS)
    return optimizer if isinstance(optimizer, NamedOptimizer) else None


def _cosine(step: Array, steps: Array) -> Array:
    # Not optax's schedule: that one needs the length as a Python number, and so would recompile.
    rise = jnp.minimum(1, (step + 1) / (_WARM_UP * steps))
    fall = jnp.maximum(0, step / steps - _WARM_UP) / (1 - _WARM_UP)
    return rise * (1 + jnp.cos(jnp.pi * fall)) / 2


SCHEDULES: dict[str, Callable[[Array, Array], Any]] = {"cosine": _cosine, "constant": lambda *_: 1}


def check_optimizer(optimizer: Any) -> None:
    """Raises unless this is an optax optimizer."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be like optax.adam(1e-3), got {optimizer!r}.")


def check_state(opt_state: Any) -> None:
    """Raises for the state of an optimizer that cannot train plain params."""
    if _holds(opt_state, optax.LookaheadState):
        raise TypeError(
            "optax.lookahead keeps two copies of the params, and jmlp trains one. Pass the "
            "optimizer that it wraps."
        )


def needs_full_batch(optimizer: AnyOptimizer, params: Params) -> bool:
    """Whether the optimizer needs the same objective at every step."""
    if known := named(optimizer):
        return known.rate is None
    own: Optimizer = optimizer
    state = jax.eval_shape(lambda params: own.init(optimized(params, own)), params)
    return _holds(state, optax.ScaleByLBFGSState)


def has_converged(opt_state: Any) -> Scalar:
    """Whether the optimizer knows that further steps would gain nothing."""
    return isinstance(opt_state, bfgs.State | levenberg_marquardt.State) and opt_state.converged


def _holds(state: Any, kind: type) -> bool:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return any(isinstance(node, kind) for node in nodes)


def optimized(params: Params, optimizer: Optimizer) -> Params:
    """The params that the optimizer sees: without the scaling, unless its mask expects that."""
    rest, about_data = scaling.split(params)
    if about_data:
        try:  # optax offers no other way to ask which tree a mask was made for
            jax.eval_shape(lambda rest: optimizer.init(rest), rest)
        except ValueError:
            return params
    return rest
