"""The open objective: terms, logged parts, extra params and frozen ones."""

import collections

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jmlp
from jmlp import heads, layers
from tests.common import KEY, REGRESSOR, X, Y, assert_same_run

LINE = jmlp.mlp(3, [], heads.Mean())
START = jmlp.init(KEY, LINE) | {"extra": {"level": 0.0}}
A, B = np.linspace(0, 2, 301), np.linspace(4, 6, 7)


def offset(params, value):
    return params["extra"]["level"] - value


def two_terms(weight=3.0, a=A):
    return {"a": jmlp.Term(offset, a), "b": jmlp.Term(offset, B, weight=weight)}


def fit(x=None, y=None, model=LINE, **options):
    return jmlp.fit(KEY, model, x, y, **{"params": START, "terms": two_terms()} | options)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "lbfgs", "epochs": 10},
        {"learning_rate": 0.1},
        {"optimizer": "sgd", "batch_size": 5},
        {"optimizer": optax.sgd(optax.cosine_decay_schedule(0.05, 3000))},
    ],
    ids=["lbfgs", "adam", "small batches", "optax"],
)
def test_the_minimum_is_the_weighted_mean_of_the_terms(options):
    result = fit(**options)
    assert result.params["extra"]["level"] == pytest.approx((1 + 3 * 5) / 4, abs=0.01)
    last = {name: values[-1] for name, values in result.history.items()}
    assert list(last) == ["loss", "a", "b"]
    assert last["a"] == pytest.approx(np.mean((A - 4) ** 2), rel=0.01)
    assert last["b"] == pytest.approx(np.mean((B - 4) ** 2), rel=0.02)
    assert last["loss"] == pytest.approx(last["a"] + 3 * last["b"])


def test_data_and_terms_add_up_and_validation_is_of_the_data():
    def several(params, row, value):
        return jmlp.predict(params, LINE, row) - value, row[:2]

    terms = {"several": jmlp.Term(several, X[:9], Y[:9], weight=2)}
    result = fit(X, Y, terms=terms, optimizer=optax.sgd(0.0), epochs=1, validation=0.25)
    held = result.validation_rows
    kept = np.delete(np.arange(256), held)
    squares = np.append(jmlp.predict(START, LINE, X[:9]) - Y[:9], X[:9, :2]) ** 2
    data, val = (jmlp.loss(START, LINE, X[rows], Y[rows]) for rows in (kept, held))
    expected = {"data": data, "several": squares.mean(), "loss": data + 2 * squares.mean()}
    expected |= {"val_loss": val, "val_data": val}
    chex.assert_trees_all_close({n: v[0] for n, v in result.history.items()}, expected, rtol=1e-5)


def test_without_data_the_longest_term_is_split():
    result = fit(optimizer="lbfgs", epochs=1, validation=0.2)
    level, held = float(result.params["extra"]["level"]), result.validation_rows
    assert len(held) == 61
    expected = np.mean((A[held] - level) ** 2) + 3 * np.mean((B - level) ** 2)
    assert result.history["val_loss"][0] == pytest.approx(expected, rel=1e-5)
    assert result.history["a"][0] == pytest.approx(np.mean(np.delete(A, held) ** 2), rel=1e-5)


def test_new_points_and_weights_compile_nothing(compilations):
    fit(epochs=2)
    with compilations() as names:
        result = fit(epochs=300, learning_rate=0.1, terms=two_terms(1.0, A[:280] * 0 + 3))
    assert not names
    assert result.params["extra"]["level"] == pytest.approx(4, abs=0.01)


