"""Learns `params["scaling"]` from rows. The same code runs in NumPy, and in JAX under `train`."""

from typing import Any, NamedTuple

import numpy as np

from jmlp import checks, randomness
from jmlp.description import Params
from jmlp.model import Model
from jmlp.programs import broadcasting

ROUNDING = 1e-13  # relative differences below this are float64 rounding error

_SAMPLE_CELLS, _LEAST_SAMPLE = 2**17, 512
# A column's central range runs from its 1st to its 99th percentile. An outlier lies this many
# central ranges outside it. For a sparse column the factor exceeds 255, so that a rarely nonzero
# 8-bit pixel is never an outlier.
_FENCE, _SPARSE_FENCE = 10, 300
# Distant values are a second population, not outliers, if they fill this fraction of the rows and
# lie within this many central ranges. Plain standardization then resolves both populations.
_POPULATION, _POPULATION_REACH = 0.003, 200
_FOLLOWS = 5  # input outliers are compressed if over this many times as extreme as any target
_CONSTANT_TARGET = 1e-6  # the scale of a constant target, relative to its value


class Columns(NamedTuple):
    """Statistics of each column. The mean and standard deviation exclude outliers."""

    mean: Any
    deviation: Any
    extremes: Any  # the least and greatest value, `(2, columns)`
    fences: Any  # values beyond these are outliers, `(2, columns)`
    inlier_reach: Any  # the greatest distance of a sampled inlier from the mean
    active: Any  # the fraction of rows that differ from the mode; near 0 if sparse

    @property
    def has_outliers(self) -> Any:
        return (self.extremes[0] < self.fences[0]) | (self.extremes[1] > self.fences[1])

    @property
    def span(self) -> Any:
        return self.extremes[1] - self.extremes[0]

    @property
    def constant(self) -> Any:
        return self.span <= ROUNDING * abs(self.mean)

    @property
    def spread(self) -> Any:
        """The standard deviation, or half the range if the sample held a single value."""
        flat = self.deviation <= ROUNDING * abs(self.mean)
        return checks.namespace(self.mean).where(flat, self.span / 2, self.deviation)


