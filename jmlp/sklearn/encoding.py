"""From a user's table to the matrix that the network takes."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from jmlp.checks import HostArray
from jmlp.scaler import ROUNDING
from jmlp.sklearn import columns, format1, tables
from jmlp.sklearn.columns import Category, Column, Number, Quantity, Text, Unused
from jmlp.sklearn.recognition import LEAST_ROWS, MOST_LEVELS, embedding_size, recognize
from jmlp.sklearn.tables import Table

_RESOLVED = 1e3  # float32 resolves a column whose centre is within this many of its spreads
_LARGEST = float(np.finfo(np.float32).max)
_RAMPS_SUFFICE, _ROWS_A_VALUE, _MOST_REPEATED = 32, 100, 16  # values, rows and columns
_FLAG_BLOCK = 32  # flags are padded to a multiple, so that the folds of a table share one program


def offset_of(centre: HostArray, spread: HostArray) -> HostArray:
    """What to subtract in float64, so that float32 keeps the detail around `centre`."""
    return np.where(np.abs(centre) > _RESOLVED * spread, centre, 0)


@dataclasses.dataclass(eq=False, repr=False)
class TableEncoder:
    """Reads tables as it read the first. Its matrix holds numbers, 0/1 flags and category codes.

    Numbers keep their units, so a clean numeric table is its own encoding. Only a centre too large
    for float32 is subtracted.
    """

    names: tuple[str, ...] | None
    kinds: tuple[Column, ...]
    median: HostArray  # of each number, as are the next four
    spread: HostArray  # the interquartile range; infinite for a constant, which is so ignored
    offset: HostArray
    low: HostArray
    high: HostArray
    gaps: HostArray  # the places of the numbers that had missing values, which get a flag
    padding: int = 0
    repeated: tuple[tuple[int, HostArray], ...] = ()  # place and values of each embedded number

    @classmethod
    def learn(
        cls, table: Table, categorical: set[Any], *, embed: bool = True, more_to_come: bool = False
    ) -> Self:
        """The encoder of this table.

        `embed` gives much-repeated numbers a code too. With `more_to_come`, constants may yet vary.
        """
        names = None if table.names is None else tuple(map(tables.spelled, table.names))
        kinds = []
        for name, cells in zip(
            table.names or range(len(table.columns)), table.columns, strict=True
        ):
            with columns.blaming(name):
                kinds.append(recognize(cells, name in categorical))
        unknown = np.empty(0)  # until the columns have been read
        self = cls(names, tuple(kinds), unknown, unknown, unknown, unknown, unknown, unknown)
        numbers = self._read(table)[0]
        gaps = np.isnan(numbers).any(axis=0)
        percentile = np.nanpercentile if gaps.any() else np.percentile
        ordered = np.sort(np.ascontiguousarray(numbers.T))  # which speeds up the percentiles
        levels = percentile(ordered, [0, 25, 50, 75, 100], axis=1).reshape(5, -1)
        self.low, first, self.median, third, self.high = levels
        spread = np.where(third > first, third - first, (self.high - self.low) / 2)
        varies = self.high - self.low > ROUNDING * np.abs(self.median)
        if_constant = np.maximum(np.abs(self.median), 1) if more_to_come else np.inf
        self.spread = np.where(varies, spread, if_constant)
        self.offset, self.gaps = offset_of(self.median, self.spread), np.flatnonzero(gaps)
        self.padding = -self._flags % _FLAG_BLOCK
        self.repeated = self._repeated(numbers) if embed else ()
        if not self.width:
            raise ValueError(f"X has no column that can be used:\n{self.describe()}")
        return self

    def _repeated(self, numbers: HostArray) -> tuple[tuple[int, HostArray], ...]:
        """Whole numbers that take many values, each in many rows, such as fees or tariffs.

        Neighbouring values of those can mean quite different things, which ramps cannot follow.
        """
        found, most = [], min(len(numbers) // _ROWS_A_VALUE, MOST_LEVELS)
        for place, owner in enumerate(self._owners if most > _RAMPS_SUFFICE else ()):
            values, counts = np.unique(numbers[:, place], return_counts=True)
            whole = not np.nansum(values % 1) and isinstance(self.kinds[owner], Number)
            if whole and _RAMPS_SUFFICE < len(values) < most:
                found.append((place, values[(counts >= LEAST_ROWS) & ~np.isnan(values)]))
        return tuple(found) if len(found) <= _MOST_REPEATED else ()  # more are pixels or the like

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(format1.encoder_state(state) if "one_hot" in state else state)

    @property
    def sizes(self) -> list[int]:
        """The size of each embedding."""
        categories = [kind.embedding_size for kind in self.kinds if isinstance(kind, Category)]
        return [*(embedding_size(values) for _, values in self.repeated), *filter(None, categories)]

    @property
    def _flags(self) -> int:
        one_hot = (k.levels for k in self.kinds if isinstance(k, Category) and not k.embedding_size)
        words = (kind.words for kind in self.kinds if isinstance(kind, Text))
        return len(self.gaps) + sum(map(len, (*one_hot, *words)))

    @functools.cached_property
    def width(self) -> int:
        """The number of the matrix's columns."""
        return len(self.median) + self._flags + self.padding + len(self.sizes)

    def transform(self, table: Table) -> HostArray:
        """The float32 matrix."""
        numbers, others = self._read(table)
        x, missing = np.zeros((table.rows, self.width), np.float32), np.isnan(numbers)
        start = len(self.median) + len(self.gaps)
        x[:, : len(self.median)] = np.where(missing, self.median, numbers) - self.offset
        x[:, len(self.median) : start] = missing[:, self.gaps]
        codes = [_place_among(values, numbers[:, place]) for place, values in self.repeated]
        for kind, values in others:
            if isinstance(kind, Text):
                x[:, start : start + len(kind.words)] = values
                start += len(kind.words)
            elif kind.embedding_size:
                codes.append(values)
            else:
                levels = np.arange(len(kind.levels))
                x[:, start : start + len(levels)] = values[:, None] == levels
                start += len(levels)
        if codes:
            x[:, -len(codes) :] = np.transpose(codes) + 1  # 0 is any other level
        return x

    def _read(self, table: Table) -> tuple[HostArray, list[tuple[Category | Text, HostArray]]]:
        """The numbers as a matrix, and what each other column reads."""
        found, others = self._matched(table), []
        if isinstance(found, np.ndarray) and found.dtype.kind in "biuf" and self._only_numbers:
            numbers = found.T.astype(np.float64)
        else:
            parts: list[HostArray] = []
            for place, (kind, cells) in enumerate(zip(self.kinds, found, strict=True)):
                try:  # `blaming` would double the time that one row takes
                    if isinstance(kind, Quantity):
                        parts += kind.read(cells)
                    elif not isinstance(kind, Unused):
                        others.append((kind, kind.read(cells)))
                except (TypeError, ValueError, OverflowError) as error:
                    raise columns.blamed(self._name(place), error) from None
            numbers = np.array(parts).reshape(-1, table.rows).T
        if (too_large := np.abs(numbers) > _LARGEST).any():
            row, number = np.argwhere(too_large)[0]
            cause = f"row {row} is {numbers[row, number]}: infinity, or too large for float32."
            raise columns.blamed(self._name(self._owners[number]), ValueError(cause))
        return numbers, others

    def matches_by_name(self, table: Table, strictly: bool) -> bool:
        """Whether names find the columns. Labels such as 0 and 1 do so only if all are there."""
        if self.names is None or table.names is None:
            return False
        return strictly or set(self.names) <= set(map(tables.spelled, table.names))

    def _matched(self, table: Table) -> Sequence[HostArray] | HostArray:
        """The table's columns in the order of training: by name, if both have names."""
        if self.names is None or table.names is None or tuple(table.names) == self.names:
            return table.columns
        places, matched = tables.positions(table.names), []
        for name, kind in zip(self.names, self.kinds, strict=True):
            place = 0 if isinstance(kind, Unused) else places.get(name)
            if place is None:
                raise ValueError(
                    f"Column {name!r} is {'repeated in' if name in places else 'missing from'} X, "
                    f"whose columns start with {list(table.names[:10])}. It must be there once, "
                    "with None where a value is unknown."
                )
            matched.append(table.columns[place])
        return matched

    @functools.cached_property
    def _only_numbers(self) -> bool:
        return all(isinstance(kind, Number) and kind.unit != "%" for kind in self.kinds)

    @property
    def _owners(self) -> HostArray:
        """The place of the column that each number comes from."""
        parts = [kind.parts if isinstance(kind, Quantity) else 0 for kind in self.kinds]
        return np.repeat(np.arange(len(parts)), parts)

    def _name(self, place: int) -> str | int:
        return int(place) if self.names is None else self.names[place]

    def scaling(self) -> dict[str, HostArray]:
        """For the matrix: numbers by median and interquartile range, and the rest as it is."""
        others = 0, self.width - len(self.median)
        return {
            "shift": np.pad(self.median - self.offset, others).astype(np.float32),
            "scale": np.pad(self.spread, others, constant_values=1).astype(np.float32),
        }

    def within_range(self, x: HostArray) -> HostArray:
        """The matrix, with each number moved to the nearest in its range of training."""
        x, count = x.copy(), len(self.median)
        x[:, :count] = np.clip(x[:, :count], self.low - self.offset, self.high - self.offset)
        return x

    def describe(self) -> pd.DataFrame:
        """The `kind` of each column, and the `details` of how it is read."""
        useful = {*self._owners[np.isfinite(self.spread)], *self._owners[self.gaps]}
        rows = []
        for place, kind in enumerate(self.kinds):
            constant = isinstance(kind, Category) and len(kind.levels) == 1
            constant |= isinstance(kind, Quantity) and place not in useful
            shown = Unused("constant") if constant else kind
            blanks = shown.blanks if isinstance(shown, Quantity) else ()
            details = str(shown) + (f"; missing if {', '.join(blanks)}" if blanks else "")
            rows.append((type(shown).__name__.lower(), details))
        return pd.DataFrame(rows, list(map(self._name, range(len(rows)))), ["kind", "details"])


def _place_among(values: HostArray, numbers: HostArray) -> HostArray:
    """Each number's place among the sorted `values`, or -1."""
    places = values[:-1].searchsorted(numbers)
    return np.where(values[places] == numbers, places, -1)
