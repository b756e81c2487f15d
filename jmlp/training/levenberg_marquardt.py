"""Levenberg-Marquardt, with geodesic acceleration carried to higher orders.

A plain step leaves the curved valley of the loss. So the step is corrected, again and again, by the
residuals where it ends, with the Jacobian and the factorization of its start. The first correction
is geodesic acceleration (Transtrum and Sethna 2012) by a finite difference. Anderson's method
speeds up the later ones. Each costs about a twentieth of a factorization.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jmlp import programs
from jmlp.description import Scalar
from jmlp.training import normal_equations
from jmlp.training.batches import DATA
from jmlp.training.normal_equations import Correction, Losses, Residuals

MOST_PARAMETERS = 10_000  # the normal equations then take 0.8 GB
_CORRECTIONS = 12  # of one step, at most
_SETTLED = 0.1  # they end once the next would gain this share of the step's gain, or of the loss
_FIRST_DAMPING, _LEAST_DAMPING = 1e-2, 1e-20
_LEAST_SHARE = 0.3  # the least damping, over a chosen penalty; the biases have no other restraint
# Shares of its predicted gain that a step achieved, and the damping's factors below and above them.
_ACHIEVED, _DAMPING_FACTORS = (1e-9, 0.3, 0.7), (4, 2, 1, 0.45)
_QUICK_FACTOR = 0.45  # a further one, if under half of the corrections sufficed
_FIRST_PENALTY = 1e-3  # l2 times the residuals; small, so that the network first finds the signal
_MOST_PENALTY = 1e3
_PENALTY_FACTOR = 6  # over MacKay's, whose linear model misses how hidden units adapt to noise
_SAFE_SHARE = 0.1  # effective parameters over residuals, below which the penalty is not raised
_PENALTY_SPEED = 0.2  # the share of the way there, in logarithms, that one step goes at most
_PROGRESS, _PATIENCE = 1e-3, 12  # converged once so many steps change the loss by less


class State(NamedTuple):
    """The optimizer's state."""

    damping: Array
    l2: Array  # the penalty that it has chosen
    l2_speed: Array  # signed as its last change
    last_loss: Array  # at the last real change
    stalled: Array  # steps since then

    @property
    def converged(self) -> Array:
        return self.stalled >= _PATIENCE


class Kinds(NamedTuple):
    """NumPy masks over the flat params."""

    weights: Any  # the weight matrices, which the penalty applies to
    extra: Any


def init(_: Any) -> State:
    """The state before the first step."""
    zero = jnp.zeros(())
    return State(zero + _FIRST_DAMPING, zero, zero + _PENALTY_SPEED, zero, jnp.zeros((), jnp.int32))


def step(
    state: State, point: Array, sets: dict[str, Residuals], kinds: Kinds, l2: Scalar | None
) -> tuple[State, Array, Losses]:
    """The next state and point, and each set's loss before the step.

    Without `l2`, the penalty is chosen from the data.
    """
    # Transformations would cut the float64 parts to float32, so none is let inside.
    closed, shapes = programs.trace(lambda: _step(state, point, sets, kinds, l2))
    run = jax.jit(lambda *captured: jax.core.eval_jaxpr(closed.jaxpr, captured))
    results = jax.custom_batching.sequential_vmap(run)(*closed.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)  # type: ignore[no-any-return]


