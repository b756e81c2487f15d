import chex
import jax
import numpy as np
import optax
import pytest

import jmlp
from jmlp import heads
from jmlp.training.optimizers import OPTIMIZERS
from tests.common import DROPPING, KEY, REGRESSOR, X, Y, relative_error

LINEAR = jmlp.mlp(3, [], heads.Mean())


def by_hand(name, rate, theta, gradient, steps):
    """The update rules as the manual states them. `theta` is (w, b)."""
    m, v = np.zeros(4), np.zeros(4)
    for t in range(1, steps + 1):
        g = gradient(theta)
        if name in ("sgd", "momentum", "nag"):
            m = 0.9 * m + g
            move = {"sgd": g, "momentum": m, "nag": g + 0.9 * m}[name]
        elif name == "adagrad":
            v = v + g**2
            move = g / np.sqrt(v + 1e-10)
        elif name == "rmsprop":
            v = 0.9 * v + 0.1 * g**2
            move = g / np.sqrt(v + 1e-8)
        elif name == "adadelta":
            v = 0.9 * v + 0.1 * g**2
            move = g * np.sqrt(m + 1e-6) / np.sqrt(v + 1e-6)
            m = 0.9 * m + 0.1 * move**2
        elif name == "adamax":
            m, v = 0.9 * m + 0.1 * g, np.maximum(0.999 * v, np.abs(g) + 1e-8)
            move = m / (1 - 0.9**t) / v
        else:
            m, v = 0.9 * m + 0.1 * g, 0.95 * v + 0.05 * g**2
            mean = m / (1 - 0.9**t)
            if name == "nadam":
                mean = 0.9 * m / (1 - 0.9 ** (t + 1)) + 0.1 * g / (1 - 0.9**t)
            move = mean / (np.sqrt(v / (1 - 0.95**t)) + 1e-8)
            if name == "adamw":
                move += 0.1 * theta * [1, 1, 1, 0]
        theta = theta - rate * move
    return theta


@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if OPTIMIZERS[name].rate])
def test_named_optimizer_follows_its_rule_and_descends_on_its_defaults(name, x64):
    design = np.column_stack([X, np.ones(256)])
    start = np.array([0.5, -1, 2, 0.7])
    params = {"layers": [], "head": {"w": start[:3, None], "b": start[3:]}}
    options = {"optimizer": name, "batch_size": 256, "params": params, "schedule": "constant"}

    def gradient(theta):
        return 2 * design.T @ (design @ theta - Y) / 256 + 0.02 * theta * [1, 1, 1, 0]

    head = jmlp.fit(KEY, LINEAR, X, Y, epochs=5, learning_rate=0.1, l2=0.01, **options).params[
        "head"
    ]
    np.testing.assert_allclose(
        np.append(head["w"], head["b"]), by_hand(name, 0.1, start, gradient, 5), rtol=1e-6
    )
    losses = jmlp.fit(KEY, LINEAR, X, Y, epochs=4000, **options).history["loss"]
    assert losses[-1] < losses[0] / 10


@pytest.mark.parametrize(("batch_size", "b2"), [(32, 1 - 1 / 80), (2, 0.999)])
def test_adam_remembers_ten_epochs_up_to_a_thousand_steps(batch_size, b2):
    options = {"epochs": 2, "batch_size": batch_size, "schedule": "constant"}
    named = jmlp.fit(KEY, LINEAR, X, Y, learning_rate=0.05, **options)
    plain = jmlp.fit(KEY, LINEAR, X, Y, optimizer=optax.adam(0.05, b2=b2), **options)
    chex.assert_trees_all_close(named.params, plain.params, atol=1e-5)


def test_lbfgs_reaches_the_least_squares_solution(x64):
    design = np.column_stack([X, np.ones(256)])
    params = jmlp.fit(KEY, LINEAR, X, Y, optimizer="lbfgs", epochs=30).params
    expected = design @ np.linalg.lstsq(design, Y)[0]
    np.testing.assert_allclose(jmlp.predict(params, LINEAR, X), expected, atol=1e-7)


@pytest.mark.parametrize("optimizer", ["lbfgs", optax.lbfgs()], ids=["named", "optax"])
def test_lbfgs_refuses_a_changing_objective(optimizer):
    with pytest.raises(ValueError, match="remove dropout"):
        jmlp.fit(KEY, DROPPING, X, Y, optimizer=optimizer)
    with pytest.raises(ValueError, match="leave out batch_size"):
        jmlp.fit(KEY, REGRESSOR, X, Y, optimizer=optimizer, batch_size=32)


