"""Getting rows to the device: all at once, or above a fixed size in chunks of shuffled blocks."""

import collections
import math
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jmlp import host
from jmlp.checks import HostArray
from jmlp.data.parts import each_part
from jmlp.randomness import Stream, generator
from jmlp.runtime.placement import Placement
from jmlp.training.batches import Examples, next_power_of_two
from jmlp.training.rows import Rows, Table

# In cells, not bytes, so that neither the data's type nor where it lies changes the result.
RESIDENT_CELLS = 2**26
CHUNK_CELLS = 2**24
_LEAST_ROW_CELLS = 16  # what a narrow row costs in indices
_LEAST_CAPACITY = 256  # rows
_BLOCKS = 1024  # mixed in each chunk


def _cells(rows: int, table: Table) -> int:
    leaves = jax.tree.leaves(table.arrays._replace(weight=None))
    return rows * max(_LEAST_ROW_CELLS, sum(leaf[0].size for leaf in leaves))


def is_resident(table: Table) -> bool:
    """Whether the whole table stays on the device. A term's always does."""
    return not isinstance(table.arrays, Examples) or _cells(len(table), table) <= RESIDENT_CELLS


class Loader:
    """The rows on the device, for the length of one call. Jobs share what they can."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self._arrays: dict[Table, Any] = {}
        self._indexes: dict[tuple[Rows, ...], Any] = {}
        self._chunks: dict[tuple[Rows, int, bool], Chunks] = {}

    def arrays(self, table: Table) -> Any:
        """A resident table, with unused rows up to a size that similar tables share."""
        if table not in self._arrays:
            self._arrays[table] = self.load(table, None, _capacity(table))
        return self._arrays[table]

    def index(self, rows: Sequence[Rows]) -> Any:
        """The row numbers of one job or, stacked, of several; padded as their table is."""
        if (key := tuple(rows)) not in self._indexes:
            index = host.shareable((len(rows), _capacity(rows[0].table)), np.int32, zeros=True)
            index[:, : len(rows[0])] = [own.index() for own in rows]
            self._indexes[key] = self.placement.put(index if len(rows) > 1 else index[0])
        return self._indexes[key]

    def chunks(self, rows: Rows, batch_size: int, shuffle: bool) -> "Chunks":
        """The chunks of some rows of a table that is not resident."""
        if (key := (rows, batch_size, shuffle)) not in self._chunks:
            self._chunks[key] = Chunks(self, *key)
        return self._chunks[key]

    @property
    def reads_ahead(self) -> bool:
        """Not if jobs have rows of their own, as with bagging: memory would grow with the jobs."""
        return len(self._chunks) <= 2

    def load(self, table: Table, rows: HostArray | None, capacity: int) -> Any:
        """These rows, or all, at the start of arrays on the device."""

        unused = capacity > len(table if rows is None else rows)

        def copy(array: HostArray, dtype: Any) -> HostArray:
            padded = host.shareable((capacity, *array.shape[1:]), dtype, zeros=unused)
            each_part(padded.__setitem__, array, rows)
            return padded

        leaves, structure = jax.tree.flatten(table.arrays)
        return self.placement.put(jax.tree.unflatten(structure, map(copy, leaves, table.dtypes)))


def _capacity(table: Table) -> int:
    return next_power_of_two(len(table), _LEAST_CAPACITY)


class Chunks:
    """Some rows in equal chunks of whole batches. Each job shuffles within a chunk by itself."""

    def __init__(self, loader: Loader, rows: Rows, batch_size: int, shuffle: bool) -> None:
        self.loader, self.rows, self.shuffle = loader, rows, shuffle
        wanted = math.ceil(_cells(len(rows), rows.table) / CHUNK_CELLS)
        self.batches = math.ceil(len(rows) / wanted / batch_size)  # in each chunk
        self.size = min(len(rows), self.batches * batch_size)
        self.count = math.ceil(len(rows) / self.size)
        self._thread = ThreadPoolExecutor(1)
        self._loaded: collections.OrderedDict[int, Future[Any]] = collections.OrderedDict()
        self._lock = threading.Lock()

    def length(self, chunk: int) -> int:
        """The rows in a chunk."""
        return min(self.size, len(self.rows) - chunk * self.size)

    def arrays(self, epoch: int, chunk: int) -> Any:
        """A chunk on the device. The next one loads while this one is used."""
        number = epoch * self.count + chunk
        if not self.loader.reads_ahead:
            return self._load(number)
        with self._lock:
            current, _ = self._request(number), self._request(number + 1)
        return current.result()

    def _request(self, number: int) -> Future[Any]:
        if not self.shuffle or self.count == 1:
            number %= self.count
        if number not in self._loaded:
            self._loaded[number] = self._thread.submit(host.with_my_settings(self._load), number)
        self._loaded.move_to_end(number)
        if len(self._loaded) > 3:
            self._loaded.popitem(last=False)
        return self._loaded[number]

    def _load(self, number: int) -> Any:
        epoch, chunk = divmod(number, self.count)
        positions = np.arange(self.length(chunk)) + chunk * self.size
        if self.shuffle:
            length = max(1, self.size // _BLOCKS)
            full = len(self.rows) // length
            blocks = np.append(generator([0], Stream.BLOCKS, epoch).permutation(full), full)
            positions = blocks[positions // length] * length + positions % length
        return self.loader.load(self.rows.table, self.rows.at(positions), self.size)
