"""Simulated annealing over any pytree, for objectives that have no useful gradient."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jmlp import checks, randomness, scaling
from jmlp.programs import Program
from jmlp.randomness import subkey

COOLING: dict[str, Callable[[Array], Array]] = {
    "geometric": lambda progress: 1e-5**progress,
    "linear": lambda progress: 1 - progress,
}

_PROBES = 32  # trial moves that set the first temperature
_ACCEPTANCE = 0.3  # the share of moves that the step size aims to have accepted
_ADAPTATION = 0.05
# On a plateau the search drifts far from good points, so each stage restarts from the best one.
_STAGES, _LEAST_STAGE = 200, 50


class _Walk(NamedTuple):
    point: Array
    value: Array
    best: Array
    least: Array
    step_size: Array


class _Move(NamedTuple):
    """A symmetric move of one to all coordinates, over a wide range of lengths."""

    choice_key: Array
    noise_key: Array
    coordinate: Array  # the one that always moves
    share: Array  # the probability that each other coordinate moves
    length: Array
    allowance: Array  # the largest increase that is accepted, divided by the temperature

    def offset(self, unit: Array) -> Array:
        chosen = randomness.uniform(self.choice_key, unit.shape) < self.share
        chosen |= jnp.arange(unit.size) == self.coordinate
        noise = 4 * randomness.uniform(self.noise_key, unit.shape) - 2
        return jnp.where(chosen, noise * unit * self.length, 0).astype(unit.dtype)


def anneal(
    key: Array,
    objective: Callable[[Any], Any],
    params: Any,
    *,
    steps: int = 10_000,
    temperature: float | None = None,
    cooling: str | Callable[[Array], Array] = "geometric",
    step_size: float | None = None,
) -> tuple[Any, dict[str, Array]]:
    """Minimizes a function of a pytree by simulated annealing, without gradients.

    A random move that raises the objective by `rise` is accepted with probability
    `exp(-rise / temperature)`. The run has up to 200 stages, each of which starts from the best
    point so far. It is pure and compiled, and suits tens of parameters.

    Args:
        key: A JAX random key.
        objective: A JAX function from a pytree like `params` to a scalar. A move to where it is
            NaN is never accepted.
        params: The starting point: any pytree of real arrays. A `"scaling"` entry stays fixed.
        steps: The number of moves to try.
        temperature: The initial temperature. By default, the median change of trial moves.
        cooling: `"geometric"` (down to 1e-5 of the initial temperature), `"linear"`, or a function
            from the progress, 0 to 1, to the fraction of the initial temperature.
        step_size: Moves are 0.01 to 10 times this; by default each leaf's root mean square, at
            least 1. They shrink from there as needed to keep about 30% of them accepted.

    Returns:
        `(best, history)`: the best point seen, and a dict of arrays over the steps, with the keys
        `"value"`, `"best"` and `"temperature"`.

    Raises:
        ValueError: `params` has no arrays, `objective` gives no scalar, or an option is invalid.

    Examples:
        >>> import jax, jmlp
        >>> best, history = jmlp.anneal(jax.random.key(0), lambda x: abs(x - 3), 0.0)
        >>> print(f"{best:.2f}")
        3.00

    References:
        Kirkpatrick, Gelatt and Vecchi, *Optimization by Simulated Annealing*, 1983.
    """
    free, fixed = scaling.split(params) if isinstance(params, dict) else (params, {})
    if not jax.tree.leaves(free):
        raise ValueError(f"params has nothing to move: {params!r}.")
    cool = cooling if callable(cooling) else checks.named("cooling", cooling, COOLING)
    walk = functools.partial(_anneal, objective, cool, checks.whole("steps", steps))
    best, history = Program(walk, own_code=True)(
        randomness.seed_of(key),
        free,
        fixed,
        None if temperature is None else checks.number("temperature", temperature, 0, closed=True),
        None if step_size is None else checks.number("step_size", step_size, 0),
    )
    return best, history


def _anneal(
    objective: Any,
    cooling: Any,
    steps: int,
    seed: Array,
    free: Any,
    fixed: Any,
    heat: Any,
    size: Any,
) -> Any:
    free = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf, float)), free)
    start, unravel = ravel_pytree(free)

    def reach(leaf: Array) -> Array:
        default = jnp.maximum(1, jnp.sqrt(jnp.mean(leaf**2)))
        return jnp.full_like(leaf, default if size is None else size)

    unit = ravel_pytree(jax.tree.map(reach, free))[0]

    def tree(point: Array) -> Any:
        return unravel(point) | fixed if fixed else unravel(point)

    def evaluate(point: Array) -> Array:
        value = jnp.asarray(objective(tree(point)), float)
        if value.shape:
            raise ValueError(f"objective must return one number, got shape {value.shape}.")
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    first = evaluate(start)
    probe_key, walk_key = (subkey(randomness.key_of(seed), stream) for stream in range(2))
    if heat is None:
        probes = _plan_moves(probe_key, _PROBES, unit.size)
        tried = jax.lax.map(lambda move: evaluate(start + move.offset(unit)), probes)
        heat = _typical(jnp.abs(tried - first), otherwise=_typical(jnp.abs(tried), otherwise=1.0))

    def advance(walk: _Walk, planned: tuple[Array, _Move]) -> tuple[_Walk, Array]:
        step, move = planned
        temperature = heat * cooling(step / steps)
        walk = jax.tree.map(
            functools.partial(jnp.where, step % max(_LEAST_STAGE, steps // _STAGES) == 0),
            walk._replace(point=walk.best, value=walk.least),
            walk,
        )
        point = walk.point + (walk.step_size * move.offset(unit)).astype(start.dtype)
        value = evaluate(point)
        accept = value <= walk.value + temperature * move.allowance
        walk = _Walk(
            jnp.where(accept, point, walk.point),
            jnp.where(accept, value, walk.value),
            jnp.where(value < walk.least, point, walk.best),
            jnp.minimum(value, walk.least),
            jnp.clip(walk.step_size * (1 + _ADAPTATION * (accept - _ACCEPTANCE)), 1e-20, 1),
        )
        return walk, jnp.stack([walk.value, walk.least, temperature])

    plan = jnp.arange(steps), _plan_moves(walk_key, steps, unit.size)
    walk, rows = jax.lax.scan(advance, _Walk(start, first, start, first, jnp.ones(())), plan)
    return tree(walk.best), dict(zip(("value", "best", "temperature"), rows.T, strict=True))


def _plan_moves(key: Array, count: int, size: int) -> _Move:
    """Draws all moves in advance: inside the loop, XLA would redo this for every coordinate."""
    coordinate, share, length, luck = randomness.uniform(subkey(key, 0), (4, count))
    keys = jax.vmap(subkey, (None, 0))
    return _Move(
        keys(subkey(key, 1), jnp.arange(count)),
        keys(subkey(key, 2), jnp.arange(count)),
        (coordinate * size).astype(int),
        float(size) ** -share - 1 / size,
        10 * 1000**-length,
        -jnp.log1p(-luck),
    )


def _typical(values: Array, otherwise: Any) -> Array:
    """The median of the values that are positive and finite."""
    median = jnp.nanmedian(jnp.where((values > 0) & (values < jnp.inf), values, jnp.nan))
    return jnp.where(jnp.isnan(median), otherwise, median)
