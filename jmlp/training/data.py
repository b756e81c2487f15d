"""The user's data, checked, and sets of its rows. Nothing here copies the whole of it."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jmlp import checks, host, randomness
from jmlp.checks import HostArray
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.training.columns import Columns, extremes

T = TypeVar("T")

_PART_CELLS = 2**20  # read at a time
_SAMPLE_CELLS = 2**17  # behind the scaling
_LEAST_SAMPLE = 512


def take(array: HostArray, rows: HostArray | slice) -> HostArray:
    """`array[rows]`, by the faster `np.take` where that does not first copy the array."""
    quick = isinstance(rows, np.ndarray) and array.flags.c_contiguous and array.flags.aligned
    return array.take(rows, axis=0) if quick else array[rows]  # type: ignore[arg-type]


def each_part(
    function: Callable[[slice, HostArray], T], array: HostArray, rows: HostArray | None = None
) -> list[T]:
    """`function(span, part)` over the given rows, or all, in parts of bounded size."""
    size = max(1, _PART_CELLS // array[0].size)

    def one(start: int) -> T:
        span = slice(start, start + size)
        return function(span, take(array, span if rows is None else rows[span]))

    return host.in_parallel(one, range(0, len(array if rows is None else rows), size))


def _limits(array: HostArray, rows: HostArray | None = None) -> HostArray:
    found = each_part(lambda _, part: extremes(part.reshape(len(part), -1)), array, rows)
    return extremes(np.concatenate(found)) if len(found) > 1 else found[0]


class Table:
    """`x`, `y` and sample weights as NumPy arrays of finite, valid values."""

    def __init__(
        self, model: AnyModel, x: Any, y: Any, weight: Any, *, own_loss: bool, suffix: str = ""
    ) -> None:
        self.names = {"x": "x" + suffix, "y": "y" + suffix}
        self.labels = model.head.labels
        self.header = list(getattr(x, "columns", ()))
        self.x = checks.host_array(self.names["x"], x)
        if not self.x.size:
            raise ValueError(f"x{suffix} has no rows, or no columns: its shape is {self.x.shape}.")
        if self.x.ndim != 2 or self.x.shape[1] != model.features:
            checks.features(self.names["x"], self.x.shape, model.features)
            raise ValueError(
                f"x{suffix} has shape {self.x.shape}, but fit needs (rows, features). "
                f"Use x{suffix}.reshape(-1, {model.features})."
            )
        self.limits = {"x": _finite_extremes(self.names["x"], self.x)}
        self.y: HostArray | None = None
        self.has_targets = False  # whether y suits the head; a user's loss may take anything
        if y is not None:
            self._read_targets(model, y, own_loss)
        elif not own_loss:
            raise TypeError(f"y{suffix} is None, which only a loss of your own can take.")
        self.own_loss = own_loss
        self.weight = None if weight is None else self._read_weights(weight)
        self.resident: dict[Any, Any] = {}  # the copy on each placement's devices

    def __len__(self) -> int:
        return len(self.x)

    @property
    def y_type(self) -> Any:
        """The type of `y` on the device. A user's loss gets integer labels as integers."""
        assert self.y is not None
        small = np.abs(self.limits["y"], dtype=np.float64).max() < 2**31
        whole = self.own_loss and self.y.dtype.kind in "biu" and small
        return np.int32 if whole else checks.float_dtype()

    def _column(self, name: str, value: Any) -> HostArray:
        array = checks.host_array(name, value)
        if array.shape[:1] != (len(self),) or not array.size:
            raise ValueError(
                f"{name} has shape {array.shape}, but {self.names['x']} has {len(self)} rows."
            )
        return array

    def _read_targets(self, model: AnyModel, y: Any, own_loss: bool) -> None:
        name, head = self.names["y"], model.head
        self.y = given = self._column(name, y)
        self.limits["y"] = _finite_extremes(name, given)
        try:
            self.targets: HostArray = head.read_targets(given, (len(self),))
            if index := _first(self.targets, head.accepts):
                shown = given[index[0]] if len(index) < given.ndim else given[index]
                raise ValueError(
                    f"{name} is {shown} at {checks.cell(index)}, but {head!r} takes "
                    f"{head.valid_targets}."
                )
        except ValueError:
            if own_loss:
                return
            raise
        self.has_targets = True
        self.y = given if own_loss else self.targets

    def _read_weights(self, weight: Any) -> HostArray:
        weight = self._column("sample_weight", weight)
        if weight.shape[1:] not in ((), (1,)):
            raise ValueError(f"sample_weight has shape {weight.shape}; it needs one number a row.")
        weight = weight.reshape(-1)
        if index := _first(weight, lambda part: np.isfinite(part) & (part >= 0)):
            raise ValueError(
                f"sample_weight is {weight[index]} at {checks.cell(index)}; weights must be finite "
                "and not negative."
            )
        if not weight.any():
            raise ValueError("sample_weight is zero for every row; at least one must be positive.")
        return np.asarray(weight / float(weight.max()), checks.float_dtype())


