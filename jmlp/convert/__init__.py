"""Export to ONNX, and import from PyTorch and scikit-learn."""

from jmlp.convert.export import to_onnx
from jmlp.convert.pytorch import from_torch
from jmlp.convert.scikit_learn import from_sklearn

__all__ = ["from_sklearn", "from_torch", "to_onnx"]
