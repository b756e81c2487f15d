"""Recovers the damping of an oscillator, u'' + c u' + 16 u = 0, from twelve noisy readings."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jmlp
from jmlp import heads

DAMPING, STIFFNESS = 0.8, 16.0
MODEL = jmlp.mlp(1, [32, 32], heads.Mean(), activation="tanh")


def truth(t):
    return np.exp(-DAMPING * t / 2) * np.cos(np.sqrt(STIFFNESS - DAMPING**2 / 4) * t)


def law(params, t):
    def u(t):
        return jmlp.predict(params, MODEL, t[None])

    speed, acceleration = jax.grad(u), jax.grad(jax.grad(u))
    return acceleration(t) + params["extra"]["damping"] * speed(t) + STIFFNESS * u(t)


def main():
    key, rng = jax.random.key(0), np.random.default_rng(0)
    t, times = np.linspace(0, 2, 12), np.linspace(0, 4, 200)
    readings = truth(t) + rng.normal(0, 0.01, 12)

    params = jmlp.init(key, MODEL, x=times[:, None]) | {"extra": {"damping": 0.0}}
    terms = {"law": jmlp.Term(law, times, weight=0.01)}
    result = jmlp.fit(key, MODEL, t[:, None], readings, terms=terms, params=params, epochs=2000)
    damping = float(result.params["extra"]["damping"])
    print(f"Damping {damping:.3f}; the true one is {DAMPING}")

    _, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    left.plot(times, truth(times), color="0.7", linewidth=4, label="truth")
    left.plot(times, jmlp.predict(result.params, MODEL, times[:, None]), label="network")
    left.plot(t, readings, "ko", markersize=4, label="readings")
    left.set(xlabel="t", ylabel="u", title=f"Learned damping {damping:.2f}")
    for name in "data", "law":
        right.semilogy(result.history[name], label=name)
    right.set(xlabel="epoch", ylabel="mean square")
    left.legend(), right.legend()
    return damping


if __name__ == "__main__":
    main()
    plt.savefig("inverse_problem.png")
