"""A frame's columns are matched by name."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jmlp
from jmlp import diagnostics
from tests.common import KEY, REGRESSOR, X, Y, assert_same_run

FRAME = pd.DataFrame(X, columns=["age", "dose", "weight"])
SWAPPED = FRAME[["weight", "age", "dose"]]


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("model", [REGRESSOR, jmlp.ensemble(REGRESSOR, 2)], ids=["one", "ensemble"])
def test_another_order_gives_the_same_answers_also_from_a_file(model, standardize, tmp_path):
    options = {"epochs": 1, "standardize": standardize, "checkpoint": tmp_path / "run"}
    fitted = jmlp.fit(KEY, model, FRAME, Y, **options).params
    jmlp.save(tmp_path / "model", fitted, model)
    for params in fitted, jmlp.load(tmp_path / "model")[0], jmlp.load(tmp_path / "run")[0]:
        for function in (
            jmlp.predict,
            jmlp.forward,
            diagnostics.input_jacobian,
            lambda p, m, x: jmlp.loss(p, m, x, Y),
        ):
            for frame in SWAPPED, pl.DataFrame(SWAPPED.to_dict("list")):
                np.testing.assert_allclose(
                    function(params, model, frame), function(fitted, model, X), atol=1e-6
                )
        assert jmlp.predict(params, model, SWAPPED.iloc[0]) == jmlp.predict(params, model, X[0])
    np.testing.assert_allclose(
        jax.jit(jmlp.predict)(fitted, model, X), jmlp.predict(fitted, model, X), atol=1e-6
    )


def test_validation_rows_and_further_training_are_matched_too():
    def fit(x_val):
        return jmlp.fit(KEY, REGRESSOR, FRAME, Y, epochs=2, validation=(x_val, Y))

    assert_same_run(fit(SWAPPED), fit(FRAME))
    params = fit(FRAME).params
    assert_same_run(
        *(jmlp.fit(KEY, REGRESSOR, x, Y, epochs=1, params=params) for x in (SWAPPED, FRAME))
    )


def test_other_columns_are_named():
    params = jmlp.fit(KEY, REGRESSOR, FRAME, Y, epochs=1).params
    with pytest.raises(ValueError, match=r"lacks.*'dose'.*has.*'Dose'"):
        jmlp.predict(params, REGRESSOR, FRAME.rename(columns={"dose": "Dose"}))


def test_numbered_columns_out_of_order_are_refused():
    params = jmlp.fit(KEY, REGRESSOR, pd.DataFrame(X), Y, epochs=1).params
    with pytest.raises(ValueError, match="out of order"):
        jmlp.predict(params, REGRESSOR, pd.DataFrame(X)[[2, 0, 1]])


@pytest.mark.parametrize("run", [jmlp.fit, jmlp.train])
def test_the_labels_of_a_series_of_targets_are_not_columns(run, rng):
    y, first, second = pd.Series(Y), rng.permutation(256), rng.permutation(256)
    for rows in second, second[:50]:
        validation = FRAME.iloc[rows], y.iloc[rows]
        result = run(
            KEY, REGRESSOR, FRAME.iloc[first], y.iloc[first], epochs=1, validation=validation
        )
        expected = jmlp.loss(result.params, REGRESSOR, X[rows], Y[rows])
        np.testing.assert_allclose(result.history["val_loss"], expected, rtol=1e-5)


def test_a_frame_of_inputs_in_a_term_is_matched():
    def fit(points):
        terms = {"low": jmlp.Term(lambda params, row: jmlp.predict(params, REGRESSOR, row), points)}
        return jmlp.fit(KEY, REGRESSOR, FRAME, Y, terms=terms, epochs=1)

    assert_same_run(fit(SWAPPED), fit(FRAME))
