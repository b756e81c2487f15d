"""The held-out loss by which `sweep` ranks settings: in the user's units, without penalties."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmlp import functional
from jmlp.chunks import by_rows
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.heads import Head
from jmlp.training.step import Loss


def in_user_units(head: Head) -> bool:
    """Whether the head can score a prediction whatever the scaling."""
    return head.labels or head.defines("log_prob") or head.defines("error")


_errors = jax.jit(lambda head, prediction, y: head.error(prediction, y))
_losses = jax.jit(lambda params, model, x, y, key: model.row_losses(params, x, y, key))


def _row_losses(params: Params, model: AnyModel, x: Any, y: Any) -> Any:
    if model.head.defines("log_prob"):
        return -np.asarray(functional.log_prob(params, model, x, y))
    if not model.head.defines("error"):
        return by_rows(_losses, params, model, x, y)
    prediction = np.asarray(functional.predict(params, model, x), np.float64)
    with jax.enable_x64(True):  # squares of targets near 1e20 or 1e-20 are beyond float32
        return _errors(model.head, prediction, np.asarray(y, np.float64))


def held_out_loss(
    params: Params, model: AnyModel, x: Any, y: Any, weight: Any, loss: Loss | None
) -> float:
    """The mean loss over the rows. For a user's own `loss`, its value as it stands."""
    if loss is None:
        losses = np.asarray(_row_losses(params, model, x, y), np.float64)
        return float(np.average(losses, weights=weight))

    def own(params: Params) -> Array:
        return loss(params, model.member, jnp.asarray(x, float), y, key=None)

    return float(np.mean(jax.vmap(own)(params) if model.member_axes else own(params)))
