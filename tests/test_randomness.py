import math

import jax
import numpy as np
import pytest
from scipy import stats

from jmlp import initializers, layers, randomness
from jmlp.layers.base import run_all
from tests.common import KEY

SEED = np.array([0, 0], np.uint32)


def test_numpy_and_jax_derive_the_same_seeds():
    on_host = [randomness.branch(SEED, index) for index in range(2000)]
    on_device = jax.vmap(lambda index: randomness.branch(SEED, index))(np.arange(2000))
    np.testing.assert_array_equal(on_host, on_device)
    assert len(np.unique(on_host)) == 4000


def test_draws_are_uniform_and_uncorrelated():
    draw = jax.vmap(lambda i: randomness.uniform(randomness.subkey(KEY, i), (64, 128)))
    u = np.asarray(draw(np.arange(128)), float)
    assert stats.kstest(u.ravel(), "uniform").pvalue > 1e-3
    for axis in range(3):  # across steps, rows and units
        for lag in (1, 2, 16):
            assert (
                abs(np.corrcoef(u.ravel(), np.roll(u, lag, axis).ravel())[0, 1]) < 4 / u.size**0.5
            )
        counts = (u < 0.5).sum(axis)
        assert counts.var() == pytest.approx(u.shape[axis] / 4, rel=0.06)


def test_dropout_keeps_the_mean_and_differs_by_layer():
    ones = np.ones((500, 200), np.float32)
    once = np.asarray(run_all([layers.Dropout(0.2)], [], ones, KEY, None))
    twice = np.asarray(run_all([layers.Dropout(0.2)] * 2, [], ones, KEY, None))
    assert set(np.unique(once)) == {0, 1.25}
    assert once.mean() == pytest.approx(1, abs=0.01)
    assert np.mean(twice > 0) == pytest.approx(0.64, abs=0.01)
    np.testing.assert_array_equal(run_all([layers.Dropout(0.2)], [], ones, None, None), ones)


def orders(count, draws):
    def one(number, count):
        return randomness.permute(
            randomness.branch(SEED, number), np.arange(size, dtype="i"), count
        )

    size = count
    return np.asarray(jax.jit(jax.vmap(one, (0, None)))(np.arange(draws), count))


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_every_permutation_is_equally_likely(count):
    _, seen = np.unique(orders(count, 30_000), axis=0, return_counts=True)
    assert len(seen) == math.factorial(count)
    assert stats.chisquare(seen).pvalue > 1e-3


@pytest.mark.parametrize("count", [1000, 1024, 100_003])
def test_long_permutations_look_random(count):
    found = orders(count, 3_000_000 // count)
    assert (np.sort(found, axis=1) == np.arange(count)).all()
    assert np.mean((found == np.arange(count)).sum(axis=1)) == pytest.approx(
        1, abs=4 / len(found) ** 0.5
    )
    for lag in 1, 2, 32:  # rows that meet in a batch come from unrelated places
        gaps = (found[:, lag:] - found[:, :-lag]) % count
        assert stats.chisquare(np.bincount(gaps.ravel(), minlength=count)[1:]).pvalue > 1e-3


@pytest.mark.parametrize(
    ("family", "variance"), [("he", 2 / 100), ("xavier", 2 / 400), ("lecun", 1 / 100)]
)
def test_initializers_follow_their_distributions(family, variance):
    reach = np.sqrt(3 * variance)
    for name, truth in [
        ("normal", stats.norm(0, variance**0.5)),
        ("uniform", stats.uniform(-reach, 2 * reach)),
    ]:
        w = initializers.matrix(KEY, 100, 300, f"{family}_{name}")
        assert stats.kstest(np.ravel(w), truth.cdf).pvalue > 1e-3
