"""Heads: the output layer, the loss and the prediction. For one of your own, subclass `Head`."""

from jmlp.heads.base import Head
from jmlp.heads.classification import Bernoulli, Categorical
from jmlp.heads.density import Gaussian, Mixture
from jmlp.heads.distributions import Gamma, Poisson, StudentT
from jmlp.heads.regression import Mean, Median, Quantile

__all__ = [
    "Bernoulli",
    "Categorical",
    "Gamma",
    "Gaussian",
    "Head",
    "Mean",
    "Median",
    "Mixture",
    "Poisson",
    "Quantile",
    "StudentT",
]