@pytest.mark.parametrize("weight", [None, np.arange(256.0) % 7], ids=["plain", "weighted"])
def test_fit_without_shuffling_equals_a_plain_loop(weight):
    optimizer = optax.sgd(0.05, momentum=0.5)
    step = jax.jit(jmlp.make_step(DROPPING, optimizer, l2=1e-3))
    state = jmlp.init_state(KEY, jmlp.init(KEY, DROPPING), optimizer)
    for rows in [slice(0, 100), slice(100, 200), slice(200, 256)] * 3:
        state, _ = step(
            state, X[rows], Y[rows], sample_weight=None if weight is None else weight[rows]
        )
    result = jmlp.fit(
        KEY, DROPPING, X, Y, epochs=3, batch_size=100, optimizer=optimizer, l2=1e-3, shuffle=False,
        standardize=False, sample_weight=weight,
    )  # fmt: skip
    assert state.step == 9
    chex.assert_trees_all_close(result.params, state.params, atol=1e-6)


def test_dropout_masks_differ_by_step():
    optimizer = optax.sgd(0.0)
    step = jax.jit(jmlp.make_step(DROPPING, optimizer))
    state, first = step(jmlp.init_state(KEY, jmlp.init(KEY, DROPPING), optimizer), X, Y)
    assert step(state, X, Y)[1] != first


def test_a_batch_of_no_weight_makes_no_update():
    optimizer = optax.adamw(0.1)
    step = jax.jit(jmlp.make_step(REGRESSOR, optimizer, l2=0.1))
    before, _ = step(jmlp.init_state(KEY, jmlp.init(KEY, REGRESSOR), optimizer), X, Y, np.ones(256))
    after, value = step(before, X, Y, np.zeros(256))
    chex.assert_trees_all_equal(after[:2], before[:2])
    assert value == 0


def test_weights_count_even_in_batches_of_one():
    x, y = np.zeros((200, 3)), np.arange(200.0) % 2
    result = jmlp.fit(KEY, LINEAR, x, y, sample_weight=1 + 8 * y, batch_size=1, epochs=30)
    assert jmlp.predict(result.params, LINEAR, x[0]) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("mask_has_scaling", [False, True])
def test_the_optimizer_never_moves_the_scaling(mask_has_scaling):
    params = jmlp.fit(KEY, REGRESSOR, X, Y, epochs=50).params
    mask = jmlp.weight_mask(params if mask_has_scaling else jmlp.init(KEY, REGRESSOR))
    optimizer = optax.chain(optax.add_decayed_weights(0.1), optax.adamw(1e-3, mask=mask))
    state, _ = jax.jit(jmlp.make_step(REGRESSOR, optimizer))(
        jmlp.init_state(KEY, params, optimizer), X, Y
    )
    chex.assert_trees_all_equal(state.params["scaling"], params["scaling"])
    assert (
        0
        < abs(
            relative_error(state.params, REGRESSOR, X, Y) - relative_error(params, REGRESSOR, X, Y)
        )
        < 0.1
    )
    grads = jax.grad(jmlp.loss)(params, REGRESSOR, X, Y)
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(grads["scaling"]))


def test_the_cosine_schedule_and_a_callable():
    """The bias gets a gradient of 1 at every step, so SGD sums the rates."""

    def total(**options):
        result = jmlp.fit(
            KEY, LINEAR, X[:4], None, epochs=200, optimizer="sgd", loss=bias, **options
        )
        return -float(result.params["head"]["b"][0])

    def bias(params, model, x, y, *, key):
        return params["head"]["b"][0]

    assert total(learning_rate=0.01) == pytest.approx(0.01 * 200 / 2, rel=0.02)
    assert total(schedule=lambda step: 1e-4 * step) == pytest.approx(1e-4 * 199 * 100, rel=1e-4)


class Unbiased(heads.Mean):
    def initialize(self, key, inputs):
        return {"w": super().initialize(key, inputs)["w"]}

    def apply(self, params, x):
        return x @ params["w"]


def test_an_ensemble_of_a_head_with_no_bias_trains():
    model, optimizer = jmlp.ensemble(jmlp.mlp(3, [16], Unbiased()), 3), optax.adam(0.02)
    step = jmlp.make_step(model, optimizer)
    state = jmlp.init_state(KEY, jmlp.init(KEY, model), optimizer)
    state, values = jax.lax.scan(lambda state, _: step(state, X, Y), state, length=100)
    chex.assert_shape(state.step, (3,))
    assert values[-1] < values[0] / 10


def test_the_state_of_lbfgs_can_be_donated():
    optimizer = optax.lbfgs()
    step = jax.jit(jmlp.make_step(REGRESSOR, optimizer), donate_argnums=0)
    state, first = step(jmlp.init_state(KEY, jmlp.init(KEY, REGRESSOR), optimizer), X, Y)
    assert step(state, X, Y)[1] < first


def test_lookahead_is_refused():
    optimizer = optax.lookahead(optax.adam(1e-3), 5, 0.5)
    with pytest.raises(TypeError, match="lookahead"):
        jmlp.fit(KEY, REGRESSOR, X, Y, optimizer=optimizer, epochs=1)
    with pytest.raises(TypeError, match="lookahead"):
        jmlp.init_state(KEY, jmlp.init(KEY, REGRESSOR), optimizer)
