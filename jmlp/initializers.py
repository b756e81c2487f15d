"""Weight initializers by name."""

from collections.abc import Callable

from jax import Array
from jax.nn import initializers

from jmlp import checks

Initializer = Callable[..., Array]

INITIALIZERS: dict[str, Initializer] = {
    f"{family}_{distribution}": initializers.variance_scaling(scale, fan, distribution)  # type: ignore[arg-type]
    for family, scale, fan in [("he", 2, "fan_in"), ("xavier", 1, "fan_avg"), ("lecun", 1, "fan_in")]
    for distribution in ("normal", "uniform")
}


def resolve(init: str | Initializer) -> Initializer:
    """The function `(key, shape, dtype) -> array` for a name or a callable."""
    return init if callable(init) else checks.named("initializer", init, INITIALIZERS)


def matrix(key: Array, inputs: int, outputs: int, init: str | Initializer) -> Array:
    """A weight matrix of shape `(inputs, outputs)`."""
    return resolve(init)(key, (inputs, outputs), checks.float_dtype())
