import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jmlp
from jmlp import diagnostics, heads, layers
from tests.common import KEY, LABELS, X, Y

SMOOTH = jmlp.mlp(3, [4], heads.Mean(), activation="tanh")


def test_trace_by_hand():
    params = jax.device_get(jmlp.init(KEY, SMOOTH))
    (hidden, head), loss = diagnostics.trace(params, SMOOTH, X, Y)
    z = X @ params["layers"][0]["w"] + params["layers"][0]["b"]
    residual = np.tanh(z) @ params["head"]["w"] - Y[:, None]
    delta = 2 * residual / 256 @ params["head"]["w"].T / np.cosh(z) ** 2
    found = hidden.pre_activations, hidden.activations, hidden.error_signals, hidden.gradients["w"]
    chex.assert_trees_all_close(found, (z, np.tanh(z), delta, X.T @ delta), atol=1e-5)
    np.testing.assert_allclose(head.error_signals, 2 * residual / 256, atol=1e-7)
    assert loss == pytest.approx(np.mean(residual**2), rel=1e-5)


def test_trace_is_the_real_pass_with_dropout_and_residual_blocks():
    model = jmlp.Model(
        3, [layers.Residual([layers.Dense(5), layers.Dropout(0.5)])], heads.Categorical(3)
    )
    params = jmlp.init(KEY, model)
    traced = diagnostics.trace(params, model, X, LABELS, key=KEY).layers
    grads = jax.grad(jmlp.loss)(params, model, X, LABELS, key=KEY)
    assert [layer.name for layer in traced] == [
        "0 Dense",
        "1 Dropout",
        "2 Residual",
        "3 Categorical",
    ]
    np.testing.assert_allclose(
        traced[-1].pre_activations, jmlp.forward(params, model, X, key=KEY), atol=1e-6
    )
    chex.assert_trees_all_close(
        [t.gradients for t in traced[2:]], [*grads["layers"], grads["head"]], atol=1e-6
    )
    assert diagnostics.trace(params, model, X).layers[0].gradients is None


def test_dead_and_saturated_units():
    model = jmlp.Model(
        3, [layers.Dense(4), layers.Dropout(0.1), layers.Dense(4, "sigmoid")], heads.Mean()
    )
    params = jmlp.init(KEY, model)
    params["layers"][0]["b"] = np.float32([-99, 0, 0, 0])
    params["layers"][1]["b"] = np.float32([-30, 30, 0, 0])
    assert diagnostics.unit_health(params, model, X) == {"0 Dense": (0.25, 0), "2 Dense": (0, 0.5)}


def test_per_example_gradients():
    params = jmlp.init(KEY, SMOOTH)
    each = diagnostics.per_example_gradients(params, SMOOTH, X, Y)
    chex.assert_tree_shape_prefix(each, (256,))
    np.testing.assert_allclose(
        each["head"]["b"][:, 0], 2 * (jmlp.predict(params, SMOOTH, X) - Y), atol=1e-5
    )


def test_jacobians_and_hessian_products_match_finite_differences(x64, rng):
    x = 50 * X[:5].astype(float)
    params = jmlp.fit(KEY, SMOOTH, 50 * X, 7 * Y, epochs=2).params
    measured = [
        (jmlp.predict(params, SMOOTH, x + h) - jmlp.predict(params, SMOOTH, x - h)) / 2e-4
        for h in 1e-4 * np.eye(3)
    ]
    np.testing.assert_allclose(
        diagnostics.input_jacobian(params, SMOOTH, x), np.transpose(measured), rtol=1e-6
    )

    flat, unravel = ravel_pytree(jmlp.init(KEY, SMOOTH))
    direction = rng.normal(size=flat.shape)
    ahead, behind = (
        ravel_pytree(jax.grad(jmlp.loss)(unravel(flat + h * direction), SMOOTH, X, Y))[0]
        for h in (1e-6, -1e-6)
    )
    product = diagnostics.hessian_vector_product(unravel(flat), SMOOTH, X, Y, unravel(direction))
    np.testing.assert_allclose(ravel_pytree(product)[0], (ahead - behind) / 2e-6, atol=1e-7)


def test_check_layer_catches_faults():
    class Leaky(layers.Layer):
        def apply(self, params, x, key):
            return x * jax.lax.stop_gradient(x)

    class Mixing(layers.Layer):
        def apply(self, params, x, key):
            return x - jnp.mean(x)

    with pytest.raises(ValueError, match="for its inputs is wrong"):
        diagnostics.check_layer(Leaky(), 3)
    with pytest.raises(ValueError, match="mixes rows"):
        diagnostics.check_layer(Mixing(), 3)


def test_check_layer_finds_a_layer_that_takes_only_matrices():
    class Normalized(layers.Layer):
        def apply(self, params, x, key):
            return x / jnp.linalg.norm(x, axis=1, keepdims=True)

    with pytest.raises(ValueError, match="axis=-1"):
        diagnostics.check_layer(Normalized(), features=3)
