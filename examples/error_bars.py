"""An ensemble's intervals, their measured coverage, and a split-conformal correction."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jmlp
from jmlp import heads, plot

LEVEL = 0.9


def draw(rng, rows):
    x = rng.uniform(-3, 3, rows)
    return x[:, None], np.sin(2 * x) + (0.1 + 0.05 * (x + 3)) * rng.standard_t(5, rows)


def main():
    rng = np.random.default_rng(0)
    (x, y), (x_cal, y_cal), (x_test, y_test) = (draw(rng, rows) for rows in (120, 1000, 10_000))

    model = jmlp.ensemble(jmlp.mlp(1, [64, 64], heads.Gaussian()), 5)
    params = jmlp.fit(jax.random.key(0), model, x, y, validation=0.2, bagging=True).params
    low, high = jmlp.predict_interval(params, model, x_test, LEVEL)

    # Widen by how far fresh rows fall outside. Coverage then holds on average, whatever the model.
    low_cal, high_cal = jmlp.predict_interval(params, model, x_cal, LEVEL)
    outside = np.sort(np.maximum(low_cal - y_cal, y_cal - high_cal))
    margin = outside[int(np.ceil((len(outside) + 1) * LEVEL)) - 1]
    coverage = {}
    for name, extra in ("ensemble", 0), ("conformal", margin):
        coverage[name] = np.mean((low - extra <= y_test) & (y_test <= high + extra))
        print(f"{name}: covers {coverage[name]:.1%}, width {np.mean(high - low) + 2 * extra:.2f}")

    _, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
    plot.predictions(params, model, x, y, level=LEVEL, ax=left)
    grid = np.linspace(-4.5, 4.5, 300)[:, None]
    noise, disagreement = jmlp.predict_variance(params, model, grid)
    right.semilogy(grid, np.sqrt([noise, disagreement]).T, label=["noise", "disagreement"])
    right.axvspan(-3, 3, color="0.93", label="range of the data")
    right.set(xlabel="x", ylabel="standard deviation")
    right.legend()
    return coverage


if __name__ == "__main__":
    main()
    plt.savefig("error_bars.png")
