"""Multilayer perceptrons in JAX: plain pytrees, pure functions and a fast `fit`."""

from jmlp import convert, diagnostics, heads, layers, perceptron
from jmlp.annealing import anneal
from jmlp.ensembles import Ensemble, ensemble
from jmlp.functional import (
    forward,
    hidden,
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
from jmlp.params import combine, partition, weight_mask
from jmlp.runtime.fit import fit
from jmlp.runtime.sweep import Study, sweep
from jmlp.storage import load, register, save
from jmlp.training.objective import Term
from jmlp.training.result import Diverged, Interrupted, Result, best_member
from jmlp.training.step import State, init_state, make_step
from jmlp.training.train import train

__all__ = [
    "Diverged",
    "Ensemble",
    "Interrupted",
    "Model",
    "Result",
    "State",
    "Study",
    "Term",
    "anneal",
    "best_member",
    "combine",
    "convert",
    "diagnostics",
    "ensemble",
    "fit",
    "forward",
    "heads",
    "hidden",
    "init",
    "init_state",
    "layers",
    "load",
    "log_prob",
    "loss",
    "make_step",
    "mlp",
    "partition",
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
    "train",
    "weight_mask",
]
