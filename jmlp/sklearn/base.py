"""What the two estimators share: the course of a fit, its attributes, predicting and files."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from scipy import sparse as scipy_sparse
from sklearn.utils import check_consistent_length, check_random_state

import jmlp
from jmlp import checks
from jmlp.checks import HostArray
from jmlp.description import Params
from jmlp.heads import Head
from jmlp.programs import ModelFunction
from jmlp.sklearn import calibration, format1, network, saving, sparse
from jmlp.sklearn.linear import LinearModel
from jmlp.sklearn.parameters import FULL_BATCH_SOLVERS, Parameters
from jmlp.sklearn.reader import TableReader
from jmlp.sklearn.sparse import SparseEncoder
from jmlp.sklearn.training import History, Rows, Training, mean_of_members
from jmlp.storage.container import PathLike

_PREDICT_ROWS = 64  # up to this many skip the chunking, which costs more than their forward pass
_SPARSE_ROWS = 4096  # predicted at a time


class Examples(NamedTuple):
    """A call's rows. The last `given` of them are `X_val`, and the others are to train on."""

    rows: Rows
    given: int

    @property
    def train(self) -> Rows:
        return self.rows.at(slice(len(self.rows.y) - self.given))

    def with_targets(self, y: HostArray) -> "Examples":
        return self._replace(rows=self.rows._replace(y=y.reshape(self.rows.y.shape)))


def is_stochastic(estimator: Parameters) -> bool:
    """Whether the solver can go on from one batch of rows to the next."""
    return estimator.solver not in FULL_BATCH_SOLVERS


