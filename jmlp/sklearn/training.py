"""One call of `fit` or `partial_fit` as calls of `jmlp.fit`, with scikit-learn's stopping rules."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import jmlp
from jmlp import checks
from jmlp.checks import HostArray
from jmlp.description import Params
from jmlp.programs import ModelFunction
from jmlp.sklearn import solvers
from jmlp.sklearn.parameters import FULL_BATCH_SOLVERS, Parameters

History = dict[str, HostArray]  # each `(members, epochs)`

_TOL, _N_ITER_NO_CHANGE = 1e-4, 10  # scikit-learn's, for a rule that is given only in part
_ADAPTIVE_FALL, _LEAST_ADAPTIVE_RATE = 5, 1e-6


class Rows(NamedTuple):
    """Inputs, targets and any weights."""

    x: Any
    y: HostArray
    weight: HostArray | None

    def at(self, numbers: HostArray | slice) -> "Rows":
        return Rows(*(None if part is None else part[numbers] for part in self))  # type: ignore[arg-type]

    def join(self, other: "Rows") -> "Rows":
        x = (sparse.vstack if sparse.issparse(self.x) else np.vstack)([self.x, other.x])
        weight = None if self.weight is None else np.concatenate([self.weight, other.weights])
        return Rows(x, np.concatenate([self.y, other.y]), weight)

    @property
    def weights(self) -> HostArray:
        return np.ones(len(self.y)) if self.weight is None else self.weight


@dataclasses.dataclass
class _Plateau:
    """Counts the epochs in a row whose score has not beaten the best by `tol`."""

    tol: float
    patience: float
    best: float = -math.inf
    count: int = 0

    def reached(self, score: float) -> bool:
        self.count = self.count + 1 if score < self.best + self.tol else 0
        self.best = max(self.best, score)
        return self.count > self.patience


@dataclasses.dataclass
class Training:
    """An ensemble's training on some rows.

    `validation` is a share or rows. `scores` gives each epoch's validation score from a history.
    """

    parameters: Parameters
    key: Any
    model: jmlp.Ensemble
    rows: Rows
    validation: Rows | float | None
    scores: Callable[[History], HostArray]
    rows_seen: int

    def whole(self, params: Params) -> jmlp.Result:
        """Trains until `max_iter` or a stopping rule. Each adaptive rate takes a call."""
        parameters, stops = self.parameters, self._rule()
        rate, left = self._rate, parameters._epochs(len(self.rows.y))
        adaptive, stages = solvers.schedule_name(parameters) == "adaptive", []
        while True:
            options = self._options(rate, left, stops, resumable=False)
            stages.append(result := self._fit(params, **options))
            params, left = result.params, left - result.history["loss"].shape[1]
            if not (adaptive and left and rate > _LEAST_ADAPTIVE_RATE):
                break
            rate /= _ADAPTIVE_FALL
        if stops and not left and "callback" not in result.stopped:
            message = "The iterations ran out before the loss had converged. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=6)
        history = {name: np.hstack([s.history[name] for s in stages]) for name in result.history}
        return dataclasses.replace(result, history=history)

    def one_epoch(self, params: Params, state: Any) -> jmlp.Result:
        """Goes on from the optimizer's `state`. The result has the new one in `params["extra"]`."""
        # A new key gives a new order of rows. A warm start keeps it, to hold out the same ones.
        key = self.key + np.array([0, self.rows_seen % 2**32], np.uint32)
        epoch = dataclasses.replace(self, key=key, validation=None)
        options = epoch._options(self._rate, 1, None, resumable=True)
        state = solvers.first_state(self.parameters, params) if state is None else state
        return epoch._fit(params | {"extra": state}, **options)

    @property
    def _rate(self) -> float:
        return float(checks.number("learning_rate_init", self.parameters.learning_rate_init, 0))

    @property
    def _l2(self) -> float:
        batch_weight = self.parameters._batch_rows(len(self.rows.y)) * self.rows.weights.mean()
        return solvers.l2(self.parameters, self.model.head, batch_weight)

    @property
    def _patience_of_members(self) -> int | None:
        """Without `tol`, each member stops by its own validation loss, on the device."""
        patience, parameters = self.parameters.n_iter_no_change, self.parameters
        if self.validation is None or parameters.tol is not None or parameters._is_classic:
            return None
        if patience is None and parameters.max_iter is None:
            return parameters._epochs(len(self.rows.y)) // 2
        return None if patience in (None, math.inf) else checks.whole("n_iter_no_change", patience)

    def _rule(self) -> Callable[[jmlp.Result], bool] | None:
        """What decides after each epoch whether all members stop."""
        tol, patience = self.parameters.tol, self.parameters.n_iter_no_change
        wanted = self.parameters._is_classic or tol is not None or patience is not None
        if not wanted or self._patience_of_members or self.parameters.solver in ("bfgs", "lm"):
            return None
        tol = checks.number("tol", _TOL if tol is None else tol, 0, closed=True)
        if self.parameters.solver in FULL_BATCH_SOLVERS and self.validation is None:
            return functools.partial(self._is_flat, tol)
        if patience != math.inf:
            usual = _N_ITER_NO_CHANGE if patience is None else patience
            patience = checks.whole("n_iter_no_change", usual)
        plateau = _Plateau(tol, patience or 0)

        def has_levelled_off(result: jmlp.Result) -> bool:
            if self.validation is None:
                loss = mean_of_members(result.history["loss"])[-1]
                reached = plateau.reached(-loss / solvers.loss_factor(self.model.head))
            else:
                reached = plateau.reached(self.scores(result.history)[-1])
            plateau.count *= not reached  # a lower rate gets the whole patience again
            return reached

        return has_levelled_off

    def _is_flat(self, tol: float, result: jmlp.Result) -> bool:
        """Whether no slope exceeds `tol`, or rounding lets the loss change no further."""
        last = result.history["loss"][:, -3:]
        if last.shape[1] == 3 and not np.ptp(last, axis=1).any():
            return True
        slope = _steepest(result.params, self.model, *self._padded_rows, self._l2)
        return bool(slope / solvers.loss_factor(self.model.head) <= tol)

    @functools.cached_property
    def _padded_rows(self) -> Any:
        """With rows of no weight added, so that the folds of a table share a program."""
        count = len(self.rows.y)
        numbers = np.arange(1 << (count - 1).bit_length())
        x, y, _ = self.rows.at(numbers % count)
        return jax.device_put((x, y, self.rows.weights[numbers % count] * (numbers < count)))

    def _options(self, rate: float, epochs: int, stops: Any, resumable: bool) -> dict[str, Any]:
        def callback(result: jmlp.Result) -> bool:
            if self.parameters.verbose:
                losses = mean_of_members(result.history["loss"])
                print(f"Iteration {len(losses)}, loss = {losses[-1]:.8f}")
            if self.parameters.verbose and self.validation is not None:
                print(f"Validation score: {self.scores(result.history)[-1]:f}")
            return bool(stops and stops(result))

        head, count = self.model.head, len(self.rows.y)
        return {
            "epochs": epochs,
            "callback": callback if stops or self.parameters.verbose else None,
            **solvers.options(self.parameters, head, rate, count, self.rows_seen, resumable),
        }

    def _fit(self, params: Params, **options: Any) -> jmlp.Result:
        return jmlp.fit(
            self.key,
            self.model,
            self.rows.x,
            self.rows.y,
            sample_weight=self.rows.weight,
            batch_size=self.parameters._batch_rows(len(self.rows.y)),
            l2=self._l2,
            shuffle=self.parameters.shuffle,
            validation=self.validation,
            bagging=isinstance(self.validation, float),
            patience=self._patience_of_members,
            params=params,
            progress=False,
            **options,
        )


def mean_of_members(curves: HostArray) -> HostArray:
    """Each epoch's mean over the members that ran it."""
    return np.asarray(np.nanmean(curves, axis=0), np.float64)


@ModelFunction
def _steepest(params: Params, model: jmlp.Ensemble, x: Any, y: Any, weight: Any, l2: Any) -> Any:
    grads = jax.grad(jmlp.loss)(params, model, x, y, sample_weight=weight, l2=l2)
    return model.size * optax.tree.norm(grads, ord="inf")  # `loss` is the members' mean
