"""What the columns of the data are like: their range, wild cells, centre and scale."""

import functools

import numpy as np

from jmlp import checks
from jmlp.checks import HostArray
from jmlp.description import Params

# A cell is wild if it lies this many central ranges (1% to 99%) outside its column's. A sparse
# column gets more room than 8-bit data can use, so that a rarely lit pixel is never wild.
_REACH, _SPARSE_REACH = 10, 300
_ROUNDING = 1e-13  # relative differences below this are float64's own noise


def extremes(part: HostArray) -> HostArray:
    """The least and greatest value of each column, `(2, columns)`. NaN shows in both."""
    rows, columns = part.shape
    fold = min(rows, 256 // columns)
    if fold > 1 and part.flags.c_contiguous:
        # NumPy reduces narrow arrays slowly, so first lay many rows side by side.
        wide = part[: rows - rows % fold].reshape(-1, fold * columns)
        candidates = wide.min(axis=0), wide.max(axis=0), part[len(wide) * fold :]
        part = np.concatenate([c.reshape(-1, columns) for c in candidates])
    return np.stack([part.min(axis=0), part.max(axis=0)])


class Columns:
    """Statistics from a sample of rows, their weights if any, and the `extremes` of all rows."""

    def __init__(self, sample: HostArray, weight: HostArray | None, limits: HostArray) -> None:
        self.exact = np.ascontiguousarray(sample.T)
        self.values = self.exact.astype(np.float64)
        self.limits = limits.astype(np.float64)
        self.weight = np.ones(len(sample)) if weight is None else weight.astype(np.float64)

        ordered = np.sort(self.exact if sample.dtype == np.float32 else self.values, axis=1)
        trim = max(1, len(sample) // 100) if len(sample) >= 20 else 0
        low, high = ordered[:, trim], ordered[:, -1 - trim]
        resting = [
            (ordered == value).sum(axis=1, dtype=np.int32)
            if weight is None
            else (self.values == value) @ self.weight
            for value in (low[:, None], high[:, None], 0)
        ]
        self.active = 1 - np.max(resting, axis=0) / self.weight.sum()  # near 0 if sparse
        central = np.subtract(high, low, dtype=np.float64)
        reach = central * np.where(self.active < 0.5, _SPARSE_REACH, _REACH)
        reach[reach == 0] = np.inf
        self.fences = np.stack([low - reach, high + reach])
        self.beyond = np.stack([self.limits[0] < self.fences[0], self.limits[1] > self.fences[1]])

    @property
    def wild(self) -> bool:
        """Whether any cell lies far from the rest of its column."""
        return bool(self.beyond.any())

    @functools.cached_property
    def _tame(self) -> HostArray:
        low, high = self.fences[..., None]
        tame: HostArray = (self.values >= low) & (self.values <= high)
        return tame

    @functools.cached_property
    def moments(self) -> tuple[HostArray, HostArray]:
        """Each column's mean and deviation, without its wild cells."""
        weight = self.weight * self._tame if self.wild else self.weight[None]
        weight = weight / weight.sum(axis=1, keepdims=True)
        mean = np.vecdot(self.values, weight)
        return mean, np.sqrt(np.vecdot(np.square(self.values - mean[:, None]), weight))

    def affine(self, *, inputs: bool) -> Params:
        """The shift and scale that standardize the columns, leaving wild cells out of account."""
        shift, scale = self.moments
        span = np.ptp(self.limits, axis=0)
        if inputs:
            # By its deviation alone, a column that is nearly always 0 would be huge when it is not.
            scale = scale / np.sqrt(np.clip(2 * self.active, 1e-3, 1))
            rare = (self.active < 0.05) & ~self.beyond.any(axis=0)
            scale = np.where(rare, np.maximum(scale, span / 2), scale)
        constant = span <= _ROUNDING * np.abs(shift)
        flat_sample = scale <= _ROUNDING * np.abs(shift)
        scale = np.where(flat_sample, span / 2, scale)
        # The network learns nothing of a constant input, so keep any later change in it small.
        floor = scale[~constant].max(initial=1.0) if inputs else np.where(shift == 0, 1, 0)
        scale = np.where(constant, np.maximum(np.abs(shift), floor), scale)
        dtype = checks.float_dtype()
        return {"shift": shift.astype(dtype), "scale": scale.astype(dtype)}

    def check_precision(self, name: str) -> None:
        """Raises if rounding to the float type would blur a column."""
        dtype = checks.float_dtype()
        if np.can_cast(self.exact.dtype, dtype) and self.exact.dtype != np.int64:
            return
        errors = np.abs(self.values - self.values.astype(dtype))
        error = errors.max(axis=1, where=self._tame, initial=0)
        shift, spread = self.moments
        whole = self.exact.dtype.kind in "iu"
        span = np.ptp(self.limits, axis=0)
        varies = np.ptp(self.exact, axis=1) > 0 if whole else span > _ROUNDING * np.abs(shift)
        blurred = error > 0.02 * np.where(spread > _ROUNDING * np.abs(shift), spread, span)
        blurred |= span < _ROUNDING * np.abs(shift)
        for column in np.flatnonzero(varies & blurred):
            raise ValueError(
                f"{name}, column {column}, varies by about {spread[column]:.3g} around "
                f"{shift[column]:.12g}, which {dtype} cannot resolve. Subtract an offset such as "
                "its first value, before fit and predict alike, or use jmlp.sklearn."
            )
