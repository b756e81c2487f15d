import json

import joblib
import numpy as np
import pandas as pd
import pytest

import jmlp
from jmlp.sklearn import MLPClassifier, MLPRegressor
from jmlp.storage import container
from tests.common import ROOT
from tests.sklearn.frames import classifier, every_kind_of_0_1_0

X = every_kind_of_0_1_0().assign(
    note=[f"row {n} is {'odd' if n % 2 else 'even'}" for n in range(240)]
)
Y = np.where(X["flag"], "yes", "no")


@pytest.fixture(scope="module")
def fitted():
    generator = np.random.RandomState(0)
    return classifier(max_iter=2, class_weight={"no": 2}, random_state=generator).fit(X, Y)


@pytest.fixture
def path(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    return tmp_path / "model"


def test_a_file_holds_the_whole_estimator(fitted, path):
    loaded = MLPClassifier.load(path)
    assert vars(loaded).keys() == vars(fitted).keys()
    assert repr(loaded).split(" at 0x")[0] == repr(fitted).split(" at 0x")[0]
    np.testing.assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
    np.testing.assert_array_equal(loaded.predict(X), fitted.predict(X), strict=True)
    pd.testing.assert_frame_equal(loaded.describe_columns(), fitted.describe_columns())
    pure = jmlp.predict_proba(*jmlp.load(path), loaded.encode(X))
    np.testing.assert_allclose(pure, fitted.predict_proba(X), atol=1e-6)


def test_training_goes_on_from_a_file_as_without_one(tmp_path):
    x = np.arange(40.0)[:, None]
    first = MLPRegressor(4, n_members=1).partial_fit(x, x**2)
    first.save(tmp_path / "model")
    both = [
        e.partial_fit(x, x**2).predict(x) for e in (first, MLPRegressor.load(tmp_path / "model"))
    ]
    np.testing.assert_array_equal(*both)


def test_other_files_are_refused(fitted, path):
    with pytest.raises(ValueError, match="holds an MLPClassifier"):
        MLPRegressor.load(path)
    path.write_bytes(path.read_bytes().replace(b"shop 12", b"shop 13"))
    with pytest.raises(ValueError, match="damaged"):
        MLPClassifier.load(path)
    jmlp.save(path, fitted.params_, fitted.model_)
    with pytest.raises(ValueError, match="no estimator"):
        MLPClassifier.load(path)


@pytest.mark.parametrize(
    "entry",
    [
        {"encoder_": {"Popen": []}},
        {"activation": {"function": {"function": "eval"}}},
        {"predict": 1},
    ],
)
def test_a_file_can_name_only_what_an_estimator_holds(entry, path):
    tensors, record = container.read(path)
    state = json.dumps(json.loads(tensors["run.estimator"].tobytes()) | entry)
    tensors["run.estimator"] = np.frombuffer(state.encode(), np.uint8)
    container.write(path, tensors, {name: record[name] for name in ("model", "estimator")})
    with pytest.raises(ValueError, match="Cannot load"):
        MLPClassifier.load(path)


def test_what_cannot_be_saved_leaves_the_file_as_it_was(path):
    before, estimator = path.read_bytes(), MLPClassifier.load(path)
    with pytest.raises(ValueError, match="Cannot save"):
        estimator.set_params(activation=lambda x: x).save(path)
    assert path.read_bytes() == before


def test_a_joblib_file_of_0_1_0_reads_every_kind_of_column_as_it_did(tmp_path):
    """jmlp 0.1.0 wrote the file, with its own answers. Never write it again."""
    old, frame = (
        joblib.load(ROOT / "tests/sklearn/format1_every_kind.joblib"),
        every_kind_of_0_1_0(),
    )
    old["estimator"].save(tmp_path / "model")
    for estimator in old["estimator"], MLPRegressor.load(tmp_path / "model"):
        np.testing.assert_array_equal(estimator.encode(frame), old["encode"])
        np.testing.assert_allclose(estimator.predict(frame), old["predict"], rtol=1e-5)
        np.testing.assert_allclose(
            estimator.predict_interval(frame, 0.8), old["interval"], atol=1e-4
        )
    estimator.set_params(warm_start=True).fit(frame, np.arange(240) % 30)
    assert len(estimator.loss_curve_) == 10
