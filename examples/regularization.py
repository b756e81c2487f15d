"""Dropout, L2 and early stopping, each against a network that memorizes 300 noisy rows."""

import jax
import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes

import jmlp
from jmlp import heads, plot


def main():
    x, y = load_diabetes(return_X_y=True)
    remedies = {
        "baseline": (0.0, {}),
        "dropout": (0.7, {}),
        "L2": (0.0, {"l2": 0.02}),
        "early stopping": (0.0, {"patience": 20}),
    }
    _, axes = plt.subplots(1, 4, figsize=(12, 3.2), sharey=True, layout="constrained")
    losses = {}
    for ax, (name, (dropout, options)) in zip(axes, remedies.items(), strict=True):
        model = jmlp.mlp(10, [64, 64], heads.Mean(), dropout=dropout)
        result = jmlp.fit(jax.random.key(0), model, x, y, epochs=200, validation=0.3, **options)
        # With validation rows, fit always returns the best epoch. Only the last remedy may use it.
        epoch = result.best_epoch if "patience" in options else -1
        losses[name] = result.history["val_loss"][epoch]
        print(f"{name:15} validation loss {losses[name]:.3f}")
        plot.learning_curves(result, ax=ax).set(title=name, yscale="linear", ylim=(0, 1.3))
    return losses


if __name__ == "__main__":
    main()
    plt.savefig("regularization.png")
