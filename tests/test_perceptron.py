import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Perceptron

from jmlp import perceptron
from tests.common import KEY

POINTS, SIGNS = np.array([[3, 3], [4, 3], [1, 1]]), np.array([1, 1, -1])
CORNERS, XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])


def test_logic_gates():
    assert perceptron.threshold_unit(CORNERS, [1, 1], 2).tolist() == [0, 0, 0, 1]
    assert perceptron.threshold_unit(CORNERS, [1, 1], 1).tolist() == [0, 1, 1, 1]
    assert perceptron.threshold_unit([[0], [1]], [-1], 0).tolist() == [1, 0]


@pytest.mark.parametrize("fit", [perceptron.fit, perceptron.fit_dual])
def test_the_textbook_run(fit):
    found = fit(POINTS, ["yes", "yes", "no"])
    assert (found.w.tolist(), found.b, found.updates, found.converged) == ([1, 1], -3, 7, True)
    assert perceptron.predict(found, POINTS).tolist() == ["yes", "yes", "no"]
    assert fit(POINTS, SIGNS, learning_rate=0.5).b == -1.5


def test_dual_coefficients_and_starting_points():
    assert perceptron.fit_dual(POINTS, SIGNS).alpha.tolist() == [2, 0, 5]
    assert perceptron.fit_dual(POINTS, SIGNS, alpha=[2, 0, 5]).updates == 0
    assert perceptron.fit(POINTS, SIGNS, w=[1, 1], b=-3).updates == 0


def test_xor_needs_a_kernel():
    found = perceptron.fit(CORNERS, XOR, epochs=300)
    assert (found.converged, found.epochs) == (False, 300)
    found = perceptron.fit_dual(CORNERS, XOR, kernel=lambda a, b: (a @ b.T + 1) ** 2)
    assert found.converged
    np.testing.assert_array_equal(perceptron.predict(found, CORNERS), XOR)
    np.testing.assert_array_equal(jax.jit(lambda x: perceptron.predict(found, x))(CORNERS), XOR)


def test_equals_scikit_learn_on_noisy_data(rng):
    x, y = rng.integers(-5, 6, (300, 40)), rng.integers(0, 2, 300)
    theirs = Perceptron(max_iter=7, tol=None, shuffle=False).fit(x, y)
    for fit in perceptron.fit, perceptron.fit_dual:
        found = fit(x, y, epochs=7)
        np.testing.assert_array_equal([*found.w, found.b], [*theirs.coef_[0], *theirs.intercept_])


@given(st.integers(0, 10**6))
def test_updates_never_exceed_novikoffs_bound(seed):
    rng = np.random.default_rng(seed)
    x, w = rng.normal(size=(400, 4)), rng.normal(size=4)
    x = x[np.abs(x @ w + 0.1) > 0.2][:60]
    y = np.sign(x @ w + 0.1)
    found = perceptron.fit(x, y, key=jax.random.key(seed))
    assert found.converged and perceptron.margin(found.w, found.b, x, y) > 0
    assert found.updates <= perceptron.mistake_bound(w, 0.1, x, y)


def test_loss_margin_and_bound_by_hand():
    assert perceptron.margin([1, 1], -3, POINTS, SIGNS) == pytest.approx(2**-0.5)
    assert perceptron.mistake_bound([1, 1], -3, POINTS, SIGNS) == pytest.approx(26 * 11)
    assert perceptron.mistake_bound([1, 1], 0, POINTS, SIGNS) == np.inf
    value, slope = jax.value_and_grad(perceptron.loss)(np.ones(2), 0.0, POINTS, SIGNS)
    assert (value, slope.tolist()) == (2, [1, 1])


def test_bad_input():
    with pytest.raises(ValueError, match="exactly two labels"):
        perceptron.fit(POINTS, [0, 1, 2], key=KEY)
    with pytest.raises(ValueError, match="row 1, column 0"):
        perceptron.predict(perceptron.fit(POINTS, SIGNS), [[1, 1], [np.nan, 1]])
    with pytest.raises(ValueError, match="at most 20,000 rows"):
        perceptron.fit_dual(np.zeros((20_001, 1)), np.arange(20_001) % 2)
    with pytest.raises(ValueError, match="two matrices of rows"):
        perceptron.fit_dual(POINTS, SIGNS, kernel=lambda a, b: np.sum(a - b))
