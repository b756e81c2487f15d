"""Hidden layers. For one of your own, subclass `Layer`."""

from jmlp.layers.base import Layer
from jmlp.layers.standard import RBF, Dense, Dropout, LayerNorm, Maxout, Residual

__all__ = ["RBF", "Dense", "Dropout", "Layer", "LayerNorm", "Maxout", "Residual"]
