"""Tables and small estimators for the tests."""

import functools

import numpy as np
import pandas as pd

from jmlp.sklearn import MLPClassifier, MLPRegressor

SMALL = {"hidden_layer_sizes": (32,), "n_members": 3, "learning_rate_init": 0.01, "random_state": 0}
classifier = functools.partial(MLPClassifier, **SMALL)
regressor = functools.partial(MLPRegressor, **SMALL)


def every_kind_of_0_1_0():
    """What `format1_every_kind.joblib` was fitted on."""
    n = np.arange(240)
    return pd.DataFrame(
        {
            "number": np.where(n % 7, n % 11 / 3, np.nan),
            "huge": 1e12 + n % 13,
            "constant": 1,
            "empty": np.nan,
            "flag": n % 2 == 0,
            "wait": pd.to_timedelta(n % 17, "h"),
            "day": pd.Timestamp("1969-11-01") + pd.to_timedelta(31 * n, "h"),
            "iso": [f"2021-03-{1 + i % 28:02}" for i in n],
            "written": [f"{i % 9}.5" for i in n],
            "town": np.array(["a", "A", None, "None"], object)[n % 4],
            "zone": [f"{i % 5:03}" for i in n],
            "declared": pd.Categorical(n % 3 == 0),
            "shop": [f"shop {i % 30}" for i in n],
            "id": [f"id{i}" for i in n],
        }
    )
