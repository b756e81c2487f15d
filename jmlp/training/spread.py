"""Corrects the spread that a head has learned, by the held-out rows of trial runs.

A spread learned from the training rows follows their noise, and is too narrow for new ones.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmlp import checks, scaling
from jmlp.description import Params
from jmlp.model import Model
from jmlp.params import is_under
from jmlp.programs import ModelFunction
from jmlp.training.batches import Examples
from jmlp.training.loop import Setup
from jmlp.training.rows import Rows

SCORED_ROWS = 1024  # always so many, some perhaps repeated, so that all counts share a program
OFFSETS = np.linspace(-3, 3, 49)  # tried on the raw outputs that set the spread
_NO_FLOOR = -1e18


def is_learned(setup: Setup) -> bool:
    """Whether the head learns a spread, in a linear output layer that is not frozen."""
    head, frozen = setup.objective.model.head, any(is_under(part, "head") for part in setup.freeze)
    return head.spread_outputs is not None and not head.defines("apply") and not frozen


@ModelFunction
def losses_by_offset(params: Params, model: Model, rows: Examples, slope: Array | None) -> Array:
    """Each row's loss for each offset of the spread, `(offsets, rows)`; without a slope, as is."""
    x, y, weight = rows
    outputs = model.forward(params, x)
    centre = jnp.mean(outputs, axis=0)

    def losses(offset: Any) -> Array:
        return model.score(params, _moved(model, outputs, centre, slope, offset), y, weight)

    if slope is None:
        return model.score(params, outputs, y, weight)[None]
    return jax.vmap(losses)(jnp.asarray(OFFSETS, float))


def corrected(params: Params, model: Model, rows: Rows, slope: Any, offset: Any) -> Params:
    """The params with their spread made more even over the rows, and then widened.

    Far from the rows a spread may shrink without bound, so its least value on them becomes a floor.
    """
    x = rows.take(rows.table.arrays.x, np.arange(SCORED_ROWS) * len(rows) // SCORED_ROWS)
    return _corrected(params, model, x.astype(checks.float_dtype()), slope, offset)  # type: ignore[no-any-return]


@ModelFunction
def _corrected(params: Params, model: Model, x: Array, slope: Any, offset: Any) -> Params:
    outputs = model.forward(params, x)
    centre = jnp.mean(outputs, axis=0)
    least = _moved(model, outputs.min(axis=0), centre, slope, offset)
    floor = jnp.where(np.asarray(model.head.spread_outputs), least, _NO_FLOOR)
    w, b = params["head"]["w"], params["head"]["b"]
    w, b = _moved(model, w, 0, slope, 0), _moved(model, b, centre, slope, offset)
    return scaling.with_floor(params | {"head": {"w": w, "b": b}}, floor)


def _moved(model: Model, outputs: Array, centre: Any, slope: Any, offset: Any) -> Array:
    spread = centre + slope * (outputs - centre) + offset
    return jnp.where(np.asarray(model.head.spread_outputs), spread, outputs)
