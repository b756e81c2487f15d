"""Reading one column of a user's table as numbers, dates or categories."""

import contextlib
import numbers
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd

from jmlp.checks import HostArray

Kind = Literal["number", "date", "category", "code"]  # a code is a category such as "007"

MISSING = ""  # the category of a missing value
_NUMBERS = {"boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"}
_DURATIONS = {"timedelta", "timedelta64"}
_DATES = {"date", "datetime", "datetime64", "period"}
_FEW = 20  # whole numbers written as text are codes, up to this many distinct ones
_FORMATTED = r"[-+$€£¥ ]*(\d+(,\d+)*(\.\d+)?|\d+(\.\d{3})+,\d+) ?[%€]?"


@contextlib.contextmanager
def _blaming(column: pd.Series) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"Column {column.name!r} cannot be used: {error}") from None


def kind_of(column: pd.Series) -> Kind:
    """What a training column holds."""
    with _blaming(column):
        inferred = pd.api.types.infer_dtype(column, skipna=True)
        if inferred == "complex":
            raise ValueError("Complex data not supported.")
        if inferred in _NUMBERS | _DURATIONS or column.isna().all():
            return "number"
        if inferred in _DATES:
            return "date"
        if inferred == "categorical":
            return "category"
        return _kind_of_text(pd.Series(pd.unique(_as_text(column))))


def _kind_of_text(distinct: pd.Series) -> Kind:
    """Files bring numbers and dates as text, which as categories would lose their order."""
    distinct = distinct[distinct != MISSING]
    numeric = pd.to_numeric(distinct, errors="coerce").notna()
    padded = distinct.str.match(r"0\d").any()  # postal codes and the like
    if (
        not padded
        and numeric.all()
        and (len(distinct) > _FEW or distinct.str.contains(".", regex=False).any())
    ):
        return "number"
    if padded and distinct.str.isdecimal().all() and distinct.str.lstrip("0").is_unique:
        return "code"
    formatted = distinct.str.fullmatch(_FORMATTED)
    if formatted.sum() > _FEW and formatted.mean() > 0.9 and (formatted & ~numeric).any():
        raise ValueError(
            f"numbers such as {distinct[formatted & ~numeric].iloc[0]!r} have a unit or a comma. "
            "Remove any unit, and read them with thousands=',' or decimal=','."
        )
    if not padded and numeric.sum() > _FEW and numeric.mean() > 0.9:
        raise ValueError(
            f"it holds numbers, but also {distinct[~numeric].iloc[0]!r}. Convert it with "
            "pd.to_numeric(column, errors='coerce'), or with astype('category')."
        )
    if len(distinct) and distinct.str.fullmatch(r"\d{4}-\d\d-\d\d([ T]\d\d:.*)?").all():
        return "date"
    if len(distinct) > _FEW and distinct.str.fullmatch(r"\d\d?[/.-]\d\d?[/.-]\d{4}( .*)?").all():
        raise ValueError(
            f"dates such as {distinct.iloc[0]!r} could be day or month first. Convert it with "
            "pd.to_datetime(column, format=...)."
        )
    return "category"


def _as_text(column: pd.Series) -> HostArray:
    def text(value: Any) -> str:
        if isinstance(value, tuple | frozenset):
            raise TypeError(f"it holds collections such as {value!r}.")
        # One missing value turns a column of integers into floats, and 1.0 must still be 1.
        whole = isinstance(value, numbers.Real) and float(value).is_integer()
        return str(int(value)) if whole else str(value).strip()

    codes, distinct = pd.factorize(column)
    return np.array([*map(text, distinct), MISSING], object)[codes]  # type: ignore[no-any-return]


def as_categories(column: pd.Series, kind: Kind) -> HostArray:
    """Strings, with `MISSING` for missing values. Codes lose their zeros, as they do in files."""
    with _blaming(column):
        text = _as_text(column)
        if kind == "code":
            text = pd.Series(text).str.replace(r"^0+\B", "", regex=True).to_numpy(object)
        return text


def as_numbers(column: pd.Series) -> HostArray:
    """float64, with NaN for missing values; durations in seconds."""
    with _blaming(column):
        inferred = pd.api.types.infer_dtype(column, skipna=True)
        if inferred in _DURATIONS:
            column = pd.to_timedelta(column).dt.total_seconds()
        elif inferred not in _NUMBERS:
            column = pd.to_numeric(pd.Series(_as_text(column)).replace(MISSING, np.nan))
        values: HostArray = column.to_numpy(np.float64, na_value=np.nan)
        for row in np.flatnonzero(np.abs(values) > np.finfo(np.float32).max):
            raise ValueError(f"row {row} is {values[row]}: infinity, or too large for float32.")
        return values


def as_dates(column: pd.Series) -> list[HostArray]:
    """The time in seconds, and the day of the year, day of the week and hour, all in UTC."""
    with _blaming(column):
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        if pd.api.types.is_numeric_dtype(column) and column.notna().any():
            raise ValueError("it held dates in training, and holds numbers now.")
        dates = pd.to_datetime(column, utc=True, format="ISO8601")
        seconds = (dates - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds()
        parts = seconds, dates.dt.day_of_year, dates.dt.day_of_week, seconds % 86400 / 3600
        return [part.to_numpy(np.float64, na_value=np.nan) for part in parts]
