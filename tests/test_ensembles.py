import chex
import jax
import numpy as np
import optax
import pytest
from scipy import stats

import jmlp
from jmlp import heads
from tests.common import CLASSIFIER, DROPPING, KEY, REGRESSOR, X, Y, member

NORMAL = jmlp.mlp(3, [16], heads.Gaussian())


def test_members_are_initialized_one_by_one():
    w = np.asarray(
        jmlp.init(KEY, jmlp.ensemble(jmlp.mlp(100, [200], heads.Mean()), 8))["layers"][0]["w"]
    )
    chex.assert_shape(w, (8, 100, 200))
    np.testing.assert_allclose(w.var(axis=(1, 2)), 2 / 100, rtol=0.05)
    assert np.abs(np.corrcoef(w.reshape(8, -1)) - np.eye(8)).max() < 0.03


def test_probabilities_are_averaged_not_logits():
    ensemble = jmlp.ensemble(CLASSIFIER, 3)
    params = jmlp.init(KEY, ensemble)
    each = np.array([jmlp.predict_proba(member(params, i), CLASSIFIER, X) for i in range(3)])
    np.testing.assert_allclose(jmlp.predict_proba(params, ensemble, X), each.mean(0), atol=1e-6)
    np.testing.assert_array_equal(jmlp.predict(params, ensemble, X), each.mean(0).argmax(1))
    np.testing.assert_array_equal(jmlp.predict_members(params, ensemble, X), each.argmax(2))
    chex.assert_shape(jmlp.forward(params, ensemble, X), (3, 256, 3))


def test_loss_is_the_members_mean():
    ensemble = jmlp.ensemble(REGRESSOR, 3)
    params = jmlp.init(KEY, ensemble)
    each = [jmlp.loss(member(params, i), REGRESSOR, X, Y, l2=0.1) for i in range(3)]
    assert jmlp.loss(params, ensemble, X, Y, l2=0.1) == pytest.approx(np.mean(each), rel=1e-5)


def test_the_distribution_is_the_members_mixture():
    ensemble = jmlp.ensemble(NORMAL, 3)
    params = jmlp.init(KEY, ensemble)
    params["scaling"] = {
        "y": {"shift": np.float32([1e3, 1e3 + 3, 1e3 - 9]), "scale": np.float32([1, 2, 3])}
    }
    mean = np.array([jmlp.predict(member(params, i), NORMAL, X[0]) for i in range(3)], float)
    noise = np.array([jmlp.predict_variance(member(params, i), NORMAL, X[0])[0] for i in range(3)])
    parts = stats.norm(mean, np.sqrt(noise))

    def cdf(y):
        return parts.cdf(np.asarray(y)[..., None]).mean(-1)

    assert jmlp.log_prob(params, ensemble, X[0], 1001) == pytest.approx(
        np.log(parts.pdf(1001).mean()), abs=1e-3
    )
    np.testing.assert_allclose(
        cdf(jmlp.predict_interval(params, ensemble, X[0])), [0.05, 0.95], atol=1e-4
    )
    np.testing.assert_allclose(
        jmlp.predict_variance(params, ensemble, X[0]), [noise.mean(), mean.var()], rtol=1e-4
    )
    assert (
        stats.kstest(jmlp.sample(KEY, params, ensemble, np.tile(X[0], (3000, 1))), cdf).pvalue
        > 1e-3
    )


def test_dropout_differs_by_member():
    twins = jax.tree.map(lambda leaf: np.stack([leaf] * 2), jmlp.init(KEY, DROPPING))
    first, second = jmlp.forward(twins, jmlp.ensemble(DROPPING, 2), X, key=KEY)
    assert not np.allclose(first, second)


def test_one_members_nan_reaches_no_other_even_through_clipping():
    ensemble = jmlp.ensemble(REGRESSOR, 2)
    optimizer = optax.chain(optax.clip_by_global_norm(0.1), optax.sgd(0.1))
    params = jmlp.init(KEY, ensemble)
    params["head"]["b"] = np.float32([[np.nan], [0]])
    state, _ = jax.jit(jmlp.make_step(ensemble, optimizer))(
        jmlp.init_state(KEY, params, optimizer), X, Y
    )
    alone = jmlp.init_state(KEY, member(params, 1), optimizer)
    alone, _ = jax.jit(jmlp.make_step(REGRESSOR, optimizer))(alone, X, Y)
    chex.assert_trees_all_close(member(state.params, 1), alone.params, atol=1e-6)
