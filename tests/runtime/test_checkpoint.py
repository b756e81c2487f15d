import shutil
import signal

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from safetensors.numpy import load_file

import jmlp
from jmlp.runtime import group, trials
from tests.common import (
    DROPPING,
    KEY,
    REGRESSOR,
    X,
    Y,
    assert_close_runs,
    assert_same_run,
    start_python,
)

CALL = {"key": KEY, "model": DROPPING, "x": X, "y": Y, "epochs": 20, "validation": 0.25}


def fit(**changes):
    return jmlp.fit(**CALL | changes)


def interrupt_after(turns, monkeypatch, **changes):
    """Ctrl-C arrives as some turn is about to start."""
    remaining, advance = iter(range(turns)), group.Group.advance

    def counted(own, one_epoch):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        advance(own, one_epoch=True)

    with monkeypatch.context() as patch, pytest.raises(jmlp.Interrupted, match="resumes"):
        patch.setattr(group.Group, "advance", counted)
        fit(**changes)


NOISY = optax.chain(optax.add_noise(1e-3, 0.5, key=1), optax.adam(1e-2, mu_dtype=jnp.bfloat16))


@pytest.mark.parametrize(
    "changes",
    [
        {"patience": 2, "learning_rate": 0.2},
        {"model": jmlp.ensemble(DROPPING, 3)},
        {"optimizer": NOISY},
    ],
    ids=["patience", "ensemble", "optax"],
)
def test_resuming_gives_the_same_bits(changes, tmp_path, monkeypatch):
    for turns in 1, 2:
        interrupt_after(turns, monkeypatch, checkpoint=tmp_path / "run", **changes)
    assert_same_run(fit(checkpoint=tmp_path / "run", **changes), fit(**changes))


def test_resuming_in_the_middle_of_an_epoch(tmp_path, monkeypatch):
    monkeypatch.setattr(group, "TURN_FLOPS", 1e7)
    interrupt_after(6, monkeypatch, checkpoint=tmp_path / "run")
    assert load_file(tmp_path / "run")["run.state.step"] == 10  # of 6 an epoch
    shutil.copy(tmp_path / "run", tmp_path / "copy")
    assert_same_run(fit(checkpoint=tmp_path / "run"), fit())
    monkeypatch.undo()  # the file does not depend on how the run was cut up
    assert_close_runs(fit(checkpoint=tmp_path / "copy"), fit())


def test_a_run_keeps_what_its_trials_chose(tmp_path, monkeypatch):
    model = jmlp.mlp(3, [16], jmlp.heads.Gaussian())
    call = {"model": model, "y": Y + X[::-1, 0], "epochs": None, "validation": None}

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(jmlp.Interrupted):
        fit(checkpoint=tmp_path / "run", callback=interrupt, **call)
    expected = fit(**call)
    monkeypatch.delattr(trials, "tuned")
    resumed = fit(checkpoint=tmp_path / "run", **call)
    assert_same_run(resumed, expected)
    assert resumed.l2 == expected.l2 > 0
    chex.assert_trees_all_equal(jmlp.load(tmp_path / "run")[0], expected.params)


def test_a_resumed_callback_sees_each_epoch_once(tmp_path, monkeypatch):
    seen = []
    options = {
        "checkpoint": tmp_path / "run",
        "callback": lambda r: seen.append(len(r.history["loss"])) or len(seen) == 9,
    }
    interrupt_after(4, monkeypatch, **options)
    assert fit(**options).stopped == fit(**options).stopped == "callback"
    assert seen == list(range(1, 10))


def test_a_finished_run_returns_without_training_and_loads_as_a_model(tmp_path, monkeypatch):
    first = fit(checkpoint=tmp_path / "run")
    monkeypatch.delattr(group.Group, "advance")
    assert_same_run(fit(checkpoint=tmp_path / "run"), first)
    params, model = jmlp.load(tmp_path / "run")
    chex.assert_trees_all_equal(params, first.params)
    assert model == DROPPING


def huber(delta):
    return lambda p, m, x, y, key: optax.huber_loss(jmlp.predict(p, m, x), y, delta=delta).mean()


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ({}, {"key": jax.random.key(1)}, "key"),
        ({}, {"y": np.where(np.arange(256) == 99, 0, Y)}, "data"),
        ({}, {"validation": 0.251}, "data or validation split"),
        ({}, {"model": jmlp.mlp(3, [16], DROPPING.head, dropout=0.2)}, "model"),
        ({}, {"epochs": 21}, "set of options"),
        ({}, {"standardize": False}, "set of options"),
        # Neither edit shows in the first steps' values.
        ({"loss": huber(100)}, {"loss": huber(200)}, "loss"),
        (
            {"schedule": optax.piecewise_constant_schedule(0.01, {90: 0.1})},
            {"schedule": optax.piecewise_constant_schedule(0.01, {91: 0.1})},
            "loss, optimizer, schedule",
        ),
    ],
)
def test_another_runs_checkpoint_is_refused_and_kept(before, after, cause, tmp_path):
    path = tmp_path / "run"
    fit(checkpoint=path, **before)
    saved = path.read_bytes()
    with pytest.raises(ValueError, match=f"different {cause}"):
        fit(checkpoint=path, **after)
    assert path.read_bytes() == saved


def test_a_new_function_that_computes_the_same_resumes(tmp_path):
    assert_same_run(*(fit(checkpoint=tmp_path / "run", loss=huber(1)) for _ in range(2)))


def test_other_files_are_never_overwritten(tmp_path):
    (tmp_path / "notes").write_text("precious")
    jmlp.save(tmp_path / "model", jmlp.init(KEY, REGRESSOR), REGRESSOR)
    for name, cause in ("notes", "not a safetensors file"), ("model", "not a checkpoint"):
        saved = (tmp_path / name).read_bytes()
        with pytest.raises(ValueError, match=cause):
            fit(checkpoint=tmp_path / name)
        assert (tmp_path / name).read_bytes() == saved


VICTIM = """
import os, signal, sys, itertools
from jmlp.runtime import checkpoint
from tests.runtime.test_checkpoint import fit
path, moment, count = sys.argv[1:]
checkpoint.INTERVAL, checkpoint._COST = 0, 1e9
calls, real = itertools.count(1), getattr(os, moment)

def fatal(*arguments):
    if next(calls) == int(count):
        os.kill(os.getpid(), signal.SIGKILL)
    return real(*arguments)

setattr(os, moment, fatal)
fit(checkpoint=path, callback=lambda _: None)
"""


def test_kills_during_writes_lose_nothing(tmp_path):
    path = tmp_path / "run"
    for moment, count in ("fsync", 4), ("replace", 6):
        assert start_python(VICTIM, path, moment, count).wait() == -signal.SIGKILL
    assert_same_run(fit(checkpoint=path), fit())
    assert list(tmp_path.iterdir()) == [path]
