"""The nine classic optimizers on one problem, each at its default rate."""

import jax
import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

import jmlp
from jmlp import heads

NAMES = ["sgd", "momentum", "nag", "adagrad", "adadelta", "rmsprop", "adam", "adamax", "nadam"]


def main():
    x, y = load_digits(return_X_y=True)
    model = jmlp.mlp(64, [64], heads.Categorical(10))
    _, ax = plt.subplots(figsize=(7, 4), layout="constrained")
    for name in NAMES:
        losses = jmlp.fit(jax.random.key(0), model, x, y, optimizer=name, epochs=30).history["loss"]
        print(f"{name:9} {losses[-1]:.2g}")
        ax.semilogy(losses, label=name, linestyle="--" if name in ("nag", "nadam") else "-")
    ax.set(xlabel="epoch", ylabel="training loss")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))


if __name__ == "__main__":
    main()
    plt.savefig("optimizers.png")
