"""XOR four ways: a linear model, the textbook's weights, gradient descent and annealing."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jmlp
from jmlp import heads, plot

X, Y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])


def main():
    key = jax.random.key(0)
    linear = jmlp.mlp(2, [], heads.Mean())
    solved = {"linear": (jmlp.fit(key, linear, X, Y).params, linear)}

    by_hand = {  # Goodfellow, Bengio and Courville, Deep Learning, section 6.1
        "layers": [{"w": np.ones((2, 2)), "b": np.array([0.0, -1.0])}],
        "head": {"w": np.array([[1.0], [-2.0]]), "b": np.zeros(1)},
    }
    solved["by hand"] = by_hand, jmlp.mlp(2, [2], heads.Mean())

    # Two hidden units have local minima, so take the best of several starts.
    smooth = jmlp.mlp(2, [2], heads.Mean(), activation="tanh")
    best = jmlp.best_member(jmlp.fit(key, jmlp.ensemble(smooth, 8), X, Y))
    solved["gradient descent"] = best.params, smooth

    stepped = jmlp.mlp(2, [3], heads.Bernoulli(), activation="step")
    start = jmlp.init(key, stepped)
    params, _ = jmlp.anneal(key, lambda p: jmlp.loss(p, stepped, X, Y), start)
    solved["annealing, step units"] = params, stepped

    found = {name: np.asarray(jmlp.predict(*pair, X)) for name, pair in solved.items()}
    _, axes = plt.subplots(1, 4, figsize=(12, 3.2), layout="constrained")
    for ax, (name, pair) in zip(axes, solved.items(), strict=True):
        print(f"{name:22} {found[name].round(2) + 0}")
        plot.regions(lambda grid, pair=pair: 1 * (jmlp.predict(*pair, grid) > 0.51), X, Y, ax=ax)
        ax.set_title(name)
    return found


if __name__ == "__main__":
    main()
    plt.savefig("xor.png")
