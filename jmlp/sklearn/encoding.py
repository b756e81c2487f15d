"""From a user's table to the matrix that the network takes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import MissingIndicator
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.utils import check_array

from jmlp.checks import HostArray
from jmlp.description import Params
from jmlp.sklearn import columns

_ONE_HOT = 24  # categories, up to which a column is one-hot rather than embedded
_MOST_CATEGORIES = 2000
_LEAST_ROWS = 4  # an embedded category with fewer shares one vector, so ids teach nothing
_RESOLVED = 1e3  # float32 resolves a column whose centre is within this many of its spreads


def as_frame(table: Any) -> pd.DataFrame:
    """A pandas or polars frame, an array or a list of rows as a pandas frame."""
    if hasattr(table, "get_columns"):  # polars, whose own `to_pandas` needs pyarrow
        table = pd.DataFrame({column.name: column.to_numpy() for column in table.get_columns()})
    if not isinstance(table, pd.DataFrame):
        if np.ma.isMaskedArray(table):
            table = np.where(table.mask, np.array(None), table.data)
        dtype = object if isinstance(table, list | tuple) else None
        return pd.DataFrame(
            check_array(table, dtype=dtype, ensure_all_finite=False, input_name="X")
        )
    if table.empty:
        raise ValueError(f"X has no rows or no columns: its shape is {table.shape}.")
    return table


class TableEncoder:
    """Learns how to read a table. Its matrix holds numbers, then 0/1 flags, then category codes.

    Numbers keep their units, so a clean numeric table is its own encoding. Only a centre too large
    for float32 is subtracted; the rest is left to `scaling`.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self.names = list(frame.columns)
        self.kinds = [columns.kind_of(column) for _, column in frame.items()]
        numbers, text = self._read(frame)

        known = np.where(np.isnan(numbers).all(axis=0), 0, numbers)
        low, first, self.median, third, high = np.nanpercentile(
            known, [0, 25, 50, 75, 100], axis=0
        ).reshape(5, -1)
        spread = np.where(third > first, third - first, (high - low) / 2)
        varies = high - low > 1e-14 * np.abs(self.median)
        self.spread = np.where(varies, spread, np.inf)  # a constant column is ignored
        self.offset = np.where(np.abs(self.median) > _RESOLVED * self.spread, self.median, 0)
        self.missing = MissingIndicator(error_on_new=False).fit(numbers) if numbers.size else None

        self.embedded = np.array([len(set(column)) > _ONE_HOT for column in text.T], bool)
        self.one_hot = self.ordinal = None
        self.sizes: list[int] = []
        if not self.embedded.all():
            self.one_hot = OneHotEncoder(
                handle_unknown="ignore", sparse_output=False, dtype=np.float32
            )
            self.one_hot.fit(text[:, ~self.embedded])
        if self.embedded.any():
            frequent = [_frequent(column) for column in text[:, self.embedded].T]
            self.ordinal = OrdinalEncoder(
                categories=frequent, handle_unknown="use_encoded_value", unknown_value=-1
            )
            self.ordinal.fit(text[:1, self.embedded])
            self.sizes = [len(categories) + 1 for categories in frequent]

    def _read(self, frame: pd.DataFrame) -> tuple[HostArray, HostArray]:
        numbers, text = [], []
        for kind, (_, column) in zip(self.kinds, frame.items(), strict=True):
            if kind in ("category", "code"):
                text.append(columns.as_categories(column, kind))
            else:
                numbers += (
                    columns.as_dates(column) if kind == "date" else [columns.as_numbers(column)]
                )
        return np.reshape(numbers, (-1, len(frame))).T, np.reshape(text, (-1, len(frame))).T

    def transform(self, frame: pd.DataFrame) -> HostArray:
        """The float32 matrix."""
        if list(frame.columns) != self.names and set(frame.columns) == set(self.names):
            frame = frame[self.names]  # scikit-learn checks the order of text names only
        numbers, text = self._read(frame)
        blocks = [np.where(np.isnan(numbers), self.median, numbers) - self.offset]
        if self.missing:
            blocks.append(self.missing.transform(numbers))
        if self.one_hot:
            blocks.append(self.one_hot.transform(text[:, ~self.embedded]))
        if self.ordinal:
            blocks.append(self.ordinal.transform(text[:, self.embedded]) + 1)  # 0 is "other"
        return np.concatenate(blocks, axis=1, dtype=np.float32)

    def scaling(self, width: int) -> Params:
        """For a matrix of this width: numbers by median and interquartile range, others as is."""
        others = 0, width - len(self.median)
        return {
            "shift": np.pad(self.median - self.offset, others).astype(np.float32),
            "scale": np.pad(self.spread, others, constant_values=1).astype(np.float32),
        }


def _frequent(column: HostArray) -> HostArray:
    counts = pd.Series(column).value_counts().head(_MOST_CATEGORIES)
    return np.array(sorted({columns.MISSING, *counts.index[counts >= _LEAST_ROWS]}), object)
