"""Files that jmlp 0.1.0 wrote, by these very calls. Never write them again."""

import json
import shutil

import chex
import jax
import joblib
import numpy as np
import optax
import pandas as pd
import pytest

import jmlp
from jmlp import heads, layers
from jmlp.runtime import group
from tests.common import DROPPING, KEY, ROOT, assert_same_run, member

FOLDER = ROOT / "tests/storage"
RECORDED = json.loads((FOLDER / "format1_runs.json").read_text())
X = np.arange(180.0).reshape(60, 3) % 7 + np.arange(60)[:, None] / 60
Y = X[:, 0] - X[:, 1]
LABELS = np.digitize(Y, [-1.5, 0])
OLDER_X = np.arange(120.0).reshape(40, 3) % 7


def huber(params, model, x, y, *, key):
    return optax.huber_loss(jmlp.predict(params, model, x), y).mean()


CALLS = {
    "finished": {
        "model": jmlp.mlp(3, [8], heads.Categorical(3), dropout=0.1),
        "y": LABELS,
        "validation": 0.25,
        "patience": 5,
        "sample_weight": 1 + np.arange(60) % 3,
    },
    # The others were interrupted after 5 epochs.
    "bagged": {
        "model": jmlp.ensemble(
            jmlp.Model(3, [layers.Piecewise(2), layers.Dense(8)], heads.Gaussian()), 2
        ),
        "validation": 0.25,
        "bagging": True,
        "epochs": 12,
    },
    "own_loss": {
        "loss": huber,
        "optimizer": optax.sgd(0.01, momentum=0.9),
        "epochs": 12,
        "shuffle": False,
    },
    "defaults": {},
    "checkpoint": {
        "model": DROPPING,
        "x": OLDER_X,
        "y": OLDER_X[:, 0] - OLDER_X[:, 1],
        "epochs": 10,
        "validation": 0.25,
    },
}


@pytest.fixture
def resume(tmp_path):
    def resume(name, copy="run", **changes):
        if not (tmp_path / copy).exists():
            shutil.copy(FOLDER / f"format1_{name}.safetensors", tmp_path / copy)
        call = {"model": jmlp.mlp(3, [8], heads.Mean()), "x": X, "y": Y} | CALLS[name] | changes
        return jmlp.fit(KEY, checkpoint=tmp_path / copy, **call)

    return resume


def test_a_finished_run_returns_its_result(resume, monkeypatch):
    monkeypatch.delattr(group.Group, "advance")
    result, recorded = resume("finished"), RECORDED["finished"]
    assert {name: values.tolist() for name, values in result.history.items()} == recorded["history"]
    assert (result.best_epoch, result.stopped) == (recorded["best_epoch"], recorded["stopped"])
    assert result.validation_rows.tolist() == recorded["validation_rows"]
    params, model = jmlp.load(FOLDER / "format1_finished.safetensors")
    chex.assert_trees_all_equal(*(jmlp.predict_proba(p, model, X) for p in (params, result.params)))


@pytest.mark.parametrize(("name", "epochs"), [("defaults", 1000), ("checkpoint", 10)])
def test_an_unfinished_run_goes_on_from_its_state(name, epochs, resume):
    seen = []
    losses = resume(name, callback=lambda r: seen.append(len(r.history["loss"]))).history["loss"]
    assert seen == list(range(6, epochs + 1))
    assert losses[-1] < losses[4] < losses[0] and losses[5] < losses[0]


def test_a_run_in_the_same_order_ends_where_it_would_have(resume):
    found = resume("own_loss").history["loss"]
    np.testing.assert_allclose(found, RECORDED["own_loss"]["whole_loss"], rtol=1e-4)


def test_members_keep_their_validation_rows_also_once_the_file_is_rewritten(resume):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(jmlp.Interrupted):
        resume("bagged", callback=interrupt)
    result, recorded = resume("bagged"), RECORDED["bagged"]
    assert_same_run(result, resume("bagged", "in one go"))
    assert np.array(result.validation_rows).tolist() == recorded["validation_rows"]
    assert result.history["val_loss"][:, :5].tolist() == recorded["history"]["val_loss"]
    rows, single = result.validation_rows[1], CALLS["bagged"]["model"].member
    expected = jmlp.loss(member(result.params, 1), single, X[rows], Y[rows])
    assert result.history["val_loss"][1].min() == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y": -Y}, "data"),
        ({"epochs": 5}, "set of options"),
        ({"freeze": ["head"]}, "set of options"),
        ({"loss": huber}, "loss"),
        ({"model": jmlp.mlp(3, [9], heads.Mean())}, "model"),
    ],
)
def test_another_run_is_still_refused(changes, cause, resume):
    with pytest.raises(ValueError, match=f"different {cause}"):
        resume("defaults", **changes)


def test_estimators_open_from_joblib():
    frame = pd.DataFrame({"a": np.where(np.arange(60) % 9, X[:, 0], np.nan), "b": X[:, 1]})
    frame = frame.assign(c=np.array(["u", "v", "w"], object)[LABELS])[:6]
    regressor, classifier = (
        joblib.load(FOLDER / f"format1_{name}.joblib") for name in ("regressor", "classifier")
    )
    found = regressor.predict(frame), regressor.predict_interval(frame, 0.8)
    np.testing.assert_allclose(found[0], RECORDED["regressor"]["predict"], rtol=1e-4)
    np.testing.assert_allclose(found[1], RECORDED["regressor"]["interval"], rtol=1e-4)
    expected = RECORDED["classifier"]["predict_proba"]
    np.testing.assert_allclose(classifier.predict_proba(frame), expected, rtol=1e-4)
    assert jax.tree.leaves(classifier.params_)[0].shape[0] == 2
