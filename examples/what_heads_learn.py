"""The loss decides what is learned: the mean, the median, or the whole density."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jmlp
from jmlp import heads

KEY = jax.random.key(0)
GRID = np.linspace(0.2, 1, 200)[:, None]


def fitted(head, x, y):
    model = jmlp.mlp(1, [32, 32], head, activation="tanh")
    return jmlp.fit(KEY, model, x, y).params, model


def skewed_noise(rng, ax):
    """Exponential noise has the mean 1 and the median log 2."""
    x = rng.uniform(0.2, 1, (8000, 1))
    y = np.sin(6 * x[:, 0]) + rng.exponential(size=8000)
    ax.plot(x[:1500], y[:1500], ".", color="0.75", markersize=3)
    offsets = {}
    for head, truth in (heads.Mean(), 1), (heads.Median(), np.log(2)):
        name, curve = type(head).__name__, jmlp.predict(*fitted(head, x, y), GRID)
        offsets[name] = float(np.mean(curve - np.sin(6 * GRID[:, 0])))
        print(f"{name} lies {offsets[name]:.3f} above the sine; in theory {truth:.3f}")
        ax.plot(GRID, curve, label=name)
        ax.plot(GRID, np.sin(6 * GRID) + truth, "k:", linewidth=1)
    ax.set(title="Skewed noise (dotted: theory)", ylim=(-1.2, 4))
    return offsets


def inverse_problem(rng, ax):
    """Given x = y², y is either root."""
    x, x_test = rng.uniform(0.2, 1, (2, 4000, 1))
    y, y_test = (rng.normal(rng.choice([-1, 1], 4000) * a[:, 0] ** 0.5, 0.05) for a in (x, x_test))
    mixture, between = (
        fitted(heads.Mixture(2), x, y),
        jmlp.predict(*fitted(heads.Mean(), x, y), GRID),
    )
    branches = [jax.scipy.stats.norm.pdf(y_test, s * x_test[:, 0] ** 0.5, 0.05) for s in (-1, 1)]
    gap = np.mean(np.log(sum(branches) / 2) - jmlp.log_prob(*mixture, x_test, y_test))
    print(f"The mixture is within {gap:.3f} nat of the true density")
    ax.plot(x, y, ".", color="0.75", markersize=3)
    ax.plot(GRID, between, label="Mean")
    ax.plot(GRID, jmlp.sample(KEY, *mixture, GRID), ".", color="C3", label="Mixture, samples")
    ax.set_title("An inverse problem")
    return gap, between


def main():
    rng = np.random.default_rng(0)
    _, axes = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    found = skewed_noise(rng, axes[0]), *inverse_problem(rng, axes[1])
    for ax in axes:
        ax.set(xlabel="x", ylabel="y")
        ax.legend()
    return found


if __name__ == "__main__":
    main()
    plt.savefig("what_heads_learn.png")
