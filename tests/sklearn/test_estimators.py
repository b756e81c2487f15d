import pickle

import chex
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import jmlp
from tests.sklearn.frames import classifier, regressor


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


@pytest.mark.slow
def test_a_gaussian_loss_gives_each_row_its_own_interval():
    noise = NOISE * np.where(TRAIN["size"].isna(), 4, 1)
    low, high = regressor(loss="gaussian").fit(TRAIN, SIGNAL + noise[0]).predict_interval(TEST)
    widths = pd.Series(high - low).groupby(TEST["size"].isna()).mean()
    np.testing.assert_allclose(widths, 2 * 1.645 * np.array([0.3, 1.2]), rtol=0.35)


def test_columns_are_matched_by_name(fitted):
    expected, other = fitted.predict(TEST), TEST.iloc[:, ::-1].assign(extra=1).drop(columns="id")
    for table in other, pa.table(other), other.to_dict("records"):
        np.testing.assert_array_equal(fitted.predict(table), expected)
    with pytest.raises(ValueError, match="'shop' is missing"):
        fitted.predict(TEST.drop(columns="shop"))
    with pytest.raises(ValueError, match="'shop' is repeated"):
        fitted.predict(pd.concat([TEST, TEST["shop"]], axis=1))


def test_it_shows_how_it_read_each_column(fitted):
    kinds = ["unused", "number", "category", "number", "date", "number", "unused"]
    assert fitted.describe_columns()["kind"].to_dict() == dict(zip(TRAIN, kinds, strict=True))


def test_one_row_gets_the_answer_that_it_gets_in_a_batch(fitted):
    np.testing.assert_allclose(fitted.predict(TEST[:1]), fitted.predict(TEST)[:1], 0, atol=1e-3)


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


@pytest.mark.slow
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


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_lbfgs_fits_a_small_table():
    x = np.linspace(-1, 1, 40)[:, None]
    assert regressor(solver="lbfgs", n_members=1).fit(x, x**2).score(x, x**2) > 0.999


def test_missing_targets_are_named():
    with pytest.raises(ValueError, match="y is NaN or missing at row 1"):
        classifier().fit([[0], [1], [2]], ["a", None, "b"])


def test_absolute_error_resists_a_wild_target():
    y = np.where(np.arange(2000) == 0, 1e9, SIGNAL)
    assert regressor(loss="absolute_error").fit(TRAIN, y).score(TEST, TEST_SIGNAL) > 0.9


def test_a_duration_is_refused_as_a_target():
    for y in pd.to_timedelta([1, 2], "h"), pd.to_timedelta([1, 2], "h").to_pytimedelta():
        with pytest.raises(ValueError, match="no unit"):
            regressor().fit([[0], [1]], y)


def test_a_trend_goes_on_beyond_the_data_and_the_interval_widens_there(rng):
    x = rng.uniform(0, 100, (500, 1))
    estimator = regressor().fit(x, 2 * x[:, 0] + rng.normal(size=500))
    np.testing.assert_allclose(estimator.predict([[50], [200]]), [100, 400], rtol=0.01)
    low, high = estimator.predict_interval([[50], [120], [200]])
    assert 2.5 < (high - low)[0] < 4.5 < (high - low)[1] < (high - low)[2]
    pure = jmlp.predict(estimator.params_, estimator.model_, estimator.encode(x))
    np.testing.assert_allclose(pure, estimator.predict(x), atol=1e-3)


def test_a_constant_target_is_predicted_exactly():
    assert regressor().fit([[1], [2], [3]], [5000] * 3).predict([[9]]) == 5000


def test_counts_get_their_rate_and_an_interval_within_their_support(rng):
    x = rng.uniform(-1, 1, (2, 2000, 1))
    rate = np.exp(2 * x[..., 0])
    y = rng.poisson(rate)
    estimator = regressor(loss="poisson").fit(x[0], y[0])
    assert np.abs(estimator.predict(x[1]) / rate[1] - 1).mean() < 0.12
    low, high = estimator.predict_interval(x[1])
    assert low.min() == 0
    assert 0.87 < np.mean((low <= y[1]) & (y[1] <= high)) < 0.94


def test_an_interval_covers_its_share_of_the_weight(rng):
    heavy = np.arange(2000) % 10 == 0
    x, y = rng.normal(size=(2000, 1)), rng.normal(size=(2, 2000)) * np.where(heavy, 5, 1)
    weight = np.where(heavy, 50, 1)
    low, high = regressor().fit(x, y[0], weight).predict_interval(x)
    assert np.average((low < y[1]) & (y[1] < high), weights=weight) == pytest.approx(0.9, abs=0.05)


def test_balanced_counts_sample_weights():
    x, y = np.zeros((2000, 1)), np.arange(2000) % 2
    estimator = classifier(class_weight="balanced").fit(x, y, 1 + 8 * y)
    assert estimator.predict_proba(x[:1])[0, 1] == pytest.approx(0.5, abs=0.02)


def test_class_weights_reach_the_validation_rows(rng):
    y = np.arange(2000) % 20 == 0
    x = rng.normal(size=(3, 2000, 1)) + 1.7 * y[:, None]  # the best balanced recall is 0.8
    estimator = classifier(class_weight="balanced").fit(x[0], y, X_val=x[1], y_val=y)
    assert estimator.predict(x[2][y]).mean() == pytest.approx(0.8, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "width", "classes"), [(6, 8, 2), (15, 8, 2), (49, 8, 2), (48, 2000, 12)]
)
def test_few_rows_of_noise_are_not_much_worse_than_the_base_rate(rows, width, classes, rng):
    x, y = rng.normal(size=(rows + 240, width)), np.arange(rows + 240) % classes
    chances = classifier().fit(x[:rows], y[:rows]).predict_proba(x[rows:])
    assert log_loss(y[rows:], chances) < 1.1 * np.log(classes)


def test_four_rows_of_xor_are_still_learned():
    x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert classifier().fit(x, y).predict(x).tolist() == y


@pytest.mark.slow
def test_values_of_a_much_repeated_number_are_told_apart(rng):
    fee, effect = rng.integers(100, size=(12_000, 1)), rng.normal(size=100)
    y = effect[fee[:, 0]]
    assert regressor(max_iter=10).fit(fee, y).score(fee, y) > 0.98


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [classifier, regressor])
def test_cross_validation_compiles_only_in_its_first_fold(estimator, compilations):
    # One fold lacks a level, a gap and a few rows of the rarer class.
    X = TRAIN[:1503].assign(town=["rare", *"ab" * 751], age=[np.nan, *range(1502)])
    y, counts = (SIGNAL[:1503] > 1.8).astype(int), []

    def score(fitted, X, y):
        value = fitted.score(X, y)
        counts.append(len(names))
        return value

    with compilations() as names:
        cross_val_score(estimator(hidden_layer_sizes=7), X, y, scoring=score)
    assert counts[0] > 0
    assert counts == counts[:1] * 5


def test_a_code_for_a_missing_target_is_refused(rng):
    X = rng.normal(size=(200, 2))
    with pytest.raises(ValueError, match=r"y is -9999 at row 7.*code for a missing value"):
        regressor().fit(X, np.where(np.arange(200) == 7, -9999, X[:, 0]))
