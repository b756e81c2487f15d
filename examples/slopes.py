"""A surrogate that learns from a simulator's slopes as well as its values (Sobolev training)."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jmlp
from jmlp import heads

MODEL = jmlp.mlp(2, [32, 32], heads.Mean(), activation="silu")


def simulator(point):
    return jnp.sin(3 * point[0]) * jnp.cos(2 * point[1]) + point[0] * point[1]


def slope_error(params, point, slope):
    return jax.grad(jmlp.predict, argnums=2)(params, MODEL, point) - slope


def main():
    key, x = jax.random.key(0), np.random.default_rng(0).uniform(-1, 1, (25, 2))
    y, slopes = jax.vmap(jax.value_and_grad(simulator))(x)
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 80)] * 2), axis=-1)
    truth = simulator(grid.T).T

    _, axes = plt.subplots(1, 2, figsize=(8.5, 3.6), layout="constrained")
    terms, errors = {"slopes": jmlp.Term(slope_error, x, slopes, weight=0.3)}, {}
    for ax, (name, own) in zip(
        axes, {"values": {}, "values and slopes": terms}.items(), strict=True
    ):
        params = jmlp.fit(key, MODEL, x, y, terms=own, epochs=3000).params
        error = np.abs(jmlp.predict(params, MODEL, grid) - truth)
        errors[name] = np.sqrt(np.mean(error**2))
        print(f"From {name}: RMSE {errors[name]:.3f}")
        image = ax.imshow(error, "Reds", vmin=0, vmax=0.4, extent=(-1, 1, -1, 1), origin="lower")
        ax.plot(*x.T, "k.")
        ax.set(title=f"From {name}")
    plt.colorbar(image, ax=axes, label="absolute error")
    return errors


if __name__ == "__main__":
    main()
    plt.savefig("slopes.png")
