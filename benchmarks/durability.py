"""Kills a checkpointed run at random moments, and times what protects users' files."""

import json
import multiprocessing
import os
import signal
import struct
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import optax

import jmlp
from benchmarks.timing import timed, watch_memory
from benchmarks.workloads import FIT
from jmlp import heads
from jmlp.runtime import checkpoint
from jmlp.storage import container

KILLS = 20
MODEL = jmlp.mlp(32, [128, 128], heads.Mean(), dropout=0.1)


def train(path=None, epochs=800):
    schedule = optax.cosine_decay_schedule(3e-3, 115 * epochs)
    options = {"epochs": epochs, "batch_size": 256, "validation": 0.1, "schedule": schedule}
    return jmlp.fit(jax.random.key(0), MODEL, *FIT[2].data(), checkpoint=path, **options)


def victim(path, writing, stall):
    """Writes often, and announces each write once its temporary file exists."""
    checkpoint.INTERVAL, fsync = 0.1, os.fsync

    def announced(descriptor):
        writing.send(None)
        time.sleep(stall)
        fsync(descriptor)

    checkpoint._COST, os.fsync = 1, announced
    train(path)


def kills(folder: Path) -> None:
    path, rng = folder / "killed", np.random.default_rng(0)
    context, in_writes = multiprocessing.get_context("spawn"), 0
    for kill in range(KILLS):
        (announcements, writing), aim_at_write = context.Pipe(), kill % 2
        process = context.Process(target=victim, args=(path, writing, 0.02 * aim_at_write))
        process.start()
        writing.close()  # so that waiting for a run that has ended raises
        announcements.recv()
        if not aim_at_write:
            time.sleep(rng.uniform(0, 0.5))
        else:
            announcements.recv()
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL, "the run ended before its kill"
        in_writes += len(list(folder.glob(".killed.*-tmp")))
    reached = int(container.read(path)[0]["run.stopping.epochs"])
    pair = [jax.tree.leaves((r.params, r.history, r.best_epoch)) for r in (train(path), train())]
    same = all(map(np.array_equal, *pair))
    print(f"{KILLS} kills up to epoch {reached}, {in_writes} inside a write; same bits: {same}")


def cost(folder: Path) -> None:
    """Clocks the checkpoint's own calls, since two whole runs differ by more than they take."""
    spent = []

    def clocked(method):
        def call(*arguments):
            seconds, result = timed(method, *arguments)
            spent.append(seconds)
            return result

        return call

    fitting = sys.modules["jmlp.runtime.fit"]
    fitting.fingerprint = clocked(fitting.fingerprint)
    checkpoint.Checkpoint.save = clocked(checkpoint.Checkpoint.save)
    whole, _ = timed(train, folder / "run")
    identifying, *writes = np.array(spent) / whole
    print(
        f"Of a run of {whole:.1f} s, identifying the call took {identifying:.2%}, and "
        f"{len(writes)} writes took {sum(writes):.2%}."
    )


def refusals(folder: Path) -> None:
    def nested(depth):
        return json.dumps({"__metadata__": {"jmlp": "[" * depth + "]" * depth}}).encode()

    headers = {"90 MB": b" " * 90_000_000, "nested 400,000 deep": nested(400_000)}
    for name, header in headers.items():
        (folder / name).write_bytes(struct.pack("<Q", len(header)) + header)
    spec = jmlp.storage.specs.describe(jmlp.mlp(4, [10**9] * 2, heads.Mean()))
    container.write(folder / "width 1e9", {"a": np.zeros(1), "b": np.zeros(1)}, {"model": spec})
    for name in [*headers, "width 1e9"]:
        with watch_memory() as memory:
            began = time.perf_counter()
            try:
                jmlp.load(folder / name)
            except ValueError:
                took = time.perf_counter() - began
            else:
                raise AssertionError(f"{name} was loaded")
        print(f"A header, {name}: refused in {took * 1e3:.1f} ms, {memory['growth'] / 1e6:.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for measure in kills, cost, refusals:
            measure(Path(scratch))
