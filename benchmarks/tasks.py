"""The timed calls. A task gives `run(seed)`, and `error(result)` to show that it did the work."""

import jax
import numpy as np

from benchmarks import workloads
from benchmarks.contenders import plain_jax
from benchmarks.workloads import LEARNING_RATE, Workload

LEARNED = 0.8  # at most this share of the best constant guess's error
AGREES = 0.01  # relative deviation from the reference, with room for TF32


def _learning(w: Workload, x, y):
    rows = slice(4096)
    return lambda predictor: w.error(np.asarray(predictor(x[rows])), y[rows])


def _deviation(found, expected) -> float:
    return float(np.linalg.norm(np.ravel(found) - np.ravel(expected)) / np.linalg.norm(expected))


def _repeated(contender, function, *arguments):
    def run(_):
        for _ in range(contender.w.steps):
            result = function(*arguments)
        return contender.wait(result)

    return run


def forward(contender, w: Workload):
    x = w.data()[0][: w.batch]
    run = _repeated(contender, contender.forward(w.weights()), *contender.place([x]))
    return run, lambda out: _deviation(contender.fetch(out), plain_jax.forward(w, w.weights(), x))


def gradient(contender, w: Workload):
    batch = [array[: w.batch] for array in w.data()]

    def values(grads):  # sorted, since each library has its own layout
        return np.sort(np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(grads)]))

    def error(grads):
        expected = jax.grad(plain_jax.loss, argnums=1)(w, w.weights(), *batch)
        return _deviation(values(contender.fetch(grads)), values(expected))

    return _repeated(contender, contender.gradient(w.weights()), *contender.place(batch)), error


def step(contender, w: Workload):
    x, y = w.data()
    batches = [contender.place([x[i], y[i]]) for i in np.arange(w.rows).reshape(-1, w.batch)]

    def run(seed):
        state = contender.start(seed)
        for batch in batches * w.epochs:
            state = contender.step(state, *batch)
        return contender.wait(state)

    return run, lambda state: _learning(w, x, y)(contender.predictor(state))


def fit(contender, w: Workload):
    x, y = w.data()
    return lambda seed: contender.fit(x, y, seed), _learning(w, x, y)


def ensemble(contender, w: Workload):
    x, y = w.data()
    return lambda seed: contender.ensemble(x, y, seed), _learning(w, x, y)


def sweep(contender, w: Workload):
    x, y = w.data()
    rates = np.geomspace(LEARNING_RATE / 3, LEARNING_RATE * 3, w.members, dtype=np.float32)
    return lambda seed: contender.sweep(x, y, seed, rates), float


def predict(contender, w: Workload):
    x = w._replace(rows=max(2, w.rows)).data()[0][: w.rows]
    run = _repeated(contender, contender.predict(w.weights()), x)
    return run, lambda out: _deviation(out[-99:], plain_jax.forward(w, w.weights(), x[-99:]))


# Name: the task, its workloads, and the largest error that counts as done.
TASKS = {
    "fit": (fit, [*workloads.FIT, workloads.FIRST_FIT], LEARNED),
    "ensemble": (ensemble, workloads.ENSEMBLES, LEARNED),
    "sweep": (sweep, workloads.ENSEMBLES, LEARNED),
    "forward": (forward, workloads.CALLS, AGREES),
    "gradient": (gradient, workloads.CALLS, AGREES),
    "step": (step, workloads.CALLS, LEARNED),
    "predict": (predict, workloads.PREDICT, AGREES),
}


def flops(task: str, w: Workload) -> float:
    """In the matrix products of one run."""
    one_way = task in ("forward", "predict")
    return w.steps * (2 * w.batch * sum(w.products) if one_way else w.step_flops)
