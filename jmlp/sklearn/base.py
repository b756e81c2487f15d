"""What the two estimators share: the network, its defaults, and the call to `fit`."""

import math
from collections.abc import Callable, Iterable
from typing import Any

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
from jmlp.training.members import unstack

_LEAST_TO_SPLIT = 50  # rows
_WAVE_INPUTS = 256  # periodic features in all, at the most
_PREDICT_ROWS = 64
T = dict(
    waves=8,
    highest=3.0,
    speed=6.0,
    steps=2500,
    div=16,
    lo=32,
    hi=256,
    most=100,
    least=24,
    ls=0.0,
    indrop=0.0,
    cal=0,
)


class TableMLP(BaseEstimator):  # type: ignore[misc]
    """A bagged ensemble of networks over an encoded table."""

    hidden_layer_sizes: Any
    activation: Any
    solver: Any
    alpha: float
    batch_size: Any
    learning_rate_init: float | None
    max_iter: int | None
    dropout: float
    n_members: int
    embed_numbers: bool
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int | None
    shuffle: bool
    random_state: Any
    verbose: bool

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

    def _train(
        self, head: Head, x: HostArray, y: Any, weight: Any, X_val: Any, y_val: Any
    ) -> jmlp.Result:
        scaling = self.encoder_.scaling(x.shape[1])

        def scaled(x: HostArray) -> HostArray:
            limit = np.finfo(np.float32).max
            with np.errstate(over="ignore"):
                return np.clip((x - scaling["shift"]) / scaling["scale"], -limit, limit)  # type: ignore[no-any-return]

        validation: Any = None
        if X_val is not None:
            validation = scaled(self._encode(X_val)), y_val
        elif self.early_stopping and len(x) >= _LEAST_TO_SPLIT:
            validation = checks.number("validation_fraction", self.validation_fraction, 0, 1)
        batch_size, epochs = self._schedule(len(x))
        model = jmlp.ensemble(self._network(x.shape[1], head), self.n_members)
        seed = check_random_state(self.random_state).randint(2**32, size=2, dtype=np.uint32)
        result = jmlp.fit(
            seed,
            model,
            scaled(x),
            y,
            epochs=epochs,
            batch_size=batch_size,
            optimizer=self.solver,
            learning_rate=self.learning_rate_init,
            l2=checks.number("alpha", self.alpha, 0, closed=True) / (2 * batch_size),
            sample_weight=weight,
            standardize=False,
            shuffle=self.shuffle,
            validation=validation,
            bagging=isinstance(validation, float),
            patience=None if validation is None else self.n_iter_no_change,
            progress=bool(self.verbose),
        )
        self.model_, self.history_ = model, result.history
        self.n_iter_ = result.history["loss"].shape[1]
        self.loss_curve_ = np.nanmean(result.history["loss"], axis=0).tolist()
        self.params_: Params = jax.tree.map(np.array, result.params)
        self.params_["scaling"] = {"x": self._for_members(scaling)}
        return result

    def _held_out(
        self, result: jmlp.Result, x: HostArray, y: Any, weight: Any, X_val: Any, y_val: Any
    ) -> list[tuple[HostArray, HostArray]]:
        """Each member's raw outputs on the rows that it did not train on, and their targets."""
        if X_val is not None:
            parts = [(self._encode(X_val), np.asarray(y_val))] * self.model_.size
        else:
            counts = np.ones(len(x), bool) if weight is None else np.ravel(weight) > 0
            parts = [
                (x[rows[counts[rows]]], y[rows[counts[rows]]])
                for rows in result.validation_rows or []
            ]
        return [
            (
                np.asarray(jmlp.forward(unstack(self.params_, member), self.model_.member, inputs)),
                targets,
            )
            for member, (inputs, targets) in enumerate(parts)
        ]

    def _for_members(self, affine: Params) -> Params:
        return {name: np.stack([value] * self.model_.size) for name, value in affine.items()}

    def _schedule(self, rows: int) -> tuple[int, int]:
        """The batch size and the epochs."""
        if self.batch_size != "auto":
            size = checks.whole("batch_size", self.batch_size)
        elif self.solver == "lbfgs":
            size = rows
        else:
            size = int(np.clip(2 ** round(math.log2(rows / T["div"])), T["lo"], T["hi"]))
        size = min(size, rows)
        if self.max_iter is not None:
            return size, checks.whole("max_iter", self.max_iter)
        return size, int(np.clip(T["steps"] * size // rows, T["least"], T["most"]))

    def _network(self, features: int, head: Head) -> jmlp.Model:
        sizes = self.hidden_layer_sizes
        activation = "sigmoid" if self.activation == "logistic" else self.activation
        hidden = jmlp.mlp(
            1,
            sizes if isinstance(sizes, Iterable) else [sizes],
            head,
            activation=activation,
            dropout=self.dropout,
        )
        numbers = len(self.encoder_.median)
        front: list[layers.Layer] = (
            [layers.Embedding(self.encoder_.sizes)] if self.encoder_.sizes else []
        )
        front.append(layers.SmoothClip())
        if self.embed_numbers and 0 < 2 * numbers <= _WAVE_INPUTS:
            front.append(
                layers.Periodic(min(T["waves"], _WAVE_INPUTS // numbers), numbers, T["highest"])
            )
        return jmlp.Model(
            features,
            [
                *front,
                layers.FeatureScale(T["speed"]),
                *([layers.Dropout(T["indrop"])] if T["indrop"] else []),
                *hidden.layers,
            ],
            head,
        )

    def _answer(self, function: Callable[..., Any], X: Any) -> HostArray:
        """`function` of the encoded rows in float64, on the scaled targets."""
        x = self.encode(X)
        params = self.params_ | {"scaling": {"x": self.params_["scaling"]["x"]}}
        # Small inputs share one compilation, and a row's answer does not depend on its company.
        padded = np.pad(x, [(0, max(0, _PREDICT_ROWS - len(x))), (0, 0)])
        return np.asarray(function(params, self.model_, padded), np.float64)[: len(x)]