def _first(array: HostArray, accepts: Any) -> tuple[int, ...]:
    """The index of the first element that `accepts` turns down; empty if there is none."""

    def first(span: slice, part: HostArray) -> tuple[int, ...]:
        accepted = accepts(part)
        if accepted is None or accepted.all():
            return ()
        row, *rest = np.argwhere(~np.asarray(accepted))[0]
        return (span.start + row, *rest)

    return next(filter(None, each_part(first, array)), ())


def _finite_extremes(name: str, array: HostArray) -> HostArray:
    dtype = checks.float_dtype()

    def finite(values: HostArray) -> Any:
        return np.abs(values, dtype=np.float64) <= np.finfo(dtype).max

    limits = _limits(array)
    if not finite(limits).all():
        index = _first(array, finite)
        raise ValueError(
            f"{name} is {array[index]} at {checks.cell(index)}, but must be a finite {dtype}. Fill "
            "or drop such values; the estimators in jmlp.sklearn fill missing inputs."
        )
    return limits


class Rows:
    """Some rows of a table, in order; `index=None` is all of them."""

    def __init__(self, table: Table, index: HostArray | None = None) -> None:
        self.table, self.index = table, index
        self.columns = {"x": self._summarize("x", table.x)}
        if table.has_targets and not table.labels:
            self.columns["y"] = self._summarize("y", table.targets)
        self.wild = self.columns["x"].wild and not table.own_loss

    def __len__(self) -> int:
        return len(self.table if self.index is None else self.index)

    def at(self, positions: HostArray) -> HostArray:
        """The table's row numbers for these positions."""
        return positions if self.index is None else self.index[positions]

    @functools.cached_property
    def _counted(self) -> HostArray | None:
        """The rows that have weight."""
        weight = self.table.weight
        if weight is None or weight.all():
            return self.index
        rows = np.flatnonzero(weight) if self.index is None else self.index[weight[self.index] > 0]
        if not len(rows):
            raise ValueError(
                "sample_weight is zero for every row on one side of the validation split. Drop "
                "the rows of no weight, or pass validation=(x_val, y_val)."
            )
        return rows

    def _summarize(self, name: str, array: HostArray) -> Columns:
        rows = self._counted
        limits = self.table.limits[name] if rows is None else _limits(array, rows)
        count = len(array if rows is None else rows)
        size = max(_LEAST_SAMPLE, _SAMPLE_CELLS // limits.shape[1])
        chosen: Any = slice(None)
        if count > size:
            chosen = np.sort(randomness.generator([0]).choice(count, size, replace=False))
        chosen = chosen if rows is None else rows[chosen]
        weight = None if self.table.weight is None else self.table.weight[chosen]
        return Columns(take(array, chosen).reshape(-1, limits.shape[1]), weight, limits)

    @functools.cached_property
    def scaling(self) -> Params:
        """The scaling that these rows call for."""
        maps = {name: columns.affine(inputs=name == "x") for name, columns in self.columns.items()}
        if "y" in maps:
            maps["y"] = {k: v.reshape(self.table.targets.shape[1:]) for k, v in maps["y"].items()}
        return maps

    def check_precision(self) -> None:
        """Raises if the float type cannot resolve a column."""
        for name, columns in self.columns.items():
            columns.check_precision(self.table.names[name])
