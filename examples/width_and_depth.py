"""One hidden layer fits ever better as it widens; depth gets further on the same parameters."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jmlp
from jmlp import heads

KEY = jax.random.key(0)


def best_fit(hidden, x, y):
    """The best of four starts, and its number of parameters."""
    model = jmlp.mlp(x.shape[1], hidden, heads.Mean())
    best = jmlp.best_member(jmlp.fit(KEY, jmlp.ensemble(model, 4), x, y, epochs=600))
    count = sum(leaf.size for leaf in jax.tree.leaves(jmlp.init(KEY, model)))
    return lambda x: jmlp.predict(best.params, model, x), count


def main():
    _, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.5), layout="constrained")
    x = np.linspace(-3, 3, 512)[:, None]
    y = np.sin(2 * x[:, 0])
    left.plot(x, y, color="0.8", linewidth=6)
    by_width = {}
    for width in 2, 8, 32, 128:
        curve = best_fit([width], x, y)[0](x)
        by_width[width] = float(np.sqrt(np.mean((curve - y) ** 2)))
        left.plot(x, curve, label=f"{width} units", linewidth=1)
    left.set(xlabel="x", ylabel="y")
    left.legend()
    middle.loglog(by_width.keys(), by_width.values(), "o-")
    middle.set(xlabel="units in one layer", ylabel="RMSE")

    x, x_test = np.random.default_rng(0).uniform(-1, 1, (2, 2048, 2))
    y, y_test = (np.cos(10 * np.hypot(*a.T)) for a in (x, x_test))
    by_depth = {}
    for hidden in [300], [32] * 2, [23] * 3, [19] * 4:
        predict, count = best_fit(hidden, x, y)
        name = f"{len(hidden)} x {hidden[0]}\n{count:,}"
        by_depth[name] = float(np.sqrt(np.mean((predict(x_test) - y_test) ** 2)))
    right.bar(by_depth.keys(), by_depth.values())
    right.set(
        xlabel="layers x units, and parameters", ylabel="test RMSE", title="Ripples in a plane"
    )
    for name, errors in ("width", by_width), ("depth", by_depth):
        print(f"RMSE by {name}:", np.round(list(errors.values()), 3))
    return by_width, by_depth


if __name__ == "__main__":
    main()
    plt.savefig("width_and_depth.png")
