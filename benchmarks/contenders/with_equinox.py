"""Equinox: a module, `filter_jit` and a Python loop."""

import itertools

import equinox as eqx
import jax

from benchmarks.contenders.base import Contender
from benchmarks.contenders.plain_jax import OPTIMIZER, criterion


class Network(eqx.Module):
    layers: list
    dropout: eqx.nn.Dropout

    def __init__(self, w, key):
        pairs = zip(itertools.pairwise(w.sizes), jax.random.split(key, len(w.sizes)), strict=False)
        self.layers = [eqx.nn.Linear(a, b, key=key) for (a, b), key in pairs]
        self.dropout = eqx.nn.Dropout(w.dropout)

    def __call__(self, x, key=None):
        for index, layer in enumerate(self.layers[:-1]):
            x = jax.nn.relu(jax.vmap(layer)(x))
            if key is not None:
                x = self.dropout(x, key=jax.random.fold_in(key, index))
        return jax.vmap(self.layers[-1])(x)


def loss(model, w, x, y, key=None):
    return criterion(w, model(x, key), y)


@eqx.filter_jit(donate="all-except-first")
def step(batch, w, model, opt_state, key):
    key, own = jax.random.split(key) if w.dropout else (None, None)
    updates, opt_state = OPTIMIZER.update(eqx.filter_grad(loss)(model, w, *batch, own), opt_state)
    return eqx.apply_updates(model, updates), opt_state, key


class Equinox(Contender):
    def _model(self, weights):
        return eqx.tree_at(
            lambda model: [a for layer in model.layers for a in (layer.weight, layer.bias)],
            Network(self.w, jax.random.key(0)),
            self.place([a for w, b in weights for a in (w.T, b)]),
        )

    def forward(self, weights):
        return eqx.filter_jit(self._model(weights))

    def gradient(self, weights):
        model, function = self._model(weights), eqx.filter_jit(eqx.filter_grad(loss))
        return lambda x, y: function(model, self.w, x, y)

    def start(self, seed):
        init_key, key = jax.random.split(jax.random.key(seed))
        model = Network(self.w, init_key)
        return (
            model,
            OPTIMIZER.init(eqx.filter(model, eqx.is_array)),
            key if self.w.dropout else None,
        )

    def step(self, state, x, y):
        return step((x, y), self.w, *state)

    def predictor(self, state):
        return state[0]
