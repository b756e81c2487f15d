"""One file that holds a whole predictor: architecture, params and scaling."""

from typing import Any

import jax
import numpy as np

from jmlp.column_names import ColumnNames
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.params import check_leaves, check_params, expected_shapes, named_leaves
from jmlp.storage import container, specs
from jmlp.storage.container import PathLike
from jmlp.storage.specs import register

__all__ = ["load", "register", "save"]

RUN = "run."  # the prefix of a checkpoint's or an estimator's further tensors


def save(path: PathLike, params: Params, model: AnyModel) -> None:
    """Saves a model and its params, with their scaling, as one safetensors file.

    The write is atomic: an existing file is replaced whole, or left as it was.

    Args:
        path: The file to write. A symlink is followed.
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.

    Raises:
        ValueError: The params do not match the model, or something cannot be stored, such as a
            class or function that was not passed to `register`. Nothing is written.
        FileNotFoundError: The folder does not exist.

    Examples:
        >>> import jax, jmlp
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> jmlp.save("model.safetensors", jmlp.init(jax.random.key(0), model), model)
    """
    container.write(path, *pack(params, model))


def pack(params: Params, model: AnyModel) -> tuple[dict[str, Any], dict[str, Any]]:
    """The tensors and the record of a file."""
    check_params(params, model)
    tensors = {name: np.asarray(leaf) for name, leaf in named_leaves(params).items()}
    if len(tensors) < len(jax.tree.leaves(params)):
        raise ValueError(
            'Cannot save params["extra"]: two leaves share a name. Avoid dots in keys.'
        )
    for name, tensor in tensors.items():
        if not container.can_hold(tensor.dtype):
            raise ValueError(f"Cannot save {name}, of type {tensor.dtype}. Cast it to float32.")
    return tensors, record_of(params, model)


def record_of(params: Params, model: AnyModel) -> dict[str, Any]:
    """What a file holds beside the tensors, as JSON values, if it would load again unchanged."""
    record = {"model": specs.describe(model)}
    if specs.describe(specs.build(record["model"])) != record["model"]:
        raise ValueError(f"Cannot save {model!r}: built again from its fields, it would differ.")
    if "columns" in params:
        record["columns"] = params["columns"].names
    if "extra" in params:
        record["extra"] = specs.describe_tree(params["extra"])
    return record


def load(path: PathLike) -> tuple[Params, AnyModel]:
    """Loads a file that `save` wrote, or the best params so far from a checkpoint.

    There is no pickle, and nothing that the file names is imported.

    Args:
        path: The file to read.

    Returns:
        `(params, model)`.

    Raises:
        ValueError: The file is damaged, is not jmlp's, has a newer format, exceeds a size limit,
            names something that is not registered, or holds float64 while `jax_enable_x64` is off.

    Examples:
        >>> import jax, jmlp
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> jmlp.save("model.safetensors", jmlp.init(jax.random.key(0), model), model)
        >>> params, loaded = jmlp.load("model.safetensors")
        >>> loaded == model
        True
    """
    return unpack(path, *container.read(path))


def unpack(
    path: PathLike, tensors: dict[str, Any], record: dict[str, Any]
) -> tuple[Params, AnyModel]:
    """The inverse of `pack`. `path` is for error messages."""
    tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(RUN)}
    try:
        model = specs.build(record["model"])
        if not isinstance(model, AnyModel):
            raise ValueError("It holds no model that can be rebuilt.")
        if sum(layer.has_params for layer in model.member.layers) > len(tensors):
            raise ValueError("Its model has more layers than it has tensors.")
        shapes = expected_shapes(model, tensors)
        if "columns" in record:
            shapes["columns"] = ColumnNames(tuple(map(str, record["columns"])))
        if "extra" in record:
            extra = {"extra": specs.build_tree(record["extra"])}
            stored = [tensors[name] for name in named_leaves(extra)]
            shapes |= jax.tree.unflatten(jax.tree.structure(extra), stored)
        check_leaves(tensors, named_leaves(shapes))
    except Exception as error:  # invalid sizes make JAX raise many types of error
        reason = str(error) if isinstance(error, ValueError) else f"Its model is invalid: {error!r}"
        raise ValueError(f"Cannot load {path}. {reason[:500]}") from None
    for name, tensor in tensors.items():
        if jax.dtypes.canonicalize_dtype(tensor.dtype) != tensor.dtype:
            raise ValueError(
                f"{path} holds {name} as {tensor.dtype}, which JAX would round to 32 bits. First "
                "run jax.config.update('jax_enable_x64', True)."
            )
    leaves = [tensors[name] for name in named_leaves(shapes)]
    return jax.device_put(jax.tree.unflatten(jax.tree.structure(shapes), leaves)), model
