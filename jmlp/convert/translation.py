"""Walks a traced JAX program, and adds each of its operations to an ONNX graph."""

import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from jmlp.convert.graph import Graph, Untranslatable, Value
from jmlp.convert.primitives import FORMULAS, RULES

# Primitives that only wrap another program, and the setting that holds it.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


def translate(graph: Graph, program: Any, inputs: Sequence[Value], scope: str = "") -> list[Value]:
    """The outputs of a jaxpr, closed or not. `scope` says where it is called, for errors."""
    jaxpr = getattr(program, "jaxpr", program)
    values = dict(zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True))
    values.update(zip(jaxpr.invars, inputs, strict=True))

    def read(atom: Any) -> Value:
        aval = atom.aval
        return np.asarray(atom.val, aval.dtype) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        names = re.sub(r"vmap\(|\)", "", str(equation.source_info.name_stack)).strip("/")
        layer = scope or names or "the head"
        try:
            results = _apply(graph, equation, list(map(read, equation.invars)), layer)
        except Untranslatable as case:
            operation = f"{equation.primitive.name!r} {case}".strip()
            raise NotImplementedError(
                f"to_onnx cannot translate the JAX operation {operation} in {layer}. "
                "Write it with other operations, or use jax.export."
            ) from None
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(graph: Graph, equation: JaxprEqn, inputs: list[Value], layer: str) -> list[Value]:
    name, settings = equation.primitive.name, equation.params
    known = [not isinstance(value, str) for value in inputs]
    if name in _CALLS:
        layer += f" > {settings['name']}" if name == "jit" else ""
        return translate(graph, settings[_CALLS[name]], inputs, layer)
    if name == "cond" and known[0]:
        return translate(graph, settings["branches"][int(inputs[0])], inputs[1:], layer)
    if name == "select_n" and known[0] and np.ndim(inputs[0]) == 0:
        return [inputs[1 + int(inputs[0])]]

    sizes = [size for out in equation.outvars for size in getattr(out.aval, "shape", ())]
    if all(known) and name != "dim_as_value" and not any(map(jax.export.is_symbolic_dim, sizes)):
        # It does not depend on the rows, so JAX computes it now, whatever the operation.
        result = equation.primitive.bind(*inputs, **settings)
        return list(result) if equation.primitive.multiple_results else [result]
    if name in FORMULAS:
        formula = jax.make_jaxpr(lambda *args: FORMULAS[name](*args, **settings))
        return translate(graph, formula(*(atom.aval for atom in equation.invars)), inputs, layer)
    if name not in RULES:
        raise Untranslatable
    result = RULES[name](graph, equation, *inputs)
    return result if equation.primitive.multiple_results else [result]
