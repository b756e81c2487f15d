"""Levenberg-Marquardt and BFGS."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import least_squares
from sklearn.linear_model import LogisticRegression, Ridge

import jmlp
from jmlp import heads, layers
from jmlp.runtime import streaming
from jmlp.training import bfgs, normal_equations
from tests.common import KEY, X, Y, assert_same_run, relative_error

SMOOTH = jmlp.mlp(3, [12], heads.Mean(), activation="tanh")
both = pytest.mark.parametrize("optimizer", ["lm", "bfgs"])


@both
@pytest.mark.parametrize(("rows", "features"), [(1100, 4), (20, 50)], ids=["many rows", "few rows"])
def test_a_linear_model_converges_to_weighted_ridge_regression(optimizer, rows, features, x64, rng):
    x, y = rng.normal(size=(rows, features)), rng.normal(size=(rows, 2))
    weight, model = rng.uniform(0, 2, rows), jmlp.mlp(features, [], heads.Mean(2))
    result = jmlp.fit(
        KEY, model, x, y, optimizer=optimizer, l2=0.1, sample_weight=weight, standardize=False,
        epochs=500,
    )  # fmt: skip
    ridge = Ridge(alpha=0.1 * 2 * weight.sum()).fit(x, y, weight)
    np.testing.assert_allclose(result.params["head"]["w"], ridge.coef_.T, atol=1e-6)
    assert (result.stopped, result.l2) == ("converged", 0.1)
    expected = float(jmlp.loss(result.params, model, x, y, sample_weight=weight))
    assert result.history["loss"][-1] == pytest.approx(expected, rel=1e-5)


@both
def test_terms_over_extra_params_agree_with_scipy(optimizer, x64, rng):
    t = np.linspace(0, 3, 40)
    readings = 2 * np.exp(-1.3 * t) + rng.normal(0, 0.05, 40)

    def misfit(params, t, reading):
        return params["extra"][0] * jnp.exp(-params["extra"][1] * t) - reading

    def prior(params, guess):
        return params["extra"][1] - guess

    terms = {"fit": jmlp.Term(misfit, t, readings), "prior": jmlp.Term(prior, [1.0], weight=0.01)}
    start = jmlp.init(KEY, SMOOTH) | {"extra": np.array([0.1, 5.0])}
    options = {"terms": terms, "params": start, "freeze": ["layers", "head"]}
    params = jmlp.fit(KEY, SMOOTH, None, None, optimizer=optimizer, **options).params
    expected = least_squares(
        lambda p: np.append((p[0] * np.exp(-p[1] * t) - readings) / 40**0.5, 0.1 * (p[1] - 1)),
        [1, 1], xtol=1e-14, ftol=1e-14,
    )  # fmt: skip
    np.testing.assert_allclose(params["extra"], expected.x, rtol=1e-5)
    chex.assert_trees_all_equal(params["layers"], start["layers"])


def test_lm_takes_the_same_steps_when_the_jacobian_is_too_large_to_hold(monkeypatch, x64, rng):
    x, weight = rng.normal(size=(1100, 3)), rng.uniform(0, 2, 1100)
    terms = {
        "slope": jmlp.Term(lambda p, x: jax.grad(jmlp.predict, 2)(p, SMOOTH, x), X, weight=0.1)
    }
    options = {"optimizer": "lm", "epochs": 4, "terms": terms, "sample_weight": weight}
    held = jmlp.fit(KEY, SMOOTH, x, np.sin(x[:, 0]), **options)
    monkeypatch.setattr(normal_equations, "HELD_CELLS", 0)
    in_blocks = jmlp.fit(KEY, SMOOTH, x, np.sin(x[:, 0]), **options)
    assert not np.array_equal(in_blocks.history["loss"], held.history["loss"])  # by rounding
    chex.assert_trees_all_close(in_blocks.params, held.params, atol=1e-7)


def test_lm_follows_a_curved_valley_in_a_few_steps(x64):
    """Without its corrections it takes hundreds, as the valley is 10,000 times as steep as long."""

    def rosenbrock(params, _):
        a, b = params["extra"]
        return 1e4 * (b - a**2), 1 - a

    start = jmlp.init(KEY, SMOOTH) | {"extra": np.array([-1.2, 1.0])}
    options = {"terms": {"valley": jmlp.Term(rosenbrock, [0])}, "freeze": ["layers", "head"]}
    result = jmlp.fit(KEY, SMOOTH, None, None, params=start, optimizer="lm", epochs=15, **options)
    np.testing.assert_allclose(result.params["extra"], 1, atol=1e-6)


def test_lm_in_float32_fits_an_exact_function_to_its_rounding():
    x, model = np.linspace(-2, 2, 200)[:, None], jmlp.mlp(1, [16], heads.Mean(), activation="tanh")
    result = jmlp.fit(KEY, model, x, np.sin(2 * x[:, 0]), optimizer="lm")
    chex.assert_type(jax.tree.leaves(result.params), np.float32)
    between = (x[1:] + x[:-1]) / 2
    assert relative_error(result.params, model, between, np.sin(2 * between[:, 0])) < 2e-6


def test_lm_in_float32_trains_every_kind_of_layer(rng):
    x = np.column_stack([X, rng.integers(0, 2, (len(X), 2))])
    kinds = [layers.Embedding([3, 2]), layers.Piecewise(3, 2), layers.SmoothClip()]
    kinds += [layers.FeatureScale(), layers.Fourier(6, 0.05), layers.Sine(6, 1.0)]
    kinds += [layers.LayerNorm(), layers.Maxout(4, 2), layers.Residual([layers.Dense(4, "gelu")])]
    model = jmlp.Model(5, [*kinds, layers.RBF(4)], heads.Mean())
    level = jmlp.Term(lambda params, _: params["head"]["b"], [0], weight=1e-6)  # as own code
    result = jmlp.fit(KEY, model, x, Y, optimizer="lm", terms={"level": level})
    assert result.history["loss"][-1] < 0.1 * result.history["loss"][0]


@pytest.mark.parametrize(("signal", "most"), [(1, 0.2), (0, 0.15)], ids=["noisy", "noise alone"])
def test_lm_chooses_a_penalty_that_keeps_out_noise(signal, most, rng):
    model, y = jmlp.mlp(3, [24, 24], heads.Mean(), activation="silu"), signal * Y
    noisy = y[:100] + rng.normal(0, 0.3, 100)

    def error(**options):
        params = jmlp.fit(KEY, model, X[:100], noisy, optimizer="lm", **options).params
        return np.sqrt(np.mean((jmlp.predict(params, model, X[100:]) - y[100:]) ** 2))

    assert error() < most < 0.3 < error(l2=0)


def test_lm_does_not_take_a_fast_wave_for_noise():
    x, model = (
        np.linspace(-1, 1, 400)[:, None],
        jmlp.mlp(1, [24, 24], heads.Mean(), activation="silu"),
    )
    params = jmlp.fit(KEY, model, x, np.sin(25 * x[:, 0]), optimizer="lm").params
    assert relative_error(params, model, x, np.sin(25 * x[:, 0])) < 0.2


def test_lm_finds_a_constant_that_the_loss_hardly_depends_on(rng):
    faint = jmlp.Term(lambda params, scale: scale * (params["extra"] - 3), [0.003])
    options = {"params": jmlp.init(KEY, SMOOTH) | {"extra": 0.0}, "terms": {"faint": faint}}
    noisy = Y + rng.normal(0, 0.3, len(Y))
    result = jmlp.fit(KEY, SMOOTH, X, noisy, optimizer="lm", l2=0.01, **options)
    assert result.params["extra"] == pytest.approx(3, abs=0.01)


def test_lm_does_not_take_the_misfit_of_terms_for_noise():
    """A cooling fin in kelvins and metres: T'' = 40² (T - 300), T(0) = 400, T'(0.05) = 0."""
    model, xs = jmlp.mlp(1, [12, 12], heads.Mean(), activation="tanh"), np.linspace(0, 0.05, 100)

    def excess(params, x):
        return jmlp.predict(params, model, x[None]) - 300

    slope = jax.grad(excess, 1)
    terms = {
        "fin": jmlp.Term(lambda p, x: jax.grad(slope, 1)(p, x) / 40**2 - excess(p, x), xs),
        "base": jmlp.Term(lambda p, x: excess(p, x) - 100, [0.0]),
        "tip": jmlp.Term(slope, [0.05], weight=40**-2),
    }
    start = jmlp.init(KEY, model, xs[:, None])
    params = jmlp.fit(KEY, model, None, None, terms=terms, params=start, optimizer="lm").params
    exact = 300 + 100 * np.cosh(40 * (0.05 - xs)) / np.cosh(2)
    np.testing.assert_allclose(jmlp.predict(params, model, xs[:, None]), exact, atol=0.01)


