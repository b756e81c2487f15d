"""Deciding what a training column holds."""

import collections
from collections.abc import Sized
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from jmlp.checks import HostArray
from jmlp.sklearn import columns, spellings
from jmlp.sklearn.columns import MISSING, Category, Column, Date, Duration, Number, Text, Unused

_ONE_HOT = 24  # levels, up to which a column is one-hot and not embedded
MOST_LEVELS, _MOST_WORDS = 2000, 256
_EMBEDDING_SIZES = 128, 512, 2048  # few, so that the folds of a table share one program
LEAST_ROWS = 4  # a rarer level or word is left out, so that ids teach nothing
_FEW = 20  # up to this many distinct cells, text loses little as a category
_MOST_BLANKS = 3  # distinct words, such as "unknown", among numbers or dates


def recognize(cells: HostArray, is_categorical: bool) -> Column:
    """The kind of a column. `is_categorical` says that its type declares it a category."""
    inferred = infer_dtype(cells, skipna=True)
    if inferred == "complex":
        raise ValueError("Complex data not supported.")
    if pd.isna(cells).all():
        return Unused("empty")
    if inferred in columns.DATES:
        return Date()
    if inferred in columns.DURATIONS | {"time"}:
        return Duration()
    if inferred in columns.NUMBERS and not is_categorical:
        return Number(is_id=inferred == "integer" and _are_ids(cells[~pd.isna(cells)]))
    places, text = columns.distinct_text(cells)
    counts = pd.Series(np.bincount(places)).groupby(text).sum()
    given = counts.drop(MISSING, errors="ignore")
    if given.empty:
        return Unused("empty")
    return (None if is_categorical else _quantity(given)) or _levels_or_words(counts)


def _are_ids(values: HostArray) -> bool:
    return len(values) > _FEW and len(pd.unique(values)) == len(values)


def _quantity(counts: pd.Series) -> Column | None:
    """Files bring numbers and dates as text, which as categories would lose their order."""
    text = pd.Series(counts.index, dtype=object)
    if text.str.casefold().isin(list(spellings.BOOLEANS)).all():
        return Number()
    is_word = ~text.str.contains(r"\d")
    if is_word.all():
        return None
    words, text = text[is_word], text[~is_word]
    blanks = tuple(sorted(set(words.str.casefold())))
    try:
        kind = _time(text, blanks) or _number(text, blanks, unique=counts[text].max() == 1)
    except ValueError:
        if len(text) > _FEW:
            raise
        return None
    if kind and len(blanks) > _MOST_BLANKS:
        return _refuse_strays(str(kind), text, words)
    return kind


def _time(text: pd.Series, blanks: tuple[str, ...]) -> Column | None:
    if _nearly_all(spellings.are_dates(text)):
        day_first = spellings.day_is_first(text)
        unread = np.isnan(spellings.dates(text, day_first))
        kind: Column = Date(day_first, blanks=blanks)
    elif _nearly_all(spellings.are_durations(text)):
        kind, unread = Duration(blanks=blanks), np.isnan(spellings.durations(text))
    else:
        return None
    return _refuse_strays(str(kind), text[~unread], text[unread]) if unread.any() else kind


def _number(text: pd.Series, blanks: tuple[str, ...], unique: bool) -> Column | None:
    parts = spellings.amounts(text).dropna()
    digits, units = parts["digits"], parts["unit"]
    whole = digits.str.isdecimal().all()
    if parts.empty or digits.str.match(r"0\d").any() or ((whole or blanks) and len(text) <= _FEW):
        return None  # postal codes, grades and the like
    unit = units.mode()[0]
    strays = text.drop(units.index[units.isin([unit, ""])])
    if whole and len(strays) and strays.str.fullmatch(r"[A-Z\d]+|[A-Za-z]+-?\d+").all():
        # Such as 136A. Repeated, they are house numbers or seats.
        return (
            Number(is_id=True, blanks=blanks) if unique and _nearly_all(text.isin(digits)) else None
        )
    if units[units != ""].nunique() > 1 and len(parts) == len(text):
        raise ValueError(
            f"it mixes the units {sorted(set(units) - {''})[:5]}. Convert it to one of them, or "
            "with astype('category')."
        )
    if len(strays):
        return _refuse_strays("numbers", text.drop(strays.index), strays)
    mark = spellings.decimal_mark(digits)
    shown = digits.str.contains(",").any()
    return Number(unit, mark if shown else None, whole and unique and not unit, blanks=blanks)


def _nearly_all(flags: Any) -> bool:
    return bool(np.mean(flags) > 0.9)


def _refuse_strays(kind: str, read: pd.Series, strays: pd.Series) -> Column | None:
    """Raises if a few cells spoil a column of numbers or dates. Many make it no such column."""
    if len(read) > max(_FEW, 9 * len(strays)):
        raise ValueError(
            f"it holds {kind}, but also {strays.iloc[0]!r}. Mend or empty such cells, or convert "
            "the column with astype('category')."
        )
    return None


def _levels_or_words(counts: pd.Series) -> Column:
    if len(counts) <= _ONE_HOT:
        return Category(tuple(counts.index))
    given = counts.drop(MISSING, errors="ignore")
    frequent = given[given >= LEAST_ROWS].nlargest(MOST_LEVELS)
    covers_most = bool(frequent.sum() >= given.sum() / 2)
    if not covers_most and (words := _common_words(given)):
        return Text(words)
    if frequent.empty:
        return Unused(f"no value or word is in {LEAST_ROWS} rows, as with ids")
    levels = tuple(sorted([MISSING, *frequent.index]))
    return Category(levels, embedding_size(levels), covers_most)


def embedding_size(levels: Sized) -> int:
    """Room for these levels, and for any other."""
    return next(size for size in _EMBEDDING_SIZES if size > len(levels))


def _common_words(counts: pd.Series) -> tuple[str, ...]:
    """The words in most rows, short of all; none if the cells are single words."""
    if counts.index.str.contains(r"\s").mean() < 0.5:
        return ()
    rows: collections.Counter[str] = collections.Counter()
    for cell, count in counts.items():
        rows.update(dict.fromkeys(columns.WORD.findall(cell.casefold()), count))
    total = counts.sum()
    return tuple(word for word, n in rows.most_common() if LEAST_ROWS <= n < total)[:_MOST_WORDS]
