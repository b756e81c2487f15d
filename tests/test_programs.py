"""Compiled programs are shared between calls, and held in bounded memory."""

import gc

import jax
import jax.extend.backend
import numpy as np

import jmlp
from jmlp import heads, programs
from tests.common import KEY, X, Y


def test_other_seeds_rates_and_epochs_compile_nothing(compilations):
    def run(key, dropout, **options):
        jmlp.fit(
            key, jmlp.mlp(3, [9], heads.Mean(), dropout=dropout), X, Y, validation=0.2, **options
        )

    other = jax.random.key(1)
    with compilations() as first:
        run(KEY, 0.1, epochs=2)
    with compilations() as second:
        run(other, 0.3, epochs=2000, learning_rate=0.02, l2=1e-3, patience=3, target_loss=0.01)
    assert first and not second


def test_a_growing_table_seldom_compiles(compilations):
    model, x, y = jmlp.mlp(3, [11], heads.Mean()), np.tile(X, (4, 1)), np.tile(Y, 4)
    with compilations() as names:
        for rows in range(520, 1000, 13):
            jmlp.fit(KEY, model, x[:rows], y[:rows], epochs=1, validation=0.1)
    assert 1 <= names.count("jit(run_epochs)") <= 2


def test_compiled_programs_are_freed(monkeypatch):
    def alive():
        gc.collect()
        return len(jax.extend.backend.get_backend().live_executables())

    def square(x):
        return x * x

    monkeypatch.setattr(programs, "MOST_PROGRAMS", 3)
    monkeypatch.setattr(programs, "_cache", type(programs._cache)())
    before = alive()
    for size in range(10):
        programs.Program(square, own_code=size % 2)(np.ones(size))
    assert 1 <= alive() - before <= 3
