"""Exported graphs against jmlp itself, run by ONNX Runtime."""

import json
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator
from scipy import special

import jmlp
from jmlp import activations, convert, heads, layers
from jmlp.convert import primitives
from jmlp.model import param_shapes
from tests.common import KEY, REGRESSOR, X, Y, start_python

LAYERS = [
    layers.Piecewise(2, columns=2),
    layers.SmoothClip(),
    layers.FeatureScale(0.5),
    layers.Fourier(4),
    layers.Sine(4, 2.0),
    layers.RBF(3),
    layers.Maxout(3),
    layers.Residual([layers.Dense(5), layers.Dropout(0.5)]),
    layers.Bypass([layers.Dense(3, "tanh")]),
    layers.LayerNorm(0.1),
    layers.Nonlinearity("leaky_relu", 0.3),
]
# ONNX Runtime has no Erf in float64.
DENSE = [layers.Dense(4, name) for name in activations.ACTIVATIONS if name != "gelu_exact"]
HEADS = [
    heads.Mean(),
    heads.Median(2),
    heads.Quantile([0.1, 0.5, 0.9], 2),
    heads.Gaussian(),
    heads.Mixture(2, 2),
    heads.StudentT(2),
    heads.Poisson(),
    heads.Gamma(2),
    heads.Bernoulli(2),
    heads.Categorical(3),
]


def run(graph, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph.SerializeToString(), options).run(None, {"x": x})


def random_params(model, rng, dtype=np.float32):
    """No bias is 0 and no gain is 1, and the last input but one is compressed."""
    params = jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape), param_shapes(model))
    sides = {"x": (model.features,)} | ({} if model.head.labels else {"y": model.head.target_shape})
    params["scaling"] = {}
    for side, shape in sides.items():
        shift, scale = rng.uniform(0.5, 2, (2, *model.member_axes, *shape))
        params["scaling"][side] = {"shift": shift, "scale": scale}
    inputs = params["scaling"]["x"]
    inputs["limit"] = np.zeros_like(inputs["scale"])
    inputs["limit"][..., -2] = 0.5
    if model.member.codes:
        inputs["shift"][..., -1], inputs["scale"][..., -1] = 0, 1
    return jax.tree.map(lambda leaf: np.asarray(leaf, dtype), params)


def assert_agrees(params, model, x, tolerance=1e-5):
    graph = convert.to_onnx(params, model)
    functions = [jmlp.predict, jmlp.predict_proba][: 1 + model.head.labels]
    expected = [np.asarray(function(params, model, x)) for function in functions]
    for rows in len(x), 1, 0:
        found, wanted = run(graph, x[:rows]), [each[:rows] for each in expected]
        chex.assert_trees_all_equal_shapes_and_dtypes(found, wanted)
        chex.assert_trees_all_close(found, wanted, rtol=tolerance, atol=tolerance)
    return expected[0]


@given(
    hidden=st.lists(st.sampled_from(LAYERS) | st.sampled_from(DENSE), max_size=3),
    head=st.sampled_from(HEADS),
    members=st.sampled_from([None, 1, 3]),
    dtype=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 2**32 - 1),
)
def test_random_models_agree(hidden, head, members, dtype, seed):
    rng, model = np.random.default_rng(seed), jmlp.Model(3, [layers.Dense(4), *hidden], head)
    model = jmlp.ensemble(model, members) if members else model
    with jax.enable_x64(dtype == np.float64):
        assert_agrees(random_params(model, rng, dtype), model, X[:16].astype(dtype))


@pytest.mark.parametrize(("members", "dtype"), [(None, np.float32), (2, np.float64)])
def test_every_layer_and_activation_agrees(members, dtype, rng):
    # Each is a residual branch, so that none can hide the errors of those before it.
    branches = [layers.Residual([layer, layers.Dense(4, "tanh")]) for layer in LAYERS + DENSE]
    model = jmlp.Model(3, [layers.Embedding([3], 2), *branches], heads.Mean(2))
    model = jmlp.ensemble(model, members) if members else model
    x = np.column_stack([X[:16, :2], np.arange(16) % 3]).astype(dtype)
    x[1, 0], x[2, 2], x[3, 2], x[4, 2] = np.nan, 3, -1, 0.5  # a missing value and three bad codes
    with jax.enable_x64(dtype == np.float64):
        tolerance = 1e-5 if dtype == np.float32 else 1e-12
        found = assert_agrees(random_params(model, rng, dtype), model, x, tolerance)
    np.testing.assert_array_equal(np.flatnonzero(np.isnan(found).any(axis=1)), [1, 2, 3, 4])


