"""jmlp, through the calls that users make: its checks, scaling and history are all timed."""

import jax
import numpy as np

import jmlp
from benchmarks.contenders.base import Contender
from benchmarks.contenders.plain_jax import OPTIMIZER
from benchmarks.workloads import LEARNING_RATE
from jmlp import heads


@jax.jit
def _start(key, model):
    return jmlp.init_state(key, jmlp.init(key, model), OPTIMIZER)


class Jmlp(Contender):
    def __init__(self, w):
        super().__init__(w)
        features, *hidden, outputs = w.sizes
        head = heads.Categorical(outputs) if w.classifies else heads.Mean(outputs)
        self.model = jmlp.mlp(features, hidden, head, dropout=w.dropout)
        self.options = {"epochs": w.epochs, "batch_size": w.batch, "schedule": "constant"}
        self._step = jax.jit(jmlp.make_step(self.model, OPTIMIZER), donate_argnums=0)

    def _params(self, weights):
        *layers, head = ({"w": w, "b": b} for w, b in weights)
        return self.place({"layers": layers, "head": head})

    def forward(self, weights):
        params = self._params(weights)
        forward = jax.jit(lambda params, x: jmlp.forward(params, self.model, x))
        return lambda x: forward(params, x)

    def gradient(self, weights):
        params = self._params(weights)
        gradient = jax.jit(jax.grad(lambda params, x, y: jmlp.loss(params, self.model, x, y)))
        return lambda x, y: gradient(params, x, y)

    def predict(self, weights):
        params = self._params(weights)
        return lambda x: np.asarray(jmlp.predict(params, self.model, x))

    def start(self, seed):
        return _start(jax.random.key(seed), self.model)

    def step(self, state, x, y):
        return self._step(state, x, y)[0]

    def predictor(self, state, model=None):
        answer = jmlp.predict_proba if self.w.classifies else jmlp.predict
        return lambda x: answer(state.params, model or self.model, x)

    def fit(self, x, y, seed, model=None):
        key, options = jax.random.key(seed), self.options | {"learning_rate": LEARNING_RATE}
        result = jmlp.fit(key, model or self.model, x, y, progress=False, **options)
        self.wait(result.params)
        return self.predictor(result, model)

    def ensemble(self, x, y, seed):
        return self.fit(x, y, seed, jmlp.ensemble(self.model, self.w.members))

    def sweep(self, x, y, seed, rates):
        options = self.options | {"validation": (x[: self.w.batch], y[: self.w.batch])}
        key, grid = jax.random.key(seed), {"learning_rate": rates}
        return jmlp.sweep(key, self.model, x, y, grid, progress=False, **options).ranking[0][
            "score"
        ]
