"""`MLPClassifier` and `MLPRegressor`."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import Tags, check_array, column_or_1d, compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted

import jmlp
from jmlp import checks, heads, scaler
from jmlp.checks import HostArray
from jmlp.sklearn.base import HeldOut, TableMLP

_HEADS: dict[str, Any] = {
    "squared_error": heads.Mean,
    "absolute_error": heads.Median,
    "gaussian": heads.Gaussian,
}
_SMOOTHING = 0.02


def _targets(y: Any) -> HostArray:
    array = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
    if (missing := pd.isna(array) | np.ma.getmask(y)).any():
        raise ValueError(
            f"y is NaN or missing at {checks.cell(np.argwhere(missing)[0])}. Drop such rows."
        )
    return array


def _weights(weight: Any) -> HostArray | None:
    return None if weight is None else checks.host_array("sample_weight", weight)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MLPClassifier(ClassifierMixin, TableMLP):  # type: ignore[misc]
    """A classifier for raw tables: binary, multi-class or multi-label.

    Parameters shared with scikit-learn's MLP mean the same; docs/sklearn.md lists what differs.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        model_, params_: The fitted ensemble, for jmlp's pure functions on `encode(X)`.
        history_: `fit`'s history, with a row for each member.
    """

    class_weight: Any = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Trains on a frame or array. `X_val` and `y_val` replace the held-out rows."""
        x = self._start(X, y, X_val, y_val)
        y, sample_weight = _labels(y), _weights(sample_weight)
        check_classification_targets(y)
        head: heads.Head
        if type_of_target(y) == "multilabel-indicator":
            self.classes_, head = np.arange(y.shape[1]), heads.Bernoulli(y.shape[1])
            targets = y
        else:
            y = column_or_1d(y, warn=True)
            encoder = LabelEncoder().fit(y)
            self.classes_, targets = encoder.classes_, encoder.transform(y)
            if len(self.classes_) < 2:
                raise ValueError(
                    f"y has only one class, {self.classes_[0]!r}; it needs two or more."
                )
            # Smoothing keeps logits from running away, and the temperature then undoes its bias.
            # It must stay small beside the rarest class.
            calibrates = X_val is not None or self._holds_out(len(x))
            rarest = np.bincount(targets).min() / len(y) * len(self.classes_)
            head = heads.Categorical(len(self.classes_), calibrates * min(_SMOOTHING, rarest / 10))
            y_val = None if y_val is None else encoder.transform(column_or_1d(_labels(y_val)))
        if self.class_weight is not None:
            given = 1 if sample_weight is None else np.ravel(sample_weight)
            sample_weight = given * compute_sample_weight(self.class_weight, y)
        y_val = None if y_val is None else _labels(y_val)
        held_out = self._train(head, x, targets, sample_weight, X_val, y_val)
        if held_out and not head.target_shape:
            factor = _inverse_temperature(held_out)
            self.params_["head"] = {k: leaf * factor for k, leaf in self.params_["head"].items()}
        return self

    def predict_proba(self, X: Any) -> HostArray:
        """`(rows, classes)`; for multi-label targets, the probability of each label."""
        chances = self._answer(jmlp.predict_proba, X)
        return chances if self.model_.head.target_shape else chances / chances.sum(1, keepdims=True)

    def predict_log_proba(self, X: Any) -> HostArray:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> HostArray:
        """The most probable label; for multi-label targets, a row of 0s and 1s."""
        chances = self.predict_proba(X)
        if self.model_.head.target_shape:
            return (chances > 0.5).astype(int)
        return np.asarray(self.classes_[chances.argmax(axis=1)])


def _inverse_temperature(held_out: HeldOut) -> float:
    """The factor on the logits that gives the least log loss on held-out rows."""
    logits, labels, weight = held_out

    def loss(log_factor: float) -> Any:
        chances = log_softmax(logits * np.exp(log_factor), axis=1)
        return -chances[np.arange(len(labels)), labels] @ weight

    return float(np.exp(minimize_scalar(loss, bounds=(-1, 1)).x))


