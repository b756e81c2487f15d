"""Corrects a cheap simulator's surrogate with eight exact runs, keeping its first layer frozen."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jmlp
from jmlp import heads

MODEL = jmlp.mlp(1, [32, 8], heads.Mean(), activation="silu")


def cheap(x):
    return np.sin(4 * x[:, 0]) * np.exp(-(x[:, 0] ** 2) / 2)


def exact(x):
    return 1.4 * cheap(x) + 0.3 * cheap(x) ** 2 + 0.5


def main():
    key, many, few = jax.random.key(0), *(np.linspace(-2, 2, n)[:, None] for n in (1000, 8))
    base = jmlp.fit(key, MODEL, many, cheap(many), epochs=500).params
    options = {"params": base, "freeze": ["layers.0"], "learning_rate": 0.002}
    fitted = {
        "from scratch": jmlp.fit(key, MODEL, few, exact(few)).params,
        "fine-tuned": jmlp.fit(key, MODEL, few, exact(few), **options).params,
    }

    _, ax = plt.subplots(figsize=(7, 3.4), layout="constrained")
    ax.plot(many, exact(many), color="0.7", linewidth=4, label="exact")
    errors = {}
    for name, params in fitted.items():
        prediction = jmlp.predict(params, MODEL, many)
        errors[name] = np.sqrt(np.mean((prediction - exact(many)) ** 2))
        print(f"{name}: RMSE {errors[name]:.3f}")
        ax.plot(many, prediction, label=name)
    ax.plot(few, exact(few), "ko", markersize=4)
    ax.set(xlabel="x", ylabel="y")
    ax.legend()
    return errors


if __name__ == "__main__":
    main()
    plt.savefig("fine_tuning.png")
