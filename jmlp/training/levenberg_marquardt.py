"""Levenberg-Marquardt with geodesic acceleration (Transtrum and Sethna 2012).

The residuals and their derivatives are in the float type of the params. The normal equations are
always in float64: they square the Jacobian's condition number, which float32 cannot bear.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.scipy.linalg import solve_triangular

from jmlp import programs, randomness
from jmlp.description import Scalar

T = TypeVar("T")

MOST_PARAMETERS = 10_000  # the normal equations then take 0.8 GB
_BLOCK = 512  # residuals whose Jacobian is held at a time
_PANELS = 4  # of the symmetric product, of which only the lower triangle is computed
_FIRST_DAMPING, _LEAST_DAMPING = 1e-2, 1e-20
# Lengths tried along each step, and what the best one does to the damping.
_LENGTHS = (0, 0.25, 0.5, 1, 1.5, 2.2)
_DAMPING_FACTORS = (10, 3, 1.4, 0.6, 0.3, 0.2)
_PROBES = 8  # of the trace that counts the effective parameters
_FIRST_PENALTY = 1e-2  # l2 times the residuals; small, so that the network first finds the signal
_MOST_PENALTY = 1e3
_PENALTY_FACTOR = 4  # over MacKay's, whose linear model misses how hidden units adapt to noise
_PENALTY_SPEED = 0.2  # the share of the way there, in logarithms, that one step goes
_PROGRESS, _PATIENCE = 1e-3, 12  # converged once so many steps change the loss by less


class State(NamedTuple):
    """The optimizer's state."""

    damping: Array
    l2: Array  # the penalty that it has chosen
    last_loss: Array  # at the last real change
    stalled: Array  # steps since then

    @property
    def converged(self) -> Array:
        return self.stalled >= _PATIENCE


class Residuals(NamedTuple):
    """Some rows whose loss is `sum(shares * function(point, row) ** 2)`."""

    function: Callable[[Array, Any], Array]  # from the flat params and one row to a vector
    rows: Any
    shares: Array  # `(rows, residuals)`; 0 for rows that only pad
    count: Scalar  # of the rows that do not
    weight: Scalar  # of this loss in the objective


def init(_: Any) -> State:
    """The state before the first step."""
    zero = jnp.zeros(())
    return State(zero + _FIRST_DAMPING, zero, zero, jnp.zeros((), jnp.int32))


def step(
    state: State, point: Array, sets: dict[str, Residuals], penalized: Any, l2: Scalar | None
) -> tuple[State, Array, dict[str, Array]]:
    """The next state and point, and each set's loss before the step.

    `penalized` is True at the weight matrices. Without `l2`, the penalty is chosen from the data.
    """
    # Transformations would cut the float64 parts to float32, so none is let inside.
    closed, shapes = programs.trace(lambda: _step(state, point, sets, penalized, l2))
    run = jax.jit(lambda *captured: jax.core.eval_jaxpr(closed.jaxpr, captured))
    results = jax.custom_batching.sequential_vmap(run)(*closed.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)  # type: ignore[no-any-return]


