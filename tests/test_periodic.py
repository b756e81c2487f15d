import jax
import numpy as np
import pytest
from scipy import stats

import jmlp
from jmlp import diagnostics, heads, layers
from tests.common import KEY, X, relative_error


def test_fourier_features_approximate_a_gaussian_kernel():
    model = jmlp.Model(3, [layers.Fourier(20_000, scale=0.7)], heads.Mean())
    features = np.asarray(jmlp.hidden(jmlp.init(KEY, model), model, X[:9]))
    kernel = np.exp(-np.sum((0.7 * (X[:9, None] - X[:9])) ** 2, axis=-1) / 2)
    np.testing.assert_allclose(features @ features.T / 10_000, kernel, atol=0.03)
    with pytest.raises(ValueError, match="must be even"):
        layers.Fourier(3)


def test_sines_start_as_in_siren():
    model = jmlp.Model(3, [layers.Sine(400, 20)] * 5, heads.Mean())
    params = jmlp.init(KEY, model)
    for layer, bound in zip(params["layers"], [1 / 3, np.sqrt(6 / 400) / 20], strict=False):
        assert (
            stats.kstest(np.ravel(layer["w"]), stats.uniform(-bound, 2 * bound).cdf).pvalue > 1e-3
        )
    first, *later, _ = diagnostics.trace(params, model, X).layers
    expected = np.sin(20 * (X @ params["layers"][0]["w"] + params["layers"][0]["b"]))
    np.testing.assert_allclose(first.activations, expected, atol=1e-4)
    for layer, own in zip(later, params["layers"][1:], strict=True):  # neither fades nor grows
        assert np.std(layer.pre_activations - 20 * own["b"]) == pytest.approx(1, abs=0.1)
    assert diagnostics.check_layer(layers.Sine(4), 3) < 1e-5


@pytest.mark.parametrize(
    "hidden",
    [[layers.Fourier(64, 20), layers.Dense(32, "silu")], [layers.Sine(32), layers.Sine(32)]],
    ids=["Fourier", "Sine"],
)
def test_fine_detail_is_learned_at_the_default_rate(hidden):
    x, model = np.linspace(-1, 1, 512)[:, None], jmlp.Model(1, hidden, heads.Mean())
    y, start = np.sin(40 * x[:, 0] ** 2), jmlp.init(KEY, model)
    params = jmlp.fit(KEY, model, x, y, epochs=150, optimizer="adamw").params
    assert relative_error(params, model, x, y) < 0.05
    same = jax.tree.leaves(jax.tree.map(np.allclose, params["layers"][0], start["layers"][0]))
    assert all(same) == isinstance(hidden[0], layers.Fourier)


def test_a_smooth_first_layer_starts_small():
    first, second = jmlp.init(KEY, jmlp.mlp(25, [400, 50], heads.Mean(), activation="silu"))[
        "layers"
    ]
    for leaf in first.values():
        assert stats.kstest(np.ravel(leaf), stats.uniform(-0.2, 0.4).cdf).pvalue > 1e-3
    assert np.var(second["w"]) == pytest.approx(2 / 400, rel=0.05)