@dataclasses.dataclass(eq=False, repr=False)
class TableMLP(TableReader, abc.ABC):
    """A bagged ensemble of networks over an encoded table, blended with a linear model."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"params_": network.on_host(self.params_)} if self._is_fitted else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state if "warm_start" in state else format1.estimator_state(state))

    def encode(self, X: Any) -> Any:
        """The matrix that `model_` takes: `jmlp.predict(self.params_, self.model_, encode(X))`.

        Args:
            X: A table with the columns of training.

        Returns:
            A float32 array, whose first columns are the linear model's predictions if there is
            one. After a fit on a wide sparse matrix it is sparse, and the model takes it as dense.
        """
        self._check_fitted()
        return self._with_linear(self._encode_columns(X))

    def save(self, path: PathLike) -> None:
        """Writes the whole estimator to one safetensors file, atomically and with no pickle.

        Args:
            path: The file to write. `load` opens it, and `jmlp.load` finds its networks.

        Raises:
            ValueError: A parameter cannot be saved, such as an activation of your own that was
                not passed to `jmlp.register`. The file is then left as it was.

        Examples:
            >>> import tempfile
            >>> from jmlp.sklearn import MLPClassifier
            >>> fitted = MLPClassifier(4, n_members=1).fit([[0], [1]], ["low", "high"])
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     fitted.save(f"{folder}/model.safetensors")
            ...     MLPClassifier.load(f"{folder}/model.safetensors").classes_.tolist()
            ['high', 'low']
        """
        self._check_fitted()
        # Not what scikit-learn attaches, such as requests for metadata.
        state = {k: v for k, v in vars(self).items() if not k.startswith(("_metadata", "_sk"))}
        saving.save(path, type(self).__name__, state)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Opens a file of `save`. It runs no code from the file.

        Args:
            path: The file to read.

        Returns:
            The estimator, which predicts and goes on training as the saved one would.

        Raises:
            ValueError: The file is damaged, is newer, or holds no estimator of this class.
        """
        state, self = saving.load(path, cls.__name__), cls()
        fields = self.get_params()
        if hidden := [name for name in state if hasattr(cls, name) and name not in fields]:
            raise ValueError(f"Cannot load {path}. It would replace {hidden[0]!r} of the class.")
        self.__dict__.update(state)
        return self

    @property
    def coefs_(self) -> list[HostArray]:
        """Copies of a plain network's weight matrices, for `encode(X)` and the targets' units."""
        return self._dense_weights()[0]

    @property
    def intercepts_(self) -> list[HostArray]:
        """Copies of a plain network's biases."""
        return self._dense_weights()[1]

    @property
    def n_layers_(self) -> int:
        """The number of layers, with the input and the output."""
        self._check_fitted()
        return int(np.size(self.hidden_layer_sizes)) + 2

    @property
    def n_outputs_(self) -> int:
        """The width of the output layer."""
        self._check_fitted()
        return self.model_.head.width

    @property
    def loss_(self) -> float:
        """The last entry of `loss_curve_`."""
        return self.loss_curve_[-1]

    @property
    def best_loss_(self) -> float | None:
        """The least entry of `loss_curve_`; None if rows were held out."""
        return min(self.loss_curve_) if self.validation_scores_ is None else None

    @property
    def best_validation_score_(self) -> float | None:
        """The greatest of `validation_scores_`; None if no rows were held out."""
        return None if self.validation_scores_ is None else max(self.validation_scores_)

    @abc.abstractmethod
    def _examples(self, y: Any, weight: HostArray | None, resumes: bool) -> tuple[HostArray, Any]:
        """The targets as the head takes them, and the rows' weights. A first fit learns how."""

    @abc.abstractmethod
    def _validation(self, y_val: Any) -> tuple[HostArray, HostArray | None]:
        """`_examples` for `y_val`."""

    @abc.abstractmethod
    def _first_fit(self, examples: Examples, incremental: bool) -> None:
        """Sets `model_` and `params_`."""

    @abc.abstractmethod
    def _resume(self, examples: Examples, incremental: bool) -> None:
        """Trains `params_` further."""

    @abc.abstractmethod
    def _scores(self, history: History, head: Head, rows: Rows) -> HostArray:
        """Each epoch's validation score."""

    def _dense_weights(self) -> tuple[list[HostArray], list[HostArray]]:
        self._check_fitted()
        weights, biases = network.dense_weights(self.model_, self.params_)
        if isinstance(self.encoder_, SparseEncoder):
            weights[0] *= self.encoder_.factors[:, None]
        else:
            biases[0] -= self.encoder_.offset @ weights[0][: len(self.encoder_.offset)]
        return weights, biases

    def _fit(self, X: Any, y: Any, weight: Any, X_val: Any, y_val: Any, incremental: bool) -> Self:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if (X_val is None) != (y_val is None):
            raise ValueError("Pass X_val and y_val together.")
        if incremental and self.early_stopping is True:
            raise ValueError("partial_fit does not support early_stopping=True. Set it to 'auto'.")
        resumes = self._is_fitted and (incremental or self.warm_start)
        if not resumes:
            self._start(X, incremental)
        x = self.encode(X) if resumes else self._encode_columns(X)
        rows = Rows(x, *self._examples(y, _weights(weight, x, y), resumes))
        examples = Examples(rows, 0)
        if X_val is not None:
            x_val = self.encode(X_val) if resumes else self._encode_columns(X_val)
            check_consistent_length(x_val, y_val)
            examples = Examples(rows.join(Rows(x_val, *self._validation(y_val))), x_val.shape[0])
        (self._resume if resumes else self._first_fit)(examples, incremental)
        return self

    def _start(self, X: Any, incremental: bool) -> None:
        """Forgets any earlier fit, and learns the encoding."""
        self.__dict__.pop("params_", None)
        self._learn_columns(X, incremental)
        self._key = check_random_state(self.random_state).randint(2**32, size=2, dtype=np.uint32)
        self._linear: LinearModel | None = None
        self._optimizer_state: dict[str, Any] = {}  # of `partial_fit`, under its solver's name
        self.loss_curve_: list[float] = []
        self.validation_scores_: list[float] | None = None
        self.t_ = 0

    def _with_linear(self, x: Any) -> Any:
        if self._linear is None:
            return x
        return np.concatenate([self._linear.predict(x), x], axis=1, dtype=x.dtype)

    def _fit_linear(
        self, examples: Examples, logistic: bool
    ) -> tuple[LinearModel, HostArray] | None:
        """The linear model, and its prediction for each row from the other training rows."""
        if self._is_plain or isinstance(self.encoder_, SparseEncoder):
            return None
        numbers, codes = len(self.encoder_.median), len(self.encoder_.sizes)
        x, y, _ = train = examples.train
        model = LinearModel.for_inputs(x, numbers, codes, logistic)
        return model.fit(examples.rows.x, y, train.weights, self.alpha, logistic)

    def _train(
        self, model: jmlp.Ensemble, params: Params, examples: Examples, incremental: bool
    ) -> tuple[Params, calibration.HeldOut]:
        """The trained params on the host, and their outputs on any held-out rows."""
        rows, count = examples.rows, len(examples.rows.y) - examples.given
        with (
            sparse.by_row_number(model, rows.x)
            if scipy_sparse.issparse(rows.x)
            else contextlib.nullcontext((model, network.scaled(params, rows.x)))
        ) as (model, x):
            rows, given = rows._replace(x=x), np.arange(count, len(x))
            train, start = rows.at(slice(count)), network.for_scaled_rows(params)
            validation = rows.at(given) if examples.given else self._held_out_share(count)
            scores = functools.partial(self._scores, head=model.head, rows=train)
            training = Training(self, self._key, model, train, validation, scores, self.t_)
            state = self._optimizer_state.get(self.solver)
            result = training.one_epoch(start, state) if incremental else training.whole(start)
            self._record(result, scores, count)
            trained = network.on_host(result.params)
            held_out = calibration.HeldOut(np.empty((0, model.head.width)), np.empty(0, int))
            self._optimizer_state = {self.solver: trained.pop("extra", None)}
            if "val_loss" in result.history:
                numbers = result.validation_rows or [given] * model.size
                numbers = [own[rows.weights[own] > 0] for own in numbers]
                held_out = calibration.held_out(trained, model, x, numbers)
        return network.on_host(params) | {k: trained[k] for k in ("layers", "head")}, held_out

    def _record(
        self, result: jmlp.Result, scores: Callable[[History], HostArray], rows: int
    ) -> None:
        self.history_, self.n_iter_ = result.history, result.history["loss"].shape[1]
        self.t_ += self.n_iter_ * rows
        self.loss_curve_ = self.loss_curve_ + mean_of_members(result.history["loss"]).tolist()
        if "val_loss" in result.history:
            earlier = self.validation_scores_ or []
            self.validation_scores_ = earlier + scores(result.history).tolist()

    def _finish(
        self, model: jmlp.Ensemble, params: Params, linear: LinearModel | None, weights: HostArray
    ) -> None:
        """Keeps the networks, with the linear model's predictions added to them by `weights`."""
        if linear is not None:
            self._linear = linear
            model, params = network.with_inputs_to_head(model, params, weights)
        self.model_: jmlp.Ensemble = model
        self.params_: Params = params

    def _answer(self, function: Callable[..., Any], x: Any) -> HostArray:
        """`function` of encoded rows in float64, on the scaled targets."""
        if isinstance(self.params_["head"]["w"], np.ndarray):
            # Not sooner, so that a process can unpickle an estimator and then fork.
            self.params_.update(jax.device_put(self.params_))
        maps = self.params_.get("scaling", {})
        params = self.params_ | {"scaling": {"x": maps["x"]} if "x" in maps else {}}
        if not isinstance(x, np.ndarray):
            blocks = (x[at : at + _SPARSE_ROWS] for at in range(0, x.shape[0], _SPARSE_ROWS))
            parts = [function(*sparse.multiplied(params, self.model_, rows)) for rows in blocks]
            return np.concatenate(parts, dtype=np.float64)
        if len(x) > _PREDICT_ROWS:
            return np.asarray(function(params, self.model_, x), np.float64)
        # One row alone would take another kernel, which rounds otherwise than in a batch.
        padded = np.zeros((_PREDICT_ROWS if len(x) > 2 else 2, x.shape[1]), x.dtype)
        padded[: len(x)] = x
        return np.asarray(_compiled(function)(params, self.model_, padded), np.float64)[: len(x)]


_compiled = functools.lru_cache(maxsize=16)(ModelFunction)


def _weights(weight: Any, x: Any, y: Any) -> HostArray | None:
    check_consistent_length(x, y)
    if weight is None:
        return None
    weight = checks.finite("sample_weight", checks.host_array("sample_weight", weight))
    if weight.shape not in [x.shape[:1], (x.shape[0], 1)]:
        raise ValueError(f"sample_weight has shape {weight.shape}, but X has {x.shape[0]} rows.")
    if weight.min() < 0 or not weight.any():
        raise ValueError("sample_weight must not be negative, nor zero for every row.")
    return None if (weight == 1).all() else np.asarray(weight, np.float64).ravel()