def _step(
    state: State, point: Array, sets: dict[str, Residuals], penalized: Any, l2: Scalar | None
) -> tuple[State, Array, dict[str, Array]]:
    problem = _Problem(sets)
    losses = problem.losses(point)
    loss = sum(sets[name].weight * value for name, value in losses.items())
    count = sum(jnp.sum(each.shares * each.weight > 0, dtype=float) for each in sets.values())
    chooses = l2 is None and penalized.any()
    if l2 is None:
        l2 = jnp.where(state.l2 > 0, state.l2, chooses * _FIRST_PENALTY / count)

    solve = _by_rows if problem.size < point.size else _by_parameters
    velocity, acceleration, freedom = solve(
        problem, point, l2 * penalized * point, state.damping + l2
    )
    path = jnp.stack([point + t * velocity + t * t / 2 * acceleration for t in _LENGTHS[1:]])
    tried = jax.vmap(problem.total)(path)
    path, tried = jnp.concatenate([point[None], path]), jnp.append(loss, tried)
    values = tried + l2 * jnp.sum(jnp.square(path) * penalized[None], axis=1)
    best = jnp.argmin(jnp.where(jnp.isnan(values), jnp.inf, values))
    loss, point = tried[best], path[best]

    if chooses:
        # The noise's variance times the weights' prior precision (MacKay 1992).
        noise = loss / jnp.maximum(count - freedom, count / 20)
        precision = jnp.maximum(freedom, 1) / jnp.sum(jnp.square(point) * penalized)
        change = (_PENALTY_FACTOR * noise * precision / l2) ** _PENALTY_SPEED
        l2 = jnp.clip(l2 * jnp.where(jnp.isnan(change), 1, change), 1e-30, _MOST_PENALTY)
    damping = state.damping * jnp.asarray(_DAMPING_FACTORS)[best]
    damping = jnp.clip(damping, _LEAST_DAMPING + 1e-3 * l2, 1e20)
    changed = abs(loss - state.last_loss) > _PROGRESS * loss
    last_loss, stalled = optax.tree.where(changed, (loss, 0), (state.last_loss, state.stalled + 1))
    return State(damping, l2, last_loss, stalled), point, losses


class _Block(NamedTuple):
    """Some rows of one set."""

    function: Callable[[Array, Any], Array]
    rows: Any
    factors: Array  # of the residuals, so that their squares sum to the loss

    def residuals(self, point: Array) -> Array:
        return jnp.ravel(self.factors * jax.vmap(self.function, (None, 0))(point, self.rows))

    def jacobian(self, point: Array) -> Array:
        each = jax.vmap(jax.jacrev(self.function), (None, 0))(point, self.rows)
        return jnp.reshape(self.factors[..., None] * each, (-1, point.size))

    def curvature(self, point: Array, direction: Array) -> Array:
        """The residuals' second derivative along `direction`."""

        def slope(point: Array) -> Any:
            return jax.jvp(self.residuals, (point,), (direction,))[1]

        return jax.jvp(slope, (point,), (direction,))[1]  # type: ignore[no-any-return]


class _Problem(NamedTuple):
    sets: dict[str, Residuals]

    @property
    def size(self) -> int:
        """The number of residuals, padding included."""
        return sum(each.shares.size for each in self.sets.values())

    def whole(self) -> Iterator[_Block]:
        for each in self.sets.values():
            yield _Block(each.function, each.rows, jnp.sqrt(each.weight * each.shares))

    def fold(self, add: Callable[[T, _Block], T], total: T) -> T:
        """`add` over blocks of all the rows."""
        for each in self.sets.values():
            total = _fold(each, add, total)
        return total

    def losses(self, point: Array) -> dict[str, Array]:
        def add(total: Array, block: _Block) -> Array:
            return total + jnp.sum(jnp.square(block.residuals(point)))

        zero = jnp.zeros((), point.dtype)
        return {name: _fold(own._replace(weight=1.0), add, zero) for name, own in self.sets.items()}

    def total(self, point: Array) -> Any:
        return sum(self.sets[name].weight * loss for name, loss in self.losses(point).items())


