"""Checks of the values in a user's arrays. Each error names the cell and the remedy."""

from typing import Any

import numpy as np

from jmlp import checks, scaler
from jmlp.checks import HostArray
from jmlp.data import parts
from jmlp.heads import Head

_NINES = [999.9, 999.99, 9999.9, 9999.99, *(10**digits - 1 for digits in range(3, 8))]
# Surveys use nines, well logs -999.25, integer formats their limits, and netCDF the huge ones.
_CODES = [999.25, 32767, 32768, 65535, 2**31 - 1, 1e20, 9.96921e36, 3.4028235e38]
_MISSING_CODES = np.array([-99, -99.9, -99.99, *np.outer([1, -1], _NINES + _CODES).flat], "f")
# A code lies this many ranges of the other values below them, or above them. True tails are
# usually upper ones.
_GAP_BELOW, _GAP_ABOVE = 2, 5
_FAR_TARGETS = 1e4  # in units of the scaling


def finite_extremes(name: str, array: HostArray) -> HostArray:
    """The extremes of each column, if all values are finite in the float type."""
    dtype = checks.float_dtype()

    def finite(values: HostArray) -> Any:
        return np.abs(values, dtype=np.float64) <= np.finfo(dtype).max

    limits = parts.extremes(array)
    if not finite(limits).all():
        index = parts.first_refused(array, finite)
        raise ValueError(
            f"{name} is {array[index]} at {checks.cell(index)}, but must be a finite {dtype}. Fill "
            "or drop such values; the estimators in jmlp.sklearn fill missing inputs."
        )
    return limits


def check_targets(name: str, head: Head, targets: HostArray, given: HostArray) -> None:
    """Raises for a target that the head does not accept. `given` is the user's form of them."""
    if index := parts.first_refused(targets, head.accepts):
        shown = given[index[0]] if len(index) < given.ndim else targets[index]
        raise ValueError(
            f"{name} is {shown} at {checks.cell(index)}, but {head!r} takes {head.valid_targets}."
        )


def normalized_weights(name: str, weight: HostArray) -> HostArray:
    """Sample weights over the largest, so that their sums stay within the float type."""
    if index := parts.first_refused(weight, lambda part: np.isfinite(part) & (part >= 0)):
        raise ValueError(
            f"{name} is {weight[index]} at {checks.cell(index)}; weights must be finite and not "
            "negative."
        )
    if not weight.any(axis=0).all():
        which = "" if weight.ndim == 1 else f" of target {np.argmin(weight.any(axis=0))}"
        raise ValueError(f"{name} is zero for every row{which}; at least one must be positive.")
    return np.asarray(weight / float(weight.max()), checks.float_dtype())


def refuse_missing_codes(
    name: str, array: HostArray, limits: HostArray, weight: HostArray | None
) -> None:
    """Raises if a column ends in a usual code for missing values, far from all its other values."""
    with np.errstate(over="ignore"):
        ends = limits.astype(np.float32)
    suspect = (ends[..., None] == _MISSING_CODES).any(axis=-1)
    for column in np.flatnonzero(suspect.any(axis=0)):
        values = array.reshape(len(array), -1)[:, column].astype(np.float32)
        counted = (
            True if weight is None else (weight if weight.ndim == 1 else weight[:, column]) > 0
        )
        coded = np.isin(values, ends[suspect[:, column], column])
        others = values[~coded & counted].astype(np.float64)
        if not len(others) or not (span := np.ptp(others)):
            continue
        low, high = others.min(), others.max()
        far = values < low - _GAP_BELOW * span
        if np.median(others) > low:  # among amounts that are mostly 0, nines are a cap
            far |= values > high + _GAP_ABOVE * span
        for row in np.flatnonzero(far & counted)[:1]:
            where = checks.cell([row, column][: array.ndim])
            raise ValueError(
                f"{name} is {values[row]:g} at {where}, where the other values run from "
                f"{low:.4g} to {high:.4g}. That looks like a code for a missing "
                "value: fill or drop it. If it is a true value, change it slightly."
            )


def may_round(dtype: Any) -> bool:
    """Whether values of this type can lose detail in the float type."""
    return not np.can_cast(dtype, checks.float_dtype()) or dtype == np.int64


def check_precision(name: str, sample: HostArray, columns: scaler.Columns) -> None:
    """Raises if rounding to the float type would blur a column."""
    dtype, values = checks.float_dtype(), sample.astype(np.float64)
    inliers = (values >= columns.fences[0]) & (values <= columns.fences[1])
    error = np.abs(values - values.astype(dtype)).max(axis=0, where=inliers, initial=0)
    varies = np.ptp(sample, axis=0) > 0 if sample.dtype.kind in "iu" else ~columns.constant
    for column in np.flatnonzero(varies & (columns.constant | (error > 0.02 * columns.spread))):
        raise ValueError(
            f"{name}, column {column}, varies by about {columns.deviation[column]:.3g} around "
            f"{columns.mean[column]:.12g}, which {dtype} cannot resolve. Subtract an offset such "
            "as its first value, before fit and predict alike, or use jmlp.sklearn."
        )


def check_given_scaling(affine: dict[str, Any], targets: scaler.Columns) -> None:
    """Raises if, under the scaling of given params, no network could reach the targets."""
    shift, scale = (
        np.reshape(affine[name], (-1, len(targets.mean))) for name in ("shift", "scale")
    )
    if (np.hypot(targets.mean - shift, targets.deviation) > _FAR_TARGETS * scale).any():
        raise ValueError(
            f"The scaling in params does not suit y, which lies over {_FAR_TARGETS:,.0f} of its "
            'units away. Renew it: params | {"scaling": jmlp.init(key, model, x, y)["scaling"]}.'
        )
