"""The params pytree: its leaves' names, which are trainable, and whether they match a model."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jmlp import checks, scaling
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.layers.base import learns_all
from jmlp.model import param_shapes


def named_leaves(tree: Any) -> dict[str, Any]:
    """The leaves under names such as `layers.0.w`, in order."""
    pairs = jax.tree.leaves_with_path(tree)
    return {_name(path): leaf for path, leaf in pairs}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def network(params: Params) -> Params:
    """The params without `"extra"`, which the network ignores."""
    return {name: value for name, value in params.items() if name != "extra"}


def for_members(tree: Any, model: AnyModel) -> Any:
    """`tree`, repeated on a leading axis if the model is an ensemble."""
    return jax.tree.map(
        lambda leaf: checks.namespace(leaf).broadcast_to(leaf, model.member_axes + leaf.shape), tree
    )


def weight_mask(params: Params) -> Params:
    """Marks the weight matrices: the leaves named `"w"`, outside `params["extra"]`.

    `l2` applies to these. Pass the function to optax, as in `optax.adamw(1e-3, mask=weight_mask)`.

    Args:
        params: A model's params.

    Returns:
        A pytree like `params`, with True for each weight matrix and False elsewhere.

    Examples:
        >>> import jax, jmlp
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> jmlp.weight_mask(params)["head"]
        {'b': False, 'w': True}
    """
    matrix, extra = jax.tree_util.DictKey("w"), jax.tree_util.DictKey("extra")
    mask: Params = jax.tree.map_with_path(
        lambda path, _: path[-1] == matrix and path[0] != extra, params
    )
    return mask


def squared_weights(params: Params) -> Any:
    """`sum(w**2)` over the weight matrices."""
    leaves = zip(jax.tree.leaves(params), jax.tree.leaves(weight_mask(params)), strict=True)
    return sum(jnp.sum(jnp.square(leaf)) for leaf, is_matrix in leaves if is_matrix)


def learns(params: Params, model: AnyModel, freeze: Sequence[str] = ()) -> Params:
    """A pytree like `params`: True for trainable leaves that `freeze` does not name."""
    mask = jax.tree.map(lambda _: True, params)
    mask |= jax.tree.map(lambda _: False, scaling.split(params)[1])
    mask["layers"] = learns_all(model.member.layers, params["layers"])
    unfrozen: Params = jax.tree.map_with_path(
        lambda path, free: free and not any(is_under(_name(path), part) for part in freeze), mask
    )
    return unfrozen


def is_under(name: str, part: str) -> bool:
    """Whether a name such as `layers.0.w` lies in a part such as `layers.0`."""
    return f"{name}.".startswith(f"{part}.")


def partition(params: Params, model: AnyModel) -> tuple[Params, Params]:
    """Splits params into the trainable ones and the fixed ones, for a sampler or your own loop.

    The fixed ones are the scaling, and a layer's constant arrays, such as `Fourier`'s frequencies.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.

    Returns:
        `(learned, fixed)`: two pytrees like `params`, each with None where the other has a leaf.

    Raises:
        ValueError: `params` does not match the model.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model, x=np.eye(3))
        >>> learned, fixed = jmlp.partition(params, model)
        >>> learned["scaling"]["x"]["shift"], fixed["head"]["w"]
        (None, None)
    """
    check_params(params, model)
    mask = learns(params, model)
    return (
        jax.tree.map(lambda leaf, free: leaf if free else None, params, mask),
        jax.tree.map(lambda leaf, free: None if free else leaf, params, mask),
    )


def combine(learned: Params, fixed: Params) -> Params:
    """Joins the two pytrees that `partition` returned.

    Args:
        learned: The trainable params, perhaps updated.
        fixed: The fixed params.

    Returns:
        The complete params.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model, x=np.eye(3))
        >>> learned, fixed = jmlp.partition(params, model)
        >>> jmlp.combine(learned, fixed)["head"]["w"] is params["head"]["w"]
        True
    """
    params: Params = jax.tree.map(
        lambda a, b: b if a is None else a, learned, fixed, is_leaf=lambda node: node is None
    )
    return params


def expected_shapes(model: AnyModel, names: Any) -> Params:
    """`param_shapes`, with those optional parts of the scaling whose leaves are among `names`."""
    maps: Params = {}
    for side, shape in {"x": (model.features,), "y": model.head.target_shape}.items():
        if f"scaling.{side}.shift" in names and not (side == "y" and model.head.labels):
            leaf = jax.ShapeDtypeStruct(model.member_axes + shape, checks.float_dtype())
            maps[side] = {"shift": leaf, "scale": leaf}
    for name in "shift", "floor":
        if f"scaling.outputs.{name}" in names:
            shape = (*model.member_axes, model.head.width)
            maps.setdefault("outputs", {})[name] = jax.ShapeDtypeStruct(shape, checks.float_dtype())
    if "x" in maps and "scaling.x.limit" in names:
        maps["x"]["limit"] = maps["x"]["scale"]
    return param_shapes(model) | ({"scaling": maps} if maps else {})


def check_model(model: Any) -> None:
    """Raises unless `model` is a `Model` or an `Ensemble`."""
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
    given = named_leaves(network(params))
    if _shapes(given) == _shapes(_expected(model, given)):
        return
    if _shapes(given) == _shapes(_expected(model.member, given)):
        raise ValueError(
            "The params are those of one network, but the model is an ensemble. Pass model.member "
            "with them. A term or a custom loss gets the params of one member at a time."
        )
    check_leaves(given, _expected(model, given))


def _expected(model: AnyModel, names: Any) -> dict[str, Any]:
    return named_leaves(expected_shapes(model, names))


def _shapes(leaves: dict[str, Any]) -> dict[str, Any]:
    return {name: jnp.shape(leaf) for name, leaf in leaves.items()}


def check_leaves(given: dict[str, Any], expected: dict[str, Any]) -> None:
    """Raises unless both have the same names and shapes."""

    def describe(leaves: dict[str, Any], name: str) -> str:
        return f"shape {jnp.shape(leaves[name])}" if name in leaves else "no such leaf"

    # Report a mismatch in the layers before one in the head or the scaling.
    for name in sorted(expected | given, key=lambda name: not name.startswith("layers")):
        if describe(given, name) != describe(expected, name):
            raise ValueError(
                f"The params are not this model's: at {name} they have {describe(given, name)}, "
                f"and the model has {describe(expected, name)}."
            )
