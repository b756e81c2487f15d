"""With no option set, `fit` neither memorizes noise nor gives up on exact functions."""

import chex
import jax
import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import jmlp
from jmlp import heads
from tests.common import KEY, relative_error


def test_intervals_cover_new_rows_of_a_small_table():
    x, y = load_diabetes(return_X_y=True)
    model, covered = jmlp.mlp(10, [64, 64], heads.Gaussian()), []
    for seed in range(4):
        train, test = np.split(np.random.default_rng(seed).permutation(442), [300])
        params = jmlp.fit(jax.random.key(seed), model, x[train], y[train]).params
        low, high = jmlp.predict_interval(params, model, x[test])
        covered.append(np.mean((low <= y[test]) & (y[test] <= high)))
    assert 0.85 < np.mean(covered) < 0.95


@pytest.mark.parametrize(
    ("head", "constant"),
    [
        (heads.Mean(), 1.0),
        (heads.Median(), np.sqrt(2 / np.pi)),
        (heads.Quantile([0.05, 0.95]), 0.1031),  # the normal density at those quantiles
        (heads.Gaussian(), 0.5 * np.log(2 * np.pi * np.e)),
        (heads.Mixture(2), 0.5 * np.log(2 * np.pi * np.e)),
        (heads.Bernoulli(), np.log(2)),
        (heads.Categorical(2), np.log(2)),
    ],
    ids=repr,
)
def test_noise_is_not_memorized(head, constant, rng):
    x, y = rng.normal(size=(5200, 8)), rng.normal(size=5200)
    y = y > 0 if head.labels else (y - y[:200].mean()) / y[:200].std()
    model = jmlp.mlp(8, [64], head)
    params = jmlp.fit(KEY, model, x[:200], y[:200]).params
    assert jmlp.loss(params, model, x[200:], y[200:]) < 1.07 * constant


def test_far_from_the_data_a_spread_does_not_vanish(rng):
    x = rng.uniform(0, 1, (600, 1))
    y, model = rng.normal(0, 1.1 - x[:, 0]), jmlp.mlp(1, [], heads.Gaussian())
    params = jmlp.fit(KEY, model, x, y).params
    start, end, far = np.sqrt(jmlp.predict_variance(params, model, [[0], [1], [50]])[0])
    assert start > 2 * end and far == pytest.approx(end, rel=0.02)
    assert "outputs" not in jmlp.fit(KEY, model, x, y, params=params, epochs=1).params["scaling"]


@pytest.mark.parametrize("head", [heads.Mean(), heads.Bernoulli()], ids=repr)
@pytest.mark.parametrize("repeats", [1, 25])
def test_xor_fits(head, repeats):
    x, y = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (repeats, 1)), np.tile([0, 1, 1, 0], repeats)
    model = jmlp.mlp(2, [16], head)
    np.testing.assert_allclose(
        jmlp.predict(jmlp.fit(KEY, model, x, y).params, model, x), y, 0, 0.01
    )


@pytest.mark.parametrize("rows", [30, 100, 1000])
def test_an_exact_function_fits(rows):
    x = np.linspace(-3, 3, rows)[:, None]
    y, model = np.sin(2 * x[:, 0]), jmlp.mlp(1, [64, 64], heads.Mean())
    assert relative_error(jmlp.fit(KEY, model, x, y).params, model, x, y) < 0.05


def test_rows_that_sum_up_many_observations_are_fitted(rng):
    chances, model = rng.uniform(0.1, 0.9, 12), jmlp.mlp(12, [16], heads.Mean())
    counts = np.round(1000 * np.c_[chances, 1 - chances].ravel())
    x, y = np.repeat(np.eye(12), 2, axis=0), np.tile([1, 0], 12)
    params = jmlp.fit(KEY, model, x, y, sample_weight=counts).params
    np.testing.assert_allclose(jmlp.predict(params, model, np.eye(12)), chances, atol=0.005)


def test_rows_of_no_weight_do_not_make_xor_look_like_noise(rng):
    x, y = (
        np.vstack([[[0, 0], [0, 1], [1, 0], [1, 1]], rng.random((36, 2))]),
        np.eye(40)[1:3].sum(0),
    )
    model, options = jmlp.mlp(2, [16], heads.Mean()), {"sample_weight": np.arange(40) < 4}
    for seed, run in enumerate([jmlp.fit, jmlp.fit, jmlp.fit, jmlp.train]):
        params = run(jax.random.key(seed), model, x, y, **options).params
        np.testing.assert_allclose(jmlp.predict(params, model, x[:4]), y[:4], atol=0.01)


def test_one_row_for_each_class_is_learned(rng):
    x, model = rng.normal(size=(26, 8)), jmlp.mlp(8, [32], heads.Categorical(26))
    params = jmlp.fit(KEY, model, x, np.arange(26)).params
    np.testing.assert_array_equal(jmlp.predict(params, model, x), np.arange(26))


def test_a_frozen_head_is_not_recalibrated(rng):
    x, model = rng.normal(size=(60, 2)), jmlp.mlp(2, [4], heads.Gaussian())
    start = jmlp.init(KEY, model, x, x[:, 0])
    params = jmlp.fit(KEY, model, x, x[:, 0], params=start, freeze=["head"]).params
    chex.assert_trees_all_equal(params["head"], start["head"])
