"""MNIST as flat vectors: the defaults, the time to 98% beside the peers, and the lowest error."""

import argparse
import functools
from pathlib import Path

import jax
import numpy as np

import jmlp
from benchmarks import contenders, datasets
from benchmarks.report import table
from benchmarks.timing import timed
from benchmarks.workloads import Workload
from jmlp import heads, layers

LENET = jmlp.mlp(784, [300, 100], heads.Categorical(10))
SEEDS, GOAL, EPOCHS = 5, 0.98, (2, 3, 4, 6, 9, 13)
BATCH = 120  # near jmlp's default of 128, and it divides the rows
PEAK_RATE = 0.005  # jmlp's default for this network


def ours(epochs, x, y, seed):
    params = jmlp.fit(jax.random.key(seed), LENET, x, y, epochs=epochs, progress=False).params
    return functools.partial(jmlp.predict_proba, jax.block_until_ready(params), LENET)


def runs(fit, x, y, x_test, y_test, seeds=SEEDS):
    """The seconds and the test accuracy of each seed."""
    timings = [timed(fit, x, y, seed) for seed in range(seeds)]
    right = [np.mean(np.argmax(predictor(x_test), -1) == y_test) for _, predictor in timings]
    return [seconds for seconds, _ in timings], right


def defaults(*data) -> None:
    seconds, right = runs(functools.partial(ours, 2), *data, seeds=20)
    for some in right[:SEEDS], right:
        spread = f"median {np.median(some):.2%}, from {min(some):.2%} to {max(some):.2%}"
        print(f"After 2 epochs, over {len(some)} seeds: {spread}")
    print(f"The first call took {seconds[0]:.2f} s, and the fastest {min(seconds):.2f} s")


def peer(name, on_our_recipe, epochs, rows):
    """A `fit` on pixels. jmlp's recipe is its scaling and its schedule; else Adam's defaults."""
    w = Workload("MNIST", tuple(LENET.widths), rows, epochs, BATCH)
    contender = contenders.build(name, w._replace(peak_rate=PEAK_RATE * on_our_recipe))

    def fit(x, y, seed):
        affine = {"shift": np.float32(0), "scale": np.float32(255)}
        if on_our_recipe:
            affine = jax.device_get(jmlp.init(jax.random.key(0), LENET, x[::30])["scaling"]["x"])

        def scaled(x):
            return (x - affine["shift"]) / affine["scale"]

        predictor = contender.fit(scaled(x), y.astype(np.int32), seed)
        return lambda x: predictor(scaled(x))

    return fit


def time_to_goal(x, y, x_test, y_test) -> None:
    """The fewest epochs at which the median seed reaches the goal, and the time that they take."""
    fits = {(contenders.OURS, "its defaults"): lambda epochs: functools.partial(ours, epochs)}
    for name in filter(contenders.available, ["Tuned JAX", "Expert JAX", "PyTorch"]):
        fits[name, "jmlp's"] = functools.partial(peer, name, True, rows=len(x))
    fits["Tuned JAX", "constant 0.001"] = functools.partial(peer, "Tuned JAX", False, rows=len(x))
    rows = []
    for label, fit_for in fits.items():
        for epochs in EPOCHS:
            seconds, right = runs(fit_for(epochs), x, y, x_test, y_test)
            if np.median(right) >= GOAL:
                break
        times = f"{min(seconds):.2f}", f"{seconds[0]:.2f}"
        rows.append([*label, epochs, f"{np.median(right):.2%}", *times])
    print(table(["Library", "Recipe", "Epochs", "Median accuracy", "Warm s", "First s"], rows))


def lowest_error(x, y, x_test, y_test) -> None:
    hidden = [layers.Dense(width, "gelu") for width in (1024, 512, 256)]
    model = jmlp.Model(784, [layers.Dropout(0.5), *hidden], heads.Categorical(10, smoothing=0.1))
    recipe = {"epochs": 120, "batch_size": 256, "optimizer": "adamw", "learning_rate": 0.002}
    recipe |= {"standardize": False, "progress": False}
    x, x_test = ((pixels - x.mean(axis=0)) / 255 for pixels in (x, x_test))
    for seed in range(3):
        seconds, result = timed(jmlp.fit, jax.random.key(seed), model, x, y, **recipe)
        wrong = np.mean(jmlp.predict(result.params, model, x_test) != y_test)
        print(f"Seed {seed}: error {wrong:.2%} after {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (defaults, time_to_goal, lowest_error)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds mnist.npz")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--validate", action="store_true", help="score on the last training rows")
    options = parser.parse_args()
    x, y, *test = datasets.mnist(options.data)
    data = (x[:48_000], y[:48_000], x[48_000:], y[48_000:]) if options.validate else (x, y, *test)
    for part in options.parts:
        parts[part](*data)
