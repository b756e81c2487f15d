"""Three differential equations with known solutions, as terms for `fit`."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import norm, qmc

import jmlp
from jmlp import heads

VISCOSITY, DIFFUSIVITY = 0.01 / np.pi, 0.1


class Problem(NamedTuple):
    model: jmlp.Model
    terms: dict
    extra: dict
    error: Callable  # of the params: relative, in the L2 norm


def network(*hidden):
    return jmlp.mlp(2, hidden, heads.Mean(), activation="tanh")


def along(function, point, axis):
    """The value, and the first and second derivatives along one axis."""
    unit = jnp.eye(2)[axis]
    (value, slope), (_, curvature) = jax.jvp(
        lambda p: jax.jvp(function, (p,), (unit,)), (point,), (unit,)
    )
    return value, slope, curvature


def grid(first, second):
    return np.stack(np.meshgrid(first, second), axis=-1).reshape(-1, 2)


def relative_error(solution, points, truth):
    solve = jax.jit(jax.vmap(solution, (None, 0)))
    return lambda params: float(
        np.linalg.norm(solve(params, points) - truth) / np.linalg.norm(truth)
    )


def burgers_points(rng, count=4096, even=False):
    """Rows of (t, x), half of them near the shock. `even` takes them from Sobol's sequence."""
    spread, near = (
        qmc.Sobol(2, seed=rng).random(count // 2) if even else rng.random((count // 2, 2))
        for _ in range(2)
    )
    x = np.append(2 * spread[:, 1] - 1, 0.05 * norm.ppf(near[:, 1]))
    return np.column_stack([np.append(spread[:, 0], near[:, 0]), x])


def burgers_truth():
    """Points, and the Cole-Hopf integral on them by Gauss-Hermite quadrature."""
    points = grid(np.linspace(0, 1, 101), np.linspace(-1, 1, 256))
    nodes, weights = np.polynomial.hermite.hermgauss(200)
    moved = np.pi * (points[:, 1:] - np.sqrt(4 * VISCOSITY * points[:, :1]) * nodes)
    heat = weights * np.exp(-np.cos(moved) / (2 * np.pi * VISCOSITY))
    return points, -(np.sin(moved) * heat).sum(axis=1) / heat.sum(axis=1)


def burgers(rng, width=20, **points):
    """u_t + u u_x = 0.01/π u_xx, from u = -sin πx, with the edges built in."""
    model = network(width, width, width)

    def solution(params, point):
        t, x = point
        return -jnp.sin(jnp.pi * x) + t * (1 - x**2) * jmlp.predict(params, model, point)

    def residual(params, point):
        u, u_x, u_xx = along(lambda p: solution(params, p), point, 1)
        return along(lambda p: solution(params, p), point, 0)[1] + u * u_x - VISCOSITY * u_xx

    terms = {"pde": jmlp.Term(residual, burgers_points(rng, **points))}
    return Problem(model, terms, {}, relative_error(solution, *burgers_truth()))


def helmholtz(rng):
    """Δu + u = f on a square, for u = sin πx sin 2πy, with the edge as a second term."""
    model = network(20, 20)

    def truth(points):
        return np.sin(np.pi * points[:, 0]) * np.sin(2 * np.pi * points[:, 1])

    def solution(params, point):
        return jmlp.predict(params, model, point)

    def residual(params, point, source):
        (u, _, u_xx), (_, _, u_yy) = (
            along(lambda p: solution(params, p), point, i) for i in (0, 1)
        )
        return u_xx + u_yy + u - source

    inside, line = rng.uniform(-1, 1, (1024, 2)), np.linspace(-1, 1, 64)
    terms = {
        "pde": jmlp.Term(residual, inside, (1 - 5 * np.pi**2) * truth(inside)),
        "edge": jmlp.Term(
            solution, np.vstack([grid(line, [-1, 1]), grid([-1, 1], line)]), weight=100
        ),
    }
    points = grid(*[np.linspace(-1, 1, 100)] * 2)
    return Problem(model, terms, {}, relative_error(solution, points, truth(points)))


def heat(rng):
    """Finds k in u_t = k u_xx from 50 exact readings. The error is that of k."""
    model = network(20, 20)

    def residual(params, point):
        (_, u_t, _), (_, _, u_xx) = (
            along(lambda p: jmlp.predict(params, model, p), point, i) for i in (0, 1)
        )
        return u_t - params["extra"]["k"] * u_xx

    def misfit(params, point, reading):
        return jmlp.predict(params, model, point) - reading

    sensors, waves = rng.uniform(0, 1, (50, 2)), np.pi * np.array([1, 2])
    modes = np.exp(-DIFFUSIVITY * waves**2 * sensors[:, :1]) * np.sin(waves * sensors[:, 1:])
    terms = {
        "pde": jmlp.Term(residual, rng.uniform(0, 1, (1024, 2))),
        "readings": jmlp.Term(misfit, sensors, modes.sum(axis=1), weight=10),
    }
    return Problem(
        model, terms, {"k": 1.0}, lambda p: abs(float(p["extra"]["k"]) / DIFFUSIVITY - 1)
    )


PROBLEMS = {
    "Burgers": burgers,
    "Burgers, larger": functools.partial(burgers, width=24, count=8192, even=True),
    "Helmholtz": helmholtz,
    "heat, inverse": heat,
}
