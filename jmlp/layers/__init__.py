"""Hidden layers. For one of your own, subclass `Layer`."""

from jmlp.layers.base import Layer
from jmlp.layers.bypass import Bypass
from jmlp.layers.periodic import Fourier, Sine
from jmlp.layers.standard import RBF, Dense, Dropout, LayerNorm, Maxout, Nonlinearity, Residual
from jmlp.layers.tabular import Embedding, FeatureScale, Piecewise, SmoothClip

__all__ = [
    "RBF",
    "Bypass",
    "Dense",
    "Dropout",
    "Embedding",
    "FeatureScale",
    "Fourier",
    "Layer",
    "LayerNorm",
    "Maxout",
    "Nonlinearity",
    "Piecewise",
    "Residual",
    "Sine",
    "SmoothClip",
]