def test_an_ensemble_with_a_checkpoint_and_a_file(tmp_path):
    model = jmlp.ensemble(LINE, 3)
    params = jmlp.init(KEY, model) | {"extra": {"level": 0.0, "others": [np.ones(2), (None,)]}}
    options = {"model": model, "params": params, "epochs": 100, "learning_rate": 0.1}

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(jmlp.Interrupted):
        fit(checkpoint=tmp_path / "run", callback=interrupt, **options)
    result = fit(checkpoint=tmp_path / "run", **options)
    assert_same_run(result, fit(**options))
    np.testing.assert_allclose(result.params["extra"]["level"], [4] * 3, atol=0.01)
    jmlp.save(tmp_path / "model", result.params, model)
    for name in "run", "model":
        chex.assert_trees_all_equal(jmlp.load(tmp_path / name)[0], result.params)
    chex.assert_shape(jmlp.predict(params, model, X), (256,))
    for terms, cause in (two_terms(2.0), "set of options"), (two_terms(a=A + 1), "data"):
        with pytest.raises(ValueError, match=f"different {cause}"):
            fit(checkpoint=tmp_path / "run", terms=terms, **options)


def test_a_sweep_over_terms():
    options = {"params": START, "terms": two_terms(), "epochs": 50, "folds": 2}
    study = jmlp.sweep(KEY, LINE, None, None, {"learning_rate": [1e-4, 0.2]}, **options)
    assert study.best == {"learning_rate": 0.2}
    least = np.mean((A - 4) ** 2) + 3 * np.mean((B - 4) ** 2)
    assert study.ranking[0]["score"] == pytest.approx(least, rel=0.01)


def test_a_pytree_of_targets_and_logged_parts():
    def loss(params, model, x, y, *, key):
        assert y["more"][1].dtype == jnp.int32
        value = jnp.mean((jmlp.predict(params, model, x) - y["value"]) ** 2)
        return value, {"first": jnp.mean(x[:, 0] - y["more"][0]), "number": y["more"][1].mean()}

    y = {"value": list(Y[:250]), "more": (X[:250, 0], np.arange(250))}
    result = jmlp.fit(KEY, REGRESSOR, X[:250], y, loss=loss, epochs=200, validation=0.2)
    assert list(result.history) == [
        p + n for p in ("", "val_") for n in ("loss", "first", "number")
    ]
    np.testing.assert_array_equal(result.history["first"], 0)
    np.testing.assert_allclose(result.history["val_number"], result.validation_rows.mean())
    assert result.history["val_loss"][-1] < result.history["val_loss"][0] / 3


def test_extra_params_escape_the_penalty():
    params = jmlp.init(KEY, LINE) | {"extra": {"w": np.ones((2, 2))}}
    result = jmlp.fit(KEY, LINE, X, Y, params=params, l2=1.0, optimizer="adamw", epochs=2)
    np.testing.assert_array_equal(result.params["extra"]["w"], 1)


@pytest.mark.parametrize("optimizer", ["adamw", "lbfgs", optax.adamw(0.1)])
def test_frozen_params_keep_their_bits(optimizer):
    model = jmlp.mlp(3, [2] * 11, heads.Mean(), activation="tanh")
    start = jmlp.init(KEY, model) | {"extra": {"level": 0.5}}
    freeze = ["layers.1", "head.b", "extra.level"]
    options = {"params": start, "freeze": freeze, "optimizer": optimizer, "epochs": 2, "l2": 0.1}
    params = fit(X, Y, model, **options).params
    same = jax.tree.map(np.array_equal, params, start)
    assert [all(layer.values()) for layer in same["layers"]] == [i == 1 for i in range(11)]
    assert same["head"] == {"w": False, "b": True} and same["extra"]["level"]


def test_partition_sets_apart_what_never_learns():
    model = jmlp.Model(3, [layers.Piecewise(2), layers.Dense(4)], heads.Mean())
    params = jmlp.init(KEY, model, X, Y) | {"extra": jnp.ones(())}
    learned, fixed = jmlp.partition(params, model)
    assert sum(leaf.size for leaf in jax.tree.leaves(learned)) == 10 * 4 + 5 + 1
    assert learned["layers"][0]["edges"] is None and fixed["head"]["w"] is None
    chex.assert_trees_all_equal(jmlp.combine(learned, fixed), params)
    grads = jax.grad(lambda own: jmlp.loss(jmlp.combine(own, fixed), model, X, Y))(learned)
    chex.assert_trees_all_equal_structs(grads, learned)


