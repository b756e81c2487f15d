"""Calling a user's loss, and catching its commonest silent fault."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
from jax import Array


def checked_value(loss_of: Callable[[Any], Any], y: Any) -> Array:
    """`loss_of(y)`, if that is one number and does not pair each row with every other's target."""
    value = jnp.asarray(loss_of(y))
    if value.shape:
        raise ValueError(f"loss must return one number, got shape {value.shape}. Take the mean.")
    shape = getattr(y, "shape", ())
    if shape and shape[0] > 1 and shape[1:] in ((), (1,)):
        # Either form of y can be the right one, so it is never reshaped. But a loss that is meant
        # to compare all pairs of rows does so for both.
        other = (shape[0], 1) if len(shape) == 1 else shape[:1]
        if _pairings(loss_of, y) and _pairings(loss_of, y.reshape(other)) == 0:
            raise ValueError(
                f"Your loss broadcasts y, of shape {shape}, against an array of shape {other}, and "
                "so compares each row with every target. Reshape one of them: for one target, "
                "predict gives (rows,) and forward gives (rows, 1)."
            )
    return value


def _pairings(loss_of: Callable[[Any], Any], y: Any) -> int | None:
    """How often the loss crosses a column of rows with a row; None if it refuses this `y`."""
    crossed = {(len(y), 1), (1, len(y))}

    def count(jaxpr: Any) -> int:
        own = sum(
            crossed <= {getattr(operand.aval, "shape", None) for operand in equation.invars}
            for equation in jaxpr.eqns
        )
        return own + sum(map(count, jax.extend.core.subjaxprs(jaxpr)))

    with contextlib.suppress(Exception):  # users' code may refuse a shape in any way
        return count(jax.make_jaxpr(loss_of)(y).jaxpr)
    return None
