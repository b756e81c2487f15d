"""Weight initializers by name."""

import functools
import math
from collections.abc import Callable
from typing import Any

from jax import Array

from jmlp import checks, randomness

Initializer = Callable[..., Array]

_VARIANCES: dict[str, Callable[[int, int], float]] = {
    "he": lambda inputs, _: 2 / inputs,
    "xavier": lambda inputs, outputs: 2 / (inputs + outputs),
    "lecun": lambda inputs, _: 1 / inputs,
}


def _draw(family: str, distribution: str, key: Array, shape: tuple[int, int], dtype: Any) -> Array:
    # Not jax.nn.initializers: their Threefry takes longer to compile than the training loop.
    if distribution == "normal":
        unit = randomness.normal(key, shape)
    else:
        unit = math.sqrt(3) * (2 * randomness.uniform(key, shape) - 1)
    return math.sqrt(_VARIANCES[family](*shape)) * unit.astype(dtype)


INITIALIZERS: dict[str, Initializer] = {
    f"{family}_{distribution}": functools.partial(_draw, family, distribution)
    for family in _VARIANCES
    for distribution in ("normal", "uniform")
}


def resolve(init: str | Initializer) -> Initializer:
    """The function `(key, shape, dtype) -> array` for a name or a callable."""
    return init if callable(init) else checks.named("initializer", init, INITIALIZERS)


def matrix(key: Array, inputs: int, outputs: int, init: str | Initializer) -> Array:
    """A weight matrix of shape `(inputs, outputs)`."""
    return resolve(init)(key, (inputs, outputs), checks.float_dtype())
