"""A ridge model beside the networks. It carries trends beyond the data, and steadies small tables.

Its leave-one-out predictions choose its penalty, and stand in for it on the training rows.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from jmlp import layers
from jmlp.checks import HostArray

_CELLS = 2**22  # of the design that it learns from
_MOST_INPUTS = 1000  # of the design, or else rows: it takes the eigenvectors of so large a matrix
_PENALTIES = np.logspace(-6, 4, 21)
_LEAST_LOGISTIC_PENALTY = 0.1  # separable classes would send the weights to infinity
_NEWTON_STEPS = 6
_RAMPS, _MOST_RAMPS = 8, 400  # for a number, and in all
_MOST_LEVELS = 200  # of an embedded column that get a weight each
_REACH = 3  # a trend goes on for this many widths of a number's range, and is level from there


@dataclasses.dataclass(eq=False, repr=False)
class LinearModel:
    """Ridge regression on the numbers, or logistic regression on them and on ramps of them.

    Its inputs are an encoder's matrix: `len(low)` numbers, flags, and `len(levels)` codes.
    """

    low: HostArray
    high: HostArray
    centre: HostArray
    unit: HostArray
    edges: HostArray  # of the ramps, `(ramps + 1, numbers)`
    levels: list[HostArray]  # the codes that have a weight
    w: HostArray
    b: HostArray

    @classmethod
    def for_inputs(cls, x: HostArray, numbers: int, codes: int, logistic: bool) -> Self:
        """One with no weights yet, whose design suits the rows `x`."""
        values, empty = x[:, :numbers].astype(np.float64), np.empty(0)
        # Classes need no trend, so their model ignores how far out the rarest values lie.
        low, high = np.percentile(values, [1, 99] if logistic else [0, 100], axis=0).reshape(2, -1)
        values, beyond = values.clip(low, high), 0 if logistic else _REACH * (high - low)
        edges = np.empty((1, numbers))
        if logistic and numbers and (ramps := min(_RAMPS, _MOST_RAMPS // numbers)):
            edges = layers.Piecewise(ramps).edges_for(x[:, :numbers].astype(np.float64))
        levels = []
        for column in x.T[x.shape[1] - codes :]:
            found, counts = np.unique(column, return_counts=True)
            levels.append(found[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
        # Two deviations, so that a number weighs as much as an even flag.
        unit = np.where(high > low, 2 * values.std(axis=0), np.inf)
        return cls(low - beyond, high + beyond, values.mean(0), unit, edges, levels, empty, empty)

    def fit(
        self, x: HostArray, y: HostArray, weight: HostArray, alpha: float, is_logistic: bool
    ) -> tuple[Self, HostArray] | None:
        """Learns from the first `len(y)` rows, and predicts each row of `x` without that row.

        A long table is sampled. One that is both long and wide gets None, as it would take long.
        """
        inputs, rows = self.design(x[:1]).shape[1], np.flatnonzero(weight > 0)
        if min(len(rows), inputs) > _MOST_INPUTS or len(rows) < 3:
            return None
        rows = np.random.default_rng(0).permutation(rows)[: max(_CELLS // inputs, 4 * inputs)]
        design, mean = self.design(x[rows]), weight[rows].mean()
        if is_logistic:
            found = logistic(design, y[rows], weight[rows] / mean, alpha / mean)
        else:
            found = ridge(design, y[rows].reshape(len(rows), -1), weight[rows] / mean, alpha / mean)
        fitted = dataclasses.replace(self, w=found.w, b=found.b)
        predictions = fitted.predict(x)
        predictions[rows] = found.left_out
        return fitted, predictions

    def design(self, x: HostArray) -> HostArray:
        """What the weights multiply."""
        numbers, codes = x[:, : len(self.low)], x.shape[1] - len(self.levels)
        rises = (numbers[:, None] - self.edges[:-1]) / np.maximum(
            self.edges[1:] - self.edges[:-1], 1e-200
        )
        blocks = [
            (np.minimum(np.maximum(numbers, self.low), self.high) - self.centre) / self.unit,
            np.minimum(np.maximum(rises, 0), self.edges[1:] > self.edges[:-1]).reshape(len(x), -1)
            / 2,
            x[:, len(self.low) : codes],
            *(x[:, codes + i, None] == levels for i, levels in enumerate(self.levels)),
        ]
        return np.concatenate(blocks, axis=1)

    def predict(self, x: HostArray) -> HostArray:
        """`(rows, outputs)`, a block of rows at a time."""
        blocks = [self.design(x[at : at + 4096]) @ self.w for at in range(0, len(x), 4096)]
        return np.asarray(np.concatenate(blocks) + self.b)


class Ridge(NamedTuple):
    """A fit's weights, and its predictions for each row with and without that row."""

    w: HostArray
    b: Any
    fitted: HostArray
    left_out: HostArray


def ridge(design: HostArray, y: HostArray, weight: HostArray, alpha: float) -> Ridge:
    """For targets `(rows, d)`, each with the penalty of its least leave-one-out error."""
    path = _Path(design, weight, alpha + _PENALTIES)
    return _stacked(
        [path.best(own, lambda z, own=own: weight @ (z - own[:, None]) ** 2) for own in y.T]
    )


def logistic(design: HostArray, y: HostArray, weight: HostArray, alpha: float) -> Ridge:
    """For labels 0 and 1. Each of Newton's steps is a ridge regression, which gives its left-out
    predictions too (Rad and Maleki 2020)."""
    penalties, sign = alpha + _PENALTIES[_PENALTIES >= _LEAST_LOGISTIC_PENALTY], 1 - 2 * y[:, None]
    logits = np.full(len(y), logit((weight @ y + 0.5) / (weight.sum() + 1)))
    for _ in range(_NEWTON_STEPS):
        chance = expit(logits)
        curvature = np.maximum(chance * (1 - chance), 1e-4)
        found = _Path(design, weight * curvature, penalties).best(
            logits + (y - chance) / curvature, lambda z: weight @ np.logaddexp(0, sign * z)
        )
        logits = found.fitted
    return _stacked([found])


def _stacked(fits: list[Ridge]) -> Ridge:
    return Ridge(*(np.stack(parts, axis=-1) for parts in zip(*fits, strict=True)))


class _Path:
    """Weighted ridge regressions for all penalties, from one decomposition."""

    def __init__(self, design: HostArray, weight: HostArray, penalties: HostArray) -> None:
        self.weight, self.mean = weight, weight @ design / weight.sum()
        centred = design - self.mean
        scaled = centred * np.sqrt(weight)[:, None]
        if len(design) > design.shape[1]:
            squares, self.axes = np.linalg.eigh(scaled.T @ scaled)
        else:
            _, singular, rows = np.linalg.svd(scaled, full_matrices=False)
            squares, self.axes = singular**2, rows.T
        self.rotated, self.inverse = centred @ self.axes, 1 / (squares[:, None] + penalties)
        self.leverage = weight[:, None] * (self.rotated**2 @ self.inverse + 1 / weight.sum())

    def best(self, y: HostArray, loss: Any) -> Ridge:
        level = self.weight @ y / self.weight.sum()
        coefficients = (self.rotated.T @ (self.weight * (y - level)))[:, None] * self.inverse
        fitted = self.rotated @ coefficients + level
        left_out = y[:, None] - (y[:, None] - fitted) / np.maximum(1 - self.leverage, 1e-12)
        best = np.argmin(loss(left_out))
        w = self.axes @ coefficients[:, best]
        return Ridge(w, level - self.mean @ w, fitted[:, best], left_out[:, best])