def test_bfgs_reaches_logistic_regression(x64, rng):
    y, model = Y + rng.normal(size=256) > 0, jmlp.mlp(3, [], heads.Bernoulli())
    params = jmlp.fit(KEY, model, X, y, optimizer="bfgs", epochs=100).params
    expected = LogisticRegression(C=np.inf, tol=1e-12).fit(np.float64(X), y).predict_proba(X)
    np.testing.assert_allclose(jmlp.predict_proba(params, model, X), expected[:, 1], atol=1e-5)


@pytest.mark.parametrize("overestimate", [0.5, 3.0])
def test_the_update_is_the_textbooks_on_a_scaled_matrix(overestimate, x64, rng):
    root, move = rng.normal(size=(4, 4)), rng.normal(size=4)
    inverse, change = root @ root.T, move + 0.1 * rng.normal(size=4)
    left = np.eye(4) - np.outer(move, change) / (move @ change)
    expected = max(1, overestimate) * left @ inverse @ left.T + np.outer(move, move) / (
        move @ change
    )
    found = bfgs._next_inverse(inverse, move, change, overestimate * change)
    np.testing.assert_allclose(found, expected, rtol=1e-10)


@both
def test_ensembles_validation_and_checkpoints(optimizer, tmp_path):
    model = jmlp.ensemble(SMOOTH, 2)
    fit = functools.partial(
        jmlp.fit, KEY, model, X, Y, optimizer=optimizer, epochs=30, validation=0.2
    )

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(jmlp.Interrupted):
        fit(checkpoint=tmp_path / "run", callback=interrupt)
    result = fit(checkpoint=tmp_path / "run")
    assert_same_run(result, fit())
    rows = result.validation_rows[0]
    expected = np.nanmin(result.history["val_loss"], axis=1).mean()
    assert jmlp.loss(result.params, model, X[rows], Y[rows]) == pytest.approx(expected, rel=1e-3)
    assert expected < 0.1


