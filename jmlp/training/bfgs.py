"""Dense, self-scaled BFGS (Oren and Luenberger 1974; Al-Baali 1998), with a strong Wolfe search."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jmlp.description import Params

MOST_PARAMETERS = 20_000  # the matrix then takes 3.2 GB in float64
_SEARCH = optax.scale_by_zoom_linesearch(20, initial_guess_strategy="one")


class State(NamedTuple):
    """The optimizer's state."""

    inverse_hessian: Array
    value: Array  # with `gradient`, at the current params
    gradient: Array
    steps: Array
    failures: Array  # searches in a row that found nothing lower

    @property
    def converged(self) -> Array:
        """The first failure resets the matrix, so the second is one of steepest descent."""
        return self.failures >= 2


def bfgs() -> optax.GradientTransformationExtraArgs:
    """The optimizer. It needs the same objective at every step."""
    return optax.GradientTransformationExtraArgs(_init, _update)


def _init(params: Params) -> State:
    point, zero = ravel_pytree(params)[0], jnp.zeros((), jnp.int32)
    return State(jnp.eye(point.size), jnp.zeros(()), jnp.zeros_like(point), zero, zero)


def _update(
    _: Params, state: State, params: Params, *, value_fn: Callable[[Params], Array], **__: Any
) -> tuple[Params, State]:
    point, unravel = ravel_pytree(params)

    def objective(point: Array) -> Array:
        return value_fn(unravel(point))

    # The last search ended on this point, so its value and gradient are known.
    value, gradient = jax.lax.cond(
        state.steps == 0,
        jax.value_and_grad(objective),
        lambda _: (state.value, state.gradient),
        point,
    )
    inverse = state.inverse_hessian
    move, found = _SEARCH.update(
        -inverse @ gradient,
        _SEARCH.init(point),
        point,
        value=value,
        grad=gradient,
        value_fn=objective,
    )
    lower = found.value < value
    move = jnp.where(lower, move, 0)
    inverse = _next_inverse(inverse, move, found.grad - gradient, -found.learning_rate * gradient)
    return unravel(move), State(
        jnp.where(lower, inverse, jnp.eye(point.size)),
        jnp.where(lower, found.value, value),
        jnp.where(lower, found.grad, gradient),
        state.steps + 1,
        jnp.where(lower, 0, state.failures + 1),
    )


def _next_inverse(inverse: Array, move: Array, change: Array, expected: Array) -> Array:
    """The update for a `move` that changed the gradient by `change`, and not by `expected`."""
    curvature = move @ change
    convex = curvature > 0
    curvature = jnp.where(convex, curvature, 1)
    # A matrix that overestimates the curvature is scaled up first: BFGS corrects that too slowly.
    scale = jnp.where(convex, jnp.maximum(1, move @ expected / curvature), 1)
    image, along = scale * (inverse @ change), jnp.where(convex, move / curvature, 0)
    other = (curvature + change @ image) / 2 * along - image
    return scale * inverse + jnp.outer(along, other) + jnp.outer(other, along)
