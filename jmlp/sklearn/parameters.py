"""The parameters that both estimators take, and what their automatic values come to."""

import dataclasses
import inspect
import math
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from jmlp import checks

T = TypeVar("T")

FULL_BATCH_SOLVERS = "lbfgs", "bfgs", "lm"

_LEAST_TO_SPLIT = 10  # rows
_STEPS = 3000


@dataclasses.dataclass(eq=False, repr=False)
class Parameters(BaseEstimator):  # type: ignore[misc]
    """The solvers sgd, lbfgs, bfgs and lm are *classic*: with them, the automatic values below are
    scikit-learn's. With those, or with one member, a network is *plain*: only dense layers on
    standardized inputs.

    Args:
        hidden_layer_sizes: The width of each hidden layer.
        activation: identity, logistic, tanh, relu, or any other of jmlp's.
        solver: adamw, adam, sgd, lbfgs, or any other optimizer that `jmlp.fit` knows by name.
        alpha: Adds `alpha / 2 * sum(w**2)`, over the weight of a batch, to scikit-learn's loss.
        batch_size: Rows in a step. Automatic: 32 to 256 by the number of rows; classic, 200.
        learning_rate: cosine or constant; for sgd also invscaling or adaptive. Automatic: a
            warm-up and a cosine decay over `max_iter`; for sgd, constant.
        learning_rate_init: The first or peak rate.
        power_t: For invscaling, the rate is `learning_rate_init / (1 + t_) ** power_t`.
        max_iter: The most epochs. By default 30 to 60, by the number of rows; classic, 200.
        shuffle: Takes the rows in a new order each epoch.
        random_state: Decides the initial weights, the held-out rows, their order and dropout.
        tol: Stops once the validation score, or else the loss, has not improved by this much in
            `n_iter_no_change` epochs; lbfgs, once no gradient exceeds it. By default only classic
            solvers stop so, at 1e-4.
        verbose: Prints each epoch's loss.
        warm_start: `fit` goes on from the last fit's encoding and networks.
        momentum: For sgd.
        nesterovs_momentum: For sgd.
        early_stopping: Each member holds out rows of its own and keeps its best epoch, given 10
            rows or more. Automatic: unless classic.
        validation_fraction: The share of rows that a member holds out.
        beta_1: Adam's decay of the mean gradient.
        beta_2: Adam's decay of the mean square. By default a memory of ten epochs.
        epsilon: Adam's epsilon.
        n_iter_no_change: The patience in epochs. By default 10 for `tol`, and without `tol` or
            `max_iter` half of the run.
        max_fun: The most iterations of lbfgs, beside `max_iter`.
        dropout: The rate after each hidden layer. By default 0.1; classic, 0.
        n_members: The number of networks.
        embed_numbers: Adds ramps for up to 96 numeric columns. Automatic: unless plain.

    Attributes:
        model_: The fitted ensemble, for jmlp's pure functions on `encode(X)`.
        params_: Its params.
        history_: The last call's history, with a row for each member.
        loss_curve_: The members' mean loss in each epoch, on the scaled targets.
        validation_scores_: The members' mean score on held-out rows in each epoch, or None.
        n_iter_: The epochs of the last call.
        t_: The rows seen in all calls, once for each epoch.
    """

    hidden_layer_sizes: Any = (192, 192, 192)
    activation: Any = "relu"
    _: dataclasses.KW_ONLY
    solver: str = "adamw"
    alpha: float = 0.0
    batch_size: int | str = "auto"
    learning_rate: str = "auto"
    learning_rate_init: float = 0.003
    power_t: float = 0.5
    max_iter: int | None = None
    shuffle: bool = True
    random_state: Any = None
    tol: float | None = None
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool | str = "auto"
    validation_fraction: float = 0.15
    beta_1: float = 0.9
    beta_2: float | None = None
    epsilon: float = 1e-8
    n_iter_no_change: float | None = None
    max_fun: int = 15000
    dropout: float | None = None
    n_members: int = 6
    embed_numbers: bool | str = "auto"

    @property
    def _is_classic(self) -> bool:
        """Whether the solver asks for scikit-learn's way of training, in place of jmlp's."""
        return self.solver in ("sgd", *FULL_BATCH_SOLVERS)

    @property
    def _is_plain(self) -> bool:
        """Whether a network is only dense layers on standardized inputs."""
        simple = self._is_classic or self.n_members == 1
        return simple and not _flag("embed_numbers", self.embed_numbers, auto=False)

    @property
    def _has_ramps(self) -> bool:
        return _flag("embed_numbers", self.embed_numbers, auto=not self._is_plain)

    @property
    def _dropout_rate(self) -> float:
        if self.dropout is None or self.solver in FULL_BATCH_SOLVERS:
            return 0.0 if self._is_classic else 0.1
        return self.dropout

    @property
    def _wants_held_out_rows(self) -> bool:
        return _flag("early_stopping", self.early_stopping, auto=not self._is_classic)

    def _held_out_share(self, rows: int) -> float | None:
        share = checks.number("validation_fraction", self.validation_fraction, 0, 1, closed=True)
        return share if self._wants_held_out_rows and share and rows >= _LEAST_TO_SPLIT else None

    def _batch_rows(self, rows: int) -> int:
        if self.solver in FULL_BATCH_SOLVERS:
            return rows
        if self.batch_size != "auto":
            return min(rows, checks.whole("batch_size", self.batch_size))
        size = 200 if self._is_classic else np.clip(2 ** round(math.log2(rows / 16)), 32, 256)
        return min(rows, int(size))

    def _epochs(self, rows: int) -> int:
        usual = (
            200 if self._is_classic else np.clip(_STEPS * self._batch_rows(rows) // rows, 30, 60)
        )
        epochs = checks.whole("max_iter", usual if self.max_iter is None else self.max_iter)
        return (
            min(epochs, checks.whole("max_fun", self.max_fun)) if self.solver == "lbfgs" else epochs
        )


def _flag(name: str, value: Any, auto: bool) -> bool:
    return auto if value == "auto" else checks.flag(name, value)


def with_shared_docs(estimator: T) -> T:
    """Puts the text and the entries of the docstring of `Parameters` into an estimator's."""
    arguments, _, attributes = inspect.cleandoc(Parameters.__doc__ or "").partition(
        "\n\nAttributes:"
    )
    own = inspect.cleandoc(estimator.__doc__ or "")
    estimator.__doc__ = own.replace("Args:", arguments).replace(
        "Attributes:", "Attributes:" + attributes
    )
    return estimator
