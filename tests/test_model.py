import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jmlp
from jmlp import heads, layers
from tests.common import CLASSIFIER, DROPPING, KEY, LABELS, REGRESSOR, X, Y, start_python


def test_mlp_only_builds_a_model():
    short = jmlp.mlp(8, [64], heads.Mean(), activation=jnp.tanh, dropout=0.1)
    long = jmlp.Model(8, [layers.Dense(64, "tanh"), layers.Dropout(0.1)], heads.Mean())
    assert short == long == pickle.loads(pickle.dumps(long))
    assert hash(short) == hash(long)
    assert jax.tree.leaves(short) == [0.1]
    assert short != jmlp.mlp(8, [64], heads.Median(), activation="tanh", dropout=0.1)


def test_summary_counts_parameters():
    text = str(jmlp.mlp(784, [300, 100], heads.Categorical(10)))
    assert f"{785 * 300 + 301 * 100 + 101 * 10:,} parameters" in text
    assert "Dense(300, relu)" in text


def test_classes_with_equal_fields_do_not_share_compiled_code():
    def adder(amount):
        class Add(layers.Layer):
            width: int

            def apply(self, params, x, key):
                return x + amount

        return Add(1)

    apply = jax.jit(lambda layer: layer.apply({}, 0, None))
    assert [int(apply(adder(n))) for n in range(60)] == list(range(60))


