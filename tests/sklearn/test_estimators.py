import functools
import pickle

import chex
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import jmlp
from jmlp.sklearn import MLPClassifier, MLPRegressor

SMALL = {"hidden_layer_sizes": (32,), "n_members": 3, "learning_rate_init": 0.01, "random_state": 0}
classifier = functools.partial(MLPClassifier, **SMALL)
regressor = functools.partial(MLPRegressor, **SMALL)


def messy(seed, rows=2000):
    """A frame, and a signal that needs its numbers, gaps, categories and times."""
    rng = np.random.default_rng(seed)
    size, shop, second = (
        rng.normal(size=rows),
        rng.integers(40, size=rows),
        rng.integers(99, size=rows),
    )
    missing = rng.random(rows) < 0.2
    frame = pd.DataFrame(
        {
            "id": [f"row {seed} {i}" for i in range(rows)],
            "size": pd.array(np.where(missing, None, size), "Float64"),
            "shop": [f"shop {i}" for i in shop],
            "time": 1_700_000_000 + second,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=rows), "D"),
            "wild": np.where(np.arange(rows) == 0, 1e30, rng.normal(size=rows)),
            "same": True,
        }
    )
    return frame, np.where(missing, 2, size) + shop % 2 + second / 50 - 1.9


(TRAIN, SIGNAL), (TEST, TEST_SIGNAL) = messy(0), messy(1)
NOISE = np.random.default_rng(2).normal(0, 0.3, (2, 2000))


@pytest.fixture(scope="module")
def fitted():
    return regressor().fit(TRAIN, 1e12 + SIGNAL + NOISE[0])


def test_a_messy_frame_fits_a_target_with_a_huge_offset(fitted):
    assert np.sqrt(np.mean((fitted.predict(TEST) - 1e12 - TEST_SIGNAL) ** 2)) < 0.2


def test_intervals_cover_new_rows(fitted):
    low, high = fitted.predict_interval(TEST, 0.9)
    y = 1e12 + TEST_SIGNAL + NOISE[1]
    assert 0.87 < np.mean((low < y) & (y < high)) < 0.96


def test_a_gaussian_loss_gives_each_row_its_own_interval():
    noise = NOISE * np.where(TRAIN["size"].isna(), 4, 1)
    low, high = regressor(loss="gaussian").fit(TRAIN, SIGNAL + noise[0]).predict_interval(TEST)
    widths = pd.Series(high - low).groupby(TEST["size"].isna()).mean()
    np.testing.assert_allclose(widths, 2 * 1.645 * np.array([0.3, 1.2]), rtol=0.35)


def test_columns_in_another_order_or_missing_are_refused(fitted):
    for frame in TEST.iloc[:, ::-1], TEST.drop(columns="shop"):
        with pytest.raises(ValueError, match="feature names"):
            fitted.predict(frame)


def test_pickling_keeps_the_predictions(fitted):
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(fitted)).predict(TEST), fitted.predict(TEST)
    )


def test_string_labels_get_calibrated_probabilities_and_the_pure_functions_agree(rng, tmp_path):
    y = np.where(rng.random(2000) < expit(SIGNAL), "yes", "no")
    estimator = classifier().fit(TRAIN, y)
    chances = estimator.predict_proba(TEST)
    assert estimator.classes_.tolist() == ["no", "yes"]
    assert np.abs(chances[:, 1] - expit(TEST_SIGNAL)).mean() < 0.09
    jmlp.save(tmp_path / "model", estimator.params_, estimator.model_)
    pure = jmlp.predict_proba(*jmlp.load(tmp_path / "model"), estimator.encode(TEST))
    np.testing.assert_allclose(pure, chances, atol=1e-5)


@pytest.mark.parametrize(("class_weight", "expected"), [(None, 0.02), ("balanced", 0.5)])
def test_a_rare_class_keeps_its_rate_unless_weighted(class_weight, expected):
    x, y = np.zeros((2000, 1)), np.arange(2000) % 50 == 0
    chances = classifier(class_weight=class_weight).fit(x, y).predict_proba(x[:1])
    assert chances[0, 1] == pytest.approx(expected, rel=0.1)


def test_several_targets_with_a_validation_set_of_ones_own():
    y, y_val = (np.column_stack([s, -100 * s]) for s in (SIGNAL, TEST_SIGNAL))
    estimator = regressor(n_iter_no_change=5).fit(TRAIN, y, X_val=TEST, y_val=y_val)
    chex.assert_shape(estimator.predict_interval(TEST), (2000, 2))
    assert estimator.score(TEST, y_val) > 0.97
    labels, labels_val = pd.DataFrame(y > 0), pd.DataFrame(y_val > 0)
    estimator = classifier().fit(TRAIN, labels, X_val=TEST, y_val=labels_val)
    assert estimator.score(TEST, labels_val) > 0.9


@pytest.mark.slow
def test_a_parallel_grid_search_over_a_pipeline():
    pipeline = make_pipeline(FunctionTransformer(), regressor(max_iter=20))
    grid = {"mlpregressor__learning_rate_init": [1e-6, 1e-2]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, refit=False).fit(TRAIN, SIGNAL)
    assert search.best_index_ == 1
    assert search.best_score_ > 0.8


def test_lbfgs_fits_a_small_table():
    x = np.linspace(-1, 1, 40)[:, None]
    assert regressor(solver="lbfgs", n_members=1).fit(x, x[:, 0] ** 2).score(x, x**2) > 0.999


def test_missing_targets_are_named():
    with pytest.raises(ValueError, match="y is NaN or missing at row 1"):
        classifier().fit([[0], [1], [2]], ["a", None, "b"])


def test_absolute_error_resists_a_wild_target():
    y = np.where(np.arange(2000) == 0, 1e9, SIGNAL)
    assert regressor(loss="absolute_error").fit(TRAIN, y).score(TEST, TEST_SIGNAL) > 0.9