def extremes(values: Any) -> Any:
    """The least and greatest value of each column, `(2, columns)`. NaN shows in both."""
    xp, (rows, columns) = checks.namespace(values), values.shape
    fold = min(rows, 256 // columns)
    if xp is np and fold > 1 and values.flags.c_contiguous:
        # NumPy reduces narrow arrays slowly, so first lay many rows side by side.
        wide = values[: rows - rows % fold].reshape(-1, fold * columns)
        candidates = wide.min(axis=0), wide.max(axis=0), values[len(wide) * fold :]
        values = np.concatenate([each.reshape(-1, columns) for each in candidates])
    return xp.stack([values.min(axis=0), values.max(axis=0)])


def sample_positions(rows: int, columns: int, among: Any = None) -> Any:
    """A fixed sample of `rows` rows, or of the first `among`: one from each of equal strata.

    Positions of `among` or more are padding.
    """
    size = min(rows, max(_LEAST_SAMPLE, _SAMPLE_CELLS // columns))
    number = np.arange(size, dtype=np.int32)
    if among is None and size == rows:
        return number
    xp, (length, longer) = checks.namespace(among), divmod(rows if among is None else among, size)
    offset = (randomness.bits(np.zeros(2, np.uint32), (size,)) >> 1).astype(np.int32)
    offset = offset % xp.maximum(length + (number < longer), 1)
    return number * length + xp.minimum(number, longer) + offset


def repeats(weight: Any) -> Any:
    """How often each row counts in the scaling.

    If all weights are integer multiples of the smallest, they count as repeated rows. Otherwise
    each row of positive weight counts once. So the scaling is locally constant in the weights,
    which matches its zero gradient.
    """
    xp = checks.namespace(weight)
    ratio = weight / xp.where(weight > 0, weight, weight.max()).min()
    whole = (abs(ratio - xp.round(ratio)) < 0.02).all() & (ratio.max() < 2**20)
    return xp.where(whole, xp.round(ratio), weight > 0)


@broadcasting
def summarize(sample: Any, counts: Any, limits: Any) -> Columns:
    """From a `sample` of rows, their `repeats` or None, and the `extremes` of all rows."""
    xp = checks.namespace(sample, counts, limits)
    values = np.ascontiguousarray(sample.T) if xp is np else xp.asarray(sample).T
    if values.dtype != np.float32:
        values = values.astype(float)
    limits = limits.astype(float)
    if counts is None:
        rows, counts, ordered = len(sample), xp.ones(len(sample)), xp.sort(values, axis=1)
    else:
        rows = (counts > 0).sum()
        ordered = xp.sort(xp.where(counts > 0, values, limits[1, :, None]), axis=1)
    trim = xp.where(rows >= 20, xp.maximum(1, rows // 100), 0)
    low, high = ordered[:, trim], ordered[:, rows - 1 - trim]
    shares = (counts / counts.sum()).astype(values.dtype)
    resting = [_dot(values == value, shares) for value in (low[:, None], high[:, None], 0)]
    active = 1 - xp.stack(resting).max(axis=0).astype(float)

    low, high = low.astype(float), high.astype(float)
    margin = (high - low) * xp.where(active < 0.5, _SPARSE_FENCE, _FENCE)
    fences = xp.where(margin > 0, xp.stack([low - margin, high + margin]), limits)
    inside = (values >= fences[0, :, None]) & (values <= fences[1, :, None])
    population = (_dot(~inside, shares) >= _POPULATION) & (rows * _POPULATION >= 3)
    population &= limits[1] - limits[0] <= _POPULATION_REACH * (high - low)
    fences = xp.where(population, limits, fences)
    inliers = (counts > 0) & (inside | population[:, None])
    # Relative to the central range, so that float32 neither loses precision nor overflows.
    offsets = xp.where(inliers, values - low[:, None], 0)
    least, most = offsets.min(axis=1), offsets.max(axis=1)
    unit = xp.where(most > least, most - least, 1)
    offsets, weights = offsets / unit[:, None], inliers * counts
    total = weights.sum(axis=1)
    centre = _dot(offsets, weights) / total
    deviation = unit * xp.sqrt(_dot(xp.square(offsets - centre[:, None]), weights) / total)
    reach = xp.maximum(most - unit * centre, unit * centre - least)
    return Columns(low + unit * centre, deviation, limits, fences, reach, active)


def _dot(a: Any, b: Any) -> Any:
    """Along the last axis. `vecdot` would wake the threads of BLAS, which spin while we train."""
    return checks.namespace(a, b).einsum("...i,...i->...", a.astype(b.dtype, copy=False), b)


@broadcasting
def summarize_all(values: Any, weight: Any = None) -> Columns:
    """The statistics of an array of rows, leaving out those of zero weight."""
    xp, values = checks.namespace(values, weight), values.reshape(len(values), -1)
    if weight is None:
        return summarize(values[sample_positions(*values.shape)], None, extremes(values))
    values, counted = xp.asarray(values), xp.argsort(weight == 0, stable=True)
    among = (weight > 0).sum()
    positions = sample_positions(len(values), values.shape[1], among)
    rows = counted[xp.minimum(positions, among - 1)]
    limits = extremes(xp.where(weight[:, None] > 0, values, values[counted[0]]))
    return summarize(values[rows], repeats(weight)[rows] * (positions < among), limits)


def summarize_targets(targets: Any, weight: Any) -> Columns:
    """`summarize_all`, for weights that may differ between the targets of a row."""
    if weight is None or weight.ndim == 1:
        return summarize_all(targets, weight)
    each = [summarize_all(*pair) for pair in zip(targets.T, weight.T, strict=True)]
    xp = checks.namespace(targets, weight)
    return Columns(*(xp.concatenate(field, axis=-1) for field in zip(*each, strict=True)))


@broadcasting
def learn_scaling(model: Model, x: Columns, y: Columns | None, *, only_targets: bool) -> Params:
    """The scaling for these statistics.

    `only_targets` says that the head's loss is the whole objective. A constant target then gets a
    tiny scale, so that the prediction is that constant whatever the network outputs.
    """
    xp = checks.namespace(x.mean, y and y.mean)
    maps, target_reach = {}, 0.0
    if y is not None and model.head.target_scaling != "none":
        shift, scale = y.mean, y.spread
        size = xp.where(shift == 0, 1, abs(shift))
        if model.head.target_scaling == "scale":
            shift, scale = 0 * shift, xp.where(y.constant, size, xp.hypot(shift, scale))
        else:
            scale = xp.where(y.constant, size * (_CONSTANT_TARGET if only_targets else 1), scale)
        target_reach = (abs(y.extremes - shift) / scale).max()
        shape = model.head.target_shape
        maps["y"] = {"shift": shift.reshape(shape), "scale": scale.reshape(shape)}

    if y is not None and (level := model.head.output_shift(y.mean)) is not None:
        maps["outputs"] = {"shift": level}

    # Dividing a sparse column by its standard deviation would make its nonzero values huge.
    scale = x.spread / xp.where(x.spread == x.deviation, xp.sqrt(xp.clip(2 * x.active, 1e-3, 1)), 1)
    scale = xp.where((x.active < 0.05) & ~x.has_outliers, xp.maximum(scale, x.span / 2), scale)
    # A constant input's weights are never trained, so a large scale limits their effect later.
    largest = xp.where(x.constant, 1, scale).max(initial=1)
    scale = xp.where(x.constant, xp.maximum(abs(x.mean), largest), scale)
    # An extreme input would dominate the gradient, so outliers are compressed. They are left alone
    # if the targets are about as extreme, since the relation may then be linear.
    stray = x.has_outliers & (
        abs(x.extremes - x.mean).max(axis=0) > _FOLLOWS * target_reach * scale
    )
    is_code = np.arange(model.features) >= model.features - model.codes
    maps["x"] = {
        "shift": xp.where(is_code, 0, x.mean),
        "scale": xp.where(is_code, 1, scale),
        "limit": xp.where(stray & ~is_code, xp.maximum(x.inlier_reach / scale, 1), 0),
    }
    dtype = checks.float_dtype()
    return {side: {k: v.astype(dtype) for k, v in own.items()} for side, own in maps.items()}
