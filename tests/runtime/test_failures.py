"""A failure outside the training never loses the trained model."""

import errno
import os

import chex
import pytest

import jmlp
from tests.common import KEY, REGRESSOR, X, Y, assert_same_run, start_python


def fit(**options):
    return jmlp.fit(KEY, REGRESSOR, X, Y, epochs=6, **options)


def fail(monkeypatch, name, error, when):
    real = getattr(os, name)

    def failing(*arguments):
        if when():
            raise error
        return real(*arguments)

    monkeypatch.setattr(os, name, failing)


def test_a_callbacks_error_carries_the_result_and_the_run_resumes(tmp_path):
    def callback(result):
        if len(result.history["loss"]) == 3:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError) as caught:
        fit(callback=callback, checkpoint=tmp_path / "run")
    assert len(caught.value.result.history["loss"]) == 3
    chex.assert_trees_all_equal(jmlp.load(tmp_path / "run")[0], caught.value.result.params)
    assert_same_run(fit(checkpoint=tmp_path / "run"), fit())


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("fsync", OSError(errno.ENOSPC, "No space left on device")),
        ("replace", PermissionError(errno.EACCES, "The file is open in another program")),
    ],
    ids=["full disk", "held by a reader"],
)
def test_a_failed_last_write_carries_the_finished_result(call, error, tmp_path, monkeypatch):
    seen = []
    fail(monkeypatch, call, error, when=lambda: seen)
    with pytest.raises(type(error)) as caught:
        fit(callback=seen.append, checkpoint=tmp_path / "run")
    assert_same_run(caught.value.result, fit())


def test_a_failed_periodic_write_does_not_end_the_run(tmp_path, monkeypatch):
    seen, clock = [], iter(range(0, 10**15, 1000))
    monkeypatch.setattr("time.monotonic", lambda: next(clock) * 1000 * len(seen))
    fail(monkeypatch, "fsync", OSError(errno.ENOSPC, "No space"), when=lambda: 0 < len(seen) < 5)
    with pytest.warns(RuntimeWarning, match="No space"):
        result = fit(callback=seen.append, checkpoint=tmp_path / "run")
    assert_same_run(result, fit())
    chex.assert_trees_all_equal(jmlp.load(tmp_path / "run")[0], result.params)


def test_a_second_run_on_one_path_is_refused(tmp_path):
    def second_run(_):
        with pytest.raises(ValueError, match="in use by another run"):
            fit(checkpoint=tmp_path / "run")

    assert_same_run(fit(checkpoint=tmp_path / "run", callback=second_run), fit())
    assert os.listdir(tmp_path) == ["run"]


FORKING = """
import os, signal, warnings
import jmlp
from tests.common import KEY, REGRESSOR, X, Y
warnings.simplefilter("ignore")
params = jmlp.fit(KEY, REGRESSOR, X, Y, epochs=1).params
for call in lambda: jmlp.fit(KEY, REGRESSOR, X, Y), lambda: jmlp.predict(params, REGRESSOR, X):
    if os.fork() == 0:
        signal.alarm(20)
        try:
            call()
        except RuntimeError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
"""


def test_a_forked_child_is_told_to_spawn():
    assert start_python(FORKING).communicate()[0].count('"spawn"') == 2
