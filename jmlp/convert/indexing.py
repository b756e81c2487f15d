"""The rules for JAX's slicing and indexing primitives. `primitives` says what a rule is."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax
from jax.export import is_symbolic_dim

from jmlp.convert.graph import Graph, Untranslatable, Value, integers


def _slice(graph: Graph, x: Value, spans: dict[int, tuple[Any, Any, int]]) -> Value:
    """`x`, with a `(start, stop, step)` for some of its axes."""
    if not spans:
        return x
    starts, stops, steps = map(graph.sizes, zip(*spans.values(), strict=True))
    return graph.add("Slice", x, starts, stops, integers(list(spans)), steps)


def _window(
    graph: Graph, x: Value, shape: Sequence[Any], starts: dict[int, Any], sizes: Sequence[Any]
) -> Value:
    """A block of `x`. As in JAX, a block that would overrun an edge is moved inside."""
    spans = {}
    for axis, (whole, size) in enumerate(zip(shape, sizes, strict=True)):
        if size != whole:
            if is_symbolic_dim(whole):
                raise Untranslatable("across rows")
            if isinstance(starts.get(axis), str):
                raise Untranslatable("at a position that depends on the inputs")
            start = min(max(int(starts.get(axis, 0)), 0), whole - size)
            spans[axis] = start, start + size, 1
    return _slice(graph, x, spans)


def static_slice(graph: Graph, equation: Any, x: Value) -> Value:
    starts, stops = equation.params["start_indices"], equation.params["limit_indices"]
    steps = equation.params["strides"] or [1] * len(starts)
    return _slice(graph, x, dict(enumerate(zip(starts, stops, steps, strict=True))))


def dynamic_slice(graph: Graph, equation: Any, x: Value, *starts: Value) -> Value:
    shape, sizes = equation.invars[0].aval.shape, equation.params["slice_sizes"]
    return _window(graph, x, shape, dict(enumerate(starts)), sizes)


def split(graph: Graph, equation: Any, x: Value) -> list[Value]:
    edges = itertools.accumulate(equation.params["sizes"], initial=0)
    axis = equation.params["axis"]
    return [_slice(graph, x, {axis: (*span, 1)}) for span in itertools.pairwise(edges)]


def reverse(graph: Graph, equation: Any, x: Value) -> Value:
    backwards = -1, np.iinfo(np.int64).min, -1
    return _slice(graph, x, dict.fromkeys(equation.params["dimensions"], backwards))


def gather(graph: Graph, equation: Any, x: Value, indices: Value) -> Value:
    """Indexing by one fixed slice, or by arrays. The last axis of `indices` holds coordinates."""
    operand, positions, result = (atom.aval for atom in (*equation.invars, *equation.outvars))
    layout, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    indexed = list(map(int, layout.start_index_map))
    last: Value = [
        operand.shape[axis] - sizes[axis] for axis in indexed
    ]  # the greatest valid index
    if any(map(is_symbolic_dim, last)):
        raise Untranslatable("across rows")
    last = integers(last)
    fills = equation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP

    if positions.ndim == 1 and not isinstance(indices, str):
        starts = dict(zip(indexed, np.asarray(indices), strict=True))
        values = graph.reshape(_window(graph, x, operand.shape, starts, sizes), result.shape)
    elif all(sizes[axis] == 1 for axis in indexed):
        inside = graph.add("Min", graph.add("Max", graph.cast(indices, np.int64), 0 * last), last)
        values = _look_up(graph, equation, x, inside)
    else:
        raise Untranslatable("of slices that are many, or depend on the inputs")
    if not fills:
        return values

    indices = graph.cast(indices, np.int64)
    outside = graph.add(
        "Or", graph.add("Less", indices, 0 * last), graph.add("Less", last, indices)
    )
    count = graph.add(
        "ReduceSum", graph.cast(outside, np.int32), integers([positions.ndim - 1]), keepdims=0
    )
    outside = graph.cast(count, bool)
    if layout.offset_dims:
        outside = graph.add("Unsqueeze", outside, integers(layout.offset_dims))
    return graph.add(
        "Where", outside, np.array(equation.params["fill_value"], result.dtype), values
    )


def _look_up(graph: Graph, equation: Any, x: Value, indices: Value) -> Value:
    """A gather of single elements along the indexed axes, as ONNX's GatherND."""
    operand, positions, result = (atom.aval for atom in (*equation.invars, *equation.outvars))
    layout, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    # GatherND wants the axes that both arrays share first, and then the indexed ones.
    leading = [*layout.operand_batching_dims, *layout.start_index_map]
    others = [axis for axis in range(operand.ndim) if axis not in leading]
    kept = [size if axis in others else operand.shape[axis] for axis, size in enumerate(sizes)]
    x = graph.transpose(_window(graph, x, operand.shape, {}, kept), leading + others)
    shared = list(layout.start_indices_batching_dims)
    order = shared + [axis for axis in range(positions.ndim) if axis not in shared]
    values = graph.add("GatherND", x, graph.transpose(indices, order), batch_dims=len(shared))

    # Its result has the axes of the indices, then those of a slice. JAX interleaves the two.
    of_indices = [axis for axis in range(result.ndim) if axis not in layout.offset_dims]
    places = [of_indices[axis] for axis in order[:-1]] + list(layout.offset_dims)
    values = graph.reshape(values, [result.shape[axis] for axis in places])
    return graph.transpose(values, np.argsort(places).tolist())
