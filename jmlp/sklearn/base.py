"""What the two estimators share: the network, its defaults, and the call to `fit`."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

import jmlp
from jmlp import checks, layers
from jmlp.checks import HostArray
from jmlp.description import Params
from jmlp.heads import Head
from jmlp.sklearn.encoding import TableEncoder, as_frame
from jmlp.training.jobs import unstack

_LEAST_TO_SPLIT = 50  # rows
_MOST_HELD_OUT = 10_000  # rows of each member that calibrate it
_BINS, _MOST_RAMPS = 32, 384  # for a column, and in all
_STEPS = 3000
_PREDICT_ROWS = 64


class HeldOut(NamedTuple):
    """The members' raw outputs on rows that they did not train on, one member after another."""

    outputs: HostArray
    targets: HostArray
    weight: HostArray


@dataclasses.dataclass(eq=False, repr=False)
class TableMLP(BaseEstimator):  # type: ignore[misc]
    """A bagged ensemble of networks over an encoded table."""

    hidden_layer_sizes: Any = (192, 192, 192)
    activation: Any = "relu"
    _: dataclasses.KW_ONLY
    solver: str = "adamw"
    alpha: float = 0.0
    batch_size: int | str = "auto"
    learning_rate_init: float = 0.003
    max_iter: int | None = None
    dropout: float = 0.1
    n_members: int = 6
    embed_numbers: bool = True
    early_stopping: bool = True
    validation_fraction: float = 0.15
    n_iter_no_change: int | None = None
    shuffle: bool = True
    random_state: Any = None
    verbose: bool = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "params_")

    def encode(self, X: Any) -> HostArray:
        """The matrix that `model_` takes: `jmlp.predict(self.params_, self.model_, encode(X))`."""
        check_is_fitted(self)
        return self._encode(X)

    def _encode(self, X: Any) -> HostArray:
        frame = as_frame(X)
        validate_data(self, frame, reset=False, skip_check_array=True)
        return self.encoder_.transform(frame)

    def _start(self, X: Any, y: Any, X_val: Any, y_val: Any) -> HostArray:
        """Forgets any earlier fit, learns the encoding and returns the matrix."""
        self.__dict__.pop("params_", None)
        if (X_val is None) != (y_val is None):
            raise ValueError("Pass X_val and y_val together.")
        frame = as_frame(X)
        validate_data(self, frame, y, skip_check_array=True)
        check_consistent_length(frame, y)
        self.encoder_ = TableEncoder(frame)
        return self.encoder_.transform(frame)

    def _holds_out(self, rows: int) -> bool:
        return self.early_stopping and rows >= _LEAST_TO_SPLIT

    def _train(
        self, head: Head, x: HostArray, y: HostArray, weight: Any, X_val: Any, y_val: Any
    ) -> HeldOut | None:
        scaling = self.encoder_.scaling(x.shape[1])

        def scaled(x: HostArray) -> Any:
            limit = np.finfo(np.float32).max
            with np.errstate(over="ignore"):
                return np.clip((x - scaling["shift"]) / scaling["scale"], -limit, limit)

        x = scaled(x)
        validation: Any = None
        if X_val is not None:
            validation = scaled(self._encode(X_val)), y_val
        elif self._holds_out(len(x)):
            validation = checks.number("validation_fraction", self.validation_fraction, 0, 1)
        batch_size, epochs = self._schedule(len(x))
        model = jmlp.ensemble(self._network(x.shape[1], head), self.n_members)
        key: Any = check_random_state(self.random_state).randint(2**32, size=2, dtype=np.uint32)
        result = jmlp.fit(
            key,
            model,
            x,
            y,
            epochs=epochs,
            batch_size=batch_size,
            optimizer=self.solver,
            learning_rate=None if self.solver == "lbfgs" else self.learning_rate_init,
            l2=checks.number("alpha", self.alpha, 0, closed=True) / (2 * batch_size),
            sample_weight=weight,
            shuffle=self.shuffle,
            validation=validation,
            bagging=isinstance(validation, float),
            patience=None if validation is None else self.n_iter_no_change,
            params=_starting_params(key, model, x),
            progress=bool(self.verbose),
        )
        self.model_, self.history_ = model, result.history
        self.n_iter_ = result.history["loss"].shape[1]
        self.loss_curve_ = np.nanmean(result.history["loss"], axis=0).tolist()
        trained = jax.tree.map(np.array, result.params)
        self.params_: Params = trained | {"scaling": {"x": self._for_members(scaling)}}
        if validation is None:
            return None
        if X_val is not None:
            (x, y), weight = validation, None
        return _held_out(trained, model, result.validation_rows, x, y, weight)

    def _for_members(self, affine: Params) -> Params:
        return {name: np.stack([value] * self.model_.size) for name, value in affine.items()}

    def _schedule(self, rows: int) -> tuple[int, int]:
        """The batch size and the epochs."""
        if self.batch_size != "auto":
            size = checks.whole("batch_size", self.batch_size)
        elif self.solver == "lbfgs":
            size = rows
        else:
            size = int(np.clip(2 ** round(math.log2(rows / 16)), 32, 256))
        size = min(size, rows)
        if self.max_iter is not None:
            return size, checks.whole("max_iter", self.max_iter)
        return size, int(np.clip(_STEPS * size // rows, 30, 60))

    def _network(self, features: int, head: Head) -> jmlp.Model:
        sizes = self.hidden_layer_sizes
        sizes = sizes if isinstance(sizes, Iterable) else [sizes]
        activation = "sigmoid" if self.activation == "logistic" else self.activation
        dropout = 0.0 if self.solver == "lbfgs" else self.dropout
        hidden = jmlp.mlp(1, sizes, head, activation=activation, dropout=dropout).layers
        front: list[layers.Layer] = []
        if self.encoder_.sizes:
            front.append(layers.Embedding(self.encoder_.sizes))
        numbers = len(self.encoder_.median)
        if self.embed_numbers and 0 < 4 * numbers <= _MOST_RAMPS:
            front.append(layers.Piecewise(min(_BINS, _MOST_RAMPS // numbers), numbers))
        front += [layers.SmoothClip(), layers.FeatureScale()]
        return jmlp.Model(features, [*front, *hidden], head)

    def _answer(self, function: Callable[..., Any], X: Any) -> HostArray:
        """`function` of the encoded rows in float64, on the scaled targets."""
        x = self.encode(X)
        params = self.params_ | {"scaling": {"x": self.params_["scaling"]["x"]}}
        # Small inputs share one compilation, and a row's answer does not depend on its company.
        padded = np.pad(x, [(0, max(0, _PREDICT_ROWS - len(x))), (0, 0)])
        return np.asarray(function(params, self.model_, padded), np.float64)[: len(x)]


def _starting_params(key: Any, model: jmlp.Ensemble, x: HostArray) -> Params:
    """Fresh params, with ramps that suit the rows.

    Every third member gets none. Ramps help on sharp columns and hurt on smooth ones, and a mix of
    members does well on both.
    """
    params: Params = jax.tree.map(np.array, jmlp.init(key, model))
    weighted = [layer for layer in model.member.layers if layer.has_params]
    for layer, own in zip(weighted, params["layers"], strict=True):
        if isinstance(layer, layers.Piecewise):
            own["edges"][:] = layer.edges_for(x)
            own["edges"][2::3] = 0
    return params


def _held_out(
    params: Params, model: jmlp.Ensemble, chosen: Any, x: HostArray, y: HostArray, weight: Any
) -> HeldOut:
    """`chosen` has each member's row numbers, or is None for all rows."""
    weight = np.ones(len(x)) if weight is None else np.ravel(weight)
    parts = []
    for member, rows in enumerate(chosen or [np.arange(len(x))] * model.size):
        rows = rows[:: math.ceil(len(rows) / _MOST_HELD_OUT)]
        outputs = np.asarray(jmlp.forward(unstack(params, member), model.member, x[rows]))
        parts.append([a[weight[rows] > 0] for a in (outputs, y[rows], weight[rows])])
    return HeldOut(*map(np.concatenate, zip(*parts, strict=True)))
