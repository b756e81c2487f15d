"""The objective as sums of squares, and the step of `optimizer="lm"` on them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jmlp import scaling
from jmlp.description import Params
from jmlp.params import combine, learns, weight_mask
from jmlp.programs import broadcasting
from jmlp.training import levenberg_marquardt
from jmlp.training.batches import DATA, Batch, Examples
from jmlp.training.levenberg_marquardt import Kinds
from jmlp.training.normal_equations import Residuals
from jmlp.training.objective import Metrics, Objective
from jmlp.training.step import State


def update(
    state: State,
    objective: Objective,
    batches: dict[str, Batch],
    freeze: Sequence[str],
    chooses_l2: bool,
) -> tuple[State, dict[str, Metrics]]:
    """One step on all rows, and each set's loss before it."""
    free = learns(state.params, objective.model, freeze)
    learned = jax.tree.map(lambda leaf, learn: leaf if learn else None, state.params, free)
    point, unravel = ravel_pytree(learned)

    def flat(mask: Params) -> Any:
        pairs = zip(jax.tree.leaves(learned), jax.tree.leaves(mask), strict=True)
        return np.concatenate([np.full(leaf.size, marked) for leaf, marked in pairs])

    extra = jax.tree.map_with_path(lambda path, _: path[0].key == "extra", learned)
    kinds = Kinds(flat(weight_mask(learned)), flat(extra))

    def params_at(point: Array) -> Params:
        return combine(unravel(point), state.params)

    sets = {name: _residuals(objective, params_at, point, name, b) for name, b in batches.items()}
    l2 = None if chooses_l2 else objective.l2
    opt_state, point, losses = levenberg_marquardt.step(state.opt_state, point, sets, kinds, l2)
    state = state._replace(params=params_at(point), opt_state=opt_state, step=state.step + 1)
    return state, {name: {name: loss} for name, loss in losses.items()}


def _residuals(
    objective: Objective,
    params_at: Callable[[Array], Params],
    point: Array,
    name: str,
    batch: Batch,
) -> Residuals:
    model = objective.model

    @broadcasting
    def of_data(params: Params, row: Examples) -> Array:
        y = scaling.scale(params, "y", model.targets(row.y, (), row.weight, float))
        return model.forward(params, row.x) - jnp.ravel(y)

    def function(point: Array, row: Any) -> Array:
        params = objective.simplified(params_at(point))
        return of_data(params, row) if name == DATA else objective.residuals(params, name, row)

    width, size = jax.eval_shape(jax.vmap(function, (None, 0)), point, batch.arrays).shape
    shares = jnp.ones((width, size)) * (jnp.arange(width) < batch.rows)[:, None]
    if name == DATA and batch.arrays.weight is not None:
        shares *= batch.arrays.weight.reshape(width, -1)
    weight = objective.term_weights.get(name, 1.0)
    # Rounding in the residuals limits the step. But a user's code gets the type that it expects.
    dtype = np.float64 if name == DATA and not model.has_own_code else point.dtype
    return Residuals(function, batch.arrays, shares / shares.sum(), batch.rows, weight, dtype)
