"""Keras 3 on JAX. One compiled model is reset for each run, so that warm runs compile nothing."""

import functools

import keras

from benchmarks.contenders.base import Contender
from benchmarks.workloads import LEARNING_RATE

STEPS_PER_EXECUTION = 64  # the fastest of 8, 32, 64 and 256, or near it


class Keras(Contender):
    @functools.cached_property
    def compiled(self):
        w, layers = self.w, []
        for width in w.sizes[1:-1]:
            layers.append(keras.layers.Dense(width, "relu"))
            layers += [keras.layers.Dropout(w.dropout)] if w.dropout else []
        model = keras.Sequential(
            [keras.Input(w.sizes[:1]), *layers, keras.layers.Dense(w.sizes[-1])]
        )
        loss = keras.losses.SparseCategoricalCrossentropy(True) if w.classifies else "mse"
        optimizer = keras.optimizers.Adam(LEARNING_RATE)
        optimizer.build(model.trainable_variables)
        steps = min(STEPS_PER_EXECUTION, w.rows // w.batch)
        model.compile(optimizer, loss, steps_per_execution=steps, jit_compile=True)
        return model, [(v, v.numpy()) for v in model.weights + optimizer.variables]

    def fit(self, x, y, seed):
        model, fresh = self.compiled
        for variable, value in fresh:
            variable.assign(value)
        model.fit(x, y, self.w.batch, self.w.epochs, verbose=0)
        return model
