"""Trains a surrogate of a pendulum's acceleration, and exports it for `pendulum.cpp`.

It then runs the same simulation as that program, through `jmlp.predict`.
"""

import time

import jax
import numpy as np
import onnx

import jmlp
from jmlp import convert, heads

STEPS, STEP_SECONDS = 10_000, 1e-3


def acceleration(angle, speed):
    """Gravity and quadratic drag. It stands in for a model that is costly to evaluate."""
    return -9.81 * np.sin(angle) - 0.1 * speed * np.hypot(speed, 1)


def simulate(accelerate):
    """The angle after a release from 2 radians, by the semi-implicit Euler method."""
    angle, speed = 2.0, 0.0
    for _ in range(STEPS):
        speed += STEP_SECONDS * accelerate(angle, speed)
        angle += STEP_SECONDS * speed
    return angle


def main():
    x = np.random.default_rng(0).uniform([-2.5, -6], [2.5, 6], (500, 2))
    model = jmlp.mlp(2, [16, 16], heads.Mean(), activation="silu")
    params = jmlp.fit(jax.random.key(0), model, x, acceleration(*x.T), optimizer="lm").params
    onnx.save(convert.to_onnx(params, model), "pendulum.onnx")

    def surrogate(*state):
        return float(jmlp.predict(params, model, np.array(state, np.float32)))

    surrogate(0, 0)  # compiles, outside the timing
    start = time.perf_counter()
    angle = simulate(surrogate)
    microseconds = 1e6 * (time.perf_counter() - start) / STEPS
    print(f"exact:        final angle {simulate(acceleration):.5f}")
    print(f"jmlp.predict: final angle {angle:.5f}, {microseconds:.1f} microseconds a row")


if __name__ == "__main__":
    main()
