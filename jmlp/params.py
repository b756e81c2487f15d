"""Params as a whole: their names, their weight matrices, and whether they fit a model."""

from typing import Any

import jax
import jax.numpy as jnp

from jmlp import checks, scaling
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.model import param_shapes


def named_leaves(tree: Any) -> dict[str, Any]:
    """The leaves under names such as `layers.0.w`, in order."""
    pairs = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in pairs}


def weight_mask(params: Params) -> Params:
    """True at the weight matrices, the leaves named `"w"`; for `optax.adamw(mask=weight_mask)`."""
    is_matrix = jax.tree_util.DictKey("w")
    mask: Params = jax.tree.map_with_path(lambda path, _: path[-1] == is_matrix, params)
    return mask


def squared_weights(params: Params) -> Any:
    """`sum(w**2)` over the weight matrices."""
    leaves = zip(jax.tree.leaves(params), jax.tree.leaves(weight_mask(params)), strict=True)
    return sum(jnp.sum(jnp.square(leaf)) for leaf, is_matrix in leaves if is_matrix)


def expected_shapes(model: AnyModel, scaled: Any) -> Params:
    """`param_shapes`, with scaling for those of `"x"` and `"y"` that are in `scaled`."""
    sizes = {"x": (model.features,), "y": model.head.target_shape}
    maps = {
        name: dict.fromkeys(
            ("shift", "scale"), jax.ShapeDtypeStruct(model.member_axes + size, checks.float_dtype())
        )
        for name, size in sizes.items()
        if name in scaled and not (name == "y" and model.head.labels)
    }
    return param_shapes(model) | ({"scaling": maps} if maps else {})


def check_model(model: Any) -> None:
    """Raises unless `model` is one."""
    if not isinstance(model, AnyModel):
        raise TypeError(
            f"model must come from jmlp.mlp, Model or ensemble; got {type(model).__name__}. "
            "Check the order of the arguments."
        )


def check_params(params: Params, model: AnyModel) -> None:
    """Raises, naming the first leaf that differs, unless `params` are this model's."""
    check_model(model)
    if not isinstance(params, dict):
        raise TypeError(
            f"params must be a dict from jmlp.init or result.params; got {type(params).__name__}."
        )
    expected = expected_shapes(model, scaling.split(params)[1].get("scaling", ()))
    check_leaves(named_leaves(params), named_leaves(expected))


def check_leaves(given: dict[str, Any], expected: dict[str, Any]) -> None:
    """Raises unless both have the same names and shapes."""

    def describe(leaves: dict[str, Any], name: str) -> str:
        return f"shape {jnp.shape(leaves[name])}" if name in leaves else "no such leaf"

    # Layers first, as a reader of the model would meet them.
    for name in sorted(expected | given, key=lambda name: not name.startswith("layers")):
        if describe(given, name) != describe(expected, name):
            raise ValueError(
                f"The params are not this model's: at {name} they have {describe(given, name)}, "
                f"and the model has {describe(expected, name)}."
            )
