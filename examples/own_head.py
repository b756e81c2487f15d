"""A head of your own: squared error on a sigmoid, which stalls where cross-entropy does not."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jmlp
from jmlp import heads


class SquaredSigmoid(heads.Head):
    labels = True

    def loss(self, outputs, y):
        return (jax.nn.sigmoid(outputs[..., 0]) - y) ** 2

    def predict(self, outputs):
        return (outputs[..., 0] > 0).astype(int)


def main():
    x = np.random.default_rng(0).normal(size=(200, 1))
    y = x[:, 0] > 0
    saturated = {"layers": [], "head": {"w": np.zeros((1, 1)), "b": np.array([9.0])}}
    options = {"optimizer": "sgd", "learning_rate": 0.2, "schedule": "constant", "epochs": 50}

    _, ax = plt.subplots(figsize=(5.5, 3.4), layout="constrained")
    accuracy = {}
    for name, head in {
        "squared error": SquaredSigmoid(),
        "cross-entropy": heads.Bernoulli(),
    }.items():
        model = jmlp.mlp(1, [], head)
        history = jmlp.fit(jax.random.key(0), model, x, y, params=saturated, **options).history
        accuracy[name] = history["accuracy"][-1]
        print(f"{name}: {accuracy[name]:.0%} right")
        ax.plot(history["accuracy"], label=name)
    ax.set(xlabel="epoch", ylabel="accuracy", title="From a saturated start")
    ax.legend()
    return accuracy


if __name__ == "__main__":
    main()
    plt.savefig("own_head.png")
