"""The kinds of column. Each reads its cells alike, in whichever type a file's reader gave them."""

import abc
import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from jmlp.checks import HostArray
from jmlp.sklearn import spellings

MISSING = ""  # the level of a missing value
NUMBERS = {"boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"}
DURATIONS = {"timedelta", "timedelta64"}
DATES = {"date", "datetime", "datetime64", "period"}
WORD = re.compile(r"\w+")

_MANY_ROWS = 20  # if no level is known in so many, the column is not the one of training


@contextlib.contextmanager
def blaming(name: Any) -> Iterator[None]:
    """Puts a column's name into the errors of reading it."""
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise blamed(name, error) from None


def blamed(name: Any, error: Exception) -> Exception:
    """The error, with the column's name."""
    kind = TypeError if isinstance(error, TypeError) else ValueError
    return kind(f"Column {name!r} cannot be used: {error}")


def spelling(cell: Any) -> str:
    """A cell as text."""
    if isinstance(cell, str):
        text = cell.strip()
        return MISSING if text.casefold() in spellings.READ_AS_MISSING else text
    if isinstance(cell, tuple | frozenset):
        raise TypeError(f"it holds collections such as {cell!r}.")
    if pd.isna(cell):
        return MISSING
    # One missing value turns a column of integers into floats, and 1.0 must still be 1.
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return str(cell)


def distinct_text(cells: HostArray) -> tuple[HostArray, pd.Series]:
    """Each cell's place among the distinct cells, and their spellings."""
    places, distinct = pd.factorize(cells, use_na_sentinel=False)
    return places, pd.Series(list(map(spelling, distinct)), dtype=object)


@dataclasses.dataclass(frozen=True)
class Unused:
    """A column that says nothing about new rows."""

    reason: str

    def __str__(self) -> str:
        return self.reason


@dataclasses.dataclass(frozen=True, kw_only=True)
class Quantity(abc.ABC):
    """A column that becomes numbers. `blanks` are words that stood for a missing value."""

    blanks: tuple[str, ...] = ()
    parts: ClassVar[int] = 1

    def read(self, cells: HostArray) -> list[HostArray]:
        """An array of float64 for each of its `parts`, with NaN for missing values."""
        return [self._values(cells)]

    def _values(self, cells: HostArray) -> HostArray:
        if (values := self._from_typed(cells, infer_dtype(cells, skipna=True))) is not None:
            return values
        places, text = distinct_text(cells)
        values, given = np.full(len(text), np.nan), ~text.str.casefold().isin(["", *self.blanks])
        if given.any():
            values[given] = self._from_text(text[given])
        for cell in text[given & np.isnan(values)]:
            self._refuse(cell)
        return np.asarray(values[places])

    @abc.abstractmethod
    def _from_typed(self, cells: HostArray, inferred: str) -> HostArray | None:
        """The values, if the cells' type says what they are."""

    @abc.abstractmethod
    def _from_text(self, text: pd.Series) -> HostArray:
        """The values, with NaN for what cannot be read."""

    def _refuse(self, cell: str) -> None:
        raise ValueError(
            f"it held {self} in training, and now holds {cell!r}. Convert it to those."
        )


@dataclasses.dataclass(frozen=True)
class Number(Quantity):
    """Numbers and booleans. As text they may have one `unit`, and a comma as the `decimal` mark."""

    unit: str = ""
    decimal: str | None = None  # None if training did not show it
    is_id: bool = False  # whole and distinct, so that a cell such as 136A is no mistake
    may_be_duration: bool = False  # 0.1.0 did not note whether it was

    def _from_typed(self, cells: HostArray, inferred: str) -> HostArray | None:
        if inferred in DURATIONS and self.may_be_duration:
            return Duration()._from_typed(cells, inferred)
        if inferred == "complex":
            raise ValueError("Complex data not supported.")
        if inferred not in NUMBERS or self.unit == "%":  # a bare 0.5 may be 0.5% or 50%
            return None
        try:
            return cells.astype(np.float64)
        except TypeError:  # pandas' own missing values are no floats
            return np.where(pd.isna(cells), np.nan, cells).astype(np.float64)

    def _from_text(self, text: pd.Series) -> HostArray:
        parts = spellings.amounts(text.map(lambda t: spellings.BOOLEANS.get(t.casefold(), t)))
        units = [self.unit] if self.unit == "%" else [self.unit, ""]
        digits = parts["digits"].where(parts["unit"].isin(units)).astype(object)
        return spellings.numbers(digits, self.decimal or spellings.decimal_mark(digits.dropna()))

    def _refuse(self, cell: str) -> None:
        if not (self.is_id and cell.isalnum()):
            super()._refuse(cell)

    def __str__(self) -> str:
        return "numbers" + (f" in {self.unit}" if self.unit else "")


