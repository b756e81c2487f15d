"""Sample weights for each target, and targets that are missing."""

import chex
import jax
import numpy as np
import pytest
from scipy import stats

import jmlp
from jmlp import heads
from tests.common import KEY, REGRESSOR, X, Y, relative_error

BOTH = np.column_stack([Y, 1e3 + 50 * X[:, 2]])
KNOWN = np.column_stack([np.arange(256) % 3 > 0, np.arange(256) % 4 > 0])
HOLED = np.where(KNOWN, BOTH, np.nan)


@pytest.mark.parametrize(
    ("head", "each"),
    [
        (heads.Mean(2), lambda o, y: (o - y) ** 2),
        (heads.Median(2), lambda o, y: np.abs(o - y)),
        (heads.Quantile([0.5], 2), lambda o, y: np.abs(o - y) / 2),
        (heads.Bernoulli(2), lambda o, y: 2 * (np.logaddexp(0, o) - y * o)),
        (heads.Poisson(2), lambda o, y: -2 * stats.poisson.logpmf(y, np.exp(o))),
    ],
)
def test_the_loss_is_the_weighted_mean_over_targets(head, each, rng):
    model, y = jmlp.mlp(3, [4], head), rng.integers(2, size=(256, 2))
    params, weight = jmlp.init(KEY, model), rng.uniform(size=(256, 2)) * KNOWN
    expected = np.average(each(np.asarray(jmlp.forward(params, model, X)), y), weights=weight)
    found, grads = jax.value_and_grad(jmlp.loss)(
        params, model, X, np.where(KNOWN, y, np.nan), sample_weight=weight
    )
    assert found == pytest.approx(expected, rel=1e-5)
    chex.assert_tree_all_finite(grads)


def test_a_mixture_leaves_out_a_missing_target():
    model = jmlp.mlp(3, [4], heads.Mixture(2, 2))
    params = jmlp.init(KEY, model)
    log_weights, mean, scale = model.head.parts(jmlp.forward(params, model, X[0]))
    density = np.exp(log_weights) @ stats.norm.pdf(0.3, mean[:, 0], scale[:, 0])
    found = jmlp.loss(params, model, X[:1], [[0.3, np.nan]], sample_weight=[[1, 0]])
    assert found == pytest.approx(-2 * np.log(density), rel=1e-5)


@pytest.mark.parametrize("options", [{}, {"optimizer": "lm"}, {"validation": 0.2}], ids=str)
def test_missing_targets_are_learned_from_the_other_rows(options):
    model = jmlp.mlp(3, [16], heads.Mean(2), activation="silu")
    params = jmlp.fit(KEY, model, X, HOLED, sample_weight=KNOWN, **options).params
    errors = np.asarray(jmlp.predict(params, model, X)) - BOTH
    assert (errors.std(axis=0) < 0.1 * BOTH.std(axis=0)).all()
    np.testing.assert_allclose(params["scaling"]["y"]["scale"], np.nanstd(HOLED, axis=0), rtol=0.06)


def test_train_equals_fit_with_missing_targets():
    model, options = jmlp.mlp(3, [4], heads.Gaussian(2)), {"sample_weight": KNOWN, "epochs": 3}
    found = jax.jit(lambda y: jmlp.train(KEY, model, X, y, **options).params)(HOLED)
    expected = jmlp.fit(KEY, model, X, HOLED, **options).params
    chex.assert_trees_all_close(found, expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("run", [jmlp.fit, jmlp.train])
def test_validation_rows_take_weights(run):
    weight = np.arange(56) % 3
    result = run(KEY, REGRESSOR, X[:200], Y[:200], epochs=3, validation=(X[200:], Y[200:], weight))
    errors = (jmlp.predict(result.params, REGRESSOR, X[200:]) - Y[200:]) / Y[:200].std()
    expected = np.average(errors**2, weights=weight)
    assert result.history["val_loss"][result.best_epoch] == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ValueError, match="cannot be used with your own loss"):
        run(KEY, REGRESSOR, X, Y, loss=jmlp.loss, validation=(X[200:], Y[200:], weight))


def test_a_row_of_no_weight_may_lack_its_target():
    model = jmlp.mlp(3, [16], heads.Mean(), activation="silu")
    params = jmlp.fit(KEY, model, X, HOLED[:, 0], sample_weight=KNOWN[:, 0], epochs=200).params
    assert relative_error(params, model, X, Y) < 0.1


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (np.ones((256, 2)), "y is nan at row 0, column 0"),
        (np.ones((256, 3)), r"one number a row.*or one a target, \(256, 2\)"),
        (KNOWN * [1, 0], "zero for every row of target 1"),
    ],
)
def test_bad_weights(weight, message):
    with pytest.raises(ValueError, match=message):
        jmlp.fit(KEY, jmlp.mlp(3, [], heads.Mean(2)), X, HOLED, sample_weight=weight)
