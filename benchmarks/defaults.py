"""`fit` with no option set, on small and noisy tables and on exact functions."""

import argparse
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jmlp
from benchmarks import datasets
from benchmarks.report import table
from jmlp import heads

SIZES = [50, 200, 1000, "all"]
HIDDEN = [64, 64]
EXACT = {
    "XOR": (np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), lambda x: 1.0 * (x[:, 0] != x[:, 1])),
    "sin 2x, 30 rows": (np.linspace(-3, 3, 30)[:, None], lambda x: np.sin(2 * x[:, 0])),
    "sin 2x, 200 rows": (np.linspace(-3, 3, 200)[:, None], lambda x: np.sin(2 * x[:, 0])),
    "sin a + bc, 1,000 rows": (
        np.random.default_rng(0).uniform(-2, 2, (1000, 3)),
        lambda x: np.sin(x[:, 0]) + x[:, 1] * x[:, 2],
    ),
}


def fitted(seed, head, x, y):
    model = jmlp.mlp(x.shape[1], HIDDEN, head)
    return jmlp.fit(jax.random.key(seed), model, x, y, progress=False).params, model


def regression(seed, x, x_test, y, y_test):
    """Test losses, on targets standardized by the training rows."""
    y, y_test = ((each - y.mean()) / y.std() for each in (y, y_test))
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 3, 13))).fit(x, y)
    linear, noise = ridge.predict(x_test), np.sqrt(-ridge[-1].best_score_)  # leave-one-out
    guesses = jmlp.predict(*fitted(seed, heads.Mean(), x, y), x_test), 0, linear
    yield "Mean", *(float(np.mean((guess - y_test) ** 2)) for guess in guesses), np.nan
    gaussian = fitted(seed, heads.Gaussian(), x, y)
    low, high = jmlp.predict_interval(*gaussian, x_test)
    densities = (
        jmlp.log_prob(*gaussian, x_test, y_test),
        norm.logpdf(y_test),
        norm.logpdf(y_test, linear, noise),
    )
    covered = float(np.mean((low <= y_test) & (y_test <= high)))
    yield "Gaussian", *(-float(np.mean(each)) for each in densities), covered


def classification(seed, x, x_test, y, y_test):
    guesses = (
        jmlp.predict_proba(*fitted(seed, heads.Bernoulli(), x, y), x_test),
        np.full(len(y_test), y.mean()),
        make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y).predict_proba(x_test)[:, 1],
    )
    yield "Bernoulli", *(log_loss(y_test, np.float64(guess)) for guess in guesses), np.nan


def tables(folder: Path):
    for name in datasets.UCI:
        x, y, x_test, y_test = datasets.uci_splits(folder, name)[0]
        yield name, regression, np.concatenate([x, x_test]), np.concatenate([y, y_test])
    yield "diabetes", regression, *load_diabetes(return_X_y=True)
    yield "breast cancer", classification, *load_breast_cancer(return_X_y=True)
    for name in "credit_g", "phoneme", "adult":
        x, _, y, _ = datasets.table(folder, name)
        yield name, classification, pd.get_dummies(x).to_numpy(float), np.int32(y == y.min())


def measure(folder: Path, seeds: range) -> pd.DataFrame:
    rows = []
    for name, task, x, y in tables(folder):
        for size in (size for size in SIZES if size == "all" or size < 0.9 * len(x)):
            for seed in seeds:
                count = int(0.9 * len(x)) if size == "all" else size
                split = train_test_split(x, y, train_size=count, random_state=seed)
                rows += [(name, size, *found) for found in task(seed, *split)]
    columns = ["set", "rows", "head", "loss", "constant", "linear", "coverage"]
    return pd.DataFrame(rows, columns=columns)


def summary(found: pd.DataFrame) -> str:
    found = found.assign(ours=found.loss / found.constant, theirs=found.linear / found.constant)
    rows = []
    for head in found["head"].unique():
        for size in SIZES:
            draws = found[(found["head"] == head) & (found.rows == size)]
            sets = draws.groupby("set")[["ours", "theirs"]].mean()
            rows.append(
                [
                    head,
                    size,
                    f"{sets.ours.mean():.3f}",
                    f"{sets.theirs.mean():.3f}",
                    f"{(sets.ours < sets.theirs).sum()} of {len(sets)}",
                    f"{sets.ours.max():.3f}, {sets.ours.idxmax()}",
                    f"{(draws.ours > 1.05).sum()} of {len(draws)}",
                    f"{draws.ours.max():.2f}",
                    "" if draws.coverage.isna().all() else f"{draws.coverage.mean():.1%}",
                ]
            )
    titles = ["Head", "Rows", "jmlp", "Linear", "Sets won", "Worst set", "Draws above 1.05"]
    return table([*titles, "Worst draw", "90% coverage"], rows)


def exact_functions(seeds: range) -> str:
    rows = []
    for name, (x, function) in EXACT.items():
        y = function(x)
        errors = [jmlp.predict(*fitted(seed, heads.Mean(), x, y), x) - y for seed in seeds]
        rows.append([name, f"{np.median(np.sqrt(np.mean(np.square(errors), 1))) / y.std():.2g}"])
    return table(["Function", "RMSE over the deviation"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds uci/ and tables/")
    parser.add_argument("--seeds", type=int, nargs=2, default=[200, 205], metavar=("FROM", "TO"))
    options = parser.parse_args()
    print(exact_functions(range(*options.seeds)), end="\n\n", flush=True)
    print(summary(measure(options.data, range(*options.seeds))))