def test_dropout_does_not_change_the_params():
    params = jmlp.init(KEY, DROPPING)
    chex.assert_trees_all_equal(params, jmlp.init(KEY, REGRESSOR))
    chex.assert_shape([params["layers"][0]["w"], params["head"]["w"].T], (None, 16))
    mask = jmlp.weight_mask(params)
    assert mask == {"layers": [{"w": True, "b": False}], "head": {"w": True, "b": False}}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: heads.Categorical(1), "classes must be at least 2"),
        (lambda: layers.Dense(0), "width must be at least 1"),
        (lambda: layers.Dense(2.5), "width must be an integer"),
        (lambda: layers.Dropout(1.0), r"dropout rate must be in \[0, 1\)"),
        (lambda: jmlp.mlp(3, [4], heads.Mean(), dropout=-0.1), "dropout rate"),
        (lambda: layers.Dense(4, "rleu"), "Unknown activation 'rleu'. Known: relu, abs"),
        (lambda: layers.Dense(4, init="he"), "Known: he_normal"),
        (lambda: heads.Quantile([0.9, 0.1]), "increasing"),
        (lambda: jmlp.mlp(3, [4], heads.Mean), "head must be a head"),
        (lambda: jmlp.mlp(3, 4, heads.Mean()), "list of widths"),
        (lambda: jmlp.init(42, REGRESSOR), r"jax.random.key\(42\)"),
        (lambda: jmlp.init(KEY, jmlp.mlp(10**6, [10**7], heads.Mean())), r"40,000\.\d GB"),
    ],
)
def test_bad_descriptions(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_old_and_new_keys_agree():
    chex.assert_trees_all_equal(
        jmlp.init(jax.random.PRNGKey(0), REGRESSOR), jmlp.init(KEY, REGRESSOR)
    )


@given(st.lists(st.integers(1, 6), max_size=3), st.sampled_from(["tanh", "relu", "sigmoid"]))
def test_gradients_match_backpropagation_by_hand(hidden, name):
    function, slope = {
        "tanh": (np.tanh, lambda a: 1 - a**2),
        "relu": (lambda z: np.maximum(z, 0), lambda a: a > 0),
        "sigmoid": (lambda z: 1 / (1 + np.exp(-z)), lambda a: a * (1 - a)),
    }[name]
    model = jmlp.mlp(3, hidden, heads.Categorical(3), activation=name)
    with jax.enable_x64(True):
        params = jax.device_get(jmlp.init(KEY, model))
        grads = jax.jit(jax.grad(jmlp.loss))(params, model, X, LABELS, l2=0.01)
    stack, outputs = [*params["layers"], params["head"]], [X.astype(float)]
    for layer in stack[:-1]:
        outputs.append(function(outputs[-1] @ layer["w"] + layer["b"]))
    scores = np.exp(outputs[-1] @ stack[-1]["w"] + stack[-1]["b"])
    delta = (scores / scores.sum(1, keepdims=True) - np.eye(3)[LABELS]) / len(X)
    found = [*grads["layers"], grads["head"]]
    for layer, a, grad in reversed(list(zip(stack, outputs, found, strict=True))):
        np.testing.assert_allclose(grad["w"], a.T @ delta + 0.02 * layer["w"], atol=1e-12)
        np.testing.assert_allclose(grad["b"], delta.sum(0), atol=1e-12)
        delta = delta @ layer["w"].T * slope(a)


def test_transformations_work_directly(x64):
    model = jmlp.mlp(3, [5], heads.Mean(), activation="tanh", dropout=0.5)
    params = jmlp.init(KEY, model)
    (w, b), v = map(params["layers"][0].get, "wb"), params["head"]["w"][:, 0]
    row = X[0].astype(float)
    a = np.tanh(row @ w + b)
    expected = jmlp.predict(params, model, X)
    np.testing.assert_allclose(jax.jit(jmlp.predict)(params, model, X), expected)
    np.testing.assert_allclose(jax.jit(lambda: jmlp.predict(params, model, X))(), expected)
    np.testing.assert_allclose(jax.vmap(jmlp.predict, (None, None, 0))(params, model, X), expected)
    for derivative in (jax.grad, jax.jacfwd):
        found = derivative(jmlp.predict, argnums=2)(params, model, row)
        np.testing.assert_allclose(found, w @ (v * (1 - a**2)))
    hessian = jax.hessian(jmlp.predict, argnums=2)(params, model, row)
    np.testing.assert_allclose(hessian, (w * v * -2 * a * (1 - a**2)) @ w.T)


def test_any_leading_axes():
    params = jmlp.init(KEY, CLASSIFIER)
    for rows in [(), (0,), (1,), (5,), (2, 3)]:
        x = np.ones((*rows, 3))
        chex.assert_shape(jmlp.predict(params, CLASSIFIER, x), rows)
        chex.assert_shape(jmlp.predict_proba(params, CLASSIFIER, x), (*rows, 3))


def test_params_of_another_model_are_named():
    with pytest.raises(ValueError, match=r"layers.0.b they have shape \(16,\).*\(8,\)"):
        jmlp.forward(jmlp.init(KEY, REGRESSOR), jmlp.mlp(3, [8], heads.Mean()), X)


def test_images_get_the_reshape():
    model = jmlp.mlp(784, [], heads.Mean())
    with pytest.raises(ValueError, match=r"x.reshape\(-1, 784\)"):
        jmlp.predict(jmlp.init(KEY, model), model, np.zeros((5, 28, 28)))


def test_a_nan_row_never_gets_a_class():
    x = np.array([[0, np.nan, 0], [1, 1, 1]])
    for model in CLASSIFIER, jmlp.mlp(3, [4], heads.Bernoulli(), activation="step"):
        labels = jmlp.predict(jmlp.init(KEY, model), model, x)
        assert labels[0] == -1 < labels[1]
    values = jmlp.predict(jmlp.init(KEY, REGRESSOR), REGRESSOR, x)
    assert np.isnan(values).tolist() == [True, False]


def test_large_integers_do_not_wrap():
    params, x = jmlp.init(KEY, REGRESSOR), np.full((1, 3), 1_700_000_000_000)
    for function in jmlp.predict, jmlp.forward:
        chex.assert_trees_all_equal(
            function(params, REGRESSOR, x), function(params, REGRESSOR, 1.0 * x)
        )


def test_weights_equal_repeated_rows():
    params, counts = jmlp.init(KEY, REGRESSOR), np.arange(256) % 3
    repeated = jmlp.loss(params, REGRESSOR, X.repeat(counts, 0), Y.repeat(counts))
    weighted = jmlp.loss(params, REGRESSOR, X, Y, sample_weight=counts)
    np.testing.assert_allclose(weighted, repeated, rtol=1e-5)
    assert np.isnan(jmlp.loss(params, REGRESSOR, X, Y, sample_weight=counts - 1))


def test_many_row_counts_compile_little(compilations):
    model = jmlp.mlp(3, [7], heads.Mean())
    params, x = jmlp.init(KEY, model), np.tile(X, (4, 1))
    whole = np.asarray(jmlp.predict(params, model, x))
    with compilations() as names:
        for rows in range(1, 1001):
            np.testing.assert_allclose(
                jmlp.predict(params, model, x[:rows]), whole[:rows], atol=1e-6
            )
    assert 1 <= len(names) <= 11


def test_chunks_of_a_memmap_equal_one_call(tmp_path, rng):
    model = jmlp.mlp(3, [1024], heads.Gaussian())
    params = jmlp.init(KEY, model)
    x = np.memmap(tmp_path / "x", np.float32, "w+", shape=(3001, 3))
    x[:] = rng.normal(size=x.shape)
    whole = jax.jit(jmlp.predict_interval)(params, model, np.array(x))
    chex.assert_trees_all_close(jmlp.predict_interval(params, model, x), whole, atol=1e-5)
    x[:] = 0
    assert len(np.unique(jmlp.sample(KEY, params, model, x))) > 2990  # each chunk draws afresh


def test_import_has_no_side_effects():
    code = """
import sys, jax, optax, chex
before = dict(jax.config.values)
import jmlp
assert dict(jax.config.values) == before
assert not {"matplotlib", "sklearn", "pandas", "tqdm"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 2)  # fails once a backend has started
"""
    assert start_python(code).wait() == 0
