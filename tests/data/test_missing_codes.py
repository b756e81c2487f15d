import numpy as np
import pytest

import jmlp
from tests.common import KEY, REGRESSOR


@pytest.fixture
def table(rng):
    return rng.normal(size=(2000, 3)), rng.normal(size=2000)


@pytest.mark.parametrize("code", [-9999, -999, 999, 99999, -999.25, -32768, 1e20])
@pytest.mark.parametrize("count", [1, 30, 900])
def test_a_missing_value_code_is_named(code, count, table):
    x, y = table
    spoiled_x, spoiled_y = x.copy(), y.copy()
    spoiled_x[5 : 5 + count, 1] = spoiled_y[5 : 5 + count] = code
    shown = f"{code:g}".replace("+", r"\+")
    with pytest.raises(ValueError, match=f"x is {shown} at row 5, column 1.*missing"):
        jmlp.fit(KEY, REGRESSOR, spoiled_x.astype(np.float32), y, epochs=1)
    with pytest.raises(ValueError, match=f"y is {shown} at row 5.*missing"):
        jmlp.fit(KEY, REGRESSOR, x, spoiled_y, epochs=1)
    with pytest.raises(ValueError, match=f"y_val is {shown}"):
        jmlp.fit(KEY, REGRESSOR, x, y, epochs=1, validation=(x, spoiled_y))


def test_true_tails_caps_and_rows_of_no_weight_are_accepted(table, rng):
    x, y = table
    x[:, 0] = rng.standard_cauchy(2000) ** 3
    x[:, 1] = np.minimum(rng.lognormal(5, 1, 2000), 999)
    x[:, 2] = np.where(x[:, 2] > 2.5, 99999, 5000 * np.maximum(x[:, 2] - 1.5, 0))
    y[0] = -9999
    result = jmlp.fit(KEY, REGRESSOR, x, y, epochs=5, sample_weight=y != -9999)
    assert result.history["loss"][-1] < 1.2
