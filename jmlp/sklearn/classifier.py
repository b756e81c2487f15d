"""`MLPClassifier`."""

import dataclasses
import math
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, column_or_1d, compute_class_weight, compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, type_of_target

import jmlp
from jmlp import heads
from jmlp.checks import HostArray
from jmlp.sklearn import calibration, network, targets
from jmlp.sklearn.base import Examples, TableMLP, is_stochastic
from jmlp.sklearn.parameters import with_shared_docs
from jmlp.sklearn.training import History, Rows, mean_of_members

_SMOOTHING = 0.02
_BOTH_CLASSES = np.array([[-0.5, 0.5]])  # from the linear model's one logit to the head's two
_UNCHECKED_LOGIT = 0.8  # the most by which a class leads where rows were too few to hold any out


@with_shared_docs
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MLPClassifier(ClassifierMixin, TableMLP):  # type: ignore[misc]
    """A classifier for raw tables: binary, multi-class or multi-label.

    It trains a bagged ensemble of networks. Their held-out rows then calibrate the probabilities,
    and for two classes blend them with those of an additive logistic model.

    Args:
        class_weight: A dict from labels to weights, or `"balanced"`, which gives each class the
            same total weight, counting `sample_weight`. It also applies to `X_val`.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.

    Examples:
        >>> from jmlp.sklearn import MLPClassifier
        >>> X = [{"age": age, "city": ["Oslo", "Lyon"][age % 2]} for age in range(20, 80)]
        >>> y = ["full" if row["city"] == "Oslo" else "basic" for row in X]
        >>> classifier = MLPClassifier(16, n_members=2, random_state=0).fit(X, y)
        >>> classifier.predict([{"city": "OSLO", "age": 41}]).tolist()
        ['full']
    """

    class_weight: Any = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Learns how to read the table, and trains on it.

        Args:
            X: A pandas, polars or Arrow table, a list of dicts, an array or a sparse matrix.
            y: A label for each row, or for multi-label targets a row of 0s and 1s.
            sample_weight: A number of at least 0 for each row.
            X_val: Rows to validate on, in place of held-out ones.
            y_val: Their labels.

        Returns:
            The estimator.

        Raises:
            ValueError: A column is ambiguous or unusable, or a label is missing.
        """
        if y is not None:
            found = _classes_of(targets.as_labels(y))
            if not (self.warm_start and self._is_fitted):
                self._set_classes(found)
            elif not np.array_equal(found, self.classes_):
                raise ValueError(
                    "warm_start can only be used where `y` has the same classes as in the previous "
                    f"call to fit. Previously got {self.classes_}, `y` has {found}."
                )
        return self._fit(X, y, sample_weight, X_val, y_val, incremental=False)

    @available_if(is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Trains for one epoch on these rows. The first call learns how to read the table.

        Args:
            X: As for `fit`.
            y: As for `fit`.
            classes: All labels that will ever come. The first call needs them.
            sample_weight: As for `fit`.

        Returns:
            The estimator.
        """
        if self.class_weight == "balanced":
            raise ValueError("partial_fit cannot balance classes. Give class_weight as a dict.")
        if not self._is_fitted:
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            self._set_classes(np.unique(targets.as_labels(classes)))
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes={classes!r} differs from the first call's {self.classes_}.")
        return self._fit(X, y, sample_weight, None, None, incremental=True)

    def predict_proba(self, X: Any) -> HostArray:
        """`(rows, classes)`; for multi-label targets, the probability of each label."""
        chances = self._answer(jmlp.predict_proba, self.encode(X))
        if chances.ndim == 1:
            return np.stack([1 - chances, chances], axis=1)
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

    @property
    def out_activation_(self) -> str:
        """What turns the raw outputs into probabilities: `"logistic"` or `"softmax"`."""
        return "logistic" if isinstance(self.model_.head, heads.Bernoulli) else "softmax"

    def _set_classes(self, classes: HostArray) -> None:
        self.__dict__.pop("params_", None)
        self.classes_ = classes

    def _examples(self, y: Any, weight: HostArray | None, resumes: bool) -> tuple[HostArray, Any]:
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_[0]!r}; it needs two or more.")
        labels = self._numbered(y)
        if self.class_weight is None:
            return labels, weight
        given = np.ones(len(labels)) if weight is None else weight
        if labels.ndim == 1:
            totals = np.bincount(labels, given, len(self.classes_))
            self._class_weights = (
                totals.mean() / np.where(totals > 0, totals, np.inf)
                if self.class_weight == "balanced"
                else compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
            )
        return labels, given * self._weights_by_class(labels)

    def _validation(self, y_val: Any) -> tuple[HostArray, HostArray | None]:
        labels = self._numbered(y_val)
        return labels, None if self.class_weight is None else self._weights_by_class(labels)

    def _weights_by_class(self, labels: HostArray) -> Any:
        if labels.ndim == 1:
            return self._class_weights[labels]
        return compute_sample_weight(self.class_weight, labels)

    def _numbered(self, y: Any) -> HostArray:
        """Each label's place in `classes_`; multi-label targets as they are."""
        labels = targets.as_labels(y)
        if _is_multi_label(labels):
            return labels.astype(int)
        labels = column_or_1d(labels, warn=True)
        if not (known := np.isin(labels, self.classes_)).all():
            raise ValueError(f"y holds {labels[~known][0]!r}, which is not among {self.classes_}.")
        return np.asarray(np.searchsorted(self.classes_, labels))

    def _head(self, labels: HostArray, calibrates: bool) -> heads.Head:
        classes = len(self.classes_)
        if labels.ndim == 2 or (classes == 2 and self._is_plain):
            return heads.Bernoulli(*labels.shape[1:])
        if not calibrates:
            return heads.Categorical(classes)
        # Smoothing keeps logits from running away, and calibration then undoes its bias. It is
        # halved until it is small beside the rarest class, so that folds get the same head.
        most = np.bincount(labels).clip(1).min() / len(labels) * classes / 10
        return heads.Categorical(
            classes, _SMOOTHING / 2 ** max(0, math.ceil(math.log2(_SMOOTHING / most)))
        )

    def _first_fit(self, examples: Examples, incremental: bool) -> None:
        train = examples.train
        holds_out = bool(examples.given or self._held_out_share(len(train.y)))
        calibrates = holds_out and not (incremental or self._is_classic)
        head, linear, line = self._head(train.y, calibrates), None, np.empty(0)
        if calibrates and train.y.ndim == 1 and len(self.classes_) == 2:
            linear, line = self._fit_linear(examples, logistic=True) or (linear, line)
        model, params = network.start(self, self.encoder_, head, self._key, train.x)
        params, (outputs, held) = self._train(model, params, examples, incremental)

        # The logits become `base`, plus a factor times how far each of the two departs from it.
        base, factors = np.zeros(head.width), np.array([1.0, 0.0])
        if calibrates:
            base, rows = _base_logits(head, train), examples.rows.at(held)
            parts = [outputs, line[held] @ _BOTH_CLASSES] if linear else [outputs]
            departures = [_for_softmax(head, part - base) for part in parts]
            factors[: len(parts)] = calibration.logit_factors(
                _for_softmax(head, base), departures, rows.y, rows.weights, len(train.y)
            )
        elif self._wants_held_out_rows and not (holds_out or incremental):
            x = train.x if isinstance(train.x, np.ndarray) else train.x.toarray()
            logits = _for_softmax(head, np.asarray(jmlp.forward(params, model, x)))
            factors[0] = _UNCHECKED_LOGIT / max(_UNCHECKED_LOGIT, np.ptp(logits, axis=-1).mean())
        params["head"]["w"] *= factors[0]
        params["head"]["b"][:] = factors[0] * params["head"]["b"] + (1 - factors.sum()) * base
        unsmoothed = jmlp.Model(model.features, model.member.layers, self._head(train.y, False))
        model = jmlp.ensemble(unsmoothed, model.size)
        self._finish(model, params, linear, factors[1] * _BOTH_CLASSES)

    def _resume(self, examples: Examples, incremental: bool) -> None:
        self.params_, _ = self._train(self.model_, self.params_, examples, incremental)

    def _scores(self, history: History, head: heads.Head, rows: Rows) -> HostArray:
        return mean_of_members(history["val_accuracy"])


def _is_multi_label(labels: HostArray) -> bool:
    check_classification_targets(labels)
    return bool(type_of_target(labels) == "multilabel-indicator")


def _classes_of(labels: HostArray) -> HostArray:
    return np.arange(labels.shape[1]) if _is_multi_label(labels) else np.unique(labels)


def _base_logits(head: heads.Head, rows: Rows) -> HostArray:
    """The raw outputs that predict the base rates, with half a row added to each class."""
    weight = rows.weights / rows.weights.mean()
    if isinstance(head, heads.Categorical):
        logs = np.log(np.bincount(rows.y, weight, head.classes) + 0.5)
        return np.asarray(logs - logs.mean())
    return np.array(np.log((weight @ rows.y + 0.5) / (weight @ (1 - rows.y) + 0.5)), ndmin=1)


def _for_softmax(head: heads.Head, outputs: HostArray) -> HostArray:
    """Raw outputs with the classes on the last axis, where `Bernoulli` has only that of 1."""
    return outputs if isinstance(head, heads.Categorical) else np.stack([0 * outputs, outputs], -1)
