"""Each call computes what the user's functions compute now."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jmlp
from jmlp import diagnostics, heads, layers
from tests.common import KEY, REGRESSOR, X, Y

LINEAR = jmlp.mlp(3, [], heads.Mean())


def bias(result):
    return float(result.params["head"]["b"].mean())


@pytest.mark.parametrize("wrap", [float, np.float32, jnp.float32, lambda v: np.full(300, v)])
@pytest.mark.parametrize("model", [LINEAR, jmlp.ensemble(LINEAR, 2)], ids=["one", "ensemble"])
def test_a_loss_reads_its_captured_value_anew(model, wrap):
    captured = {}

    def loss(params, model, x, y, *, key):
        return jnp.mean((params["head"]["b"] - captured["target"]) ** 2)

    for target in 1, 5:
        captured["target"] = wrap(target)
        options = {"loss": loss, "epochs": 20, "optimizer": "sgd"}
        assert bias(jmlp.fit(KEY, model, X, None, **options)) == pytest.approx(target, rel=0.01)


def test_a_captured_array_changed_in_place_is_read_and_compiles_nothing(compilations):
    target = np.ones(300, np.float32)

    def loss(params, model, x, y, *, key):
        return jnp.mean((params["head"]["b"] - target) ** 2)

    jmlp.fit(KEY, LINEAR, X, None, loss=loss, epochs=20, optimizer="sgd")
    target[:] = 5
    with compilations() as names:
        result = jmlp.fit(KEY, LINEAR, X, None, loss=loss, epochs=20, optimizer="sgd")
    assert not names
    assert bias(result) == pytest.approx(5, rel=0.01)


def test_jitted_helpers_that_differ_only_in_their_arrays_are_told_apart():
    def towards(target):
        distance = jax.jit(lambda b: jnp.mean((b - target) ** 2))
        return lambda params, *_, key: distance(params["head"]["b"])

    for target in 1.0, 5.0:
        options = {"loss": towards(np.full(300, target)), "epochs": 20, "optimizer": "sgd"}
        assert bias(jmlp.fit(KEY, LINEAR, X, None, **options)) == pytest.approx(target, rel=0.01)


def test_a_schedule_reads_its_captured_value_anew():
    rates = []

    def schedule(step):
        return rates[-1]

    def slope_of_one(params, *_, key):
        return params["head"]["b"][0]

    for rate in 0.1, 0.5:
        rates.append(rate)
        options = {"loss": slope_of_one, "optimizer": "sgd", "schedule": schedule, "epochs": 1}
        assert bias(jmlp.fit(KEY, LINEAR, X[:4], None, **options)) == pytest.approx(-rate)


def test_an_activation_reads_its_captured_value_anew():
    gains = []
    model = jmlp.mlp(3, [4], heads.Mean(), activation=lambda z: gains[-1] * z)
    for gain in 0.0, 1.0:
        gains.append(gain)
        params = jmlp.fit(KEY, model, X, X[:, 0], epochs=50).params
        for found in (
            np.std(jmlp.predict(params, model, X)) / np.std(X[:, 0]),
            np.std(jmlp.forward(params, model, X)),
            jmlp.predict(params, model, np.eye(3)[0]) - jmlp.predict(params, model, np.zeros(3)),
            diagnostics.input_jacobian(params, model, X[0])[0],
        ):
            assert found == pytest.approx(gain, abs=0.01)


def test_an_initializer_and_an_objective_read_theirs_anew():
    values = []
    start = layers.Dense(2, init=lambda key, shape, dtype: jnp.full(shape, values[-1], dtype))
    model = jmlp.Model(3, [start], heads.Mean())

    def objective(point):
        return (point - values[-1]) ** 2

    for value in 1.0, 5.0:
        values.append(value)
        np.testing.assert_array_equal(jmlp.init(KEY, model)["layers"][0]["w"], value)
        assert jmlp.anneal(KEY, objective, 0.0, steps=2000)[0] == pytest.approx(value, abs=0.02)


def test_a_checkpoint_notices_a_change_in_a_large_captured_array(tmp_path):
    table = np.ones(1000, np.float32)

    def loss(params, model, x, y, *, key):
        return jnp.mean((jmlp.predict(params, model, x)[0] - table) ** 2)

    jmlp.fit(KEY, REGRESSOR, X, Y, loss=loss, epochs=1, checkpoint=tmp_path / "run")
    table[500] = 2
    with pytest.raises(ValueError, match="different loss"):
        jmlp.fit(KEY, REGRESSOR, X, Y, loss=loss, epochs=1, checkpoint=tmp_path / "run")


def test_lbfgs_refuses_a_loss_that_draws_from_its_key():
    def drawing(params, model, x, y, *, key):
        return jnp.mean(jmlp.predict(params, model, jax.random.normal(key, (8, 3))) ** 2)

    def passing_it_on(params, model, x, y, *, key):
        return jnp.mean((jmlp.predict(params, model, x, key=key) - y) ** 2)

    with pytest.raises(ValueError, match=r"same objective at every step.*key"):
        jmlp.fit(KEY, REGRESSOR, X, None, loss=drawing, optimizer="lbfgs", epochs=2)
    history = jmlp.fit(
        KEY, REGRESSOR, X, Y, loss=passing_it_on, optimizer="lbfgs", epochs=9
    ).history
    assert history["loss"][-1] < history["loss"][0] / 2