@dataclasses.dataclass(frozen=True)
class Duration(Quantity):
    """Durations and times of day, in seconds. Bare numbers are refused, as they have no unit."""

    def _from_typed(self, cells: HostArray, inferred: str) -> HostArray | None:
        if inferred not in DURATIONS:
            return None
        return np.asarray(pd.to_timedelta(cells).total_seconds(), np.float64)

    def _from_text(self, text: pd.Series) -> HostArray:
        return spellings.durations(text)

    def __str__(self) -> str:
        return "durations or times of day"


@dataclasses.dataclass(frozen=True)
class Date(Quantity):
    """The time in seconds, and the day of the year, day of the week and hour, all in UTC."""

    day_first: bool | None = None  # None if training did not show it
    parts: ClassVar[int] = 4

    def read(self, cells: HostArray) -> list[HostArray]:
        seconds = self._values(cells)
        days, unknown = np.nan_to_num(seconds // 86400).astype(np.int64), 0 * seconds
        new_year = days.astype("M8[D]").astype("M8[Y]").astype("M8[D]").astype(np.int64)
        weekday = (days + 3) % 7  # from Monday; 1970 began on a Thursday
        return [seconds, days - new_year + 1 + unknown, weekday + unknown, seconds % 86400 / 3600]

    def _from_typed(self, cells: HostArray, inferred: str) -> HostArray | None:
        if inferred not in DATES:
            return None
        times = pd.PeriodIndex(cells).to_timestamp() if inferred == "period" else cells
        return spellings.since_1970(pd.to_datetime(times, utc=True))

    def _from_text(self, text: pd.Series) -> HostArray:
        known = self.day_first is not None
        return spellings.dates(text, self.day_first if known else spellings.day_is_first(text))

    def __str__(self) -> str:
        return "dates" + {None: "", True: ", day first", False: ", month first"}[self.day_first]


@dataclasses.dataclass(frozen=True)
class Category:
    """One of some `levels`. A cell matches by its spelling, or else whatever its case and type."""

    levels: tuple[str, ...]
    embedding_size: int = 0  # 0 for one-hot
    covers_most: bool = True  # whether most rows of training had one of the levels

    def read(self, cells: HostArray) -> HostArray:
        """Each cell's place among the levels, or -1."""
        if len(cells) < _MANY_ROWS:
            return np.array(list(map(self._place, cells)))
        places, distinct = pd.factorize(cells, use_na_sentinel=False)
        found = np.array(list(map(self._place, distinct)))
        given = np.array([spelling(cell) != MISSING for cell in distinct])
        # Where levels are many, a new one is common, and its rows may well come together.
        varied = self.covers_most and given.sum() >= (_MANY_ROWS if self.embedding_size else 1)
        if varied and given[places].sum() >= _MANY_ROWS and (found[given] < 0).all():
            raise ValueError(
                f"none of its values, such as {distinct[given][0]!r}, is known from training, "
                f"where it held {self}. Spell them as in training, or else set them to None."
            )
        return np.asarray(found[places])

    def _place(self, cell: Any) -> int:
        if isinstance(cell, str) and (place := self._exact.get(cell.strip())) is not None:
            return place
        text = spelling(cell)
        alike = self._loose.get(_loosely(text), [-1])
        if len(alike) == 1:
            return alike[0]
        options = [self.levels[place] for place in alike]
        # A file's reader may have taken the zeros off a number.
        if text in self._exact and not any(re.match(r"0\d", level) for level in options):
            return self._exact[text]
        raise ValueError(
            f"{cell!r} could be any of {options}. Give it as text, spelled like those."
        )

    @functools.cached_property
    def _exact(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels)}

    @functools.cached_property
    def _loose(self) -> dict[str, list[int]]:
        alike: dict[str, list[int]] = {}
        for place, level in enumerate(self.levels):
            alike.setdefault(_loosely(spelling(level)), []).append(place)
        return alike

    def __str__(self) -> str:
        named = [level for level in self.levels if level != MISSING]
        return f"{len(named)} levels: {', '.join(named[:3])}" + ", ..." * (len(named) > 3)


def _loosely(text: str) -> str:
    """One form for the spellings that a value takes on as it passes through files."""
    text = text.casefold()
    text = spellings.BOOLEANS.get(text, text)
    if re.fullmatch(r"[-+]?\d{1,99}(\.0*)?", text):
        return str(int(text.partition(".")[0]))
    try:
        return f"{float(text):.6g}"  # the digits that float32 keeps
    except ValueError:
        return text


@dataclasses.dataclass(frozen=True)
class Text:
    """Free text, as a flag for each of its commonest `words`."""

    words: tuple[str, ...]

    def read(self, cells: HostArray) -> HostArray:
        """`(rows, words)`: whether the row holds the word."""
        flags = np.zeros((len(cells), len(self.words)), bool)
        for row, cell in enumerate(cells):
            found = WORD.findall(spelling(cell).casefold())
            flags[row, [self._places[word] for word in found if word in self._places]] = True
        return flags

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words)}

    def __str__(self) -> str:
        return f"{len(self.words)} words: {', '.join(self.words[:3])}, ..."


Column = Unused | Number | Duration | Date | Category | Text
