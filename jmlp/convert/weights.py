"""Builds params and a model from another library's weights."""

from collections.abc import Sequence

import jax
import numpy as np

from jmlp import checks
from jmlp.checks import HostArray
from jmlp.description import Params
from jmlp.heads import Head
from jmlp.layers import Layer
from jmlp.model import Model
from jmlp.params import check_params

_BLUR = 1e-3  # of a deviation


def require_resolved(source: str, mean: HostArray, deviation: HostArray) -> None:
    """Raises if rounding to the float type would blur an input that the original standardizes."""
    dtype = checks.float_dtype()
    for column in np.flatnonzero(np.spacing(np.abs(mean).astype(dtype)) > _BLUR * deviation):
        raise ValueError(
            f"{source} has column {column} vary by {deviation[column]:.3g} around "
            f"{mean[column]:.12g}, which {dtype} cannot resolve. Turn on jax_enable_x64."
        )


def assemble(
    features: int, layers: Sequence[Layer], weights: Sequence[Params], head: Head, **more: object
) -> tuple[Params, Model]:
    """`weights` has an entry for each layer with params, and the head's last. All are copied."""
    model = Model(features, layers, head)
    params: Params = {"layers": list(weights[:-1]), "head": weights[-1], **more}
    params = jax.tree.map(lambda leaf: np.array(leaf, checks.float_dtype()), params)
    check_params(params, model)
    return jax.device_put(params), model
