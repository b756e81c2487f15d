"""The parameters that both estimators take, and what their automatic values come to."""

import dataclasses
import math
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from jmlp import checks

FULL_BATCH_SOLVERS = "lbfgs", "bfgs", "lm"

_LEAST_TO_SPLIT = 10  # rows
_STEPS = 3000


@dataclasses.dataclass(eq=False, repr=False)
class Parameters(BaseEstimator):  # type: ignore[misc]
    """`MLPRegressor` describes each."""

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
