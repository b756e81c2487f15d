"""The maps in `params["scaling"]`, between the user's units and the network's."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmlp.description import Params


def _map(params: Params, name: str) -> Params | None:
    affine: Params | None = jax.lax.stop_gradient(params.get("scaling", {}).get(name))
    return affine


def scale(params: Params, name: str, values: Array) -> Array:
    """The inputs (`name="x"`) or targets (`"y"`) in the network's units."""
    affine = _map(params, name)
    if not affine:
        return values
    scaled: Array = (values - affine["shift"]) * (1 / affine["scale"])
    if "limit" in affine:  # seldom in use, and the logarithm can cost as much as a layer
        limit = affine["limit"]
        scaled = jax.lax.cond(limit.any(), _compress, lambda scaled, _: scaled, scaled, limit)
    return scaled


def may_compress(params: Params) -> bool:
    """False if the scaling is known to compress no column."""
    limit = params.get("scaling", {}).get("x", {}).get("limit", 0)
    return isinstance(limit, jax.core.Tracer) or bool(np.any(limit))


def without_compression(params: Params) -> Params:
    """The params with only the affine part of their scaling."""
    if "limit" not in (inputs := params.get("scaling", {}).get("x", {})):
        return params
    affine = {"shift": inputs["shift"], "scale": inputs["scale"]}
    return params | {"scaling": params["scaling"] | {"x": affine}}


def _compress(values: Array, limit: Array) -> Array:
    """Compresses magnitudes beyond `limit` by a double logarithm, where `limit` is not 0."""
    excess = jnp.where(limit > 0, jnp.abs(values) - limit, 0)
    compressed = jnp.sign(values) * (limit + jnp.log1p(jnp.log1p(jnp.clip(excess, 0, 1e30))))
    return jnp.where(excess > 0, compressed, values)


def adjust_outputs(params: Params, outputs: Array) -> Array:
    """The raw outputs, plus any stored shift, and clipped below at any stored floor."""
    own = _map(params, "outputs") or {}
    if "shift" in own:
        outputs += own["shift"].astype(outputs.dtype)
    return jnp.maximum(outputs, own["floor"].astype(outputs.dtype)) if "floor" in own else outputs


def with_floor(params: Params, floor: Array | None) -> Params:
    """The params with this floor under their raw outputs, or without one."""
    maps = params.get("scaling", {})
    own = {name: leaf for name, leaf in maps.get("outputs", {}).items() if name != "floor"}
    own |= {} if floor is None else {"floor": floor}
    maps = {name: each for name, each in (maps | {"outputs": own}).items() if each}
    return {
        name: each
        for name, each in (params | {"scaling": maps}).items()
        if name != "scaling" or each
    }


def unscale(params: Params, values: Array) -> Array:
    """Targets in the user's units."""
    affine = _map(params, "y")
    return values * affine["scale"] + affine["shift"] if affine else values


def unscale_variance(params: Params, values: Array) -> Array:
    """Variances of the targets in the user's units."""
    affine = _map(params, "y")
    return values * affine["scale"] ** 2 if affine else values


def log_volume(params: Params) -> Array | float:
    """The log determinant of the target scaling, to subtract from a scaled log density."""
    affine = _map(params, "y")
    return jnp.sum(jnp.log(affine["scale"])) if affine else 0.0


def split(params: Params) -> tuple[Params, Params]:
    """Splits off the scaling and column names: `(rest, those)`. `rest | those` joins them."""
    about_data: Params = {name: params[name] for name in ("scaling", "columns") if name in params}
    return {name: value for name, value in params.items() if name not in about_data}, about_data
