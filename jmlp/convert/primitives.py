"""JAX's primitives in terms of ONNX operators.

A rule takes the graph, the traced equation and its inputs, and returns the output. A formula
rewrites a primitive in terms of others.
"""

import functools
import string
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jmlp.convert import indexing
from jmlp.convert.graph import Graph, Untranslatable, Value, integers

Rule = Callable[..., Value]

_ELEMENTWISE = {
    "abs": "Abs", "acos": "Acos", "acosh": "Acosh", "add": "Add", "add_any": "Add", "asin": "Asin",
    "asinh": "Asinh", "atan": "Atan", "atanh": "Atanh", "ceil": "Ceil", "cos": "Cos",
    "cosh": "Cosh", "div": "Div", "eq": "Equal", "erf": "Erf", "exp": "Exp", "floor": "Floor",
    "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "log": "Log", "lt": "Less",
    "max": "Max", "min": "Min", "mul": "Mul", "neg": "Neg", "pow": "Pow", "sign": "Sign",
    "sin": "Sin", "sinh": "Sinh", "sqrt": "Sqrt", "sub": "Sub", "tan": "Tan", "tanh": "Tanh",
}  # fmt: skip
_LOGICAL = {"and": "And", "not": "Not", "or": "Or", "xor": "Xor"}
_REDUCTIONS = {
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_prod": "ReduceProd",
    "reduce_sum": "ReduceSum",
}


def _log1p(x: Array, **_: Any) -> Array:
    # The quotient corrects for the rounding of 1 + x (Goldberg 1991, theorem 4).
    rounded = 1 + x
    corrected = jnp.log(rounded) * (x / (rounded - 1))
    return jnp.where((rounded == 1) | (x == np.inf), x, corrected)


def _integer_pow(x: Array, y: int) -> Array:
    power = functools.reduce(lax.mul, [x] * abs(y)) if y else jnp.ones_like(x)
    return 1 / power if y < 0 else power


def _atan2(y: Array, x: Array, **_: Any) -> Array:
    angle = jnp.where(x == 0, jnp.sign(y) * np.pi / 2, jnp.arctan(y / x))
    return jnp.where(x < 0, angle + jnp.where((y < 0) | (1 / y < 0), -np.pi, np.pi), angle)


def _erfc(x: Array, **_: Any) -> Array:
    """`1 - erf(x)` cancels in the tail, so there it takes Laplace's continued fraction."""
    fraction = functools.reduce(lambda below, n: x + n / 2 / below, range(12, 0, -1), x)
    return jnp.where(x < 1.5, 1 - lax.erf(x), jnp.exp(-x * x) / (np.pi**0.5 * fraction))


def _polynomial(x: Array, *coefficients: Array, **_: Any) -> Array:
    return functools.reduce(lambda total, lower: total * x + lower, reversed(coefficients))


FORMULAS: dict[str, Callable[..., Any]] = {
    "atan2": _atan2,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "copy": lambda x: x,
    "erfc": _erfc,
    "exp2": lambda x, **_: lax.pow(jnp.asarray(2, x.dtype), x),
    "expm1": lambda x, **_: jnp.tanh(x / 2) * (jnp.exp(x) + 1),  # keeps its precision near 0
    "integer_pow": _integer_pow,
    "is_finite": lambda x: jnp.abs(x) < np.inf,
    "log1p": _log1p,
    # ONNX Runtime's own Sigmoid rounds small probabilities to 0.
    "logistic": lambda x, **_: 1 / (1 + jnp.exp(-x)),
    "ne": lambda a, b: ~(a == b),
    "polynomial": _polynomial,
    "reduce_and": lambda x, axes, **_: jnp.sum(~x, axes) == 0,
    "reduce_or": lambda x, axes, **_: jnp.sum(x, axes) > 0,
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "square": lambda x: x * x,
    "stack": lambda *xs, axis: jnp.concatenate([jnp.expand_dims(x, axis) for x in xs], axis),
    "stop_gradient": lambda x: x,
    "unstack": lambda x, axis: [a.squeeze(axis) for a in jnp.split(x, x.shape[axis], axis)],
}


def _elementwise(operator: str, graph: Graph, _: Any, *inputs: Value) -> Value:
    return graph.add(operator, *inputs)


def _logical(operator: str, graph: Graph, equation: Any, *inputs: Value) -> Value:
    if equation.outvars[0].aval.dtype != bool:
        raise Untranslatable("on integers")
    return graph.add(operator, *inputs)


def _reduce(operator: str, graph: Graph, equation: Any, x: Value) -> Value:
    if equation.invars[0].aval.dtype == bool:
        raise Untranslatable("on booleans")
    axes = integers(equation.params["axes"])
    return graph.add(operator, x, axes, keepdims=0, noop_with_empty_axes=1)


def _arg_reduce(operator: str, graph: Graph, equation: Any, x: Value) -> Value:
    x = graph.cast(x, np.int32) if equation.invars[0].aval.dtype == bool else x
    index = graph.add(operator, x, axis=int(equation.params["axes"][0]), keepdims=0)
    return graph.cast(index, equation.params["index_dtype"])


def _convert(graph: Graph, equation: Any, x: Value) -> Value:
    dtype = equation.params["new_dtype"]
    return x if dtype == equation.invars[0].aval.dtype else graph.cast(x, dtype)


