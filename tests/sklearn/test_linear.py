import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from jmlp.sklearn import linear


def test_left_out_predictions_are_those_of_fits_without_the_row(rng, monkeypatch):
    monkeypatch.setattr(linear, "_PENALTIES", np.array([3.0]))
    for columns in 4, 60:
        x, weight = rng.normal(size=(40, columns)), rng.uniform(0.5, 2, 40)
        y = x[:, :1] + rng.normal(size=(40, 1))
        expected = [
            Ridge(3).fit(x[keep], y[keep], weight[keep]).predict(x[~keep]).item()
            for keep in ~np.eye(40, dtype=bool)
        ]
        np.testing.assert_allclose(linear.ridge(x, y, weight, 0).left_out[:, 0], expected)


@pytest.mark.filterwarnings("ignore:.C. was deprecated")
def test_newtons_steps_reach_logistic_regression(rng, monkeypatch):
    monkeypatch.setattr(linear, "_PENALTIES", np.array([2.0]))
    x, weight = rng.normal(size=(200, 4)), rng.uniform(0.5, 2, 200)
    y = (x[:, 0] + rng.logistic(size=200) > 1).astype(int)
    expected = LogisticRegression(C=0.5, tol=1e-9).fit(x, y, weight).coef_
    np.testing.assert_allclose(linear.logistic(x, y, weight, 0).w.T, expected, atol=1e-5)
