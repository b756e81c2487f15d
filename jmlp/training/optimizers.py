"""The named optimizers and learning-rate schedules."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jmlp.description import Params
from jmlp.model import Model
from jmlp.params import weight_mask
from jmlp.training.step import Optimizer

_WARM_UP = 0.05  # the share of a cosine run over which the rate rises
_UNITS, _LEAST_UNITS = 400, 25  # hidden units at which Adam has its listed rate, and 4 times it


class Named(NamedTuple):
    """How to build an optimizer from a learning rate, and the default rate."""

    build: Callable[[Any], Optimizer]
    rate: float
    by_size: bool = False

    def default_rate(self, model: Model) -> float:
        """Adam moves every weight by about its rate, which adds up to more in a larger network."""
        sized = zip(model.layers, model.widths[1:], strict=False)
        units = sum(width for layer, width in sized if layer.has_params)
        return self.rate * math.sqrt(_UNITS / max(units, _LEAST_UNITS) if self.by_size else 1)


# A short memory for squared gradients keeps Adam stable at the high rates that train fastest.
_ADAM = {"b2": 0.95}
_DECAY = {"weight_decay": 0.1, "mask": weight_mask}

OPTIMIZERS = {
    "sgd": Named(optax.sgd, 0.05),
    "momentum": Named(functools.partial(optax.sgd, momentum=0.9), 0.01),
    "nag": Named(functools.partial(optax.sgd, momentum=0.9, nesterov=True), 0.01),
    "adagrad": Named(
        functools.partial(optax.adagrad, initial_accumulator_value=0, eps=1e-10), 0.03
    ),
    "adadelta": Named(optax.adadelta, 1.0),
    "rmsprop": Named(optax.rmsprop, 0.002),
    "adam": Named(functools.partial(optax.adam, **_ADAM), 0.005, by_size=True),
    "adamax": Named(optax.adamax, 0.01),
    "nadam": Named(functools.partial(optax.nadam, **_ADAM), 0.005, by_size=True),
    "adamw": Named(functools.partial(optax.adamw, **_DECAY, **_ADAM), 0.005, by_size=True),
    "lbfgs": Named(lambda _: optax.lbfgs(), 1.0),
}


def _cosine(step: Array, steps: Array) -> Array:
    # Not optax's schedule: that one needs the length as a Python number, and so would recompile.
    rise = jnp.minimum(1, (step + 1) / (_WARM_UP * steps))
    fall = jnp.maximum(0, step / steps - _WARM_UP) / (1 - _WARM_UP)
    return rise * (1 + jnp.cos(jnp.pi * fall)) / 2


SCHEDULES: dict[str, Callable[[Array, Array], Any]] = {"cosine": _cosine, "constant": lambda *_: 1}


def is_lbfgs(optimizer: str | Optimizer, shapes: Params) -> bool:
    """Whether this is L-BFGS, which needs the same objective at every step."""
    if isinstance(optimizer, str):
        return optimizer == "lbfgs"

    def found(node: Any) -> bool:
        return isinstance(node, optax.ScaleByLBFGSState)

    try:
        state = jax.eval_shape(optimizer.init, shapes)
    except ValueError:  # a mask that expects the scaling
        return False
    return any(map(found, jax.tree.leaves(state, is_leaf=found)))
