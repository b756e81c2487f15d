"""The affine maps in `params["scaling"]`, between the user's units and the network's."""

import jax
import jax.numpy as jnp
from jax import Array

from jmlp.description import Params


def _map(params: Params, name: str) -> Params | None:
    affine: Params | None = jax.lax.stop_gradient(params.get("scaling", {}).get(name))
    return affine


def scale(params: Params, name: str, values: Array) -> Array:
    """The inputs (`name="x"`) or targets (`"y"`) in the network's units."""
    affine = _map(params, name)
    return (values - affine["shift"]) * (1 / affine["scale"]) if affine else values


def unscale(params: Params, values: Array) -> Array:
    """Targets in the user's units."""
    affine = _map(params, "y")
    return values * affine["scale"] + affine["shift"] if affine else values


def unscale_variance(params: Params, values: Array) -> Array:
    """Variances of the targets in the user's units."""
    affine = _map(params, "y")
    return values * affine["scale"] ** 2 if affine else values


def log_volume(params: Params) -> Array | float:
    """What a log density over scaled targets loses in the user's units."""
    affine = _map(params, "y")
    return jnp.sum(jnp.log(affine["scale"])) if affine else 0.0


def split(params: Params) -> tuple[Params, Params]:
    """The params that learn, and the scaling. `learned | fixed` joins them again."""
    learned = {name: value for name, value in params.items() if name != "scaling"}
    return learned, {name: value for name, value in params.items() if name == "scaling"}
