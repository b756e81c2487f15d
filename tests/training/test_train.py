"""`train` is `fit`'s run as a pure function."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jmlp
from jmlp import heads
from tests.common import CLASSIFIER, DROPPING, KEY, LABELS, REGRESSOR, X, Y

SMOOTH = jmlp.mlp(3, [6], heads.Mean(), activation="tanh")
ODD = np.column_stack([1e3 + X[:, 0], X[:, 1] > 2, np.where(np.arange(256) == 7, 1e6, X[:, 2])])


def parts(params, model, x, y, *, key):
    error = jmlp.predict(params, model, x, key=key) - y["value"]
    return jnp.mean(error**2), {"bias": jnp.mean(error)}


def level(params, row):
    return jmlp.predict(params, REGRESSOR, row) - params["extra"]


CASES = {
    "dropout and patience": (DROPPING, X, Y, {"validation": 0.2, "patience": 1, "epochs": 30}),
    "classes": (CLASSIFIER, X, LABELS, {"validation": 0.3, "batch_size": 50}),
    "odd columns and counts": (REGRESSOR, ODD, Y, {"sample_weight": np.arange(256) % 3}),
    "bagging": (jmlp.ensemble(DROPPING, 3), X, Y, {"validation": 0.2, "bagging": True}),
    "own loss": (
        DROPPING,
        X[:250],
        {"value": Y[:250]},
        {"loss": parts, "optimizer": optax.sgd(0.02), "validation": (X, {"value": Y})},
    ),
    "terms": (
        REGRESSOR,
        X[:20],
        Y[:20],
        {
            "terms": {"level": jmlp.Term(level, X, weight=0.5)},
            "params": jmlp.init(KEY, REGRESSOR, X, Y) | {"extra": 1.0},
            "freeze": ["layers.0.b"],
        },
    ),
    "trial runs": (
        jmlp.mlp(3, [4], heads.Gaussian(), activation="tanh"),
        X[:60],
        Y[:60] + X[60:120, 0],
        {"epochs": None},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_jitted_train_equals_fit(case):
    model, x, y, options = CASES[case]
    options = {"epochs": 5} | options
    expected = jmlp.fit(KEY, model, x, y, **options)
    found = jax.jit(functools.partial(jmlp.train, **options))(KEY, model, x, y)
    chex.assert_trees_all_close(found.params, expected.params, atol=3e-4, rtol=1e-5)
    assert found.history.keys() == expected.history.keys()
    for name, values in expected.history.items():
        ran, rest = np.split(np.asarray(found.history[name]), [values.shape[-1]], axis=-1)
        np.testing.assert_allclose(ran, values, rtol=1e-3, atol=1e-4)
        assert np.isnan(rest).all()
    for field in "best_epoch", "stopped", "l2", "validation_rows":
        np.testing.assert_array_equal(getattr(found, field), getattr(expected, field))


def test_the_scaling_of_a_large_table_is_that_of_fit_and_of_init(rng):
    model, x = jmlp.mlp(64, [], heads.Mean()), np.float32(rng.lognormal(size=(5000, 64)))
    for weight in rng.integers(3, size=5000), None:
        expected = jmlp.fit(KEY, model, x, x[:, 0], epochs=1, sample_weight=weight).params
        found = jmlp.train(KEY, model, x, x[:, 0], epochs=1, sample_weight=weight).params
        chex.assert_trees_all_close(found["scaling"], expected["scaling"], rtol=1e-5)
    for init in jmlp.init, jax.jit(jmlp.init):
        scaling = init(KEY, model, x, x[:, 0])["scaling"]
        chex.assert_trees_all_close(scaling, expected["scaling"], rtol=1e-5)


def test_vmap_fits_a_network_to_each_of_a_thousand_data_sets(rng):
    xs, slopes = rng.normal(size=(1000, 16, 1)), rng.normal(0, 100, 1000)
    model = jmlp.mlp(1, [], heads.Mean())
    results = jax.vmap(lambda x, y: jmlp.train(KEY, model, x, y, epochs=400))(
        xs, slopes[:, None] * xs[..., 0]
    )
    found = jax.vmap(jmlp.predict, (0, None, None))(results.params, model, np.ones(1))
    np.testing.assert_allclose(found, slopes, rtol=0.01)
    assert set(results.stopped) == {"epochs"}


@pytest.mark.parametrize("model", [SMOOTH, REGRESSOR], ids=["tanh", "relu"])
def test_gradients_through_a_run_match_finite_differences(model, x64, rng):
    @jax.jit
    def held_out_loss(point):
        options = {"l2": point[0], "learning_rate": point[1], "sample_weight": point[2:]}
        params = jmlp.train(KEY, model, X[:64], Y[:64], epochs=5, **options).params
        return jmlp.loss(params, model, X[64:], Y[64:])

    for weight in np.ones(64), rng.uniform(0.5, 2, 64):
        point = np.concatenate([[1e-2, 2e-2], weight])
        gradient = jax.jit(jax.grad(held_out_loss))(point)
        for direction in *np.eye(66)[:3], np.append([0, 0], rng.normal(size=64)):
            ahead, behind = (float(held_out_loss(point + h * direction)) for h in (1e-7, -1e-7))
            assert gradient @ direction == pytest.approx((ahead - behind) / 2e-7, rel=1e-4)


def test_own_code_beside_arrays_that_are_not_traced():
    options = {"optimizer": optax.sgd(0.05), "epochs": 2, "validation": 0.2}
    keys = jax.random.split(KEY)
    found = jax.vmap(lambda key: jmlp.train(key, REGRESSOR, X, Y, **options).history)(keys)
    expected = jmlp.fit(keys[1], REGRESSOR, X, Y, **options).history
    np.testing.assert_allclose(found["val_loss"][1], expected["val_loss"], rtol=1e-4)


def test_the_run_lowers_for_cuda_and_tpu():
    def run(x, y):
        return jmlp.train(KEY, DROPPING, x, y, epochs=3, validation=0.2, patience=1).params

    exported = jax.export.export(jax.jit(run), platforms=["cuda", "tpu"])(X, Y)
    assert exported.platforms == ("cuda", "tpu")
    assert "callback" not in exported.mlir_module()


def test_a_run_that_diverges_says_so():
    result = jmlp.train(KEY, REGRESSOR, X, Y, optimizer="sgd", learning_rate=5, epochs=100)
    assert result.stopped == "diverged"
    chex.assert_tree_all_finite(result.params)


@pytest.mark.parametrize(
    "call",
    [
        lambda: jax.jit(lambda x: jmlp.fit(KEY, REGRESSOR, x, Y))(X),
        lambda: jax.jit(lambda: jmlp.fit(KEY, REGRESSOR, X, Y))(),
        lambda: jax.vmap(lambda key: jmlp.fit(key, REGRESSOR, X, Y))(jax.random.split(KEY)),
        lambda: jax.grad(lambda l2: jmlp.fit(KEY, REGRESSOR, X, Y, l2=l2))(0.1),
        lambda: jax.jit(lambda x: jmlp.sweep(KEY, REGRESSOR, x, Y, {}))(X),
    ],
)
def test_fit_under_a_transformation_names_train(call):
    with pytest.raises(TypeError, match=r"jmlp\.train"):
        call()


def test_options_that_train_lacks_are_named():
    with pytest.raises(TypeError, match=r"checkpoint needs the host.*jmlp\.fit"):
        jmlp.train(KEY, REGRESSOR, X, Y, checkpoint="run")
    with pytest.raises(ValueError, match="Unknown option for train 'epoch'"):
        jmlp.train(KEY, REGRESSOR, X, Y, epoch=3)
    with pytest.raises(TypeError, match="epochs must be an integer"):
        jax.jit(lambda epochs: jmlp.train(KEY, REGRESSOR, X, Y, epochs=epochs))(3)
