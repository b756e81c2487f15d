"""The pure functions give one answer, however they are called."""

import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jmlp
from jmlp import heads, host, layers
from tests.common import KEY, REGRESSOR, X

CALLS = {
    "forward": lambda p, m, x, y: jmlp.forward(p, m, x, key=KEY),
    "loss": lambda p, m, x, y: jmlp.loss(p, m, x, y, key=KEY, sample_weight=x[:, 0] ** 2),
    "predict": lambda p, m, x, y: (jmlp.predict(p, m, x), jmlp.predict(p, m, x, key=KEY)),
    "log_prob": jmlp.log_prob,
    "sample": lambda p, m, x, y: jmlp.sample(KEY, p, m, x),
    "proba": lambda p, m, x, y: jmlp.predict_proba(p, m, x, key=KEY),
    "interval": lambda p, m, x, y: jmlp.predict_interval(p, m, x),
    "variance": lambda p, m, x, y: jmlp.predict_variance(p, m, x),
    "members": lambda p, m, x, y: jmlp.predict_members(p, m, x, key=KEY),
}


@pytest.mark.parametrize("name", CALLS)
@given(st.booleans(), st.booleans(), st.sampled_from([1, 700]), st.integers(0, 9))
def test_eager_and_jitted_calls_agree(name, labels, many, rows, seed):
    labels = name == "proba" or (labels and name not in ("interval", "variance"))
    # So wide that 700 rows take three chunks.
    model = jmlp.mlp(3, [1024], heads.Categorical(3) if labels else heads.Mixture(2), dropout=0.3)
    model = jmlp.ensemble(model, 2) if many or name == "members" else model
    rng = np.random.default_rng(seed)
    x, y = np.float32(rng.standard_t(3, (rows, 3))), np.float32(rng.integers(3, size=rows))
    params = jmlp.init(jax.random.key(seed), model)
    eager, jitted = (call(params, model, x, y) for call in (CALLS[name], jax.jit(CALLS[name])))
    chex.assert_trees_all_close(eager, jitted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(3,), (1, 3), (64, 3)])
@pytest.mark.parametrize(
    "function",
    [jmlp.predict, jmlp.forward, lambda p, m, x: jmlp.loss(p, m, x, x[..., 0])],
    ids=["predict", "forward", "loss"],
)
def test_a_reused_buffer_is_read_at_the_call(function, shape, rng):
    model = jmlp.mlp(3, [512, 512], heads.Mean())
    params, buffer = jmlp.init(KEY, model), host.shareable(shape, np.float32)
    inputs, answers = rng.normal(size=(100, *shape)), []
    for buffer[:] in inputs:
        answers.append(function(params, model, buffer))
    np.testing.assert_allclose(answers, [function(params, model, x) for x in inputs], atol=1e-5)


def test_params_changed_in_place_are_read_at_the_call():
    model = jmlp.mlp(3, [512, 512], heads.Mean())
    params, answers = jmlp.init(KEY, model), []
    params["head"] = {"w": jnp.zeros((512, 1)), "b": host.shareable((1,), np.float32)}
    for params["head"]["b"][0] in range(100):
        answers.append(jmlp.predict(params, model, X))
    np.testing.assert_array_equal(np.array(answers)[:, 0], range(100))


def test_one_big_endian_row():
    params = jmlp.init(KEY, REGRESSOR)
    found = jmlp.predict(params, REGRESSOR, X[0].astype(">f4"))
    assert found == jmlp.predict(params, REGRESSOR, X[0])


def narrow(params):
    return jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16), params)


def test_labels_never_pass_through_a_narrow_float():
    model = jmlp.mlp(3, [], heads.Categorical(300))
    params = {"layers": [], "head": {"w": jnp.zeros((3, 300)), "b": 20 * jnp.eye(300)[257]}}
    assert jmlp.loss(narrow(params), model, X[:2], [257, 257]) < 0.01


def test_codes_and_large_inputs_never_pass_through_a_narrow_float():
    model = jmlp.Model(1, [layers.Embedding([300], 1)], heads.Mean())
    params = {"layers": [{"table": jnp.eye(300)[:, 257:258]}], "head": {"w": jnp.ones((1, 1))}}
    params["head"]["b"] = jnp.zeros(1)
    assert jmlp.predict(narrow(params), model, [[256], [257]]).tolist() == [0, 1]
    params = narrow({"layers": [], "head": params["head"]})
    params["scaling"] = {"x": {"shift": np.float32([2000]), "scale": np.float32([1])}}
    assert jmlp.predict(params, jmlp.mlp(1, [], heads.Mean()), [2001]) == 1


def test_params_that_came_through_pickle_are_saved(tmp_path):
    params = pickle.loads(pickle.dumps(jax.device_get(jmlp.init(KEY, REGRESSOR))))
    jmlp.save(tmp_path / "model", params, REGRESSOR)
    chex.assert_trees_all_equal(jmlp.load(tmp_path / "model")[0], params)
