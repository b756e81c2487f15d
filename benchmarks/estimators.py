"""The estimators' waits: a fit, one row beside CatBoost, and compiling in cross-validation."""

import argparse
import statistics
import subprocess
import sys
import timeit
from pathlib import Path

import jax
from sklearn.model_selection import cross_val_score

from benchmarks import tables
from benchmarks.report import table
from benchmarks.timing import timed

_ROOT = Path(__file__).parents[1]
# jmlp comes from one folder, and the benchmarks from this one.
_FIT = """import sys
sys.path.insert(0, sys.argv[1]); import jmlp.sklearn; del sys.path[0]
from benchmarks.estimators import fit_seconds
print(fit_seconds(*sys.argv[2:]))"""


def prepared(folder: Path, name: str, method: str):
    """An estimator, and the rows `X_train, X_test, y_train` as it takes them."""
    X, y = tables.read(folder, name)
    X, X_test, y, _ = tables.split(X if method == "jmlp" else tables.for_peers(X), y, name, 0)
    return tables.METHODS[method](name in tables.CLASSIFICATION, X), X, X_test, y


def fit_seconds(folder: str, name: str) -> float:
    estimator, X, _, y = prepared(Path(folder), name, "jmlp")
    return timed(estimator.fit, X, y)[0]


def first_fit_seconds(checkout: Path, folder: Path, name: str) -> float:
    """In a fresh process, so with compiling."""
    command = [sys.executable, "-c", _FIT, checkout.resolve(), folder.resolve(), name]
    return float(subprocess.check_output(command, cwd=_ROOT))


def one_row_microseconds(folder: Path, name: str, method: str) -> float:
    """The median time of `predict` on a pandas frame of one row."""
    estimator, X, X_test, y = prepared(folder, name, method)
    fitted, row = estimator.fit(X, y), X_test[:1]
    return 1e6 * statistics.median(timeit.repeat(lambda: fitted.predict(row), number=1, repeat=500))


def compilations_by_fold(folder: Path, name: str) -> list[int]:
    """The programs that each fold's fit and score compile."""
    estimator, X, _, y = prepared(folder, name, "jmlp")
    counts = [0]

    def listen(event: str, *_, **__) -> None:
        counts[-1] += event.endswith("backend_compile_duration")

    def score(fitted, X, y) -> float:
        value = fitted.score(X, y)
        counts.append(0)
        return value

    jax.monitoring.register_event_duration_secs_listener(listen)
    cross_val_score(estimator, X, y, scoring=score, error_score="raise")
    jax.monitoring.unregister_event_duration_listener(listen)
    return counts[:-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds tables/")
    parser.add_argument("--tables", nargs="+", default=["credit_g", "Sacramento", "abalone"])
    parser.add_argument("--against", type=Path, help="a checkout of jmlp, to time its fit too")
    options = parser.parse_args()
    checkouts = [_ROOT, *filter(None, [options.against])]
    rows = [
        [
            name,
            " ".join(map(str, compilations_by_fold(options.data, name))),
            *(f"{one_row_microseconds(options.data, name, m):.0f}" for m in ("jmlp", "catboost")),
            *(f"{first_fit_seconds(each, options.data, name):.1f}" for each in checkouts),
        ]
        for name in options.tables
    ]
    header = ["Table", "Compilations by fold", "One row, µs", "CatBoost's", "Fit, s", "The other's"]
    print(table(header[: len(rows[0])], rows))


if __name__ == "__main__":
    main()