def _labels(y: Any) -> HostArray:
    labels = _targets(y)
    # Nullable integers and booleans arrive as objects.
    nullable = labels.dtype == object and hasattr(y, "isna") and not isinstance(labels.flat[0], str)
    return np.array(labels.tolist()) if nullable else labels


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MLPRegressor(RegressorMixin, TableMLP):  # type: ignore[misc]
    """A regressor for raw tables, with one target or several.

    Parameters shared with scikit-learn's MLP mean the same; docs/sklearn.md lists what differs.

    Attributes:
        model_, params_: The fitted ensemble, for jmlp's pure functions on `encode(X)`.
        history_: `fit`'s history, with a row for each member.
    """

    loss: str = "squared_error"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Trains on a frame or array. `X_val` and `y_val` replace the held-out rows."""
        x = self._start(X, y, X_val, y_val)
        y = _numbers(y)
        head = checks.named("loss", self.loss, _HEADS)(*y.shape[1:])
        counted, sample_weight = y, _weights(sample_weight)
        if sample_weight is not None and (weighty := np.ravel(sample_weight) > 0).any():
            counted = y[weighty] if len(weighty) == len(y) else y
        # In float64 here, so that targets with a huge offset keep their detail.
        moments = scaler.summarize_all(counted)[:2]
        self._shift, spread = np.reshape(moments, (2, *y.shape[1:]))
        self._scale = np.where(
            spread > 1e-14 * np.abs(self._shift), spread, 1e-6 * np.abs(self._shift) + 1e-30
        )
        targets = (y - self._shift) / self._scale
        if y_val is not None:
            y_val = (head.read_targets(_numbers(y_val), (len(y_val),)) - self._shift) / self._scale
        held_out = self._train(head, x, targets, sample_weight, X_val, y_val)
        self._errors = np.empty(0)
        if X_val is not None:
            self._errors = np.abs(self._answer(jmlp.predict, X_val) - y_val)
        elif held_out:
            outputs: Any = held_out.outputs
            self._errors = np.abs(np.asarray(head.predict(outputs)) - held_out.targets)
        affine = {"shift": np.float32(self._shift), "scale": np.float32(self._scale)}
        self.params_["scaling"]["y"] = self._for_members(affine)
        return self

    def predict(self, X: Any) -> HostArray:
        """The members' mean prediction."""
        return self._answer(jmlp.predict, X) * self._scale + self._shift  # type: ignore[no-any-return]

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[HostArray, HostArray]:
        """`(low, high)`, which should hold a share `level` of new targets.

        The width is that quantile of the errors on held-out rows, the same for every row. With
        `loss="gaussian"` it comes from the learned noise, and varies by row.
        """
        check_is_fitted(self)
        level = checks.number("level", level, 0, 1)
        if self.model_.head.defines("quantile"):
            interval = functools.partial(jmlp.predict_interval, level=level)
            ends = self._answer(lambda *arguments: np.stack(interval(*arguments), axis=1), X)
            low, high = np.moveaxis(ends, 1, 0) * self._scale + self._shift
            return low, high
        rank = int(np.ceil((len(self._errors) + 1) * level))
        if rank > len(self._errors):
            raise ValueError(
                f"{len(self._errors)} held-out rows are too few for level={level}. Fit on more "
                "rows with early_stopping=True, pass X_val and y_val, or use loss='gaussian'."
            )
        centre, reach = self.predict(X), np.sort(self._errors, axis=0)[rank - 1] * self._scale
        return centre - reach, centre + reach


def _numbers(y: Any) -> HostArray:
    array: HostArray = check_array(_targets(y), ensure_2d=False, dtype=np.float64, input_name="y")
    return array[:, 0] if array.shape[1:] == (1,) else array
