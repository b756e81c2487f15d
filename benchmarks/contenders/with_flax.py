"""Flax NNX, split once and stepped by plain `jax.jit`, as its performance guide advises."""

import functools
import itertools

import jax
from flax import nnx

from benchmarks.contenders.base import Contender
from benchmarks.contenders.plain_jax import OPTIMIZER, criterion


def network(w, seed):
    rngs, layers = nnx.Rngs(seed), []
    for a, b in itertools.pairwise(w.sizes):
        if layers:
            layers += [nnx.relu, nnx.Dropout(w.dropout, rngs=rngs)] if w.dropout else [nnx.relu]
        layers.append(nnx.Linear(a, b, rngs=rngs))
    return nnx.Sequential(*layers)


def loss(model, w, x, y):
    return criterion(w, model(x), y)


def step(w, graph, leaves, x, y):
    model, optimizer = nnx.merge(graph[0], jax.tree.unflatten(graph[1], leaves))
    optimizer.update(model, nnx.grad(loss)(model, w, x, y))
    return jax.tree.leaves(nnx.state((model, optimizer)))


class Flax(Contender):
    _step = None

    def _jit(self, function, weights):
        model = network(self.w._replace(dropout=0), 0)
        for layer, (w, b) in zip(model.layers[::2], self.place(weights), strict=True):
            layer.kernel[...], layer.bias[...] = w, b
        leaves, structure = jax.tree.flatten(model)
        compiled = jax.jit(lambda own, *data: function(jax.tree.unflatten(structure, own), *data))
        return functools.partial(compiled, leaves)

    def forward(self, weights):
        return self._jit(lambda model, x: model(x), weights)

    def gradient(self, weights):
        return self._jit(lambda m, x, y: jax.tree.leaves(nnx.grad(loss)(m, self.w, x, y)), weights)

    def start(self, seed):
        model = network(self.w, seed)
        graph, state = nnx.split((model, nnx.Optimizer(model, OPTIMIZER, wrt=nnx.Param)))
        leaves, structure = jax.tree.flatten(state)
        if self._step is None:
            self.graph = graph, structure
            self._step = jax.jit(functools.partial(step, self.w, self.graph), donate_argnums=0)
        return leaves

    def step(self, state, x, y):
        return self._step(state, x, y)

    def predictor(self, state):
        model, _ = nnx.merge(self.graph[0], jax.tree.unflatten(self.graph[1], state))
        model.eval()
        return model