def _round(graph: Graph, equation: Any, x: Value) -> Value:
    if equation.params["rounding_method"] != lax.RoundingMethod.TO_NEAREST_EVEN:
        raise Untranslatable("with ties away from zero")
    return graph.add("Round", x)


def _select(graph: Graph, equation: Any, which: Value, *cases: Value) -> Value:
    if equation.outvars[0].aval.dtype == bool:  # ONNX Runtime has no Where for booleans
        cases = tuple(graph.cast(case, np.int32) for case in cases)
    result, dtype = cases[0], equation.invars[0].aval.dtype
    for index, case in enumerate(cases[1:], 1):
        chosen = which if dtype == np.bool_ else graph.add("Equal", which, np.array(index, dtype))
        result = graph.add("Where", chosen, case, result)
    return graph.cast(result, bool) if equation.outvars[0].aval.dtype == bool else result


def _dot(graph: Graph, equation: Any, a: Value, b: Value) -> Value:
    result = equation.outvars[0].aval
    a, b = (
        value if atom.aval.dtype == result.dtype else graph.cast(value, result.dtype)
        for value, atom in zip((a, b), equation.invars, strict=True)
    )
    # Name the axes as einsum does: paired axes share a letter.
    letters = iter(string.ascii_lowercase)
    left, right = ([next(letters) for _ in atom.aval.shape] for atom in equation.invars)
    contracted, batched = equation.params["dimension_numbers"]
    for i, j in (*zip(*contracted, strict=True), *zip(*batched, strict=True)):
        right[j] = left[i]
    free = [axis for axis in left + right if (axis in left) != (axis in right)]
    out = [left[i] for i in batched[0]] + free
    formula = f"{''.join(left)},{''.join(right)}->{''.join(out)}"
    if formula in ("ab,bd->ad", "abc,ce->abe", "abc,acf->abf"):
        return graph.add("MatMul", a, b)
    return graph.add("Einsum", a, b, equation=formula)


def _broadcast(graph: Graph, equation: Any, x: Value) -> Value:
    shape, kept = equation.params["shape"], equation.params["broadcast_dimensions"]
    sizes = dict(zip(kept, equation.invars[0].aval.shape, strict=True))
    if new := [axis for axis in range(len(shape)) if axis not in kept]:
        x = graph.add("Unsqueeze", x, integers(new))
    growth = [1 if size == sizes.get(axis, 1) else size for axis, size in enumerate(shape)]
    return x if all(size == 1 for size in growth) else graph.add("Expand", x, graph.sizes(growth))


def _reshape(graph: Graph, equation: Any, x: Value) -> Value:
    x = graph.transpose(x, equation.params.get("dimensions") or ())
    return graph.reshape(x, equation.outvars[0].aval.shape)


def _size(graph: Graph, equation: Any) -> Value:
    size = graph.add("Squeeze", graph.sizes([equation.params["dim"]]))
    return graph.cast(size, equation.outvars[0].aval.dtype)


def _iota(graph: Graph, equation: Any) -> Value:
    shape, axis = equation.params["shape"], equation.params["dimension"]
    count = graph.add("Squeeze", graph.sizes([shape[axis]]))
    numbers = graph.cast(
        graph.add("Range", integers(0), count, integers(1)), equation.params["dtype"]
    )
    numbers = graph.reshape(numbers, [shape[axis]] + [1] * (len(shape) - axis - 1))
    return graph.add("Expand", numbers, graph.sizes(shape))


def _pad(graph: Graph, equation: Any, x: Value, fill: Value) -> Value:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    if any(between):
        raise Untranslatable("with padding between elements")
    return graph.add("Pad", x, graph.sizes(before + after), fill)


def _cumsum(graph: Graph, equation: Any, x: Value) -> Value:
    axis, reverse = equation.params["axis"], equation.params["reverse"]
    return graph.add("CumSum", x, integers(axis), reverse=int(reverse))


def _each(rule: Rule, operators: dict[str, str]) -> dict[str, Rule]:
    return {name: functools.partial(rule, operator) for name, operator in operators.items()}


RULES: dict[str, Rule] = {
    **_each(_elementwise, _ELEMENTWISE),
    **_each(_logical, _LOGICAL),
    **_each(_reduce, _REDUCTIONS),
    **_each(_arg_reduce, {"argmax": "ArgMax", "argmin": "ArgMin"}),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, eq, *xs: graph.add("Concat", *xs, axis=eq.params["dimension"]),
    "convert_element_type": _convert,
    "cumsum": _cumsum,
    "dim_as_value": _size,
    "dot_general": _dot,
    "dynamic_slice": indexing.dynamic_slice,
    "gather": indexing.gather,
    "iota": _iota,
    "pad": _pad,
    "rem": lambda graph, _, a, b: graph.add("Mod", a, b, fmod=1),
    "reshape": _reshape,
    "rev": indexing.reverse,
    "round": _round,
    "select_n": _select,
    "slice": indexing.static_slice,
    "split": indexing.split,
    "squeeze": lambda graph, eq, x: graph.add("Squeeze", x, integers(eq.params["dimensions"])),
    "tile": lambda graph, eq, x: graph.add("Tile", x, graph.sizes(eq.params["reps"])),
    "transpose": lambda graph, eq, x: graph.transpose(x, eq.params["permutation"]),
}
