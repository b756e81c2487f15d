import socket

import chex
import jax
import numpy as np
import pytest

import jmlp
from jmlp import host
from jmlp.runtime.scheduler import Scheduler
from tests.common import (
    DROPPING,
    KEY,
    REGRESSOR,
    X,
    Y,
    assert_close_runs,
    assert_same_run,
    member,
    start_python,
)

FIVE = jmlp.ensemble(DROPPING, 5)
# Plain SGD, since Adam would hide a gradient that is wrong by a factor.
OPTIONS = {"optimizer": "sgd", "epochs": 12, "batch_size": 25, "validation": 0.2, "patience": 1}


@pytest.fixture
def as_on_an_accelerator(monkeypatch):
    return lambda: monkeypatch.setattr(host, "on_cpu", lambda: False)


def test_each_member_stops_by_itself(rng):
    y = Y + rng.normal(size=256)
    result = jmlp.fit(KEY, FIVE, X, y, epochs=300, validation=0.25, patience=3)
    lengths = np.isfinite(result.history["loss"]).sum(axis=1)
    assert len(set(lengths)) > 1
    assert result.stopped.tolist() == ["patience"] * 5
    np.testing.assert_array_equal(result.best_epoch, lengths - 4)
    np.testing.assert_array_equal(
        result.best_epoch, np.nanargmin(result.history["val_loss"], axis=1)
    )

    best = jmlp.best_member(result)
    rows = best.validation_rows
    least = np.nanmin(result.history["val_loss"])
    assert jmlp.loss(best.params, DROPPING, X[rows], y[rows]) == pytest.approx(least, rel=1e-5)
    assert best.history["val_loss"][best.best_epoch] == least


def test_members_have_their_own_order_of_rows():
    twins = jax.tree.map(lambda leaf: np.stack([leaf] * 2), jmlp.init(KEY, REGRESSOR))
    for shuffle in False, True:
        first, second = jmlp.fit(
            KEY, jmlp.ensemble(REGRESSOR, 2), X, Y, epochs=1, params=twins, shuffle=shuffle
        ).history["loss"]
        assert (first != second) == shuffle


def test_members_share_a_split_unless_bagged():
    for bagging, distinct in (False, 1), (True, 5):
        result = jmlp.fit(KEY, FIVE, X, Y, epochs=1, validation=0.25, bagging=bagging)
        assert len({tuple(rows) for rows in result.validation_rows}) == distinct


def test_a_diverged_member_raises_and_carries_the_others():
    ensemble = jmlp.ensemble(REGRESSOR, 3)
    params = jax.tree.map(np.array, jmlp.init(KEY, ensemble))
    sound = jmlp.fit(KEY, ensemble, X, Y, epochs=5, params=params)
    params["head"]["w"][1] = 1e30
    with pytest.raises(jmlp.Diverged, match="Member 1 diverged in epoch 0") as caught:
        jmlp.fit(KEY, ensemble, X, Y, epochs=5, params=params)
    result = caught.value.result
    assert result.stopped.tolist() == ["epochs", "diverged", "epochs"]
    chex.assert_trees_all_equal(member(result.params, [0, 2]), member(sound.params, [0, 2]))
    assert jmlp.best_member(result).stopped == "epochs"


def test_the_schedule_does_not_change_the_result(as_on_an_accelerator, monkeypatch):
    threaded = jmlp.fit(KEY, FIVE, X, Y, **OPTIONS)
    shapes = []
    assert_same_run(
        threaded,
        jmlp.fit(
            KEY, FIVE, X, Y, callback=lambda r: shapes.append(r.history["loss"].shape), **OPTIONS
        ),
    )
    assert shapes == [(5, n + 1) for n in range(threaded.history["loss"].shape[1])]
    as_on_an_accelerator()
    monkeypatch.setattr(
        Scheduler, "room_for", lambda *_: 4
    )  # a vmapped group of four, and one alone
    assert_close_runs(threaded, jmlp.fit(KEY, FIVE, X, Y, **OPTIONS))


def test_threads_honour_the_callers_settings(x64):
    precisions = []

    def loss(params, model, x, y, *, key):
        precisions.append(jax.config.jax_default_matmul_precision)
        return jmlp.loss(params, model, x, y)

    with jax.default_matmul_precision("highest"):
        result = jmlp.fit(KEY, jmlp.ensemble(REGRESSOR, 2), X, Y, epochs=1, loss=loss)
    chex.assert_type(jax.tree.leaves(result.params), np.float64)
    assert set(precisions) == {"highest"}


def test_the_accelerator_counts_its_steps_and_lowers_for_cuda_and_tpu(as_on_an_accelerator, calls):
    as_on_an_accelerator()
    jmlp.fit(KEY, jmlp.ensemble(DROPPING, 4), X, Y, **OPTIONS)
    function, arguments = calls[1]
    program = str(jax.make_jaxpr(function)(*arguments))
    assert program.count("while[") == 1  # over the epochs; a loop over steps never waits
    assert not any(word in program for word in ("cond[", "callback"))
    leaves, structure = jax.tree.flatten(arguments)
    flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*structure.unflatten(leaves))))
    with jax.default_matmul_precision("highest"):
        exported = jax.export.export(flat, platforms=["cuda", "tpu"])(*leaves)
    assert exported.platforms == ("cuda", "tpu")
    assert "HIGHEST" in exported.mlir_module()


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("model", [DROPPING, FIVE], ids=["rows", "members"])
def test_devices_give_the_one_device_result(model, count, calls):
    """25 rows a batch and 5 members divide evenly among neither."""
    alone = jmlp.fit(KEY, model, X, Y, **OPTIONS)
    assert_close_runs(alone, jmlp.fit(KEY, model, X, Y, devices=jax.devices()[:count], **OPTIONS))
    function, arguments = calls[-1]
    whole = jax.tree.leaves(arguments)[0].sharding
    program = jax.jit(function, out_shardings=whole).lower(*arguments).compile().as_text()
    assert "all-" in program  # a collective: the work really was split


WORKER = """
import sys, jax
address, rank, folder = sys.argv[1:]
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
import jmlp
from jmlp.storage import container
from tests.runtime.test_members import DROPPING, FIVE, KEY, OPTIONS, X, Y
writes, write = [], container.write
container.write = lambda *arguments: (writes.append(1), write(*arguments))
for name, model in ("rows", DROPPING), ("members", FIVE):
    options = OPTIONS | {"devices": jax.devices(), "checkpoint": f"{folder}/{name}"}
    result = jmlp.fit(KEY, model, X, Y, **options)
    print("wrote" if writes else "quiet")
    jmlp.save(f"{folder}/{name}{rank}", result.params, model)
    writes.clear()
"""


def test_two_processes_give_the_one_device_result(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    workers = [start_python(WORKER, address, rank, tmp_path) for rank in range(2)]
    try:
        outputs = [worker.communicate(timeout=180)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [(out.count("wrote"), out.count("quiet")) for out in outputs] == [(2, 0), (0, 2)]
    for name, model in ("rows", DROPPING), ("members", FIVE):
        expected = jmlp.fit(KEY, model, X, Y, **OPTIONS).params
        for suffix in "", "0", "1":
            chex.assert_trees_all_close(
                jmlp.load(tmp_path / f"{name}{suffix}")[0], expected, atol=2e-5
            )
