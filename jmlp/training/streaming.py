"""Getting rows to the device: all at once, or above a fixed size in chunks of shuffled blocks."""

import collections
import math
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from jmlp import checks, host
from jmlp.checks import HostArray
from jmlp.randomness import Stream, generator
from jmlp.training.data import Rows, Table, each_part
from jmlp.training.placement import Placement

# In cells, not bytes, so that neither the data's type nor where it lies changes the result.
RESIDENT_CELLS = 2**26
CHUNK_CELLS = 2**24
_LEAST_ROW_CELLS = 16  # what a narrow row costs in indices
_BLOCKS = 1024  # mixed in each chunk


def row_cells(table: Table) -> int:
    """The size of one row."""
    return max(_LEAST_ROW_CELLS, table.x[0].size + (0 if table.y is None else table.y[0].size))


def is_resident(table: Table) -> bool:
    """Whether the whole table stays on the device."""
    return len(table) * row_cells(table) <= RESIDENT_CELLS


class Source:
    """The chunks of some rows. Jobs share them, and each shuffles within a chunk by itself."""

    def __init__(self, rows: Rows, batch_size: int, shuffle: bool, placement: Placement) -> None:
        self.rows, self.shuffle, self.placement = rows, shuffle, placement
        self.resident = is_resident(rows.table)
        wanted = 1 if self.resident else math.ceil(len(rows) * row_cells(rows.table) / CHUNK_CELLS)
        # Equal chunks of whole batches: a small last chunk would be poorly mixed.
        self.size = min(len(rows), math.ceil(len(rows) / wanted / batch_size) * batch_size)
        self.chunks = math.ceil(len(rows) / self.size)
        self._loader = ThreadPoolExecutor(1)
        self._loaded: collections.OrderedDict[int, Future[Any]] = collections.OrderedDict()
        self._lock = threading.Lock()

    def length(self, chunk: int) -> int:
        """The rows in a chunk."""
        return min(self.size, len(self.rows) - chunk * self.size)

    def data(self, epoch: int, chunk: int) -> Any:
        """A chunk's x, y and weights on the device. Starts to load the next chunk."""
        table = self.rows.table
        with self._lock:
            if self.resident:
                if self.placement not in table.resident:
                    table.resident[self.placement] = self._load(None)
                return table.resident[self.placement]
            current, _ = (self._request(epoch * self.chunks + chunk + ahead) for ahead in (0, 1))
        return current.result()

    def _request(self, number: int) -> Future[Any]:
        if not self.shuffle or self.chunks == 1:
            number %= self.chunks
        if number not in self._loaded:
            load = host.with_my_settings(lambda: self._load(self._select(number)))
            self._loaded[number] = self._loader.submit(load)
        self._loaded.move_to_end(number)
        if len(self._loaded) > 3:
            self._loaded.popitem(last=False)
        return self._loaded[number]

    def _select(self, number: int) -> HostArray:
        """The table's rows for the `number`th chunk of the run, filled up to the common size."""
        epoch, chunk = divmod(number, self.chunks)
        positions = np.minimum(np.arange(self.size), self.length(chunk) - 1) + chunk * self.size
        if self.shuffle:
            length = max(1, self.size // _BLOCKS)
            full = len(self.rows) // length
            blocks = np.append(generator([0], Stream.BLOCKS, epoch).permutation(full), full)
            positions = blocks[positions // length] * length + positions % length
        return self.rows.at(positions)

    def _load(self, rows: HostArray | None) -> Any:
        table = self.rows.table
        floats = checks.float_dtype()
        x_type = table.x.dtype if table.x.dtype.itemsize == 1 else floats  # pixels stay small
        arrays = [_copy(table.x, rows, x_type), None, None]
        if table.y is not None:
            arrays[1] = _copy(table.y, rows, table.y_type)
        if table.weight is not None:
            arrays[2] = _copy(table.weight, rows, floats)
        return self.placement.put(tuple(arrays))


def _copy(array: HostArray, rows: HostArray | None, dtype: Any) -> HostArray:
    copy = host.shareable((len(array if rows is None else rows), *array.shape[1:]), dtype)
    each_part(copy.__setitem__, array, rows)
    return copy
