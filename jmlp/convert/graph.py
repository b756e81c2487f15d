"""An ONNX graph under construction, whose shapes may depend on the number of rows."""

import hashlib
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.export import is_symbolic_dim
from onnx import helper, numpy_helper

OPSET = 18

Value = Any  # the name of a tensor in the graph, or an array that is known at export


class Untranslatable(Exception):
    """An operation, or this use of it, has no translation."""


def element_type(dtype: Any) -> int:
    """ONNX's code for a NumPy type."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def integers(values: Any) -> Value:
    """A constant of axes or positions."""
    return np.array(values, np.int64)


class Graph:
    """Collects nodes and constants. Equal ones are stored once, so outputs share their work."""

    input = "x"

    def __init__(self, x: jax.ShapeDtypeStruct) -> None:
        self._x = x
        self._nodes: dict[Hashable, onnx.NodeProto] = {}
        self._constants: dict[Hashable, onnx.TensorProto] = {}

    def add(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        """Adds a node, and returns the name of its output."""
        names = [self._name(value) for value in inputs]
        key = operator, *names, repr(attributes)
        if key not in self._nodes:
            output = f"{operator}_{len(self._nodes)}"
            self._nodes[key] = helper.make_node(operator, names, [output], output, **attributes)
        return str(self._nodes[key].output[0])

    def cast(self, value: Value, dtype: Any) -> Value:
        return self.add("Cast", value, to=element_type(dtype))

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        order = list(map(int, order))
        return value if order == sorted(order) else self.add("Transpose", value, perm=order)

    def reshape(self, value: Value, shape: Sequence[Any]) -> Value:
        """A single size that depends on the rows is left for the runtime to infer."""
        sizes = [-1 if is_symbolic_dim(size) else size for size in shape]
        inferable = sizes.count(-1) == 1 and 0 not in sizes
        target = integers(sizes) if inferable else self.sizes(shape)
        return self.add("Reshape", value, target, allowzero=int(not inferable))

    def sizes(self, shape: Sequence[Any]) -> Value:
        """A shape as a vector. Each size must be a number, or a multiple of the rows."""
        pairs = [
            divmod(size, self._x.shape[0]) if is_symbolic_dim(size) else (0, size) for size in shape
        ]
        if any(is_symbolic_dim(part) for pair in pairs for part in pair):
            raise Untranslatable(f"for the shape {tuple(shape)}")
        per_row, fixed = integers(pairs).reshape(-1, 2).T
        if not per_row.any():
            return fixed
        return self.add(
            "Add", self.add("Mul", self.add("Shape", self.input, end=1), per_row), fixed
        )

    def to_model(
        self, outputs: dict[str, Value], shapes: dict[str, Any], metadata: dict[str, str]
    ) -> onnx.ModelProto:
        """The finished model, without the nodes and constants that no output needs."""
        nodes = [helper.make_node("Identity", [self._name(v)], [k]) for k, v in outputs.items()]
        needed = {node.input[0] for node in nodes}
        for node in reversed(self._nodes.values()):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        graph = helper.make_graph(
            nodes[::-1],
            "jmlp",
            [_declare(self.input, self._x)],
            [_declare(name, shapes[name]) for name in outputs],
            [constant for constant in self._constants.values() if constant.name in needed],
        )
        # This picks the oldest file version for the opset, which the most runtimes read.
        model = helper.make_model_gen_version(
            graph, producer_name="jmlp", opset_imports=[helper.make_opsetid("", OPSET)]
        )
        helper.set_model_props(model, metadata)
        onnx.checker.check_model(model, full_check=True)
        return model

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        key = array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self._constants:
            name = f"constant_{len(self._constants)}"
            self._constants[key] = numpy_helper.from_array(array, name)
        return str(self._constants[key].name)


def _declare(name: str, array: jax.ShapeDtypeStruct) -> onnx.ValueInfoProto:
    shape = [str(size) if is_symbolic_dim(size) else int(size) for size in array.shape]
    return helper.make_tensor_value_info(name, element_type(array.dtype), shape)
