"""What `fit` returns, and what it raises."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jmlp.checks import HostArray
from jmlp.description import Params
from jmlp.ensembles import AnyModel


@dataclasses.dataclass(frozen=True)
class Result:
    """The outcome of `fit`. For an ensemble, each field has a leading axis over the members.

    Attributes:
        params: Those of `best_epoch`, with their scaling.
        history: An array over the epochs for `"loss"`, `"accuracy"`, `"val_loss"` and
            `"val_accuracy"`, as they apply. Losses are on the scaled targets, without `l2`. An
            ensemble's are padded with NaN.
        best_epoch: The epoch of the least validation loss, or else the last; from 0.
        stopped: `"epochs"`, `"patience"`, `"target_loss"` or `"callback"`. It is None in a
            callback, and `"diverged"` or `"interrupted"` in the result that an exception carries.
        validation_rows: The numbers of the rows that a `validation` share held out, else None.
    """

    params: Params
    history: dict[str, HostArray]
    best_epoch: Any
    stopped: Any
    validation_rows: Any = None

    def __repr__(self) -> str:
        epochs = self.history["loss"].shape[-1]
        return (
            f"Result(best_epoch={self.best_epoch!r}, stopped={self.stopped!r}, "
            f"history=<{', '.join(self.history)} for {epochs} epochs>, params=...)"
        )


class _CarriesResult(BaseException):
    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


class Diverged(_CarriesResult, FloatingPointError):
    """The training loss or the params stopped being finite. `.result` is the last good one."""


class Interrupted(_CarriesResult, KeyboardInterrupt):
    """Ctrl-C stopped `fit`. `.result` covers the epochs that had finished."""


def gather(model: AnyModel, members: Sequence[Result]) -> Result:
    """A model's result from those of its networks."""
    if not model.member_axes:
        return members[0]
    epochs = max(len(member.history["loss"]) for member in members)

    def padded(values: HostArray) -> HostArray:
        return np.concatenate([values, np.full(epochs - len(values), np.nan, values.dtype)])

    return Result(
        jax.tree.map(lambda *leaves: np.stack(leaves), *(member.params for member in members)),
        {name: np.stack([padded(m.history[name]) for m in members]) for name in members[0].history},
        np.array([member.best_epoch for member in members]),
        np.array([member.stopped for member in members]),
        None if members[0].validation_rows is None else [m.validation_rows for m in members],
    )


def best_member(result: Result) -> Result:
    """From an ensemble's result, the member of least validation loss, or else training loss.

    It is a result for the single model, and never that of a member that diverged.
    """
    if np.ndim(result.best_epoch) != 1:
        raise ValueError("best_member needs the result of fitting a jmlp.ensemble(model, n).")
    losses = result.history.get("val_loss", result.history["loss"])
    sound = np.flatnonzero((result.stopped != "diverged") & (result.best_epoch >= 0))
    if not len(sound):
        raise ValueError("No member has a result: each diverged or finished no epoch.")
    best = sound[np.argsort(losses[sound, result.best_epoch[sound]], kind="stable")[0]]
    ran = np.isfinite(result.history["loss"][best])
    return Result(
        jax.device_put(jax.tree.map(lambda leaf: np.array(np.asarray(leaf)[best]), result.params)),
        {name: values[best, ran] for name, values in result.history.items()},
        int(result.best_epoch[best]),
        result.stopped.tolist()[best],
        result.validation_rows and result.validation_rows[best],
    )