@pytest.mark.parametrize("head", HEADS, ids=repr)
def test_every_head_agrees(head, rng):
    model, x = jmlp.ensemble(jmlp.Model(3, [], head), 2), X[:16].copy()
    x[1, 0] = np.nan
    found = assert_agrees(random_params(model, rng), model, x)
    np.testing.assert_array_equal(found[1], -1 if head.labels else np.nan)


def test_the_lists_here_hold_everything_that_is_built_in():
    covered = {type(part).__name__ for part in LAYERS + DENSE + HEADS} | {"Embedding", "Dropout"}
    assert {*layers.__all__, *heads.__all__} - covered == {"Layer", "Head"}


def test_a_fitted_model_keeps_its_scaling_and_column_names():
    frame = pd.DataFrame(100 + 10 * X, columns=["b", 'a, "c"', "é"])
    params = jmlp.fit(KEY, REGRESSOR, frame, 50 * Y, epochs=2).params | {"extra": {"k": 1.0}}
    assert_agrees(params, REGRESSOR, frame.to_numpy(), 1e-4)
    graph = convert.to_onnx(params, REGRESSOR)
    assert json.loads(graph.metadata_props[0].value) == list(frame)
    assert "Log" not in {node.op_type for node in graph.graph.node}


def test_a_classifier_runs_its_layers_once(rng):
    model = jmlp.mlp(3, [4], heads.Categorical(3))
    graph = convert.to_onnx(random_params(model, rng), model).graph
    assert [output.name for output in graph.output] == ["prediction", "probabilities"]
    assert [node.op_type for node in graph.node].count("MatMul") == 2


@pytest.mark.filterwarnings("ignore:invalid value")  # in a branch that Where discards
def test_exact_gelu_in_float64_is_valid_onnx(x64, rng):
    model = jmlp.mlp(3, [4], heads.Mean(), activation="gelu_exact")
    params, x = random_params(model, rng, np.float64), X[:8].astype(np.float64)
    (found,) = ReferenceEvaluator(convert.to_onnx(params, model)).run(None, {"x": x})
    np.testing.assert_allclose(found, jmlp.predict(params, model, x), atol=1e-5)


@jax.custom_vjp
def straight_through(x):
    return jnp.round(x)


straight_through.defvjp(lambda x: (jnp.round(x), None), lambda _, g: (g,))

# Each maps `(..., 4)` to `(..., n)`.
OPERATIONS = {
    "trigonometry": lambda x: jnp.concatenate(
        [f(jnp.tanh(x) / 2) for f in (jnp.tan, jnp.arcsin, jnp.arccos, jnp.arctan, jnp.arctanh)]
        + [jnp.sinh(x), jnp.cosh(x), jnp.arcsinh(x), jnp.arccosh(2 + x**2)],
        -1,
    ),
    "angles": lambda x: jnp.arctan2(jnp.floor(x), jnp.floor(jnp.flip(x, -1))),
    "powers": lambda x: (
        (1 + x**2) ** -2 + jnp.abs(x) ** 0.3 + jnp.exp2(x) + x**3 + jax.lax.integer_pow(x, 0)
    ),
    "rounding": lambda x: (
        jnp.ceil(x)
        + straight_through(x)
        + x % 0.7
        + x.astype(int) // 2
        + jax.lax.clamp(0.0, x, 1.0)
    ),
    "activations": lambda x: (
        jax.nn.mish(x) + jax.nn.gelu(x, False) + jax.nn.log_softmax(x) + jax.nn.standardize(x)
    ),
    "logic": lambda x: (
        jnp.where(x > 0, x <= 1, (x < -1) ^ (x < -2))
        + jnp.select([x > 1, x > 0], [x, 2 * x], 3.0)
        + (x > -1).all(-1, keepdims=True)
        + jnp.isfinite(jnp.log(x))
    ),
    "reductions": lambda x: jnp.stack([x.min(-1), x.prod(-1), x.argmin(-1), x.std(-1)], -1),
    "slices": lambda x: jnp.concatenate(
        [
            x[..., 1:3],
            x[..., ::2],
            jnp.flip(x, -1),
            jnp.roll(x, 1, -1),
            jax.lax.slice_in_dim(x, 1, 4, 2, axis=-1),
            jax.lax.dynamic_slice_in_dim(x, 3, 2, axis=-1),
            jnp.pad(x, [(0, 0), (1, 2)], constant_values=2),
            jax.lax.cumsum(x, 1, reverse=True),
            jnp.repeat(x, 2, -1),
        ],
        -1,
    ),
    "look-ups": lambda x: jnp.concatenate(
        [
            x[..., np.array([3, 0, 0])],
            jnp.take_along_axis(x, x.argmax(-1, keepdims=True), -1),
            jnp.take(x, np.array([1, 9]), -1, fill_value=7),
            jnp.arange(3.0)[(2 * x).astype(int)],
            (x[:, :, None] * x[:, None, :])[:, *np.triu_indices(4)],
            x[..., 0, None] * jax.lax.broadcasted_iota(x.dtype, x.shape, 1),
        ],
        -1,
    ),
    "products": lambda x: jnp.einsum(
        "ri,kij,rj->rk", x, jnp.linalg.inv(np.eye(4) + np.arange(32).reshape(2, 4, 4) / 50), x
    ),
    "reshapes": lambda x: x.reshape(-1, 2).sum(-1).reshape(-1, 2) + x.reshape(-1, 2, 2).mT[:, 0],
    "wrappers": lambda x: (
        jax.checkpoint(jnp.sin)(x) + jax.grad(lambda x: (x * jnp.cos(x)).sum())(x)
    ),
}
if hasattr(jax.lax, "polynomial"):  # older versions of JAX write it as a loop
    OPERATIONS["polynomials"] = lambda x: jnp.polyval(np.float32([1, -2, 3]), x)


