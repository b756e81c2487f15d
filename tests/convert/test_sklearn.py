"""Imported networks against scikit-learn."""

import inspect

import chex
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import jmlp
from jmlp import convert
from tests.common import KEY, LABELS, X, Y

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TASKS = {
    "one target": (MLPRegressor, {}, Y),
    "two targets": (MLPRegressor, {}, X[:, :2] ** 2),
    "two classes": (MLPClassifier, {}, LABELS % 2),
    "three classes": (MLPClassifier, {}, LABELS),
    "multilabel": (MLPClassifier, {}, (X > 0).astype(int)),
}
if "loss" in inspect.signature(MLPRegressor).parameters:  # from scikit-learn 1.7
    TASKS["counts"] = MLPRegressor, {"loss": "poisson"}, LABELS


def small(estimator, hidden=(4,), **options):
    return estimator(hidden_layer_sizes=hidden, max_iter=3, random_state=0, **options)


def assert_agrees(original, x):
    params, model = convert.from_sklearn(original)
    for name in ["predict", "predict_proba"][: 1 + model.head.labels]:
        found, expected = getattr(jmlp, name)(params, model, x), getattr(original, name)(x)
        chex.assert_equal_shape([found, expected])
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    return params, model


@pytest.mark.parametrize("task", TASKS)
def test_every_task_agrees(task):
    estimator, options, y = TASKS[task]
    assert_agrees(small(estimator, **options).fit(X, y), X)


@given(
    st.sampled_from(list(TASKS)),
    st.lists(st.integers(1, 5), max_size=2),
    st.sampled_from(["identity", "logistic", "tanh", "relu"]),
    st.builds(StandardScaler, with_mean=st.booleans(), with_std=st.booleans()),
)
def test_random_pipelines_agree(task, hidden, activation, scaler):
    estimator, options, y = TASKS[task]
    mlp = small(estimator, hidden, activation=activation, **options)
    assert_agrees(make_pipeline(scaler, mlp).fit(1 + 2 * X, y), 1 + 2 * X)


def test_an_imported_pipeline_matches_columns_by_name_and_trains_on(tmp_path):
    frame = pd.DataFrame(100 + 10 * X, columns=["a", "b", "c"])
    original = make_pipeline(StandardScaler(), small(MLPRegressor, [16]))
    jmlp.save(tmp_path / "imported", *assert_agrees(original.fit(frame, Y), frame))
    params, model = jmlp.load(tmp_path / "imported")
    shuffled = jmlp.predict(params, model, frame[["c", "a", "b"]])
    np.testing.assert_allclose(shuffled, original.predict(frame), atol=1e-5)
    trained = jmlp.fit(KEY, model, frame, Y, params=params, epochs=30).params
    assert jmlp.loss(trained, model, frame, Y) < jmlp.loss(params, model, frame, Y) / 10


@pytest.mark.parametrize("classes", [[1, 2, 3], ["c", "a", "b"]])
def test_other_labels_become_positions_with_a_warning(classes):
    original = small(MLPClassifier).fit(X, np.array(classes)[LABELS])
    with pytest.warns(UserWarning, match="numbers the classes"):
        params, model = convert.from_sklearn(original)
    labels = original.classes_[jmlp.predict(params, model, X)]
    np.testing.assert_array_equal(labels, original.predict(X))


@pytest.mark.parametrize(
    ("estimator", "error", "message"),
    [
        (Ridge(), TypeError, "Ridge"),
        (make_pipeline(MinMaxScaler(), MLPRegressor()), TypeError, "MinMaxScaler"),
        (MLPRegressor(), ValueError, "not fitted"),
    ],
)
def test_anything_else_is_refused_by_name(estimator, error, message):
    with pytest.raises(error, match=message):
        convert.from_sklearn(estimator)


def test_a_column_that_float32_cannot_resolve_is_refused():
    seconds = np.float64(X) * [60, 1, 1] + [1.7e9, 0, 0]
    original = make_pipeline(StandardScaler(), MLPRegressor(max_iter=2)).fit(seconds, Y)
    with pytest.raises(ValueError, match=r"column 0.*float32 cannot resolve"):
        convert.from_sklearn(original)
