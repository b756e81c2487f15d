import numpy as np
import pytest

import jmlp
from jmlp import heads, host
from tests.common import KEY, REGRESSOR, X, Y


def sweep(grid, y=Y, **options):
    return jmlp.sweep(KEY, REGRESSOR, X, y, grid, **options)


def test_a_run_is_that_of_fit_and_is_scored_in_the_users_units():
    study = sweep({"l2": [0.1]}, 100 * Y, epochs=10, validation=0.25)
    result = jmlp.fit(KEY, REGRESSOR, X, 100 * Y, epochs=10, validation=0.25, l2=0.1)
    rows = result.validation_rows
    error = jmlp.predict(result.params, REGRESSOR, X[rows]) - 100 * Y[rows]
    assert study.table[0]["score"] == pytest.approx(float(np.mean(error**2)), rel=1e-5)


def test_table_ranking_and_shared_compilation(compilations):
    sweep({"learning_rate": [0.1, 0.2]}, folds=4, epochs=1)
    with compilations() as names:
        study = sweep({"learning_rate": [1e-5, 1e-2], "l2": [1, 0]}, folds=4, seeds=2, epochs=20)
    assert not names
    assert len({row["score"] for row in study.table}) == len(study.table) == 32
    assert study.best == {"learning_rate": 1e-2, "l2": 0}
    assert study.ranking[0]["score"] == pytest.approx(
        np.mean([row["score"] for row in study.table[-8:]])
    )


def test_a_diverged_run_is_marked_and_harms_no_other(monkeypatch):
    options = {"optimizer": "sgd", "folds": 2, "epochs": 10}
    alone = [row["score"] for row in sweep({"learning_rate": [0.05]}, **options).table]
    for cpu in True, False:
        monkeypatch.setattr(host, "on_cpu", lambda cpu=cpu: cpu)
        study = sweep({"learning_rate": [1e4, 0.05]}, **options)
        assert [row["stopped"] for row in study.table] == ["diverged"] * 2 + ["epochs"] * 2
        assert [row["score"] for row in study.table[2:]] == pytest.approx(alone, rel=1e-4)
        assert study.best == {"learning_rate": 0.05}


def test_folds_cover_the_rows_and_scale_by_their_training_rows():
    held_out = []

    def score(params, model, x, y):
        held_out.extend(y)
        others = ~np.isin(Y, y)
        return np.abs(params["scaling"]["x"]["shift"] - X[others].mean(axis=0)).max()

    study = sweep({}, folds=4, epochs=1, score=score)
    assert sorted(held_out) == sorted(Y)
    assert max(row["score"] for row in study.table) < 1e-6


def test_a_grid_over_models_with_early_stopping():
    models = [jmlp.mlp(3, [], heads.Mean()), jmlp.ensemble(REGRESSOR, 2)]
    assert sweep({"model": models}, Y**2, folds=2, epochs=60, patience=10).best == {
        "model": models[1]
    }


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"lr": [1]}, {}, "Unknown option for sweep 'lr'"),
        ({"l2": 0.1}, {}, "must be a list"),
        ({"l2": []}, {}, "no values"),
        ({"l2": [0]}, {"l2": 1}, "both in the grid and fixed"),
        ({}, {"folds": 1}, "folds must be at least 2"),
        ({"model": [REGRESSOR, jmlp.mlp(3, [], heads.Median())]}, {}, "Pass score="),
        ({"loss": [None, jmlp.loss]}, {}, "Pass score="),
    ],
)
def test_bad_grids(grid, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sweep(grid, **options)


@pytest.mark.parametrize("unit", [1e-24, 1e20])
def test_ranks_targets_whose_squares_are_beyond_float32(unit):
    grid = {"learning_rate": [1e-6, 1e-2]}
    study = jmlp.sweep(KEY, REGRESSOR, X, Y * unit, grid, folds=2, epochs=20)
    assert study.best == {"learning_rate": 1e-2}
    assert study.ranking[1]["score"] == pytest.approx(np.var(Y).item() * unit**2, rel=0.5, abs=0)
