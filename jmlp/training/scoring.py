"""The held-out loss by which `sweep` ranks settings: in the user's units, without penalties."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmlp.chunks import by_rows
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.heads import Head
from jmlp.training.step import Loss


def in_user_units(head: Head) -> bool:
    """Whether the head can score a prediction whatever the scaling."""
    return head.labels or head.defines("log_prob") or head.defines("error")


@jax.jit
def _row_losses(params: Params, model: AnyModel, x: Array, y: Array, _: None) -> Array:
    if model.head.defines("log_prob"):
        return -model.log_prob(params, x, y)
    if model.head.defines("error"):
        return model.head.error(model.predict(params, x, None), y)
    return model.row_losses(params, x, y, None)


def held_out_loss(
    params: Params, model: AnyModel, x: Any, y: Any, weight: Any, loss: Loss | None
) -> float:
    """The mean loss over the rows. For a user's own `loss`, its value as it stands."""
    if loss is None:
        losses = np.asarray(by_rows(_row_losses, params, model, x, y), np.float64)
        return float(np.average(losses, weights=weight))

    def own(params: Params) -> Array:
        return loss(params, model.member, jnp.asarray(x, float), y, key=None)

    return float(np.mean(jax.vmap(own)(params) if model.member_axes else own(params)))
