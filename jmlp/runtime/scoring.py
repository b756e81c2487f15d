"""The held-out loss by which `sweep` ranks settings: in the user's units, without penalties."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jmlp import functional, weights
from jmlp.chunks import by_rows
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.heads import Head
from jmlp.params import network
from jmlp.programs import ModelFunction, Program
from jmlp.training.batches import DATA, Batch, Examples
from jmlp.training.objective import Objective
from jmlp.training.rows import Rows


def in_user_units(head: Head) -> bool:
    """Whether the head can score a prediction whatever the scaling."""
    return head.labels or head.defines("log_prob") or head.defines("error")


_errors = ModelFunction(lambda prediction, head, y: head.error(prediction, y))
_losses = ModelFunction(
    lambda params, model, x, y, _: model.row_losses(network(params), x, y, None)
)


def _row_losses(params: Params, model: AnyModel, x: Any, y: Any) -> Any:
    if model.head.defines("log_prob"):
        return -np.asarray(functional.log_prob(params, model, x, y))
    if not model.head.defines("error"):
        return by_rows(_losses, params, model, x, y)
    prediction = np.asarray(functional.predict(params, model, x), np.float64)
    with jax.enable_x64(True):  # squares of targets near 1e20 or 1e-20 are beyond float32
        return _errors(prediction, model.head, np.asarray(y, np.float64))


def _per_target_loss(params: Params, model: AnyModel, rows: Examples) -> float:
    """Only the head's own loss can weight targets apart, so this one is on the scaled targets."""
    return float(functional.loss(params, model, rows.x, rows.y, sample_weight=rows.weight))


def held_out_loss(
    params: Params, model: AnyModel, objective: Objective, name: str, rows: Rows
) -> float:
    """The mean loss over some rows of the set `name`. A user's loss or term counts as it stands."""
    arrays = rows.take(rows.table.arrays)
    if name == DATA and objective.loss is None:
        if weights.is_per_target(arrays.weight, arrays.x.shape[:1]):
            return _per_target_loss(params, model, arrays)
        losses = np.asarray(_row_losses(params, model, arrays.x, arrays.y), np.float64)
        return float(np.average(losses, weights=arrays.weight))

    def mean(params: Params, objective: Objective, arrays: Any) -> Array:
        def own(params: Params) -> Array:
            return objective.measure(params, name, Batch(arrays), None)[name]

        return jax.vmap(own)(params).mean() if model.member_axes else own(params)

    arrays = jax.tree.map(lambda a, like: a.astype(like.dtype), arrays, rows.table.batch_shapes(1))
    return float(Program(mean, own_code=True)(params, objective, arrays))