def _fold(own: Residuals, add: Callable[[T, _Block], T], total: T) -> T:
    width, residuals = own.shares.shape
    size = min(width, max(1, _BLOCK // residuals))

    def body(number: Array, total: T) -> T:
        index = number * size + jnp.arange(size, dtype=np.int32)
        rows, shares = jax.tree.map(
            lambda array: jnp.take(array, index, axis=0, mode="clip"), (own.rows, own.shares)
        )
        factors = jnp.sqrt(own.weight * shares) * (index < width)[:, None]
        return add(total, _Block(own.function, rows, factors))

    folded: T = jax.lax.fori_loop(np.int32(0), -(-own.count // size), body, total)
    return folded


def _by_parameters(problem: _Problem, point: Array, pull: Array, ridge: Array) -> tuple[Array, ...]:
    """Solves with `JᵀJ + ridge`: the step, its acceleration, and the effective parameters.

    `pull` is half the penalty's gradient.
    """

    def add_products(totals: Any, block: _Block) -> Any:
        with jax.enable_x64(point.dtype == np.float64):
            jacobian, residuals = block.jacobian(point), block.residuals(point)
        jacobian, residuals = jacobian.astype(float), residuals.astype(float)
        return jax.tree.map(jnp.add, totals, (_panels(jacobian.T), residuals @ jacobian))

    def add_curvature(total: Array, block: _Block) -> Array:
        pull_back = jax.vjp(block.residuals, point)[1]
        return total + pull_back(block.curvature(point, velocity))[0]  # type: ignore[no-any-return]

    with jax.enable_x64(True):
        zeros = _panels(jnp.zeros((point.size, 0))), jnp.zeros(point.size)
        panels, gradient = problem.fold(add_products, zeros)
        factor = _cholesky(panels, ridge)
        velocity = -_solve(factor, gradient + pull).astype(point.dtype)
    bend = problem.fold(add_curvature, jnp.zeros_like(point))
    with jax.enable_x64(True):
        acceleration = -_solve(factor, bend.astype(float))
        return velocity, acceleration.astype(point.dtype), _freedom(factor, ridge)


def _by_rows(problem: _Problem, point: Array, pull: Array, ridge: Array) -> tuple[Array, ...]:
    """The same through `JJᵀ + ridge`, which is smaller where parameters outnumber residuals."""
    blocks = list(problem.whole())
    jacobian = jnp.concatenate([block.jacobian(point) for block in blocks])
    residuals = jnp.concatenate([block.residuals(point) for block in blocks])
    with jax.enable_x64(True):
        jacobian, shrink = jacobian.astype(float), (pull / ridge).astype(float)
        factor = _cholesky(_panels(jacobian), ridge)
        velocity = _solve(factor, jacobian @ shrink - residuals) @ jacobian - shrink
        velocity = velocity.astype(point.dtype)
    bend = jnp.concatenate([block.curvature(point, velocity) for block in blocks])
    with jax.enable_x64(True):
        acceleration = -_solve(factor, bend.astype(float)) @ jacobian
        return velocity, acceleration.astype(point.dtype), _freedom(factor, ridge)


def _panels(matrix: Array) -> list[list[Array]]:
    """The blocks of `matrix @ matrix.T` on and below the diagonal."""
    parts = jnp.array_split(matrix, min(_PANELS, len(matrix)))
    return [[part @ other.T for other in parts[: i + 1]] for i, part in enumerate(parts)]


def _cholesky(panels: list[list[Array]], ridge: Array) -> Array:
    size = sum(len(row[0]) for row in panels)
    rows = [jnp.hstack(row) for row in panels]
    lower = jnp.vstack([jnp.pad(row, [(0, 0), (0, size - row.shape[1])]) for row in rows])
    return jax.lax.linalg.cholesky(lower + ridge * jnp.eye(size), symmetrize_input=False)


def _solve(factor: Array, vector: Array) -> Array:
    half = solve_triangular(factor, vector, lower=True)
    return solve_triangular(factor, half, lower=True, trans="T")


def _freedom(factor: Array, ridge: Array) -> Array:
    """The trace of `A / (A + ridge)`, by Hutchinson's estimate."""
    signs = 1 - 2.0 * (randomness.bits(jnp.zeros(2, np.uint32), (len(factor), _PROBES)) >> 31)
    inverse_trace = jnp.sum(jnp.square(solve_triangular(factor, signs, lower=True))) / _PROBES
    return (len(factor) - ridge * inverse_trace).astype(ridge.dtype)
