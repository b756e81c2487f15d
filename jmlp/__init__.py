"""Multilayer perceptrons in JAX: plain pytrees, pure functions and a fast `fit`."""

from jmlp import diagnostics, heads, layers, perceptron
from jmlp.annealing import anneal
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
from jmlp.storage import load, register, save
from jmlp.training.fit import fit
from jmlp.training.result import Diverged, Interrupted, Result, best_member
from jmlp.training.step import State, init_state, make_step
from jmlp.training.sweep import Study, sweep

__all__ = [
    "Diverged",
    "Ensemble",
    "Interrupted",
    "Model",
    "Result",
    "State",
    "Study",
    "anneal",
    "best_member",
    "diagnostics",
    "ensemble",
    "fit",
    "forward",
    "heads",
    "init",
    "init_state",
    "layers",
    "load",
    "log_prob",
    "loss",
    "make_step",
    "mlp",
    "perceptron",
    "predict",
    "predict_interval",
    "predict_members",
    "predict_proba",
    "predict_variance",
    "register",
    "sample",
    "save",
    "sweep",
    "weight_mask",
]
