"""What held-out rows decide after training: the blend with the linear model, and intervals."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

import jmlp
from jmlp.checks import HostArray
from jmlp.description import Params

_MOST_ROWS, _CHUNK = 10_000, 512  # held-out rows of a member, in all and at a time
_CAUTION = 2.0  # pulls a classifier toward the base rates, as strongly as this many rows would
_FEW_ROWS = 200


class HeldOut(NamedTuple):
    """The members' raw outputs on rows that they did not train on, one member after another."""

    outputs: HostArray
    numbers: HostArray  # of the rows


def held_out(params: Params, model: jmlp.Ensemble, x: HostArray, numbers: list[Any]) -> HeldOut:
    """Each member's outputs on its own `numbers` of the rows `x`."""
    numbers, outputs = [own[:: math.ceil(len(own) / _MOST_ROWS) or 1] for own in numbers], []
    for member, own in enumerate(numbers):
        weights = jax.tree.map(lambda leaf, member=member: leaf[member], params)
        for at in range(0, len(own), _CHUNK):  # of one size, which compiles once
            chunk = own[at : at + _CHUNK]
            found = jmlp.forward(weights, model.member, x[np.resize(chunk, _CHUNK)])
            outputs.append(np.asarray(found, np.float64)[: len(chunk)])
    return HeldOut(np.concatenate(outputs), np.concatenate(numbers))


def logit_factors(
    base: HostArray, parts: list[HostArray], labels: HostArray, weight: HostArray, rows: int
) -> HostArray:
    """The factors for which the logits `base + sum(factor * part)` have the least log loss.

    The logits have the classes on their last axis. `rows` is the number of the table's.
    """
    stacked, weight = np.stack(parts, axis=-1), weight / weight.sum()
    one_hot = labels.reshape(*stacked.shape[:-2], 1) == np.arange(stacked.shape[-2])
    weighted = (one_hot.T * weight).T

    def loss(factors: HostArray) -> tuple[float, HostArray]:
        logs = log_softmax(base + stacked @ factors, axis=-1)
        slopes = np.tensordot((np.exp(logs).T * weight).T - weighted, stacked, one_hot.ndim)
        caution = _CAUTION / rows
        return caution * factors @ factors - np.sum(weighted * logs), slopes + 2 * caution * factors

    # The networks keep some say, so that they still rank the rows.
    bounds = [(0.05, 3), (0, 1.5)][: len(parts)]
    return np.asarray(minimize(loss, np.full(len(parts), 0.5), jac=True, bounds=bounds).x)


def linear_share(
    errors: HostArray, linear_errors: HostArray, weight: HostArray, power: int, rows: int
) -> float:
    """The linear model's share in the blend whose errors have the least mean `power`."""

    def loss(share: float) -> Any:
        return np.sum(weight @ np.abs((1 - share) * errors + share * linear_errors) ** power)

    if not len(errors):
        return 0.5
    share = float(minimize_scalar(loss, bounds=(0, 1)).x)
    # The errors are those of single members, which gain more from a partner than their mean does.
    return share if rows < _FEW_ROWS else share**2


def error_quantile(errors: HostArray, weight: HostArray, level: float) -> HostArray:
    """For each target, the size that a new row's error stays within with probability `level`.

    This is split conformal prediction, where the new row has the weight that a row of the table
    has if rows are drawn by their weight.
    """
    needed = level * (weight.sum() + weight @ weight / (weight.sum() or 1)) * (1 - 1e-12)
    if not len(errors) or needed > weight.sum():
        raise ValueError(
            f"{len(errors)} held-out rows are too few for level={level}. Fit on more rows with "
            "early_stopping=True, pass X_val and y_val, or use loss='gaussian'."
        )
    order = np.argsort(errors, axis=0)
    rank = np.argmax(np.cumsum(weight[order], axis=0) >= needed, axis=0)
    return np.take_along_axis(np.sort(errors, axis=0), np.asarray(rank)[None], axis=0)[0]  # type: ignore[no-any-return]