def test_hidden_is_what_the_head_sees():
    params = jmlp.init(KEY, REGRESSOR, X, Y)
    standard = (X - X.mean(axis=0)) / X.std(axis=0)
    expected = np.maximum(standard @ params["layers"][0]["w"], 0)
    np.testing.assert_allclose(jmlp.hidden(params, REGRESSOR, X), expected, atol=1e-5)
    many = jmlp.ensemble(REGRESSOR, 2)
    chex.assert_shape(jmlp.hidden(jmlp.init(KEY, many, X), many, X), (2, 256, 16))


def uses_the_ensemble(params, row):
    return jmlp.predict(params, jmlp.ensemble(LINE, 2), row)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(terms=[jmlp.Term(offset, A)]), "terms must be a dict"),
        (lambda: fit(terms={"loss": jmlp.Term(offset, A)}), "cannot be named 'loss'"),
        (lambda: fit(terms=None), "x is None, which needs terms"),
        (lambda: fit(None, Y), "y is given, but x is None"),
        (lambda: jmlp.Term(A, offset), "starts with a function"),
        (lambda: jmlp.Term(offset), "needs an array of rows"),
        (lambda: jmlp.Term(offset, A, weight=-1), "weight must be in"),
        (lambda: fit(terms={"a": jmlp.Term(offset, A, B)}), r"arrays\[1\] has shape \(7,\).*301"),
        (lambda: fit(terms={"a": jmlp.Term(offset, 1.0)}), "needs one or more rows"),
        (lambda: fit(terms=two_terms(a=A * np.nan)), r"terms\['a'\].arrays\[0\] is nan at row 0"),
        (lambda: fit(terms={"a": jmlp.Term(offset, A, A)}), r"terms\['a'\] is called as.*ONE row"),
        (lambda: fit(params=None), r'params=jmlp.init\(key, model\) \| {"extra"'),
        (lambda: fit(terms={"a": jmlp.Term(lambda *_: None, A)}), "returned nothing"),
        (lambda: fit(terms={"a": jmlp.Term(uses_the_ensemble, X)}), r"Pass model\.member"),
        (lambda: fit(freeze=["extra.levl"]), r"'extra.levl'.*extra\.level"),
        (lambda: fit(freeze="head"), "must be a list of names"),
        (lambda: fit(freeze=["head", "extra"]), "nothing to learn"),
        (lambda: fit(X, {"a": Y}), "only a loss of your own"),
        (lambda: fit(X, {"a": Y[1:]}, loss=jmlp.loss), r"y\['a'\] has shape \(255,\)"),
        (lambda: fit(X, Y, loss=lambda *_, key: (0.0, {"a": 1.0})), "both log 'a'"),
        (lambda: fit(X, Y, loss=lambda *_, key: (0.0, {"c": Y})), "part 'c' must"),
        (lambda: fit(X, Y, loss=lambda *_, key: (0.0, 1.0)), "or a pair"),
        (lambda: jmlp.init(KEY, LINE, y=Y), "y without x"),
    ],
)
def test_a_mistake_names_the_argument_and_the_remedy(call, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        call()


def test_extra_params_that_no_file_can_hold_are_refused(tmp_path):
    extra = collections.namedtuple("Constants", "level")(1.0)
    with pytest.raises(ValueError, match="Cannot save the Constants"):
        jmlp.save(tmp_path / "model", START | {"extra": extra}, LINE)


def test_a_term_that_is_undefined_at_a_point_is_named_with_its_row():
    term = jmlp.Term(lambda params, x: params["head"]["b"] + 1 / x, [1.0, 2.0, 0.0])
    with pytest.raises(jmlp.Diverged, match=r"terms\['pole'\] is not finite at row 2"):
        jmlp.fit(KEY, REGRESSOR, None, None, terms={"pole": term}, epochs=1)
