"""scikit-learn's keywords, against scikit-learn itself or against closed forms."""

import functools

import numpy as np
import pytest
from sklearn import neural_network
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import scale

from jmlp.sklearn import MLPClassifier, MLPRegressor
from jmlp.training import loop
from tests.sklearn.frames import regressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RNG = np.random.default_rng(0)
X = scale(RNG.normal(size=(200, 3)))
Y = scale(X @ [1, -2, 0] + np.sin(3 * X[:, 2]))
plain = functools.partial(MLPRegressor, 8, n_members=1, random_state=0)


@pytest.mark.parametrize("weight", [None, 1.0 + np.arange(200) % 3])
def test_alpha_is_that_of_ridge_regression(weight):
    found = MLPRegressor((), solver="lbfgs", alpha=200).fit(X, 7 * Y, weight)
    expected = Ridge(200).fit(X, 7 * Y, weight)
    np.testing.assert_allclose(found.predict(X), expected.predict(X), atol=0.01)


@pytest.mark.filterwarnings("ignore:.C. was deprecated")
def test_alpha_is_that_of_logistic_regression():
    found = MLPClassifier((), solver="lbfgs", alpha=20, n_members=1).fit(X, Y > 0)
    expected = LogisticRegression(C=1 / 20).fit(X, Y > 0)
    np.testing.assert_allclose(found.coefs_[0].T, expected.coef_, atol=0.01)


@pytest.mark.parametrize(
    "keywords",
    [
        {"solver": "sgd"},
        {"solver": "sgd", "momentum": 0.5, "nesterovs_momentum": False},
        {"solver": "adam", "beta_1": 0.7, "beta_2": 0.9},
    ],
)
def test_partial_fit_takes_scikit_learns_steps(keywords):
    keywords |= {"learning_rate_init": 0.02, "alpha": 1.0, "batch_size": 50, "shuffle": False}
    ours = plain(dropout=0, **keywords | {"learning_rate_init": 1e-30}).partial_fit(X, Y)
    ours._optimizer_state = {}
    theirs = neural_network.MLPRegressor(hidden_layer_sizes=8, **keywords).partial_fit(X, Y)
    del theirs._optimizer
    theirs.coefs_, theirs.intercepts_ = ours.coefs_, ours.intercepts_
    ours.set_params(**keywords)
    for _ in range(3):
        ours.partial_fit(X, Y), theirs.partial_fit(X, Y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)


@pytest.mark.parametrize("keywords", [{}, {"solver": "sgd", "learning_rate": "invscaling"}])
def test_partial_fit_traces_its_loop_once(keywords, monkeypatch):
    estimator = plain(**keywords).partial_fit(X, Y)
    monkeypatch.delattr(loop, "train_batches")
    before = estimator.predict(X)
    estimator.set_params(learning_rate_init=0.01).partial_fit(X, Y)
    assert np.mean((estimator.predict(X) - Y) ** 2) < np.mean((before - Y) ** 2)


@pytest.mark.parametrize("learning_rate", ["constant", "invscaling"])
def test_fit_and_warm_starts_follow_the_rate(learning_rate):
    line = functools.partial(plain, solver="sgd", momentum=0, learning_rate_init=0.3, power_t=0.25)
    estimator = line(learning_rate=learning_rate, max_iter=1, warm_start=True)
    estimator.set_params(hidden_layer_sizes=()).fit(X, Y)
    w = estimator.coefs_[0][:, 0]
    for seen in 200, 400, 600:
        rate = 0.3 / (1 + seen) ** (0.25 * (learning_rate == "invscaling"))
        w = w - rate * X.T @ (X @ w - Y) / 200
    estimator.set_params(max_iter=3).fit(X, Y)
    np.testing.assert_allclose(estimator.coefs_[0][:, 0], w, atol=1e-5)
    assert (estimator.n_iter_, estimator.t_, len(estimator.loss_curve_)) == (3, 800, 4)


def test_tol_stops_after_the_patience_and_an_adaptive_rate_after_its_last_fall():
    keywords = {"solver": "sgd", "tol": 1e9, "n_iter_no_change": 3, "learning_rate_init": 1e-4}
    assert plain(**keywords).fit(X, Y).n_iter_ == 5
    assert plain(learning_rate="adaptive", **keywords).fit(X, Y).n_iter_ == 5 + 3 * 4
    with pytest.warns(ConvergenceWarning):
        plain(max_iter=4, **keywords).fit(X, Y)


def test_validation_scores_are_r2():
    estimator = plain().fit(X, Y, X_val=X, y_val=Y)
    assert len(estimator.validation_scores_) == estimator.n_iter_
    assert estimator.best_validation_score_ == pytest.approx(estimator.score(X, Y), abs=1e-5)


def test_coefs_give_the_predictions_in_the_users_units():
    x = X * [1, 50, 1e-3] + [0, 1e7, 5]
    estimator = plain().fit(x, 100 * Y + 5)
    (w0, w1), (b0, b1) = estimator.coefs_, estimator.intercepts_
    by_hand = np.maximum(x @ w0 + b0, 0) @ w1 + b1
    np.testing.assert_allclose(by_hand[:, 0], estimator.predict(x), atol=0.01)


@pytest.mark.slow
def test_an_ensemble_has_no_coefs_and_can_go_on_training():
    estimator = regressor().fit(X, Y)
    assert not hasattr(estimator, "coefs_")
    for _ in range(10):
        estimator.partial_fit(X, Y + 3)
    assert estimator.score(X, Y + 3) > 0.6


@pytest.mark.slow
def test_a_stream_may_start_with_one_row():
    estimator = plain(learning_rate_init=0.03, dropout=0).partial_fit(X[:1], Y[:1])
    for _ in range(8):
        estimator.partial_fit(X, Y)
    assert estimator.score(X, Y) > 0.7


@pytest.mark.slow
def test_sgd_learns_digits_as_scikit_learns_does():
    x, y = load_digits(return_X_y=True)
    estimator = MLPClassifier((100,), solver="sgd", n_members=1, random_state=0)
    assert estimator.fit(x[:1200], y[:1200]).score(x[1200:], y[1200:]) > 0.9
