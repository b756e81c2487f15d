"""Hand-written JAX: a Python loop over a jitted step, and the expert's single compiled scan."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.contenders.base import Contender
from benchmarks.workloads import LEARNING_RATE, Workload

OPTIMIZER = optax.adam(LEARNING_RATE)


def _normal(key, layer, shape):
    return jax.random.normal(jax.random.fold_in(key, layer), shape)


def _bernoulli(key, layer, chance, shape):
    return jax.random.bernoulli(jax.random.fold_in(key, layer), chance, shape)


def init(w: Workload, key, normal=_normal):
    return [
        (normal(key, layer, (a, b)) * np.sqrt(2 / a).item(), jnp.zeros(b))
        for layer, (a, b) in enumerate(itertools.pairwise(w.sizes))
    ]


def forward(w: Workload, params, x, keep=None):
    """`keep(layer, chance, shape)` draws the dropout masks."""
    for layer, (weights, bias) in enumerate(params[:-1]):
        x = jax.nn.relu(x @ weights + bias)
        if w.dropout and keep is not None:
            x = jnp.where(keep(layer, 1 - w.dropout, x.shape), x / (1 - w.dropout), 0)
    return x @ params[-1][0] + params[-1][1]


def criterion(w: Workload, outputs, y):
    if w.classifies:
        return optax.softmax_cross_entropy_with_integer_labels(outputs, y).mean()
    return jnp.mean((outputs - y) ** 2)


def loss(w: Workload, params, x, y, keep=None):
    return criterion(w, forward(w, params, x, keep), y)


def start(w: Workload, key, optimizer=OPTIMIZER):
    init_key, dropout_key = jax.random.split(key)
    params = init(w, init_key)
    return params, optimizer.init(params), jax.random.key_data(dropout_key) if w.dropout else None


def step(w: Workload, state, x, y, optimizer=OPTIMIZER):
    params, opt_state, seed = state
    keep = None
    if w.dropout:
        key, following = jax.random.split(jax.random.wrap_key_data(seed))
        keep, seed = functools.partial(_bernoulli, key), jax.random.key_data(following)
    value, grads = jax.value_and_grad(loss, argnums=1)(w, params, x, y, keep)
    updates, opt_state = optimizer.update(grads, opt_state)
    return (optax.apply_updates(params, updates), opt_state, seed), value


def train(w: Workload, key, x, y, rate=LEARNING_RATE):
    optimizer = optax.adam(w.schedule(rate))

    def epoch(state, key):
        order = jax.random.permutation(key, w.rows).reshape(-1, w.batch)
        state, values = jax.lax.scan(lambda s, i: step(w, s, x[i], y[i], optimizer), state, order)
        return state, values.mean()

    start_key, order_key = jax.random.split(key)
    keys = jax.random.split(order_key, w.epochs)
    state, history = jax.lax.scan(epoch, start(w, start_key, optimizer), keys)
    return state[0], history


_start = jax.jit(start, static_argnums=0)
_train = jax.jit(train, static_argnums=0)


@functools.partial(jax.jit, static_argnums=0)
def _train_many(w: Workload, key, x, y, rates):
    keys = jax.random.split(key, len(rates))
    params, _ = jax.vmap(lambda key, rate: train(w, key, x, y, rate))(keys, rates)
    return params, jax.vmap(lambda own: loss(w, own, x[: w.batch], y[: w.batch]))(params)


class Loop(Contender):
    def forward(self, weights):
        params, function = self.place(weights), jax.jit(functools.partial(forward, self.w))
        return lambda x: function(params, x)

    def gradient(self, weights):
        params, function = self.place(weights), jax.jit(jax.grad(functools.partial(loss, self.w)))
        return lambda x, y: function(params, x, y)

    def start(self, seed):
        return _start(self.w, jax.random.key(seed))

    @functools.cached_property
    def _step(self):
        return jax.jit(functools.partial(step, self.w), donate_argnums=0)

    def step(self, state, x, y):
        return self._step(state, x, y)[0]

    def predictor(self, state):
        return functools.partial(forward, self.w, state[0])


class Expert(Loop):
    def fit(self, x, y, seed):
        return self.predictor(self.wait(_train(self.w, jax.random.key(seed), x, y)))

    def ensemble(self, x, y, seed):
        rates = np.full(self.w.members, LEARNING_RATE, np.float32)
        params, _ = self.wait(_train_many(self.w, jax.random.key(seed), x, y, rates))
        return lambda x: jax.vmap(lambda own: forward(self.w, own, x))(params).mean(axis=0)

    def sweep(self, x, y, seed, rates):
        return np.min(np.asarray(_train_many(self.w, jax.random.key(seed), x, y, rates)[1]))
