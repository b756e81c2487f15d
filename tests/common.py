"""Data and models that many tests share, so that they also share compilations."""

import os
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np

import jmlp
from jmlp import heads

ROOT = Path(__file__).parent.parent
KEY = jax.random.key(0)

_rng = np.random.default_rng(0)
X = _rng.normal(size=(256, 3)).astype(np.float32)
Y = np.sin(X[:, 0]) + 0.5 * X[:, 1]
LABELS = np.digitize(X[:, 0] + X[:, 1], [-0.6, 0.6])

REGRESSOR = jmlp.mlp(3, [16], heads.Mean())
CLASSIFIER = jmlp.mlp(3, [16], heads.Categorical(3))
DROPPING = jmlp.mlp(3, [16], heads.Mean(), dropout=0.1)


def relative_error(params, model, x, y):
    error = np.asarray(jmlp.predict(params, model, x), float) - y
    return np.sqrt(np.mean(error**2)) / np.std(y, dtype=float)


def assert_same_run(a, b):
    """The same bits."""
    chex.assert_trees_all_equal(a.params, b.params)
    np.testing.assert_equal(a.history, b.history)
    np.testing.assert_equal((a.best_epoch, a.stopped), (b.best_epoch, b.stopped))


def assert_close_runs(a, b):
    chex.assert_trees_all_close(*jax.device_get((a.params, b.params)), atol=2e-5)
    chex.assert_trees_all_close(a.history, b.history, rtol=1e-4)
    np.testing.assert_equal((a.best_epoch, a.stopped), (b.best_epoch, b.stopped))


def member(params, index):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[index], params)


def start_python(code, *arguments):
    """A fresh interpreter that imports this checkout."""
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        text=True,
    )
