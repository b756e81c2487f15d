"""`to_onnx`: traces a model's prediction for any number of rows, and has it translated."""

import json
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmlp import programs, scaling
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.params import check_params, network

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(params: Params, model: AnyModel) -> "ModelProto":
    """Exports a model, with its weights and scaling, as an ONNX graph.

    The graph is translated from the program that JAX traces, so it also covers your own layers,
    heads and activations. It uses standard operators of opset 18. Dropout is off.

    Args:
        params: The model's params, in float32 or float64. The graph computes in their type.
        model: A model or an ensemble.

    Returns:
        A graph with the input `"x"`, of shape `(rows, features)` for any number of rows. Its first
        output, `"prediction"`, is that of `jmlp.predict`. A classifier's second output,
        `"probabilities"`, is that of `jmlp.predict_proba`. If the params hold column names, the
        metadata entry `"columns"` lists them as JSON, in the order that `"x"` takes them.

    Raises:
        ImportError: The `onnx` package is not installed.
        NotImplementedError: The model uses a JAX operation that has no translation. The message
            names the operation and its layer.
        ValueError: The params do not match the model, or have another type.

    Examples:
        >>> import jax, jmlp, numpy as np, onnxruntime
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Categorical(4))
        >>> graph = jmlp.convert.to_onnx(jmlp.init(jax.random.key(0), model), model)
        >>> session = onnxruntime.InferenceSession(graph.SerializeToString())
        >>> labels, probabilities = session.run(None, {"x": np.ones((5, 3), np.float32)})
        >>> labels.shape, probabilities.shape
        ((5,), (5, 4))
    """
    try:
        from jmlp.convert.graph import Graph
        from jmlp.convert.translation import translate
    except ModuleNotFoundError as error:
        raise ImportError("to_onnx needs the onnx package: pip install onnx") from error

    check_params(params, model)
    params = jax.tree.map(jnp.asarray, network(params))
    if not scaling.may_compress(params):  # an ensemble would compute the unused logarithms
        params = scaling.without_compression(params)
    dtype = jnp.result_type(float, *jax.tree.leaves((params["layers"], params["head"])))
    if dtype not in (np.float32, np.float64):
        raise ValueError(f"to_onnx takes params in float32 or float64, got {dtype}. Cast them.")

    @programs.broadcasting
    def outputs(x: Array) -> dict[str, Array]:
        named = {"prediction": model.predict(params, x, None)}
        if model.head.defines("probabilities"):
            named["probabilities"] = model.probabilities(params, x, None)
        return named

    (rows,) = jax.export.symbolic_shape("rows")
    x = jax.ShapeDtypeStruct((rows, model.features), dtype)
    program, shapes = programs.trace(outputs, x)
    graph = Graph(x)
    # JAX sorts a dict by its keys, which puts "prediction" first.
    values = dict(zip(shapes, translate(graph, program, [graph.input]), strict=True))
    metadata = {"columns": json.dumps(params["columns"].names)} if "columns" in params else {}
    return graph.to_model(values, shapes, metadata)
