"""Multilayer perceptrons in JAX: plain pytrees, pure functions and a fast `fit`."""

from jmlp import heads, layers
from jmlp.ensembles import Ensemble, ensemble
from jmlp.functional import (
    forward,
    init,
    log_prob,
    loss,
    predict,
    predict_interval,
    predict_members,
    predict_proba,
    predict_variance,
    sample,
)
from jmlp.model import Model, mlp
from jmlp.params import weight_mask
from jmlp.training.fit import fit
from jmlp.training.result import Diverged, Interrupted, Result, best_member
from jmlp.training.step import State, init_state, make_step

__all__ = [
    "Diverged",
    "Ensemble",
    "Interrupted",
    "Model",
    "Result",
    "State",
    "best_member",
    "ensemble",
    "fit",
    "forward",
    "heads",
    "init",
    "init_state",
    "layers",
    "log_prob",
    "loss",
    "make_step",
    "mlp",
    "predict",
    "predict_interval",
    "predict_members",
    "predict_proba",
    "predict_variance",
    "sample",
    "weight_mask",
]
