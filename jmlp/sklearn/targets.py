"""A user's `y` as an array of labels or of numbers."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from jmlp import checks
from jmlp.checks import HostArray
from jmlp.sklearn import columns


def _complete(y: Any) -> HostArray:
    array = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
    if (missing := pd.isna(array) | np.ma.getmask(y)).any():
        raise ValueError(
            f"y is NaN or missing at {checks.cell(np.argwhere(missing)[0])}. Drop such rows."
        )
    return array


def as_labels(y: Any) -> HostArray:
    """Labels in their own type."""
    labels = _complete(y)
    # Nullable integers and booleans arrive as objects.
    nullable = labels.dtype == object and hasattr(y, "isna") and not isinstance(labels.flat[0], str)
    return np.array(labels.tolist()) if nullable else labels


def as_numbers(y: Any) -> HostArray:
    """float64, `(rows,)` or `(rows, targets)`."""
    array = _complete(y)
    if pd.api.types.infer_dtype(array.ravel()) in columns.DURATIONS | columns.DATES:
        raise ValueError(
            "y holds durations or dates, which have no unit as numbers. Choose one, as in "
            "y / pd.Timedelta(hours=1) or (y - start) / pd.Timedelta(days=1)."
        )
    values: HostArray = check_array(array, ensure_2d=False, dtype=np.float64, input_name="y")
    return values[:, 0] if values.shape[1:] == (1,) else values
