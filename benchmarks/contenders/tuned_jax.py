"""The floor of XLA: the bare steps in one scan, with every trick that jmlp has.

Those are hashed dropout, one flat vector for Adam in a small network, jmlp's compiler options, and
a network for each core. NumPy shuffles. Nothing is checked, scaled or recorded.
"""

import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.contenders import plain_jax
from benchmarks.contenders.base import Contender
from benchmarks.workloads import LEARNING_RATE, Workload
from jmlp import compiler, host, randomness


def _hashed_bernoulli(seed, layer, chance, shape):
    return randomness.uniform(randomness.branch(seed, layer), shape) < chance


def _train(w: Workload, seed, x, y, order, rate):
    optimizer = optax.adam(w.schedule(rate))
    optimizer = optax.flatten(optimizer) if sum(w.products) <= 2**15 else optimizer

    def step(state, rows):
        params, opt_state, count = state
        keep = functools.partial(_hashed_bernoulli, randomness.branch(seed, count))
        batch = (array.at[rows].get(mode="promise_in_bounds") for array in (x, y))
        grads = jax.grad(plain_jax.loss, argnums=1)(w, params, *batch, keep)
        updates, opt_state = optimizer.update(grads, opt_state)
        return (optax.apply_updates(params, updates), opt_state, count + 1), None

    params = plain_jax.init(w, seed, lambda s, i, shape: randomness.normal(s + i, shape))
    (params, *_), _ = jax.lax.scan(step, (params, optimizer.init(params), jnp.uint32(0)), order)
    return params


class Tuned(Contender):
    def __init__(self, w):
        super().__init__(w)
        options = compiler.for_training(sum(w.products) * w.batch) if host.on_cpu() else ()
        self._train = compiler.jit(functools.partial(_train, w), options)

    def _network(self, x, y, seed, rate=LEARNING_RATE):
        rng, w = np.random.default_rng(seed), self.w
        order = np.stack([rng.permutation(w.rows) for _ in range(w.epochs)], dtype=np.int32)
        seed = rng.integers(2**32, size=2, dtype=np.uint32)
        return self.wait(self._train(seed, x, y, order.reshape(-1, w.batch), np.float32(rate)))

    def _networks(self, x, y, seed, rates):
        x, y = self.place((x, y))
        with ThreadPoolExecutor(host.cores() + 1) as pool:
            seeds = [(seed, member) for member in range(len(rates))]
            return list(pool.map(functools.partial(self._network, x, y), seeds, rates))

    def fit(self, x, y, seed):
        return functools.partial(plain_jax.forward, self.w, self._network(x, y, seed))

    def ensemble(self, x, y, seed):
        members = self._networks(x, y, seed, [LEARNING_RATE] * self.w.members)
        return lambda x: np.mean([plain_jax.forward(self.w, own, x) for own in members], axis=0)

    def sweep(self, x, y, seed, rates):
        rows = x[: self.w.batch], y[: self.w.batch]
        return np.min([_loss(self.w, own, *rows) for own in self._networks(x, y, seed, rates)])


_loss = jax.jit(plain_jax.loss, static_argnums=0)
