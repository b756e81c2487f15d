"""`fit` minimizes the loss that was asked for, without bias, and reports that loss."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jmlp
from jmlp import heads, layers
from tests.common import KEY, REGRESSOR, X, Y, relative_error


def test_rare_large_rows_are_learned_and_counted(rng):
    x = rng.normal(size=(20_000, 3))
    rare = rng.random(20_000) < 0.008
    x[:, 0] = np.where(rare, rng.uniform(5e3, 2e4, 20_000), rng.uniform(10, 200, 20_000))
    y = rare | (x[:, 1] > 1.5)
    model = jmlp.mlp(3, [32, 32], heads.Bernoulli())
    result = jmlp.fit(KEY, model, x, y, validation=0.2)
    assert jmlp.predict(result.params, model, x[rare]).all()
    rows = result.validation_rows
    expected = float(jmlp.loss(result.params, model, x[rows], y[rows]))
    assert result.history["val_loss"][result.best_epoch] == pytest.approx(expected, rel=1e-4)


def test_rare_large_values_are_told_apart(rng):
    x = rng.uniform(10, 200, (20_000, 1))
    x[:160] = rng.uniform(5e3, 2e4, (160, 1))
    y = x[:, 0] > 1e4
    model = jmlp.mlp(1, [32, 32], heads.Bernoulli())
    params = jmlp.fit(KEY, model, x, y).params
    assert jmlp.predict(params, model, [[100], [6e3], [1.6e4]]).tolist() == [0, 0, 1]


def test_targets_that_follow_a_heavy_tail_are_fitted_along_it(rng):
    x = rng.lognormal(0, 2.5, (4000, 1))
    x[0] = 1e5
    model = jmlp.mlp(1, [16], heads.Mean())
    params = jmlp.fit(KEY, model, x, 2 * x[:, 0], epochs=100).params
    np.testing.assert_allclose(jmlp.predict(params, model, [[3e4], [2e5]]), [6e4, 4e5], rtol=0.02)


HEADS = [
    heads.Mean(),
    heads.Median(),
    heads.Quantile([0.1, 0.9]),
    heads.Gaussian(),
    heads.Mixture(2),
    heads.Bernoulli(),
    heads.Categorical(3),
]


@given(st.sampled_from(HEADS), st.integers(9, 700), st.booleans(), st.integers(0, 99))
def test_the_history_is_the_loss_on_those_rows(head, rows, weighted, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_cauchy((rows, 3)) ** [1, 2, 3]
    y = rng.integers(2, size=rows) if head.labels else rng.standard_t(2, rows)
    weight = rng.lognormal(size=rows) if weighted else None
    model = jmlp.mlp(3, [4], head)
    result = jmlp.fit(
        jax.random.key(seed), model, x, y, epochs=2, validation=0.3, sample_weight=weight
    )
    held = result.validation_rows
    expected = jmlp.loss(
        result.params, model, x[held], y[held], sample_weight=weight[held] if weighted else None
    )
    assert result.history["val_loss"][result.best_epoch] == pytest.approx(float(expected), rel=1e-4)


def test_the_training_loss_counts_every_row_in_full():
    x = X.copy()
    x[:2, 0] = 1e4
    result = jmlp.fit(KEY, REGRESSOR, x, Y, epochs=1, optimizer=optax.sgd(0.0))
    expected = float(jmlp.loss(result.params, REGRESSOR, x, Y))
    assert result.history["loss"][0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("head", [heads.Bernoulli(), heads.Mean()], ids=repr)
def test_rare_events_keep_their_rate(head, rng):
    x = rng.normal(size=(100_000, 5))
    y = np.arange(100_000) < (30 if head.labels else 300)
    model = jmlp.mlp(5, [64, 64], head)
    params = jmlp.fit(KEY, model, x, y).params
    answer = jmlp.predict_proba if head.labels else jmlp.predict
    found = float(np.mean(answer(params, model, x)))
    assert found == pytest.approx(y.mean(), rel=0.1 if head.labels else 0.025)


@pytest.mark.parametrize("head", [heads.Mean(), heads.Median(), heads.Gaussian()], ids=repr)
@pytest.mark.parametrize("value", [5000.0, 0.0])
def test_a_constant_target_is_predicted_everywhere(head, value):
    model = jmlp.mlp(3, [16], head)
    params = jmlp.fit(KEY, model, X[:3], np.full(3, value)).params
    np.testing.assert_allclose(jmlp.predict(params, model, X), value, rtol=1e-5, atol=1e-5)


def test_a_scaling_that_cannot_reach_the_targets_is_refused():
    params = jmlp.fit(KEY, REGRESSOR, X[:3], np.ones(3), epochs=1).params
    with pytest.raises(ValueError, match=r"scaling.*does not suit.*jmlp\.init"):
        jmlp.fit(KEY, REGRESSOR, X, Y, params=params)


class Rate(heads.Head):
    def loss(self, outputs, y):
        return jnp.exp(outputs[..., 0]) - y * outputs[..., 0]

    def predict(self, outputs):
        return jnp.exp(outputs[..., 0])


class LabelledRate(Rate):
    labels = True


@pytest.mark.parametrize("head", [Rate(), LabelledRate()], ids=repr)
def test_an_own_head_of_positive_predictions(head):
    model, y = jmlp.mlp(3, [16], head), 10 * np.exp(0.7 * X[:, 0])
    result = jmlp.fit(KEY, model, X, y, epochs=200, validation=0.25)
    assert len(result.validation_rows) == 64
    assert np.median(np.abs(jmlp.predict(result.params, model, X) / y - 1)) < 0.05


def test_an_own_head_of_any_real_prediction_has_scaled_targets():
    class Absolute(heads.Head):
        def loss(self, outputs, y):
            return jnp.abs(self.predict(outputs) - y)

        def predict(self, outputs):
            return outputs[..., 0]

    model, y = jmlp.mlp(3, [16], Absolute()), 1e4 + Y
    assert relative_error(jmlp.fit(KEY, model, X, y, epochs=800).params, model, X, y) < 0.15


def test_an_own_loss_in_tiny_units_trains():
    def squares(params, model, x, y, *, key):
        return jnp.mean((jmlp.predict(params, model, x) - y) ** 2)

    params = jmlp.fit(KEY, REGRESSOR, X, 1e-7 * Y, loss=squares, epochs=400).params
    assert relative_error(params, REGRESSOR, X, 1e-7 * Y) < 0.1


def test_category_codes_are_not_scaled():
    model = jmlp.Model(2, [layers.Embedding([4], 2), layers.Dense(16)], heads.Mean())
    x = np.column_stack([1e3 * X[:, 0], np.arange(256) % 4])
    y = X[:, 0] + (x[:, 1] == 2)
    assert relative_error(jmlp.fit(KEY, model, x, y, epochs=100).params, model, x, y) < 0.05


def test_ramp_edges_never_move():
    model = jmlp.Model(3, [layers.Residual([layers.Piecewise(2), layers.Dense(3)])], heads.Mean())
    params, optimizer = jmlp.init(KEY, model), optax.adamw(0.1, weight_decay=0.1)
    step = jax.jit(jmlp.make_step(model, optimizer))
    stepped = step(jmlp.init_state(KEY, params, optimizer), X, Y)[0].params
    fitted = jmlp.fit(KEY, model, X, Y, optimizer=optimizer, epochs=1).params
    ramps, dense = params["layers"][0]["layers"]
    for after in stepped, fitted:
        np.testing.assert_array_equal(after["layers"][0]["layers"][0]["edges"], ramps["edges"])
        assert not np.array_equal(after["layers"][0]["layers"][1]["w"], dense["w"])
