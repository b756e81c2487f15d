"""One step of backpropagation, number by number, in a 2-2-2 softmax network on made-up marks."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jmlp
from jmlp import diagnostics, heads, plot

# Hours of study and the mid-term mark; 1 passes the final exam.
X = np.array([[35, 67], [12, 75], [16, 89], [45, 56], [10, 90], [8, 52], [40, 80], [20, 45]])
Y = np.array([1, 0, 1, 1, 0, 0, 1, 0])
MODEL = jmlp.mlp(2, [2], heads.Categorical(2), activation="sigmoid")
START = {
    "layers": [{"w": np.array([[0.5, -0.3], [0.2, 0.4]]), "b": np.zeros(2)}],
    "head": {"w": np.array([[0.3, -0.2], [-0.1, 0.6]]), "b": np.zeros(2)},
    "scaling": {"x": {"shift": np.array([25.0, 70.0]), "scale": np.array([10.0, 10.0])}},
}
RATE = 0.5


def text(values):
    return np.array2string(np.asarray(values), precision=3, floatmode="fixed").replace("\n", "")


def draw_graph(nodes, ax):
    """Values flow right along the top, and gradients flow back along the bottom."""
    box = {"boxstyle": "round", "facecolor": "white"}
    for place, (name, value, gradient) in enumerate(nodes):
        ax.text(place, 0, name, ha="center", va="center", bbox=box)
        ax.text(place, 0.55, text(value), ha="center", color="C0")
        ax.text(place, -0.7, text(gradient), ha="center", color="C3")
        for height, style, color in [(0.15, "->", "C0"), (-0.15, "<-", "C3")] * (place > 0):
            arrow = {"arrowstyle": style, "color": color}
            ax.annotate("", (place - 0.36, height), (place - 0.64, height), arrowprops=arrow)
    ax.set(xlim=(-0.5, len(nodes) - 0.5), ylim=(-1, 1))
    ax.set_title("Values (blue) and the loss's gradients (red) for 35 hours and a mark of 67")
    ax.axis("off")


def main():
    (hidden, output), loss = diagnostics.trace(START, MODEL, X[0], Y[0])
    nodes = [
        ("x, scaled", (X[0] - [25, 70]) / 10, START["layers"][0]["w"] @ hidden.error_signals),
        ("z = x W + b", hidden.pre_activations, hidden.error_signals),
        ("h = sigmoid(z)", hidden.activations, START["head"]["w"] @ output.error_signals),
        ("u = h V + c", output.pre_activations, output.error_signals),
        ("p = softmax(u)", output.activations, np.where([0, 1], -1 / output.activations, 0)),
        ("loss = -log p[1]", loss, 1.0),
    ]
    for name, value, gradient in nodes:
        print(f"{name:17} {text(value):17} gradient {text(gradient)}")

    key = jax.random.key(0)
    plain = {"optimizer": "sgd", "learning_rate": RATE, "schedule": "constant", "params": START}
    stepped = jmlp.fit(key, MODEL, X[:1], Y[:1], epochs=1, **plain).params
    for names, layer, after in (
        ("Wb", hidden, stepped["layers"][0]),
        ("Vc", output, stepped["head"]),
    ):
        for name, leaf in zip(names, "wb", strict=True):
            print(f"{name} - {RATE} * {text(layer.gradients[leaf])} = {text(after[leaf])}")

    result = jmlp.fit(key, MODEL, X, Y, epochs=20_000, target_loss=0.02, **plain)
    chance = jmlp.predict_proba(result.params, MODEL, [25, 70])[1]
    print(f"Stopped by {result.stopped} in epoch {result.best_epoch}.")
    print(f"With 25 hours and a mark of 70, the chance to pass is {chance:.1%}.")

    layout = {"figsize": (11, 5.5), "height_ratios": [1, 2], "layout": "constrained"}
    _, axes = plt.subplot_mosaic("ggg;nlb", **layout)
    draw_graph(nodes, axes["g"])
    plot.network(result.params, MODEL, [25, 70], classes=["fail", "pass"], ax=axes["n"])
    plot.learning_curves(result, ax=axes["l"])
    plot.decision_boundary(result.params, MODEL, X, Y, ax=axes["b"])
    axes["b"].set(xlabel="hours", ylabel="mark")
    return nodes, stepped, result


if __name__ == "__main__":
    main()
    plt.savefig("backpropagation.png")
