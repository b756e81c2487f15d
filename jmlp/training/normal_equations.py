"""Sums of squares, and their damped normal equations at one point.

All this must be called under `jax.enable_x64`: the equations square the Jacobian's condition
number, which float32 cannot bear. The Jacobian itself is worked out in the params' float type.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from jmlp import randomness
from jmlp.description import Scalar

T = TypeVar("T")
Losses = dict[str, Array]

HELD_CELLS = 2**24  # a larger Jacobian is worked out again for each use, a block at a time
_BLOCK = 512  # residuals
_PANELS = 4  # of the symmetric product, of which only the lower triangle is computed
_ROUNDING = 1e-14  # of the diagonal, added to it so that the factorization succeeds
_PROBES = 8  # of the trace that counts the effective parameters


class Residuals(NamedTuple):
    """Some rows whose loss is `sum(shares * function(point, row) ** 2)`."""

    function: Callable[[Array, Any], Array]  # from the flat params and one row to a vector
    rows: Any
    shares: Array  # `(rows, residuals)`; 0 for rows that only pad
    count: Scalar  # of the rows that do not
    weight: Scalar  # of this loss in the objective
    dtype: Any  # in which `function` gives the residuals

    def at(self, point: Array) -> tuple[Array, Array]:
        """The loss, and the residuals, scaled so that their squares sum to the weighted loss."""
        values = self._each(self.function, point.astype(self.dtype)) * jnp.sqrt(self.shares)
        return jnp.sum(jnp.square(values)), jnp.ravel(values) * jnp.sqrt(self.weight)

    def jacobian(self, point: Array) -> Array:
        """Of the scaled residuals."""
        factors = jnp.sqrt(self.shares).astype(float) * jnp.sqrt(self.weight)
        each = self._each(jax.jacrev(self.function), point) * factors[..., None]
        return each.reshape(-1, point.size)

    def _each(self, function: Callable[[Array, Any], Array], point: Array) -> Array:
        with jax.enable_x64(point.dtype == np.float64):
            values = jax.vmap(function, (None, 0))(point, self.rows)
        return values.astype(float)

    def sum_over_blocks(self, function: Callable[["Residuals"], T]) -> T:
        """The sum of `function(block)`, in memory that does not grow with the rows."""
        width, residuals = self.shares.shape
        size = min(width, max(1, _BLOCK // residuals))

        def of_block(number: Any) -> T:
            index = number * size + jnp.arange(size, dtype=np.int32)
            rows, shares = jax.tree.map(
                lambda array: jnp.take(array, index, axis=0, mode="clip"), (self.rows, self.shares)
            )
            return function(self._replace(rows=rows, shares=shares * (index < width)[:, None]))

        zeros = optax.tree.zeros_like(jax.eval_shape(of_block, np.int32(0)))
        blocks = -(-self.count // size)
        total: T = jax.lax.fori_loop(
            np.int32(0), blocks, lambda i, total: optax.tree.add(total, of_block(i)), zeros
        )
        return total


class Correction(NamedTuple):
    """What the equations say of one trial point."""

    losses: Losses  # of each set there
    change: Array  # the solution of `(JᵀJ + diag(ridge)) change = -(Jᵀ residuals + pull)`
    gain: Array  # the fall in the objective that they predict for that change


class Equations(NamedTuple):
    """The equations of one point, factored."""

    solve: Callable[[Array, Array], Correction]  # from a trial point, and a `pull`
    ridge: Array
    effective_parameters: Array


Ridge = Callable[[Array], Array]  # from the diagonal of `JᵀJ` to what is added to it


def factor(sets: dict[str, Residuals], point: Array, ridge: Ridge) -> Equations:
    """Factors the smaller of `JᵀJ + I` and `JJᵀ + I`, in the units that make the ridge 1."""
    residuals = sum(each.shares.size for each in sets.values())
    if residuals < point.size:
        return _by_rows(sets, point, ridge)
    return _by_parameters(sets, point, ridge, held=residuals * point.size <= HELD_CELLS)


def _by_parameters(sets: dict[str, Residuals], point: Array, ridge: Ridge, held: bool) -> Equations:
    jacobians = {name: each.jacobian(point) for name, each in sets.items() if held}

    def summed(name: str, function: Callable[[Residuals, Array], T]) -> T:
        if held:
            return function(sets[name], jacobians[name])
        return sets[name].sum_over_blocks(lambda rows: function(rows, rows.jacobian(point)))

    each_set = [summed(name, lambda _, jacobian: _panels(jacobian, over=0)) for name in sets]
    panels = jax.tree.map(lambda *each: sum(each), *each_set)
    units = ridge(jnp.concatenate([jnp.diagonal(row[-1]) for row in panels])) ** -0.5
    lower = _cholesky(_joined(panels) * jnp.outer(units, units))

    def solve(trial: Array, pull: Array) -> Correction:
        def loss_and_gradient(rows: Residuals, jacobian: Array) -> tuple[Array, Array]:
            loss, residuals = rows.at(trial)
            return loss, residuals @ jacobian

        losses, gradients = zip(*(summed(name, loss_and_gradient) for name in sets), strict=True)
        gradient = units * sum(gradients, pull)
        change = -cho_solve((lower, True), gradient)
        return Correction(dict(zip(sets, losses, strict=True)), units * change, -change @ gradient)

    return Equations(solve, units**-2, _effective_parameters(lower))


def _by_rows(sets: dict[str, Residuals], point: Array, ridge: Ridge) -> Equations:
    jacobian = jnp.concatenate([each.jacobian(point) for each in sets.values()])
    units = ridge(jnp.sum(jnp.square(jacobian), axis=0)) ** -0.5
    jacobian *= units[None]
    lower = _cholesky(_joined(_panels(jacobian, over=1)))

    def solve(trial: Array, pull: Array) -> Correction:
        losses, parts = zip(*(each.at(trial) for each in sets.values()), strict=True)
        residuals = jnp.concatenate(parts)
        dual = cho_solve((lower, True), jacobian @ (units * pull) - residuals)
        change = dual @ jacobian - units * pull
        gain = jnp.sum(jnp.square(residuals + dual)) + change @ change
        return Correction(dict(zip(sets, losses, strict=True)), units * change, gain)

    return Equations(solve, units**-2, _effective_parameters(lower))


def _panels(matrix: Array, over: int) -> list[list[Array]]:
    """The lower blocks of the matrix's product with itself, summed `over` one axis."""
    parts = jnp.array_split(matrix, min(_PANELS, matrix.shape[1 - over]), axis=1 - over)
    return [
        [jnp.tensordot(part, other, ([over], [over])) for other in parts[: i + 1]]
        for i, part in enumerate(parts)
    ]


def _joined(panels: list[list[Array]]) -> Array:
    size = sum(len(row[0]) for row in panels)
    rows = [jnp.hstack(row) for row in panels]
    return jnp.vstack([jnp.pad(row, [(0, 0), (0, size - row.shape[1])]) for row in rows])


def _cholesky(product: Array) -> Array:
    """Of `product + I`, from its lower triangle."""
    raised = product + jnp.eye(len(product)) * (1 + _ROUNDING * product)
    return jax.lax.linalg.cholesky(raised, symmetrize_input=False)


def _effective_parameters(lower: Array) -> Array:
    """The trace of `A / (A + I)`, by Hutchinson's estimate."""
    signs = 1 - 2.0 * (randomness.bits(jnp.zeros(2, np.uint32), (len(lower), _PROBES)) >> 31)
    inverse_trace = jnp.sum(jnp.square(solve_triangular(lower, signs, lower=True))) / _PROBES
    return len(lower) - inverse_trace
