"""JAX's own settings work as they do in plain JAX."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jmlp
from jmlp import heads, layers
from tests.common import DROPPING, KEY, LABELS, X, Y

HIDDEN = [layers.Piecewise(2), layers.Dense(4, "prelu"), layers.LayerNorm(), layers.Dropout(0.1)]
SETTINGS = {
    "debug_nans": functools.partial(jax.debug_nans, True),
    "debug_infs": functools.partial(jax.debug_infs, True),
    "rank_promotion": functools.partial(jax.numpy_rank_promotion, "raise"),
    "mesh": lambda: jax.set_mesh(jax.make_mesh((2,), ("mine",))),
}


def use_the_library():
    single = jmlp.Model(3, HIDDEN, heads.Categorical(3))
    many = jmlp.ensemble(jmlp.mlp(3, [4], heads.Gaussian()), 2)
    weight = (np.arange(256) > 200) * 1.0
    one = jmlp.fit(KEY, single, X, LABELS, epochs=2, sample_weight=weight, shuffle=False).params
    two = jmlp.fit(KEY, many, X, Y, epochs=2, validation=0.2).params
    line = jmlp.mlp(3, [], heads.Mean())
    return jax.device_get(
        (
            jmlp.fit(KEY, line, X, Y, optimizer="lm", epochs=3).params,
            jmlp.predict_proba(one, single, X[:99], key=KEY),
            jax.grad(jmlp.loss)(one, single, X, LABELS)["head"],
            jmlp.predict_interval(two, many, X),
            jmlp.sample(KEY, two, many, X),
        )
    )


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_changes_no_answer(name):
    with SETTINGS[name]():
        found = use_the_library()
    chex.assert_trees_all_close(found, use_the_library(), atol=1e-4)


def test_a_users_loss_is_held_to_the_rank_setting():
    def loss(params, model, x, y, *, key):
        return jmlp.loss(params, model, x + jnp.ones(3), y)

    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="rank_promotion"):
        jmlp.fit(KEY, DROPPING, X, Y, loss=loss, epochs=1)


@pytest.mark.parametrize("partitionable", [False, True])
def test_members_draw_under_the_callers_setting(partitionable):
    def loss(params, model, x, y, *, key):
        return jax.random.uniform(jax.random.key(0), (4,))[1] + 0 * params["head"]["b"][0]

    with jax.threefry_partitionable(partitionable):
        result = jmlp.fit(KEY, jmlp.ensemble(DROPPING, 2), X, Y, epochs=1, loss=loss)
        expected = jax.random.uniform(jax.random.key(0), (4,))[1]
    np.testing.assert_allclose(result.history["loss"], np.full((2, 1), expected), rtol=1e-5)


@pytest.mark.parametrize("impl", ["philox2x32", "philox4x32", "threefry4x32", "rbg"])
def test_every_kind_of_key(impl):
    first, again, other = (
        jmlp.fit(jax.random.key(seed, impl=impl), DROPPING, X, Y, epochs=1).history["loss"]
        for seed in (1, 1, 2)
    )
    assert first == again != other
