import chex
import jax
import numpy as np
import pytest
from scipy import special, stats

import jmlp
from jmlp import heads
from tests.common import KEY, LABELS, X, Y

X5 = X[:5]


def constant(head, outputs, shift=0.0, scale=1.0):
    """A model whose raw outputs are always these."""
    params = {"layers": [], "head": {"w": np.zeros((3, head.width), "f"), "b": np.float32(outputs)}}
    if not head.labels:
        full = [np.full(head.target_shape, value, "f") for value in (shift, scale)]
        params["scaling"] = {"y": dict(zip(("shift", "scale"), full, strict=True))}
    return params, jmlp.Model(3, [], head)


def raw_scale(deviation):
    return np.log(np.expm1(np.asarray(deviation) - 1e-3))


ONE_NUMBER = [
    heads.Mean(), heads.Mean(1), heads.Median(), heads.Quantile([0.1, 0.9]), heads.Gaussian(),
    heads.Mixture(2), heads.Bernoulli(), heads.Categorical(3),
]  # fmt: skip


@pytest.mark.parametrize("head", ONE_NUMBER, ids=repr)
def test_a_column_of_targets_is_the_same_and_nothing_broadcasts(head, rng):
    params, model = constant(head, rng.normal(size=head.width))
    y = np.array([0, 1, 1, 0, 1.0])
    assert jmlp.loss(params, model, X5, y) == jmlp.loss(params, model, X5, y[:, None])
    for bad in y[None], y[:1], np.ones((5, 2)), 1.0:
        with pytest.raises(ValueError, match="y has shape"):
            jmlp.loss(params, model, X5, bad)


@pytest.mark.parametrize(
    ("head", "outputs", "y", "loss", "prediction"),
    [
        (heads.Mean(2), [1, 2], [2, 5], (1 + 9) / 2, [1, 2]),
        (heads.Median(2), [1, 2], [2, 5], (1 + 3) / 2, [1, 2]),
        (heads.Quantile(special.ndtr([-1, 1])), [0, 2], 2, special.ndtr(-1), [1, 3]),
        (heads.Quantile([0.5], 2), [3, 1], [2, 4], (0.5 + 1.5) / 2, [[3, 1]]),
        (heads.Bernoulli(2), [1, -2], [1, 1], -special.log_expit([1, -2]).sum(), [1, 0]),
        (heads.Categorical(3), [1, 3, 2], 2, -special.log_softmax([1, 3, 2])[2], 1),
        (heads.Categorical(2, 0.2), [0, 1], 1, -special.log_softmax([0, 1]) @ [0.1, 0.9], 1),
    ],
)
def test_loss_and_prediction_by_hand(head, outputs, y, loss, prediction):
    params, model = constant(head, outputs)
    assert jmlp.loss(params, model, X[0], y) == pytest.approx(loss, rel=1e-6)
    np.testing.assert_array_equal(jmlp.predict(params, model, X5), [prediction] * 5)


@pytest.mark.parametrize(
    ("head", "label"), [(heads.Categorical(3), v) for v in (3, -1, 1.7)] + [(heads.Bernoulli(), -1)]
)
def test_bad_labels_give_nan_under_jit_and_an_error_from_fit(head, label):
    params, model = constant(head, np.zeros(head.width))
    y = np.array([0, 1, label, 0, 1], float)
    value, grads = jax.jit(jax.value_and_grad(jmlp.loss))(params, model, X5, y)
    assert np.isnan(value) and np.isnan(grads["head"]["b"]).all()
    with pytest.raises(ValueError, match=f"y is {float(label)} at row 2"):
        jmlp.fit(KEY, model, X5, y)


def test_one_hot_rows_equal_indices():
    params, model = constant(heads.Categorical(3), [1, 2, 3])
    assert jmlp.loss(params, model, X, np.eye(3)[LABELS]) == jmlp.loss(params, model, X, LABELS)
    assert np.isnan(jmlp.loss(params, model, X, np.ones((256, 3))))


def test_a_confident_mistake_keeps_its_gradient():
    for head, outputs in (heads.Bernoulli(), [20]), (heads.Categorical(2), [0, 20]):
        value, grads = jax.value_and_grad(jmlp.loss)(*constant(head, outputs), X5, np.zeros(5))
        assert (value, grads["head"]["b"][-1]) == pytest.approx((20, 1))


