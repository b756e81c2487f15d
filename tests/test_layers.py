import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jmlp
from jmlp import diagnostics, heads, layers
from jmlp.activations import ACTIVATIONS
from tests.common import KEY, X, Y, relative_error

Z = np.array([-100, -2.0, -0.5, 0, 0.5, 2, 100], np.float32)
FORMULAS = {
    "relu": lambda z: np.maximum(z, 0),
    "abs": np.abs,
    "leaky_relu": lambda z: np.maximum(z, z / 100),
    "prelu": lambda z: np.maximum(z, z / 4),
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "hard_tanh": lambda z: np.clip(z, -1, 1),
    "softplus": lambda z: np.logaddexp(z, 0),
    "softmax": special.softmax,
    "step": lambda z: z > 0,
    "identity": lambda z: z,
    "gelu": lambda z: z * stats.norm.cdf(z),
    "gelu_exact": lambda z: z * stats.norm.cdf(z),
    "silu": lambda z: z * special.expit(z),
    "elu": lambda z: np.where(z > 0, z, np.expm1(np.minimum(z, 0))),
    "selu": lambda z: 1.050701 * np.where(z > 0, z, 1.673263 * np.expm1(z)),
    "sin": np.sin,
}
LAYERS = [
    layers.Dense(4, "prelu"),
    layers.Maxout(4, 3),
    layers.RBF(4),
    layers.LayerNorm(),
    layers.Residual([layers.Dense(5, "tanh"), layers.Dropout(0.1), layers.Dense(4, "gelu")]),
    layers.SmoothClip(),
    layers.FeatureScale(),
    layers.Nonlinearity("prelu"),
]


def run(layer, x, params=None):
    params = layer.initialize(KEY, x.shape[-1]) if params is None else params
    return jax.device_get(params), np.asarray(layer.run(params, jnp.asarray(x), None, None))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_has_its_formula_and_finite_slopes(name):
    params = {"slope": np.full(7, 0.25, np.float32)}
    activate = jax.jit(lambda z: layers.Dense(7, name).activate(params, z))
    np.testing.assert_allclose(activate(Z), FORMULAS[name](Z.astype(float)), atol=5e-4)
    chex.assert_tree_all_finite(jax.jit(jax.jacrev(activate))(Z))


def test_a_nonlinearity_takes_a_slope_only_where_it_has_one():
    np.testing.assert_allclose(
        run(layers.Nonlinearity("leaky_relu", 0.2), Z)[1], np.maximum(Z, Z / 5)
    )
    with pytest.raises(ValueError, match="take a slope, not 'tanh'"):
        layers.Nonlinearity("tanh", 0.2)


@pytest.mark.parametrize("name", ["relu", "abs", "leaky_relu", "prelu", "selu", "identity", "sin"])
def test_paired_initializer_keeps_the_signal(name, rng):
    x = rng.normal(size=(64, 256)).astype(np.float32)
    layer = layers.Dense(256, name)
    step = jax.jit(lambda x, key: layer.run(layer.initialize(key, 256), x, None, None))
    for key in jax.random.split(KEY, 10):
        x = step(x, key)
    assert 0.25 < np.sqrt(np.mean(np.square(x))) < 4


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: type(layer).__name__)
def test_gradients_match_finite_differences(layer):
    assert diagnostics.check_layer(layer, 3) < 1e-5


def test_hessians_work_through_every_layer(x64):
    model = jmlp.Model(3, LAYERS, heads.Mean())
    params, row = jmlp.init(KEY, model), X[0].astype(float)
    gradient = jax.jit(jax.grad(lambda row: jmlp.predict(params, model, row)))
    measured = [(gradient(row + h) - gradient(row - h)) / 2e-7 for h in 1e-7 * np.eye(3)]
    np.testing.assert_allclose(jax.jit(jax.jacfwd(gradient))(row), measured, rtol=1e-4, atol=1e-6)


def test_every_layer_trains():
    model = jmlp.Model(3, [layers.Residual(LAYERS), layers.Dense(16)], heads.Mean())
    result = jmlp.fit(KEY, model, X, Y, epochs=150)
    assert relative_error(result.params, model, X, Y) < 0.15
    assert not np.allclose(result.params["layers"][0]["layers"][0]["slope"], 0.25)


def test_maxout_by_hand_and_its_fan_in():
    params, out = run(layers.Maxout(50, 4), np.tile(X, 30))
    pieces = np.einsum("ni,ipw->npw", np.tile(X, 30), params["w"])
    np.testing.assert_allclose(out, pieces.max(axis=1), atol=1e-4)
    assert params["w"].var() == pytest.approx(1 / 90, rel=0.05)


@pytest.mark.parametrize("features", [1, 300])
def test_rbf_by_hand_and_alive_at_the_start(features, rng):
    x = rng.normal(size=(50, features)).astype(np.float32)
    params, out = run(layers.RBF(20), x)
    distance = np.sum((x[:, :, None] - params["centres"]) ** 2, axis=1)
    np.testing.assert_allclose(
        out, np.exp(-distance / 2 / np.exp(2 * params["log_radius"])), atol=1e-5
    )
    assert 0.05 < out.mean() < 0.9


def test_layer_norm_by_hand_and_at_zero_variance():
    params, out = run(layers.LayerNorm(1e-12), X)
    np.testing.assert_allclose(out, stats.zscore(X, axis=1), atol=1e-4)
    chex.assert_tree_all_finite(jax.jacrev(layers.LayerNorm().apply, 1)(params, jnp.ones(3), None))


@pytest.mark.parametrize("width", [3, 5])
def test_residual_by_hand(width):
    params, out = run(layers.Residual([layers.Dense(width)]), X)
    skip = X if width == 3 else X @ params["skip"]["w"]
    np.testing.assert_allclose(out, skip + np.maximum(X @ params["layers"][0]["w"], 0), atol=1e-5)


def test_embedding_looks_up_codes_and_flags_bad_ones():
    x = np.array([[9.0, 1, 2], [9, 2, 0], [9, 0.5, 0]], np.float32)
    params, out = run(layers.Embedding([2, 3], 2), x)
    np.testing.assert_array_equal(out[0], [9, *params["table"][1], *params["table"][4]])
    assert np.isnan(out[1:, 1:3]).all()


def test_piecewise_ramps_rise_between_the_quantiles():
    layer = layers.Piecewise(2, columns=2, height=1)
    edges = layer.edges_for(np.array([[0, 7, 9], [1, 7, 9], [2, 7, 9], [4, 7, 9], [6, 7, 9.0]]))
    np.testing.assert_array_equal(edges, [[0, 7], [2, 7], [6, 7]])
    _, out = run(layer, np.array([3, 8, 5], np.float32), {"edges": edges})
    np.testing.assert_allclose(out, [3, 8, 5, 0.5, 0, -0.25, 0])


def test_smooth_clip_is_bounded():
    _, out = run(layers.SmoothClip(3), np.array([4, -1e38, 0.01], np.float32))
    np.testing.assert_allclose(out, [2.4, -3, 0.01], rtol=1e-4)


def test_step_units_point_to_annealing():
    model = jmlp.Model(3, [layers.Residual([layers.Dense(3, "step")])], heads.Mean())
    with pytest.raises(ValueError, match=r"jmlp\.anneal"):
        jmlp.fit(KEY, model, X, Y)
