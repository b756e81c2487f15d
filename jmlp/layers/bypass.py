"""A layer that lets some inputs go around others."""

import jax.numpy as jnp
from jax import Array

from jmlp import checks
from jmlp.description import Params
from jmlp.layers.base import (
    Block,
    Probe,
    initialize_all,
    run_all,
    widths,
)


class Bypass(Block):
    """Runs `layers` on all but the first `columns` inputs, and puts those before the result.

    As a model's only layer, it hands them straight to the head, which so stays linear in them.

    Args:
        layers: The layers for the other inputs.
        columns: How many inputs go around them.

    Examples:
        >>> import jmlp
        >>> bypass = jmlp.layers.Bypass([jmlp.layers.Dense(16)], columns=2)
        >>> jmlp.Model(5, [bypass], jmlp.heads.Mean()).widths
        [5, 18, 1]
    """

    columns: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(columns=checks.whole("columns", self.columns))

    @property
    def codes(self) -> int:
        return self.layers[0].codes if self.layers else 0

    def output_width(self, inputs: int) -> int:
        if self.columns >= inputs:
            raise ValueError(f"{self!r} has only {inputs} inputs, which leaves its layers none.")
        return self.columns + widths(self.layers, inputs - self.columns)[-1]

    def initialize(self, key: Array, inputs: int) -> Params:
        return {"layers": initialize_all(self.layers, key, inputs - self.columns)}

    def run(self, params: Params, x: Array, key: Array | None, probe: Probe | None) -> Array:
        around, through = jnp.split(x, [self.columns], axis=-1)
        return jnp.concatenate(
            [around, run_all(self.layers, params["layers"], through, key, probe)], -1
        )
