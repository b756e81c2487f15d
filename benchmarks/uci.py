"""The UCI regression benchmark: five members of one hidden layer, by one recipe for all sets."""

import argparse
import time
from pathlib import Path

import jax
import numpy as np

import jmlp
from benchmarks import datasets
from benchmarks.report import table
from jmlp import heads

STEPS = 40_000


class EvenGaussian(heads.Gaussian):
    """Weights each row by its variance, so that the mean does not neglect the hard rows.

    This is beta-NLL with beta = 1 (Seitzer et al. 2022). The density is the Gaussian's own.
    """

    def loss(self, outputs, y):
        weight = jax.lax.stop_gradient(self.variance(outputs))
        return -self.log_prob(outputs, y) * weight / weight.mean()


def measure(key, units, x, y, x_test, y_test):
    """RMSE, NLL, and the coverage and width of the 90% interval."""
    model = jmlp.ensemble(jmlp.mlp(x.shape[1], [units], EvenGaussian(), dropout=0.002), 5)
    batch = int(np.clip(len(x) // 16, 32, 256))
    recipe = {"epochs": STEPS * batch // len(x), "batch_size": batch, "learning_rate": 0.01}
    recipe |= {"l2": 1 / len(x), "validation": 0.1, "bagging": True}
    params = jmlp.fit(key, model, x, y, progress=False, **recipe).params
    low, high = jmlp.predict_interval(params, model, x_test, 0.9)
    return (
        np.sqrt(np.mean((jmlp.predict(params, model, x_test) - y_test) ** 2)),
        -np.mean(jmlp.log_prob(params, model, x_test, y_test)),
        np.mean((low <= y_test) & (y_test <= high)),
        np.mean(high - low),
    )


def within_training_rows(seed, x, y, *_):
    """A split that leaves the test rows alone, for choosing the recipe."""
    held, kept = np.split(np.random.default_rng(seed).permutation(len(x)), [len(x) // 10])
    return x[kept], y[kept], x[held], y[held]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds uci/")
    parser.add_argument("--sets", nargs="+", choices=datasets.UCI, default=datasets.UCI)
    parser.add_argument("--validate", action="store_true", help="score on training rows held out")
    options = parser.parse_args()
    rows, began = [], time.perf_counter()
    for name in options.sets:
        found = []
        for seed, split in enumerate(datasets.uci_splits(options.data, name)):
            split = within_training_rows(seed, *split) if options.validate else split
            found.append(measure(jax.random.key(seed), 100 if name == "protein" else 50, *split))
        rmse, nll, coverage, width = np.mean(found, axis=0)
        errors = np.std(found, axis=0, ddof=1) / np.sqrt(len(found))
        scores = f"{rmse:.3g} ± {errors[0]:.2g}", f"{nll:.3f} ± {errors[1]:.3f}"
        rows.append([name, *scores, f"{coverage:.1%}", f"{width:.3g}"])
    print(table(["Set", "RMSE", "NLL", "90% coverage", "Width"], rows))
    print(f"In all {time.perf_counter() - began:.0f} s, with compilation")


if __name__ == "__main__":
    main()
