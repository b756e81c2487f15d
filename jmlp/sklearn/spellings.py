"""Numbers, dates and durations that files bring as text. pandas parses; this settles ambiguity.

Each function takes a column's distinct cells, stripped and without the missing ones.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from jmlp.checks import HostArray

# What `pandas.read_csv` takes for missing, in lower case. A level so named does not survive a file.
READ_AS_MISSING = frozenset(
    ["", "#n/a", "#n/a n/a", "#na", "-nan", "<na>", "n/a", "na", "nan", "nat", "none", "null"]
)
BOOLEANS = {"true": "1", "false": "0"}

_AMOUNT = (
    r"(?P<sign>[-+]?)(?P<currency>[$€£¥]?) ?"
    r"(?P<digits>[-+]?(?:\d{1,3}(?:[ ']\d{3})+|\d)[\d.,]*(?:[eE][-+]?\d+)?|[-+]?\.\d+)"
    r" ?(?P<unit>(?:[^\W\d_]|[%°$€£¥/²³]){0,12})"
)
_DECIMAL_MARKS = {
    ".": r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+|\d*)(?:\.\d*)?)(?:[eE][-+]?\d+)?",
    ",": r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)?(?:[eE][-+]?\d+)?",
}

_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"(?:\d{4}|\d\d)"
_THREE_FIELDS = rf"^(\d\d?)[-/.](\d\d?)[-/.]({_YEAR})(?!\d)"
_DATE = (
    rf"(?i)(?:[a-z]{{3,9}},? )?(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d{{4}}-(?:0[1-9]|1[0-2])"
    rf"|\d\d?[-/]\d\d?[-/]{_YEAR}|\d\d?\.\d\d?\.\d{{4}}|\d\d\.\d\d\.\d\d"
    rf"|{_DAY}[- ]?{_MONTH},?[- ]?{_YEAR}|{_MONTH} {_DAY},? \d{{4}}|{_MONTH}[- ]\d{{4}})"
    rf"(?:,?[ T]{_CLOCK}.*)?"
)
_DURATION = (
    rf"(?i)-?\d+ days?(?:,? \+?{_CLOCK})?|-?\d*{_CLOCK}(?: ?[ap]m)?"
    r"|-?P(?=T?-?\d)(?:-?\d+D)?T(?:[\d.]+[HMS])+|-?P\d+D"
)


def amounts(text: pd.Series) -> pd.DataFrame:
    """The `digits` and the `unit` of cells such as `-$1,200.50` or `12 kg`; NaN for others."""
    parts = text.str.replace(r"[\xa0\u202f]", " ", regex=True).str.replace("\u2212", "-")
    parts = parts.str.replace(r"^\((.*)\)$", r"-\1", regex=True)  # as accountants write losses
    parts = parts.str.extract(f"^(?:{_AMOUNT})$").astype(object)
    digits = (parts["sign"] + parts["digits"]).str.replace("[ ']", "", regex=True)
    unit = parts["unit"].str.replace(r"(?<=\w{3})s$", "", regex=True)  # 1 year, 2 years
    readable = digits.str.fullmatch("|".join(_DECIMAL_MARKS.values()), na=False)
    return pd.DataFrame({"digits": digits, "unit": parts["currency"] + unit}).where(readable)


def decimal_mark(digits: pd.Series) -> str:
    """The mark under which all of these are numbers."""
    marks = [mark for mark, form in _DECIMAL_MARKS.items() if digits.str.fullmatch(form).all()]
    commas = digits[digits.str.contains(",")]
    if len(commas) and len(marks) != 1:
        raise ValueError(
            f"the comma in {commas.iloc[0]!r} could mark decimals or thousands. Read the file with "
            "decimal=',' or thousands=','."
        )
    return marks[0] if marks else "."


def numbers(digits: pd.Series, mark: str) -> HostArray:
    """The values, with NaN for cells that are no number under this decimal mark."""
    digits = digits.where(digits.str.fullmatch(_DECIMAL_MARKS[mark], na=False))
    digits = digits.str.replace("." if mark == "," else ",", "").str.replace(",", ".")
    return np.asarray(digits.to_numpy(object, na_value=np.nan), np.float64)


def are_dates(text: pd.Series) -> Any:
    """Which cells are written like dates."""
    return text.str.fullmatch(_DATE)


def day_is_first(text: pd.Series) -> bool | None:
    """Whether dates such as `31/01/2020` start with the day; None if there are no such dates."""
    fields = text.str.extract(_THREE_FIELDS).dropna()
    if fields.empty:
        return None
    first, second, third = fields.astype(int).to_numpy().T
    # 20/01/31 starts with the year, which shows in its few values beside the many of the days.
    year_first = third.max() <= 31 and second.max() <= 12 and len(set(first)) < len(set(third))
    if year_first or (first.max() > 12) == (second.max() > 12):
        raise ValueError(
            f"dates such as {text[fields.index[0]]!r} do not show the order of day, month and "
            "year. Convert them with pd.to_datetime(column, format=...)."
        )
    return bool(first.max() > 12)


def dates(text: pd.Series, day_first: bool | None) -> HostArray:
    """Seconds since 1970 in UTC, with NaN for cells that are no date."""

    def year_first(match: re.Match[str]) -> str:
        day, month = match.group(1, 2) if day_first else match.group(2, 1)
        year = int(match[3])
        century = 0 if len(match[3]) == 4 else 1900 if year >= 69 else 2000  # as in `strptime`
        return f"{century + year}-{month:0>2}-{day:0>2}" if int(month) <= 12 else "no date"

    text = text.where(are_dates(text)).str.replace(_THREE_FIELDS, year_first, regex=True)
    return since_1970(pd.to_datetime(text, utc=True, format="mixed", errors="coerce"))


def since_1970(times: Any) -> HostArray:
    """Seconds, from what `pandas.to_datetime` gives in UTC."""
    naive = pd.DatetimeIndex(times).tz_convert(None).to_numpy()
    return np.asarray((naive - np.datetime64(0, "s")) / np.timedelta64(1, "s"))


def are_durations(text: pd.Series) -> Any:
    """Which cells are written like durations or times of day."""
    return text.str.fullmatch(_DURATION)


def durations(text: pd.Series) -> HostArray:
    """Seconds, with NaN for cells that are no duration. A time of day counts from midnight."""

    def on_24_hours(match: re.Match[str]) -> str:
        return f"{int(match[1]) % 12 + 12 * (match[3] in 'pP')}{match[2]}"

    text = text.where(are_durations(text))
    text = text.str.replace(r"(?i)^(\d+)(:\S+?) ?([ap])m$", on_24_hours, regex=True)
    text = text.str.replace(r"^(-?\d+:\d\d)$", r"\1:00", regex=True)
    return np.asarray(pd.to_timedelta(text, errors="coerce").dt.total_seconds(), np.float64)