@both
def test_train_under_vmap_equals_fit(optimizer):
    options, ys = {"optimizer": optimizer, "epochs": 4}, np.stack([Y, -Y])
    results = jax.jit(jax.vmap(lambda y: jmlp.train(KEY, SMOOTH, X, y, **options)))(ys)
    expected = jmlp.fit(KEY, SMOOTH, X, -Y, **options)
    np.testing.assert_allclose(results.history["loss"][1], expected.history["loss"], rtol=1e-2)
    assert results.l2[1] == pytest.approx(expected.l2, rel=1e-2)


def test_a_sweep_over_optimizers():
    study = jmlp.sweep(KEY, SMOOTH, X, Y, {"optimizer": ["adam", "bfgs", "lm"]}, folds=2, epochs=60)
    assert study.best == {"optimizer": "lm"}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (jmlp.mlp(3, [4], heads.Gaussian()), {}, 'Mean head.*"bfgs"'),
        (SMOOTH, {"loss": jmlp.loss}, 'own loss, use optimizer="bfgs"'),
        (jmlp.mlp(3, [100, 100], heads.Mean()), {}, '10,000 parameters.*10,601.*"adam"'),
        (jmlp.mlp(3, [200, 100], heads.Mean()), {"optimizer": "bfgs"}, "20,000 parameters"),
        (jmlp.mlp(3, [4], heads.Mean(), dropout=0.1), {}, "remove dropout"),
        (SMOOTH, {"batch_size": 32}, "leave out batch_size"),
        (SMOOTH, {"learning_rate": 0.1}, "finds its own step size"),
    ],
)
def test_what_they_cannot_do_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        jmlp.fit(KEY, model, X, Y, **{"optimizer": "lm"} | options)


def test_lm_refuses_a_table_that_would_stream(monkeypatch):
    monkeypatch.setattr(streaming, "RESIDENT_CELLS", 2**10)
    with pytest.raises(ValueError, match=r'cells of data.*"adam"'):
        jmlp.fit(KEY, SMOOTH, X, Y, optimizer="lm")