def test_gaussian_against_scipy_in_the_users_units():
    params, model = constant(heads.Gaussian(2), [1, -1, *raw_scale([0.5, 2])], shift=10, scale=4)
    truth, y = stats.norm([14, 6], [2, 8]), np.array([13.0, 0])
    assert jmlp.log_prob(params, model, X[0], y) == pytest.approx(truth.logpdf(y).sum(), rel=1e-5)
    np.testing.assert_allclose(
        jmlp.predict_interval(params, model, X[0], 0.8), truth.interval(0.8), rtol=1e-5
    )
    np.testing.assert_allclose(
        jmlp.predict_variance(params, model, X[0]), [[4, 64], [0, 0]], rtol=1e-5
    )
    draws = np.asarray(jmlp.sample(KEY, params, model, np.zeros((4000, 3))))
    assert stats.kstest(truth.cdf(draws).ravel(), "uniform").pvalue > 1e-3


def test_mixture_against_scipy_in_the_users_units():
    outputs = [*np.log([0.2, 0.8]), -2, raw_scale(0.3), 1, raw_scale(0.5)]
    params, model = constant(heads.Mixture(2), outputs, shift=5, scale=2)
    parts, weights = stats.norm([1, 7], [0.6, 1]), np.array([0.2, 0.8])

    def cdf(y):
        return parts.cdf(np.asarray(y)[..., None]) @ weights

    assert jmlp.predict(params, model, X[0]) == pytest.approx(5.8)
    assert jmlp.log_prob(params, model, X[0], 2.0) == pytest.approx(
        np.log(parts.pdf(2) @ weights), rel=1e-5
    )
    variance = weights @ (parts.var() + (parts.mean() - 5.8) ** 2)
    assert jmlp.predict_variance(params, model, X[0])[0] == pytest.approx(variance, rel=1e-5)
    low, high = jmlp.predict_interval(params, model, X[0])
    np.testing.assert_allclose(cdf([low, high]), [0.05, 0.95], atol=1e-5)
    assert stats.kstest(jmlp.sample(KEY, params, model, np.zeros((4000, 3))), cdf).pvalue > 1e-3
    # The upper end lies in the second component, so it moves with that mean alone.
    slope = jax.grad(lambda p: jmlp.predict_interval(p, model, X[0])[1])(params)["head"]["b"]
    np.testing.assert_allclose(slope[np.array([2, 4])], [0, 2], atol=1e-4)


def test_mixture_of_several_targets_has_the_right_shapes():
    model = jmlp.mlp(3, [4], heads.Mixture(3, d=2))
    params = jmlp.init(KEY, model)
    answers = [jmlp.predict(params, model, X5), jmlp.sample(KEY, params, model, X5)]
    chex.assert_shape([*answers, *jmlp.predict_interval(params, model, X5)], (5, 2))
    chex.assert_shape(jmlp.log_prob(params, model, X5, X5[:, :2]), (5,))


def test_labels_are_sampled_at_their_probabilities():
    for head, outputs in (heads.Bernoulli(), [np.log(3)]), (heads.Categorical(2), [0, np.log(3)]):
        assert np.mean(
            jmlp.sample(KEY, *constant(head, outputs), np.zeros((4000, 3)))
        ) == pytest.approx(0.75, abs=0.03)


def test_a_mixture_does_not_collapse_on_repeated_targets():
    y = np.where(np.arange(40) % 2, Y[:40], 0)
    model = jmlp.mlp(3, [16], heads.Mixture(3))
    result = jmlp.fit(KEY, model, X[:40], y, epochs=2000)
    density = np.asarray(jmlp.log_prob(result.params, model, X[:40], y))
    assert np.isfinite(density).all()
    assert 2 < density.max() <= stats.norm(0, 1e-3 * y.std()).logpdf(0) + 1e-3


def test_quantiles_are_learned_and_give_intervals(rng):
    x, y = rng.normal(size=(4000, 1)), rng.exponential(size=4000)
    model = jmlp.mlp(1, [], heads.Quantile([0.05, 0.5, 0.95]))
    params = jmlp.fit(KEY, model, x, y, epochs=60).params
    found = jmlp.predict(params, model, [0.0])
    np.testing.assert_allclose(found, stats.expon.ppf([0.05, 0.5, 0.95]), rtol=0.1, atol=0.02)
    np.testing.assert_allclose(jmlp.predict_interval(params, model, [0.0]), found[::2])
    assert (np.diff(jmlp.predict(params, model, 1e3 * x)) >= 0).all()
    with pytest.raises(ValueError, match=r"needs the quantile 0\.1"):
        jmlp.predict_interval(params, model, x, 0.8)


@pytest.mark.parametrize(
    "function", [jmlp.predict_proba, jmlp.predict_interval, jmlp.predict_variance]
)
def test_a_head_says_what_it_lacks(function):
    with pytest.raises(TypeError, match=r"Mean\(d=None\) has no"):
        function(*constant(heads.Mean(), [0]), X5)
