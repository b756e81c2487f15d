"""Minimizes the Branin function in 40 evaluations, guided by an ensemble's disagreement."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jmlp
from jmlp import heads

MODEL = jmlp.ensemble(jmlp.mlp(2, [32, 32], heads.Mean(), activation="silu"), 6)
LOW, HIGH, MINIMUM = [-5, 0], [10, 15], 0.397887


def branin(x):
    a, b = np.moveaxis(x, -1, 0)
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def main():
    rng = np.random.default_rng(0)
    x = rng.uniform(LOW, HIGH, (10, 2))
    for round_ in range(30):  # the table grows, but hardly anything is compiled again
        params = jmlp.fit(jax.random.key(round_), MODEL, x, branin(x), epochs=1500).params
        candidates = rng.uniform(LOW, HIGH, (4096, 2))
        each = np.asarray(jmlp.predict_members(params, MODEL, candidates))
        x = np.vstack([x, candidates[np.argmin(each.mean(axis=0) - 2 * each.std(axis=0))]])

    guided = np.minimum.accumulate(branin(x)) - MINIMUM
    blind = np.minimum.accumulate(branin(rng.uniform(LOW, HIGH, (40, 200, 2))))
    blind = np.median(blind, axis=1) - MINIMUM
    print(f"Gap to the minimum: {guided[-1]:.3f}; by random search, typically {blind[-1]:.2f}")

    _, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    grid = np.meshgrid(*np.linspace(LOW, HIGH, 100).T)
    left.contour(*grid, np.log(branin(np.stack(grid, axis=-1))), 12, colors="0.8")
    plt.colorbar(left.scatter(*x.T, c=range(40), zorder=2), label="evaluation")
    right.semilogy(np.c_[guided, blind], label=["ensemble", "random search, median"])
    right.set(xlabel="evaluation", ylabel="gap to the minimum")
    right.legend()
    return guided[-1], blind[-1]


if __name__ == "__main__":
    main()
    plt.savefig("bayesian_optimization.png")
