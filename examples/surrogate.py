"""The README's surrogate, fitted by Adam and by Levenberg-Marquardt."""

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm

import jmlp


def simulator(x):
    return np.sin(3 * x[..., 0]) * np.cos(2 * x[..., 1])


def main():
    x = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    model = jmlp.mlp(2, [16, 16], jmlp.heads.Mean(), activation="silu")
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 150)] * 2), axis=-1)
    square = {"extent": (-1, 1, -1, 1), "origin": "lower"}

    _, (first, *others) = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained", sharey=True)
    first.imshow(simulator(grid), "coolwarm", **square)
    first.plot(*x.T, "k.", markersize=2)
    first.set(title="A function and 500 samples", xticks=[-1, 0, 1], yticks=[-1, 0, 1])
    errors = {}
    for ax, optimizer in zip(others, ["adam", "lm"], strict=True):
        params = jmlp.fit(jax.random.key(0), model, x, simulator(x), optimizer=optimizer).params
        error = np.abs(jmlp.predict(params, model, grid) - simulator(grid))
        errors[optimizer] = np.sqrt(np.mean(error**2))
        print(f"{optimizer}: RMSE {errors[optimizer]:.1e}")
        image = ax.imshow(error, "Reds", LogNorm(1e-6, 1e-1, clip=True), **square)
        ax.set(title=f'optimizer="{optimizer}"\nRMSE {errors[optimizer]:.1e}', xticks=[-1, 0, 1])
    plt.colorbar(image, ax=others, label="absolute error")
    return errors


if __name__ == "__main__":
    main()
    plt.savefig("surrogate.png")
