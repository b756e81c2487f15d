"""The public data sets, from a folder that the user names. docs/accuracy.md has their sources."""

from pathlib import Path

import numpy as np

UCI = ["concrete", "energy", "kin8nm", "naval", "power", "protein", "wine", "yacht"]
CLASSIFICATION = ["credit_g", "phoneme", "letter", "adult"]
TABLES = [*CLASSIFICATION, "abalone", "bike_hourly", "california"]


def mnist(folder: Path):
    """Flat uint8 pixels and labels: `x_train, y_train, x_test, y_test`."""
    with np.load(folder / "mnist.npz") as data:
        x_train, x_test = (data[name].reshape(-1, 784) for name in ("x_train", "x_test"))
        return x_train, data["y_train"], x_test, data["y_test"]


def uci_splits(folder: Path, name: str):
    """`x_train, y_train, x_test, y_test` for each of the standard splits."""
    with np.load(folder / "uci" / f"{name}.npz") as data:
        x, y = data["X"], data["y"].ravel()
        pairs = zip(data["train_idx"], data["test_idx"], strict=True)
        return [(x[train], y[train], x[test], y[test]) for train, test in pairs]


def table(folder: Path, name: str):
    """A raw frame's `X_train, X_test, y_train, y_test`; the target is the last column."""
    import pandas as pd
    from sklearn.model_selection import train_test_split

    path = next((folder / "tables").glob(f"{name}.csv*"))
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""])
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
    classes = y if name in CLASSIFICATION else None
    return train_test_split(X, y, test_size=0.2, random_state=0, stratify=classes)
