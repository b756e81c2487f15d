"""The estimators at their defaults on seven raw tables, beside RealMLP-TD and CatBoost."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks import datasets
from benchmarks.report import table
from benchmarks.timing import fresh_processes, timed


def jmlp(classifies, _):
    from jmlp.sklearn import MLPClassifier, MLPRegressor

    return (MLPClassifier if classifies else MLPRegressor)(random_state=0)


def realmlp(classifies, _):
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    return (RealMLP_TD_Classifier if classifies else RealMLP_TD_Regressor)(random_state=0)


def catboost(classifies, text):
    from catboost import CatBoostClassifier, CatBoostRegressor

    quiet = {"verbose": 0, "allow_writing_files": False}
    return (CatBoostClassifier if classifies else CatBoostRegressor)(cat_features=text, **quiet)


METHODS = {method.__name__: method for method in (jmlp, realmlp, catboost)}


def measure(folder: Path, name: str, method: str) -> tuple[float, str]:
    """The test loss, and a cell for the table."""
    X, X_test, y, y_test = datasets.table(folder, name)
    text, classifies = list(X.select_dtypes(exclude="number")), name in datasets.CLASSIFICATION
    if method != "jmlp":  # the peers refuse some missing values
        fill = dict.fromkeys(text, "missing")
        fill |= X.median(numeric_only=True).to_dict() if method == "realmlp" else {}
        X, X_test = (f.fillna(fill).astype(dict.fromkeys(text, "category")) for f in (X, X_test))
    seconds, fitted = timed(METHODS[method](classifies, text).fit, X, y)
    if not classifies:
        loss = root_mean_squared_error(y_test, fitted.predict(X_test))
        return loss, f"{loss:.5g}, {seconds:.1f} s"
    loss = log_loss(y_test, fitted.predict_proba(X_test))
    wrong = np.mean(np.ravel(fitted.predict(X_test)) != y_test)
    return loss, f"{loss:.3f} ({wrong:.1%}), {seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds tables/")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["jmlp"])
    parser.add_argument("--tables", nargs="+", choices=datasets.TABLES, default=datasets.TABLES)
    options = parser.parse_args()
    # A process for each fit, so that every time includes compilation.
    with fresh_processes() as pool:
        found = {
            name: [pool.submit(measure, options.data, name, m).result() for m in options.methods]
            for name in options.tables
        }
    rows = [[name, *(cell for _, cell in results)] for name, results in found.items()]
    losses = np.array([[loss for loss, _ in results] for results in found.values()])
    rows.append(["geometric mean", *(f"{mean:.4f}" for mean in np.exp(np.log(losses).mean(0)))])
    print(table(["Table", *options.methods], rows))


if __name__ == "__main__":
    main()
