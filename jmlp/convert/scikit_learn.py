"""`from_sklearn`: reads the weights of scikit-learn's own multilayer perceptrons."""

import reprlib
import warnings
from typing import Any

import numpy as np

from jmlp import heads
from jmlp.column_names import ColumnNames
from jmlp.convert.weights import assemble, require_resolved
from jmlp.description import Params
from jmlp.layers import Dense
from jmlp.model import Model


def from_sklearn(fitted_mlp: Any) -> tuple[Params, Model]:
    """Imports a fitted `MLPRegressor` or `MLPClassifier` of `sklearn.neural_network`.

    A regressor gets a `Mean` head, or `Poisson` if that was its loss. A classifier gets a
    `Categorical` head, or `Bernoulli` if it is multilabel. jmlp predicts a class's position in
    `classes_`, so it warns if the classes are not 0, 1, 2 and so on.

    Args:
        fitted_mlp: The estimator, or a `Pipeline` of a `StandardScaler` and the estimator. Its
            weights are copied, in JAX's default float type.

    Returns:
        `(params, model)`. The params hold the scaler's scaling and the column names, if any.

    Raises:
        TypeError: It is another estimator, or the pipeline has another step. The message names it.
        ValueError: It is not fitted, or has seen only one class.

    Examples:
        >>> import jmlp, numpy as np
        >>> from sklearn.neural_network import MLPRegressor
        >>> x = np.random.default_rng(0).normal(size=(20, 3))
        >>> original = MLPRegressor(random_state=0).partial_fit(x, x[:, 0])
        >>> params, model = jmlp.convert.from_sklearn(original)
        >>> np.allclose(jmlp.predict(params, model, x), original.predict(x), atol=1e-5)
        True
    """
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils.validation import check_is_fitted

    steps = [step for _, step in fitted_mlp.steps] if type(fitted_mlp) is Pipeline else [fitted_mlp]
    *scalers, mlp = steps
    for position, step in enumerate(steps):
        is_scaler = type(step) is StandardScaler and position == 0
        if not (type(step) in (MLPClassifier, MLPRegressor) if step is mlp else is_scaler):
            raise TypeError(
                f"from_sklearn cannot import {type(step).__module__}.{type(step).__name__}. It "
                "takes an MLPRegressor or MLPClassifier of sklearn.neural_network, alone or in a "
                "Pipeline after one StandardScaler."
            )
    for step in steps:
        check_is_fitted(step)

    features = mlp.n_features_in_
    about_data: Params = {}
    if hasattr(steps[0], "feature_names_in_"):
        about_data["columns"] = ColumnNames(tuple(steps[0].feature_names_in_))
    for scaler in scalers:
        shift = scaler.mean_ if scaler.with_mean else np.zeros(features)
        scale = scaler.scale_ if scaler.with_std else np.ones(features)
        require_resolved("The StandardScaler", shift, scale)
        about_data["scaling"] = {"x": {"shift": shift, "scale": scale}}

    activation = "sigmoid" if mlp.activation == "logistic" else mlp.activation
    layers = [Dense(len(b), activation) for b in mlp.intercepts_[:-1]]
    weights = [{"w": w, "b": b} for w, b in zip(mlp.coefs_, mlp.intercepts_, strict=True)]
    head = _classifier_head(mlp) if type(mlp) is MLPClassifier else _regressor_head(mlp)
    if head.width != mlp.n_outputs_:  # two classes, and one logit: softmax(-z/2, z/2) = sigmoid(z)
        weights[-1] = {name: leaf * [-0.5, 0.5] for name, leaf in weights[-1].items()}
    return assemble(features, layers, weights, head, **about_data)


def _regressor_head(mlp: Any) -> heads.Head:
    d = None if mlp.n_outputs_ == 1 else mlp.n_outputs_
    return heads.Poisson(d) if mlp.out_activation_ == "exp" else heads.Mean(d)


def _classifier_head(mlp: Any) -> heads.Head:
    if mlp.out_activation_ == "logistic" and mlp.n_outputs_ > 1:
        return heads.Bernoulli(mlp.n_outputs_)
    classes = mlp.classes_.tolist()
    head = heads.Categorical(len(classes))
    if classes != list(range(len(classes))):
        warnings.warn(
            f"jmlp numbers the classes {reprlib.repr(classes)} from 0. For the labels, use "
            "classes_[jmlp.predict(...)]; to train, give each label's position in classes_.",
            stacklevel=3,
        )
    return head
