"""`MLPRegressor`."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

import jmlp
from jmlp import checks, heads, scaler
from jmlp.checks import HostArray
from jmlp.data.values import refuse_missing_codes
from jmlp.sklearn import calibration, network, targets
from jmlp.sklearn.base import Examples, TableMLP, is_stochastic
from jmlp.sklearn.encoding import TableEncoder
from jmlp.sklearn.parameters import with_shared_docs
from jmlp.sklearn.training import History, Rows, mean_of_members

_HEADS: dict[str, Any] = {
    "squared_error": heads.Mean,
    "absolute_error": heads.Median,
    "gaussian": heads.Gaussian,
    "poisson": heads.Poisson,
}
_TREND = 0.8  # the linear model's R², from which the networks learn only what it leaves


@with_shared_docs
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MLPRegressor(RegressorMixin, TableMLP):  # type: ignore[misc]
    """A regressor for raw tables, with one target or several.

    It trains a bagged ensemble of networks, and their held-out rows decide how to blend them with
    a ridge regression. Where that explains most of the targets, the networks learn its residuals.

    Args:
        loss: squared_error, absolute_error, poisson for counts, or gaussian for a learned spread.

    Attributes:

    Examples:
        >>> from jmlp.sklearn import MLPRegressor
        >>> X, y = [[x] for x in range(101)], [2 * x for x in range(101)]
        >>> regressor = MLPRegressor(16, n_members=2, random_state=0).fit(X, y)
        >>> regressor.predict([[200]]).round().tolist()
        [400.0]
    """

    loss: str = "squared_error"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Learns how to read the table, and trains on it.

        Args:
            X: A pandas, polars or Arrow table, a list of dicts, an array or a sparse matrix.
            y: A number for each row, or a row of numbers.
            sample_weight: A number of at least 0 for each row.
            X_val: Rows to validate on, in place of held-out ones.
            y_val: Their targets.

        Returns:
            The estimator.

        Raises:
            ValueError: A column is ambiguous or unusable, or a target is missing or a duration.
        """
        return self._fit(X, y, sample_weight, X_val, y_val, incremental=False)

    @available_if(is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains for one epoch on these rows. The first call learns how to read the table.

        Args:
            X: As for `fit`.
            y: As for `fit`.
            sample_weight: As for `fit`.

        Returns:
            The estimator.
        """
        return self._fit(X, y, sample_weight, None, None, incremental=True)

    def predict(self, X: Any) -> HostArray:
        """The members' mean prediction: `(rows,)`, or `(rows, targets)`."""
        return self._predict(self.encode(X))

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[HostArray, HostArray]:
        """The interval that should hold a share `level` of new targets, by their weight.

        Its width is that quantile of the errors on held-out rows. For counts it grows with the
        root of the prediction, and with `loss="gaussian"` it is learned for each row. Beyond the
        range of training it widens by as much as the prediction has moved since that range ended.

        Args:
            X: A table with the columns of training.
            level: Between 0 and 1.

        Returns:
            `(low, high)`, each like `predict(X)`.

        Raises:
            ValueError: Too few rows were held out for this level.
        """
        self._check_fitted()
        level, x = checks.number("level", level, 0, 1), self._encode_columns(X)
        centre = self._predict(encoded := self._with_linear(x))
        if isinstance(self.model_.head, heads.Gaussian):
            ends = self._answer(_interval_at(level), encoded)
            low, high = np.moveaxis(ends, 1, 0) * self._scale + self._shift
        else:
            reach = calibration.error_quantile(self._errors, self._error_weights, level)
            reach = reach * self._scale * self._relative_spread(centre)
            low, high = centre - reach, centre + reach
        if isinstance(self.encoder_, TableEncoder):
            drift = np.abs(centre - self._predict(self._with_linear(self.encoder_.within_range(x))))
            low, high = low - drift, high + drift
        return (np.maximum(low, 0) if self._counts else low), high

    @property
    def out_activation_(self) -> str:
        """What turns the raw outputs into predictions: `"identity"`, or `"exp"` for counts."""
        return "exp" if self._counts else "identity"

    def _relative_spread(self, prediction: HostArray) -> Any:
        return np.sqrt(np.maximum(prediction, 1e-12)) if self._counts else 1.0

    def _predict(self, x: Any) -> HostArray:
        return self._answer(jmlp.predict, x) * self._scale + self._shift  # type: ignore[no-any-return]

    def _dense_weights(self) -> tuple[list[HostArray], list[HostArray]]:
        weights, biases = super()._dense_weights()
        means = slice(np.size(self._shift))
        weights[-1][:, means] *= self._scale
        biases[-1][means] = biases[-1][means] * self._scale + self._shift
        return weights, biases

    def _examples(self, y: Any, weight: HostArray | None, resumes: bool) -> tuple[HostArray, Any]:
        if not resumes:
            values = targets.as_numbers(y)
            # In float64 here, so that targets with a huge offset keep their detail.
            moments = scaler.summarize_all(values, weight)
            if self.loss != "absolute_error":
                refuse_missing_codes("y", values, moments.extremes, weight)
            shift, spread = np.reshape([moments.mean, moments.spread], (2, *values.shape[1:]))
            constant = moments.constant.reshape(shift.shape)
            scale = np.where(constant, np.abs(shift) + (shift == 0), spread)
            self._counts = counts = self.loss == "poisson"
            self._shift, self._scale = (0 * shift, 1 + 0 * scale) if counts else (shift, scale)
        return self._validation(y)[0], weight

    def _validation(self, y_val: Any) -> tuple[HostArray, None]:
        values = targets.as_numbers(y_val)
        if values.shape[1:] != np.shape(self._shift):
            raise ValueError(f"y has shape {values.shape}, but rows had {np.shape(self._shift)}.")
        return (values - self._shift) / self._scale, None

    def _first_fit(self, examples: Examples, incremental: bool) -> None:
        head = checks.named("loss", self.loss, _HEADS)(*examples.rows.y.shape[1:])
        tame = examples
        if self.loss == "absolute_error":  # a wild target moves no median, but would move a ridge
            given = _columns(examples.rows.y)
            clipped = given.clip(*scaler.summarize_all(*examples.train[1:]).fences)
            examples = examples.with_targets(clipped)
            weight = examples.rows.weights * (clipped == given).all(axis=1)
            tame = examples._replace(rows=examples.rows._replace(weight=weight))
        rows, train, y = examples.rows, examples.train, _columns(examples.rows.y)
        blends = (self._wants_held_out_rows or examples.given) and not incremental
        linear, line = None, np.zeros(y.shape)
        if blends and self.loss != "poisson":
            linear, line = self._fit_linear(tame, logistic=False) or (linear, line)

        # The networks learn `(y - trend * line) / unit`. A spread must keep the targets' own unit.
        unexplained = np.average((y - line) ** 2, axis=0, weights=rows.weights)
        trend = (linear is not None) & (unexplained < (1 - _TREND) * _variance(rows))
        unit = np.where(trend & (self.loss != "gaussian"), np.sqrt(unexplained) + 1e-6, 1)
        model, params = network.start(self, self.encoder_, head, self._key, train.x)
        if self.loss == "poisson":
            params["head"]["b"] += head.output_shift(np.average(y, 0, rows.weights))
        self._r2_per_loss = float(np.mean(unit**2) / (np.mean(_variance(train)) or 1))
        residuals = examples.with_targets((y - trend * line) / unit)
        params, (outputs, held) = self._train(model, params, residuals, incremental)

        found = unit * _predictions(head, outputs) + (trend * line)[held]
        share, power = 0.0, 1 if self.loss == "absolute_error" else 2
        if linear:
            errors = found - y[held], (line - y)[held]
            share = calibration.linear_share(*errors, rows.weights[held], power, len(train.y))
        self._keep_errors((1 - share) * found + share * line[held], rows, held)

        # A constant target is the whole answer, which the networks could only spoil.
        varies = np.ptp(_columns(train.y)[train.weights > 0], axis=0) > 0
        for leaf in params["head"].values():
            leaf[..., : y.shape[1]] *= (
                (1 - share) * unit * (varies | incremental | (self.loss == "poisson"))
            )
        if self.loss != "poisson":
            affine = network.for_members(model, {"shift": self._shift, "scale": self._scale})
            params["scaling"] = params.get("scaling", {}) | {"y": affine}
        weights = np.eye(y.shape[1], head.width) * (share + (1 - share) * trend)[:, None]
        self._finish(model, params, linear, weights)

    def _resume(self, examples: Examples, incremental: bool) -> None:
        self._r2_per_loss = float(1 / (np.mean(_variance(examples.train)) or 1))
        self.params_, (outputs, held) = self._train(
            self.model_, self.params_, examples, incremental
        )
        self._keep_errors(_predictions(self.model_.head, outputs), examples.rows, held)

    def _keep_errors(self, predictions: HostArray, rows: Rows, held: HostArray) -> None:
        """One error for each held-out row, of the mean of the members that held it out."""
        numbers, owner, counts = np.unique(held, return_inverse=True, return_counts=True)
        rows, means = rows.at(numbers), np.zeros((len(numbers), predictions.shape[1]))
        np.add.at(means, owner, predictions / counts[owner, None])
        found = means.reshape(rows.y.shape)
        self._errors = np.abs(found - rows.y) / self._relative_spread(found)
        self._error_weights = rows.weights

    def _scores(self, history: History, head: heads.Head, rows: Rows) -> HostArray:
        loss = mean_of_members(history["val_loss"])
        return 1 - self._r2_per_loss * loss if isinstance(head, heads.Mean) else -loss


def _columns(y: HostArray) -> HostArray:
    return y.reshape(len(y), -1)


def _variance(rows: Rows) -> Any:
    y = _columns(rows.y)
    return np.average((y - np.average(y, 0, rows.weights)) ** 2, 0, rows.weights)


def _predictions(head: heads.Head, outputs: HostArray) -> HostArray:
    """`head.predict` as `(rows, targets)`, in NumPy, so that it compiles nothing."""
    means = outputs[:, : int(np.prod(head.target_shape))]
    return np.exp(means) if isinstance(head, heads.Poisson) else means


@functools.lru_cache(maxsize=16)
def _interval_at(level: float) -> Any:
    def interval(params: Any, model: Any, x: Any) -> Any:
        ends = jmlp.predict_interval(params, model, x, level)
        return checks.namespace(x).stack(ends, axis=1)

    return interval
