import os
import signal

import chex
import jax
import jax.extend.backend
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jmlp
from jmlp import heads
from jmlp.runtime import group
from jmlp.training import loop
from tests.common import (
    CLASSIFIER,
    DROPPING,
    KEY,
    LABELS,
    REGRESSOR,
    X,
    Y,
    assert_close_runs,
    assert_same_run,
    relative_error,
)

CONSTANT = jmlp.mlp(1, [], heads.Mean())
ZERO = {"layers": [], "head": {"w": np.zeros((1, 1)), "b": np.zeros(1)}}


def test_defaults_fit_a_small_table():
    errors = []
    for seed in range(3):
        result = jmlp.fit(jax.random.key(seed), REGRESSOR, X, Y)
        errors.append(relative_error(result.params, REGRESSOR, X, Y))
    assert np.mean(errors) < 0.05
    assert (result.stopped, result.best_epoch) == ("epochs", len(result.history["loss"]) - 1)
    assert list(result.history) == ["loss"]


def test_history_of_a_classifier():
    result = jmlp.fit(KEY, CLASSIFIER, X, LABELS, epochs=60, validation=0.25, l2=1e-4)
    assert list(result.history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    x, y = X[result.validation_rows], LABELS[result.validation_rows]
    best = {name: values[result.best_epoch] for name, values in result.history.items()}
    assert jmlp.loss(result.params, CLASSIFIER, x, y) == pytest.approx(best["val_loss"], rel=1e-5)
    right = jmlp.predict(result.params, CLASSIFIER, x) == y
    assert right.mean() == pytest.approx(best["val_accuracy"])
    assert best["accuracy"] > 0.9


def test_each_row_counts_once_and_padding_never():
    result = jmlp.fit(
        KEY,
        CONSTANT,
        np.zeros((3, 1)),
        [0, 0, 3],
        batch_size=2,
        epochs=8,
        optimizer=optax.sgd(0.0),
        params=ZERO,
    )
    np.testing.assert_array_equal(result.history["loss"], 3)


def scripted(params, model, x, y, *, key):
    """Training moves the bias up by one each epoch, and validation reads its loss from `y`."""
    bias = params["head"]["b"][0]
    return y[jnp.round(bias).astype(int) - 1] if key is None else -bias


@pytest.mark.parametrize(
    ("losses", "patience", "best", "epochs", "stopped"),
    [
        ([3, 1, 2, 2], None, 1, 4, "epochs"),
        ([-1, 3, 1, 2], None, 2, 4, "epochs"),  # -1 stands for NaN
        ([1, 2, 3, 0], 2, 0, 3, "patience"),
    ],
)
def test_the_best_epoch_is_restored(losses, patience, best, epochs, stopped):
    result = jmlp.fit(
        KEY, CONSTANT, np.zeros((4, 1)), np.zeros(4), epochs=4, optimizer="sgd", learning_rate=1,
        schedule="constant", params=ZERO, loss=with_nans, patience=patience,
        validation=(np.zeros((4, 1)), np.float32(losses)),
    )  # fmt: skip
    assert (result.best_epoch, len(result.history["loss"]), result.stopped) == (
        best,
        epochs,
        stopped,
    )
    assert result.params["head"]["b"] == best + 1


def with_nans(params, model, x, y, *, key):
    return scripted(params, model, x, jnp.where(y < 0, jnp.nan, y), key=key)


def test_target_loss_stops_at_the_first_epoch_that_reaches_it():
    result = jmlp.fit(KEY, REGRESSOR, X, Y, epochs=200, target_loss=0.1)
    assert result.stopped == "target_loss"
    assert result.history["loss"][-1] <= 0.1 < result.history["loss"][:-1].min()


def test_callback_sees_every_epoch_and_can_stop():
    seen = []

    def callback(result):
        seen.append(len(result.history["loss"]))
        return result.history["loss"][-1] < 0.2 if len(seen) > 2 else 17

    result = jmlp.fit(KEY, REGRESSOR, X, Y, epochs=100, callback=callback)
    assert result.stopped == "callback"
    assert seen == list(range(1, len(result.history["loss"]) + 1))
    assert result.history["loss"][-1] < 0.2 <= result.history["loss"][-2]


def test_the_same_key_gives_the_same_bits(tmp_path, capsys):
    def run(key=KEY, **options):
        return jmlp.fit(key, DROPPING, X, Y, epochs=20, validation=0.25, **options)

    plain = run()
    assert capsys.readouterr().err == ""
    assert_same_run(plain, run(callback=lambda _: None))
    assert_same_run(plain, run(checkpoint=tmp_path / "run", progress=True))
    assert "20/20 epochs" in capsys.readouterr().err
    assert not np.array_equal(plain.history["loss"], run(jax.random.key(1)).history["loss"])


@pytest.mark.parametrize("loss", [None, jmlp.loss], ids=["padded", "own loss"])
def test_epochs_in_pieces_equal_whole_ones(loss, monkeypatch, calls):
    options = {"epochs": 3, "batch_size": 20, "validation": 0.25, "loss": loss}
    whole = jmlp.fit(KEY, DROPPING, X, Y, **options)
    assert loop.train_batches not in dict(calls)
    monkeypatch.setattr(group, "TURN_FLOPS", 1.7e8 if loss else 1.7e7)
    assert_close_runs(whole, jmlp.fit(KEY, DROPPING, X, Y, **options))
    pieces = [arguments[-1] for function, arguments in calls if function is loop.train_batches]
    assert pieces == [4, 4, 2] * 3


def test_divergence_raises_with_the_last_finite_result():
    with pytest.raises(jmlp.Diverged, match=r"epoch \d+.*Lower the learning rate") as caught:
        jmlp.fit(KEY, REGRESSOR, X, Y, optimizer="sgd", learning_rate=5, epochs=100)
    result = caught.value.result
    chex.assert_tree_all_finite((result.params, result.history))
    assert result.stopped == "diverged"
    assert f"epoch {len(result.history['loss'])} " in str(caught.value)


def test_ctrl_c_carries_the_result():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

    def press(result):
        if len(result.history["loss"]) == 3:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as caught:
        jmlp.fit(KEY, REGRESSOR, X, Y, epochs=1000, callback=press)
    assert isinstance(caught.value, jmlp.Interrupted)
    result = caught.value.result
    assert (len(result.history["loss"]), result.stopped) == (3, "interrupted")


def test_given_params_keep_their_scaling_and_stay_usable():
    x, start = X + 3, jmlp.fit(KEY, REGRESSOR, X, Y, epochs=5).params
    copy = jax.tree.map(np.array, start)
    result = jmlp.fit(KEY, REGRESSOR, x, Y, epochs=2, params=start)
    chex.assert_trees_all_equal(result.params["scaling"], copy["scaling"])
    chex.assert_trees_all_equal((start, x), (copy, X + 3))
    assert not np.array_equal(result.params["head"]["w"], copy["head"]["w"])
    assert (
        "scaling"
        not in jmlp.fit(KEY, REGRESSOR, X, Y, epochs=1, params=jmlp.init(KEY, REGRESSOR)).params
    )


def test_an_own_loss_gets_each_real_row_once_and_no_key_for_validation():
    seen = {True: [], False: []}

    def loss(params, model, x, y, *, key):
        jax.debug.callback(lambda rows: seen[key is None].extend(rows.tolist()), y)
        return jnp.mean(jmlp.predict(params, model, x) ** 2)

    result = jmlp.fit(
        KEY, REGRESSOR, X[:50], np.arange(50), epochs=1, batch_size=16, loss=loss, validation=0.2
    )
    jax.effects_barrier()
    assert seen[True] == result.validation_rows.tolist()
    assert sorted(seen[True] + seen[False]) == list(range(50))
    assert seen[False] != sorted(seen[False])


def test_validation_rows_reach_neither_scaling_nor_gradient():
    def run(x, y):
        return jmlp.fit(KEY, DROPPING, x, y, epochs=1, validation=0.25)

    clean, x, y = run(X, Y), X.copy(), Y.copy()
    rows = clean.validation_rows
    x[rows], y[rows] = 1e3 * x[rows], 1e3
    chex.assert_trees_all_equal(run(x, y).params, clean.params)
    expected = jmlp.loss(clean.params, DROPPING, X[rows], Y[rows])
    np.testing.assert_allclose(clean.history["val_loss"], expected, rtol=1e-5)


def test_the_split_is_stratified_and_a_lone_row_trains():
    y = np.repeat([0, 1, 2], [200, 55, 1])
    for seed in range(5):
        rows = jmlp.fit(
            jax.random.key(seed), CLASSIFIER, X, y, epochs=1, validation=0.25
        ).validation_rows
        assert np.bincount(y[rows], minlength=3).tolist() == [50, 14, 0]
        assert np.diff(rows).max() < 40


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": 0}, r"learning_rate must be in \(0"),
        ({"learning_rate": optax.constant_schedule(1)}, "as schedule="),
        ({"optimizer": "adan"}, "Known: sgd, momentum"),
        ({"optimizer": optax.adam}, r"like optax.adam\(1e-3\)"),
        ({"optimizer": optax.adam(1e-3), "learning_rate": 0.1}, "exactly as given"),
        ({"schedule": "linear"}, "Known: cosine, constant"),
        ({"schedule": lambda _: 0.1, "learning_rate": 0.1}, "gives the rate itself"),
        ({"epochs": 0}, "epochs must be at least 1"),
        ({"batch_size": 0.5}, "batch_size must be an integer"),
        ({"l2": -1}, "l2 must be in"),
        ({"patience": 3}, "patience needs validation"),
        ({"validation": 1.0}, r"validation must be in \(0, 1\)"),
        ({"validation": (X[:, :2], Y)}, "x_val has shape"),
        ({"bagging": True}, "bagging needs an ensemble"),
        ({"loss": "mse"}, "loss must be a function"),
        ({"loss": jmlp.loss, "sample_weight": Y**2}, "cannot be used with your own loss"),
        ({"loss": lambda p, m, x, y, key: y}, "must return one number"),
        ({"params": {"layers": [], "head": {}}}, "at layers.0.b"),
        ({"standardize": "no"}, "standardize must be True or False"),
        ({"shuffle": "False"}, "shuffle must be True or False"),
        ({"progress": "no"}, "progress must be True or False"),
        ({"devices": 2}, r"jax.devices\(\)"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jmlp.fit(KEY, REGRESSOR, X, Y, **options)


@pytest.mark.parametrize(("function", "y"), [(jmlp.predict, Y[:, None]), (jmlp.forward, Y)])
def test_an_own_loss_that_broadcasts_its_targets_is_refused(function, y):
    def loss(params, model, x, y, *, key):
        return optax.losses.huber_loss(function(params, model, x) - y).mean()

    with pytest.raises(ValueError, match="compares each row with every target"):
        jmlp.fit(KEY, REGRESSOR, X, y, loss=loss, batch_size=16)


def test_an_own_loss_may_compare_all_pairs_of_rows():
    def ranking(params, model, x, y, *, key):
        scores = jmlp.predict(params, model, x)
        return jnp.mean(jax.nn.softplus(jnp.sign(y[:, None] - y) * (scores - scores[:, None])))

    params = jmlp.fit(KEY, REGRESSOR, X, Y, loss=ranking, epochs=30).params
    assert np.corrcoef(jmlp.predict(params, REGRESSOR, X), Y)[0, 1] > 0.9
