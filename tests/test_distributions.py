import chex
import numpy as np
import pytest
from scipy import stats

import jmlp
from jmlp import heads
from tests.common import KEY, X


def softplus(raw):
    return np.logaddexp(0, raw)


def gamma(log_mean, raw):
    shape = (softplus(raw) + 0.01) ** -2
    return stats.gamma(shape, scale=np.exp(log_mean) / shape)


def student(mean, scale, freedom):
    return stats.t(2.01 + 4 * softplus(freedom), mean, softplus(scale) + 1e-3)


TRUTH = {
    heads.Poisson: lambda z: stats.poisson(np.exp(z)),
    heads.Gamma: gamma,
    heads.StudentT: student,
}


def constant(head, outputs):
    """A predictor whose raw outputs are these, for any row."""
    params = {"layers": [], "head": {"w": np.zeros((1, len(outputs))), "b": np.array(outputs)}}
    return params, jmlp.mlp(1, [], head)


@pytest.mark.parametrize(
    ("kind", "outputs"),
    [
        (heads.Poisson, [-2.0, 1.5]),
        (heads.Poisson, [4.0, 9.0]),
        (heads.Gamma, [0.5, -3.0, 1.0, -2.0]),
        (heads.StudentT, [0.5, -3.0, 1.0, -2.0, -4.0, 5.0]),
    ],
)
def test_two_targets_against_scipy(kind, outputs):
    predictor, row = constant(kind(2), outputs), np.zeros(1)
    truth = TRUTH[kind](*np.reshape(outputs, (-1, 2)))
    np.testing.assert_allclose(jmlp.predict(*predictor, row), truth.mean(), rtol=1e-5)
    np.testing.assert_allclose(jmlp.predict_variance(*predictor, row)[0], truth.var(), rtol=1e-4)
    found = jmlp.predict_interval(*predictor, row, 0.8)
    np.testing.assert_allclose(found, truth.interval(0.8), rtol=2e-4)
    y = truth.ppf([[0.02], [0.5], [0.95]])
    expected = (truth.logpmf if kind is heads.Poisson else truth.logpdf)(y).sum(axis=1)
    np.testing.assert_allclose(jmlp.log_prob(*predictor, np.zeros((3, 1)), y), expected, atol=2e-4)
    draws = np.asarray(jmlp.sample(KEY, *predictor, np.zeros((8000, 1))))
    chex.assert_shape(draws, (8000, 2))
    np.testing.assert_allclose((draws[:, None] <= y).mean(axis=0), truth.cdf(y), atol=0.02)
    assert np.isnan(jmlp.sample(KEY, *predictor, [np.nan])).all()
    assert np.isnan(jmlp.predict(*predictor, [np.nan])).all()
    assert np.isnan(jmlp.predict_interval(*predictor, [np.nan])).all()


def test_an_ensemble_of_counts_has_the_mixtures_quantiles():
    model = jmlp.ensemble(jmlp.mlp(1, [], heads.Poisson()), 2)
    params = {"layers": [], "head": {"w": np.zeros((2, 1, 1)), "b": np.log([[2.0], [20.0]])}}
    cdf = stats.poisson([2, 20]).cdf(np.arange(60)[:, None]).mean(axis=1)
    found = jmlp.predict_interval(params, model, [0.0], 0.8)
    np.testing.assert_array_equal(found, np.searchsorted(cdf, [0.1, 0.9]))


@pytest.mark.parametrize(
    ("head", "draw", "level"),
    [
        (heads.Poisson(), lambda rng, mean: rng.poisson(mean), 5.0),
        (heads.Poisson(), lambda rng, mean: rng.poisson(mean), 1e5),
        (heads.Gamma(), lambda rng, mean: rng.gamma(4, mean / 4), 1e-6),
        (heads.StudentT(), lambda rng, mean: mean + 20 * rng.standard_t(2.5, len(mean)), 100.0),
    ],
    ids=["few counts", "many counts", "gamma", "t"],
)
def test_a_default_fit_finds_the_mean_and_covers(head, draw, level, rng, tmp_path):
    x = rng.uniform(-1, 1, (4000, 1))
    mean, model = level * np.exp(x[:, 0]), jmlp.mlp(1, [16], head, activation="tanh")
    jmlp.save(tmp_path / "m", jmlp.fit(KEY, model, x, draw(rng, mean)).params, model)
    predictor, y = jmlp.load(tmp_path / "m"), draw(rng, mean)
    assert np.median(np.abs(jmlp.predict(*predictor, x) / mean - 1)) < 0.03
    low, high = jmlp.predict_interval(*predictor, x)
    assert 0.85 < np.mean((low <= y) & (y <= high)) < 0.96
    assert isinstance(head, heads.StudentT) or low.min() >= 0


@pytest.mark.parametrize(("head", "bad"), [(heads.Poisson(), -1), (heads.Gamma(), 0)])
def test_targets_outside_the_support_are_named(head, bad):
    with pytest.raises(ValueError, match=f"y is {bad} at row 2"):
        jmlp.fit(KEY, jmlp.mlp(3, [], head), X[:4], [1, 2, bad, 3])
