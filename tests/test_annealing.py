import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jmlp
from tests.common import KEY

KEYS = jax.random.split(KEY, 20)


def rastrigin(point):
    z = jnp.concatenate([point["a"], point["b"][0][None]])
    return jnp.sum(z**2 + 10 - 10 * jnp.cos(2 * jnp.pi * z))


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_escapes_local_minima_at_any_scale(scale):
    start = {"a": np.array([4.0, -3.0]), "b": (3.0,)}
    best, history = jax.vmap(lambda key: jmlp.anneal(key, lambda p: scale * rastrigin(p), start))(
        KEYS
    )
    values = jax.vmap(rastrigin)(best)
    assert np.mean(values < 0.01) >= 0.9
    np.testing.assert_allclose(history["value"].min(axis=1) / scale, values, atol=1e-4)
    np.testing.assert_array_equal(history["best"], np.minimum.accumulate(history["best"], axis=1))


def test_at_a_fixed_temperature_it_samples_boltzmanns_distribution():
    """A quadratic energy in three dimensions averages 3T/2."""
    _, history = jmlp.anneal(
        KEY,
        lambda z: jnp.sum(z**2),
        np.ones(3),
        steps=200_000,
        temperature=0.4,
        cooling=jnp.ones_like,
    )
    assert history["value"].mean() == pytest.approx(0.6, rel=0.1)


def test_nan_is_never_accepted_and_scaling_stays():
    start = {"z": 2.0, "scaling": {"x": np.float32(5)}}
    best, history = jmlp.anneal(
        KEY, lambda p: jnp.sqrt(p["z"]) + p["scaling"]["x"], start, steps=2000
    )
    chex.assert_tree_all_finite(history)
    assert 0 <= best["z"] < 1e-3 and best["scaling"]["x"] == 5


def test_bad_input():
    with pytest.raises(ValueError, match="one number"):
        jmlp.anneal(KEY, lambda z: z, np.ones(2))
    with pytest.raises(ValueError, match="Known: geometric"):
        jmlp.anneal(KEY, jnp.sum, np.ones(2), cooling="fast")


def test_does_not_drift_away_on_the_plateaus_of_step_units():
    x, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    model = jmlp.mlp(2, [4], jmlp.heads.Mean(), activation="step")

    def objective(params):
        return jmlp.loss(params, model, x, y)

    found = [jmlp.anneal(key, objective, jmlp.init(key, model))[0] for key in KEYS]
    assert np.mean([objective(params) < 0.01 for params in found]) >= 0.75