class Own(layers.Layer):
    function: object

    def output_width(self, inputs):
        return jax.eval_shape(self.function, np.ones((1, inputs), np.float32)).shape[-1]

    def apply(self, params, x, key):
        return self.function(x)


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_users_own_layer_agrees(name, rng):
    model = jmlp.Model(4, [Own(OPERATIONS[name])], heads.Mean())
    if name in ("slices", "look-ups"):  # under vmap, these become other operations
        model = jmlp.ensemble(model, 2)
    x = rng.normal(1, 1.5, (16, 4)).astype(np.float32)
    assert np.isfinite(assert_agrees(random_params(model, rng), model, x)).all()


@pytest.mark.parametrize("name", ["expm1", "log1p", "logistic"])
def test_formulas_keep_their_relative_precision(name):
    x = np.float32([-0.5, -1e-4, -1e-12, 0, 1e-12, 1e-4, 30, np.inf] + [-40] * (name != "log1p"))
    found = primitives.FORMULAS[name](jnp.asarray(x))
    expected = {"logistic": lambda x: 1 / (1 + np.exp(-x))}.get(name) or getattr(np, name)
    np.testing.assert_allclose(found, expected(x.astype(float)), rtol=1e-6)


def test_erfc_keeps_its_tail_and_atan2_the_sign_of_zero():
    x = np.float32([-3, 0, 1.4, 1.5, 2, 5, 9])
    np.testing.assert_allclose(
        primitives.FORMULAS["erfc"](jnp.asarray(x)), special.erfc(x), rtol=2e-5
    )
    zeros = jnp.array([0.0, -0.0])
    np.testing.assert_allclose(primitives.FORMULAS["atan2"](zeros, -1.0), [np.pi, -np.pi])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jnp.sort, "'sort' in Own"),
        (lambda x: x.at[..., 0].set(1), "'scatter' in Own"),
        (lambda x: x * (x.astype(int) & 1), "'and' on integers in Own"),
        (lambda x: x * (x > 0).max(-1, keepdims=True), "'reduce_max' on booleans"),
        (jax.lax.round, "'round' with ties away from zero"),
        (lambda x: x - x[:1], "across rows"),
        (lambda x: x * jax.lax.dynamic_slice_in_dim(x, x.argmax(1).max(), 1, 1), "on the inputs"),
    ],
)
def test_an_operation_without_a_translation_is_refused_by_name(function, message, rng):
    model = jmlp.ensemble(jmlp.Model(3, [Own(function)], heads.Mean()), 2)
    with pytest.raises(NotImplementedError, match=message):
        convert.to_onnx(random_params(model, rng), model)


def test_bad_params_are_refused(rng):
    with pytest.raises(ValueError, match="float32 or float64, got float16"):
        convert.to_onnx(random_params(REGRESSOR, rng, np.float16), REGRESSOR)
    with pytest.raises(ValueError, match=r"layers\.0"):
        convert.to_onnx(random_params(jmlp.mlp(3, [5], heads.Mean()), rng), REGRESSOR)


def test_a_missing_onnx_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "jmlp.convert.graph")
    with pytest.raises(ImportError, match="pip install onnx"):
        convert.to_onnx({}, REGRESSOR)


def test_importing_jmlp_imports_none_of_the_other_libraries():
    code = "import jmlp, sys; print({'onnx', 'sklearn', 'torch'} & set(sys.modules))"
    assert start_python(code).communicate()[0] == "set()\n"
