"""Why initial weights matter: their scale through 22 ReLU layers, and their symmetry."""

import jax
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import jmlp
from jmlp import heads, plot

KEY = jax.random.key(0)


def main():
    x, y = load_digits(return_X_y=True)
    x = (x - x.mean(axis=0)) / x.std()
    _, (forward, backward, curves) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
    losses = {}
    for init in "he_normal", "xavier_normal":
        model = jmlp.mlp(64, [64] * 22, heads.Categorical(10), init=init)
        params = jmlp.init(KEY, model)
        plot.activations(params, model, x, label=init, ax=forward)
        plot.gradients(params, model, x, y, label=init, ax=backward)
        options = {"optimizer": "momentum", "learning_rate": 0.003, "epochs": 20}
        losses[init] = jmlp.fit(KEY, model, x, y, params=params, **options).history["loss"]
        print(f"{init}: loss {losses[init][-1]:.3f} after 20 epochs")
        curves.plot(losses[init], label=init)
    curves.set(xlabel="epoch", ylabel="loss")
    curves.legend()

    # Equal units get equal gradients, so they never come to differ.
    model = jmlp.mlp(64, [8], heads.Categorical(10), activation="tanh")
    equal = jax.tree.map(lambda leaf: np.full_like(leaf, 0.1), jmlp.init(KEY, model))
    w = jmlp.fit(KEY, model, x, y, params=equal, optimizer="sgd", epochs=5).params["layers"][0]["w"]
    moved, spread = np.abs(w - 0.1).max(), np.ptp(w, axis=1).max()
    print(f"From an equal start, weights moved by {moved:.2f}; the units differ by {spread:.1g}")
    return losses, moved, spread


if __name__ == "__main__":
    main()
    plt.savefig("initialization.png")
