"""jmlp, through the calls that users make: its checks, scaling and history are all timed."""

import jax

import jmlp
from benchmarks.workloads import LEARNING_RATE, Workload
from jmlp import heads


def model_for(w: Workload):
    features, *hidden, outputs = w.sizes
    head = heads.Categorical(outputs) if w.classifies else heads.Mean(outputs)
    return jmlp.mlp(features, hidden, head, dropout=w.dropout)


def options(w: Workload):
    return {"epochs": w.epochs, "batch_size": w.batch, "schedule": "constant", "progress": False}


def fit(w: Workload, x, y, seed):
    model = model_for(w) if w.members == 1 else jmlp.ensemble(model_for(w), w.members)
    result = jmlp.fit(jax.random.key(seed), model, x, y, learning_rate=LEARNING_RATE, **options(w))
    params = jax.block_until_ready(result.params)
    return lambda x: (jmlp.predict_proba if w.classifies else jmlp.predict)(params, model, x)
