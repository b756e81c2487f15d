"""A physics-informed network: -u'' = π² sin(πx) on [-1, 1] with u(±1) = 0, from no data."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jmlp
from jmlp import heads

MODEL = jmlp.mlp(1, [20, 20], heads.Mean(), activation="tanh")


def solution(params, x):
    """The factor makes the boundary conditions hold exactly."""
    return (1 - x**2) * jmlp.predict(params, MODEL, x[..., None])


def residual(params, model, x, y, *, key):
    curvature = jax.vmap(jax.grad(jax.grad(solution, 1), 1), (None, 0))(params, x[:, 0])
    return jnp.mean((curvature + jnp.pi**2 * jnp.sin(jnp.pi * x[:, 0])) ** 2)


@jax.enable_x64(True)
def main():
    key, points = jax.random.key(0), np.linspace(-1, 1, 64)[:, None]
    rough = jmlp.fit(key, MODEL, points, None, loss=residual, epochs=2000, batch_size=64)
    fine = jmlp.fit(
        key, MODEL, points, None, loss=residual, epochs=3000, optimizer="lbfgs", params=rough.params
    )

    x = np.linspace(-1, 1, 1000)
    _, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for name, result, first in ("Adam", rough, 0), ("L-BFGS", fine, 2000):
        error = np.abs(solution(result.params, x) - np.sin(np.pi * x))
        relative = np.linalg.norm(error) / np.linalg.norm(np.sin(np.pi * x))
        print(f"Relative error after {name}: {relative:.1e}")
        losses = result.history["loss"]
        left.semilogy(first + np.arange(len(losses)), losses, label=name)
        right.semilogy(x[1:-1], error[1:-1])
    left.set(xlabel="step", ylabel="mean squared residual")
    left.legend()
    right.set(xlabel="x", ylabel="absolute error", xticks=[-1, 0, 1])
    return relative


if __name__ == "__main__":
    main()
    plt.savefig("poisson.png")
