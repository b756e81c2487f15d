"""What a contender is. The defaults suit a JAX library with a training loop in Python."""

import jax
import numpy as np

from benchmarks.workloads import Workload


class Contender:
    """One library on one workload.

    A *predictor* maps NumPy rows to outputs, or to class probabilities. As its tasks require, a
    subclass defines:

    - `forward(weights)` and `gradient(weights)`, which give `f(x)` and `f(x, y)` on the device;
    - `start(seed)`, `step(state, x, y)` and `predictor(state)`, or else `fit` as a whole;
    - `sweep(x, y, seed, rates)`, which gives the least loss on the first batch of rows.
    """

    def __init__(self, w: Workload) -> None:
        self.w = w

    def place(self, tree):
        return jax.device_put(tree)

    def wait(self, result):
        return jax.block_until_ready(result)

    def fetch(self, tree):
        return jax.tree.map(np.asarray, tree)

    def predict(self, weights):
        """The predictor that has these weights."""
        forward = self.forward(weights)
        return lambda x: np.asarray(forward(x))

    def fit(self, x, y, seed):
        """From NumPy arrays to finished params; gives a predictor."""
        state, rng = self.start(seed), np.random.default_rng(seed)
        for _ in range(self.w.epochs):
            for rows in rng.permutation(self.w.rows).reshape(-1, self.w.batch):
                state = self.step(state, x[rows], y[rows])
        return self.predictor(self.wait(state))

    def ensemble(self, x, y, seed):
        members = [self.fit(x, y, seed * self.w.members + i) for i in range(self.w.members)]
        return lambda x: np.mean([member(x) for member in members], axis=0)