def _step(
    state: State, point: Array, sets: dict[str, Residuals], kinds: Kinds, l2: Scalar | None
) -> tuple[State, Array, Losses]:
    count = sum(jnp.sum(each.shares * each.weight > 0, dtype=float) for each in sets.values())
    chooses, speed = l2 is None and kinds.weights.any(), state.l2_speed
    if l2 is None:
        l2 = jnp.where(state.l2 > 0, state.l2, chooses * _FIRST_PENALTY / count)
    penalty = l2 * kinds.weights

    def ridge(curvature: Array) -> Any:
        # The damping that the network needs can hold back a constant that the loss depends on only
        # weakly. So before the run ends, such constants are damped by their own curvature.
        freed = kinds.extra & (state.stalled >= _PATIENCE // 2)
        return penalty + state.damping * jnp.where(freed, jnp.clip(curvature, 1e-30, 1), 1)

    with jax.enable_x64(True):
        equations = normal_equations.factor(sets, point, ridge)
        weights = {name: each.weight for name, each in sets.items()}
        trials, start, best, *_ = _search(equations, weights, point.astype(float), penalty)
        achieved = (start.value - best.value) / start.correction.gain
        found = best.point, best.loss, start.correction.losses, best.correction.losses, achieved
        point, loss, before, after, achieved = optax.tree.cast(found, point.dtype)
        freedom = equations.effective_parameters.astype(point.dtype)

    grade = jnp.sum(achieved > jnp.asarray(_ACHIEVED))
    quick = (grade == len(_ACHIEVED)) & (trials <= _CORRECTIONS // 2)
    factor = jnp.asarray(_DAMPING_FACTORS)[grade] * jnp.where(quick, _QUICK_FACTOR, 1)
    damping = jnp.clip(state.damping * factor, _LEAST_DAMPING, 1e20)
    if chooses:
        # The noise's variance times the weights' prior precision (MacKay 1992). Terms are laws:
        # counting their misfit as noise would raise the penalty until it prevented the fit.
        noise = after[DATA] / jnp.maximum(count - freedom, count / 20)
        precision = jnp.maximum(freedom, 1) / jnp.sum(jnp.square(point) * kinds.weights)
        target = _PENALTY_FACTOR * noise * precision
        # With few parameters in use it cannot be overfitting, and may not have found the signal.
        target = jnp.where(freedom < _SAFE_SHARE * count, jnp.minimum(target, l2), target)
        l2, speed = _towards(target, l2, speed)
        damping = jnp.maximum(damping, _LEAST_SHARE * l2)
    changed = abs(loss - state.last_loss) > _PROGRESS * loss
    last_loss, stalled = optax.tree.where(changed, (loss, 0), (state.last_loss, state.stalled + 1))
    return State(damping, l2, speed, last_loss, stalled), point, before


def _towards(target: Array, l2: Array, speed: Array) -> tuple[Array, Array]:
    """Moves the penalty towards `target`; more slowly after a reversal, so that it settles."""
    distance = jnp.log(
        jnp.clip(jnp.where(jnp.isnan(target), l2, target), 1e-30, _MOST_PENALTY) / l2
    )
    onward = jnp.minimum(1.1 * abs(speed), _PENALTY_SPEED)
    speed = jnp.where(distance * speed < 0, abs(speed) / 2, onward)
    return l2 * jnp.exp(speed * distance), jnp.copysign(speed, distance)


class _Trial(NamedTuple):
    point: Array
    loss: Array
    value: Array  # the loss with the penalty
    correction: Correction


class _Search(NamedTuple):
    trials: Array  # so far, the start included
    start: _Trial
    best: _Trial
    last: _Trial
    moves: Array  # from the start to each trial's point, a row for each
    changes: Array  # each trial's correction


def _search(
    equations: normal_equations.Equations,
    weights: dict[str, Scalar],
    start: Array,
    penalty: Array,
) -> _Search:
    """Tries the start, the plain step and its corrections, and keeps the best."""

    def next_trial(search: _Search) -> _Search:
        number = search.trials
        move = _anderson(search.moves, search.changes, number)
        point = start + move
        correction = equations.solve(point, penalty * start + equations.ridge * move)
        loss: Any = sum(weights[name] * each for name, each in correction.losses.items())
        trial = _Trial(point, loss, loss + penalty @ jnp.square(point), correction)
        return _Search(
            number + 1,
            optax.tree.where(number == 0, trial, search.start),
            optax.tree.where((number == 0) | (trial.value < search.best.value), trial, search.best),
            trial,
            search.moves.at[number].set(move),
            search.changes.at[number].set(correction.change),
        )

    def unsettled(search: _Search) -> Array:
        scale = jnp.minimum(search.best.value, search.start.correction.gain)
        promising = search.last.correction.gain > _SETTLED * scale
        return (search.trials < 2) | (promising & (search.trials <= _CORRECTIONS))

    zero, history = jnp.zeros(()), jnp.zeros((_CORRECTIONS + 1, start.size))
    blank = _Trial(start, zero, zero, Correction(dict.fromkeys(weights, zero), history[0], zero))
    first = _Search(jnp.zeros((), np.int32), blank, blank, blank, history, history)
    return jax.lax.while_loop(unsettled, next_trial, first)


def _anderson(moves: Array, changes: Array, count: Array) -> Array:
    """The next move: the corrected ones, mixed so that their corrections cancel as far as can be.

    Only the first `count` rows are filled. The start's row is too far from the others to help.
    """
    last, number = jnp.maximum(count - 1, 0), jnp.arange(len(moves), dtype=np.int32)
    earlier = ((number > 0) & (number < last))[:, None]
    differences = jnp.where(earlier, changes[last][None] - changes, 0)
    products = differences @ differences.T
    products += jnp.eye(len(moves)) * (1e-13 * products + 1e-300)
    shares = jax.scipy.linalg.solve(products, differences @ changes[last], assume_a="pos")
    corrected = moves + changes
    return corrected[last] - shares @ (corrected[last][None] - corrected)
