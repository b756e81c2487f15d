"""Runs a compiled function over any number of rows, in bounded memory and compilations."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array

from jmlp import checks, column_names, host
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.params import check_model
from jmlp.programs import ModelFunction, is_traced
from jmlp.randomness import seed_of, skip

_CPU_CELLS = 2**18  # activations of one layer in a chunk: few enough to stay in cache
_ACCELERATOR_CELLS = 2**25


def rows_per_chunk(model: AnyModel) -> int:
    """A power of two that suits the model's widest layer."""
    cells = _CPU_CELLS if host.on_cpu() else _ACCELERATOR_CELLS
    widest = max(model.member.widths) * math.prod(model.member_axes)
    return max(256, 1 << (cells // widest).bit_length() >> 1)


def whole(
    function: ModelFunction,
    params: Params,
    model: AnyModel,
    x: Any,
    y: Any = None,
    key: Array | None = None,
    *more: Any,
) -> Any:
    """`function(params, model, x, y, seed, *more)` in one call."""
    check_model(model)
    host.refuse_forked()
    x = checks.as_array("x", column_names.matched_to(params, x))
    y = None if y is None else checks.as_array("y", y)
    seed = None if key is None else seed_of(key)
    if np.ndarray not in map(type, jax.tree.leaves(params)):
        return function(params, model, x, y, seed, *more)
    return _awaited(function(params, model, x, y, seed, *more))


def by_rows(
    function: ModelFunction,
    params: Params,
    model: AnyModel,
    x: Any,
    y: Any = None,
    key: Array | None = None,
    *more: Any,
) -> Any:
    """`whole`, in chunks, for a function whose results have the rows on their leading axes.

    Chunks are padded to a power of two, so a new number of rows seldom compiles anything. Under a
    JAX transformation it is one plain call.
    """
    check_model(model)
    host.refuse_forked()
    items = [item for a in (x, y) for item in (a if isinstance(a, list | tuple) else [a])]
    if is_traced((params, model, key)) or any(isinstance(a, jax.core.Tracer) for a in items):
        return whole(function, params, model, x, y, key, *more)

    x = checks.host_array("x", column_names.matched_to(params, x))
    checks.features("x", x.shape, model.features)
    rows = x.shape[:-1]
    count = math.prod(rows)
    if y is not None:
        y = model.head.read_targets(checks.host_array("y", y), rows)
    if not rows or not count:
        return whole(function, params, model, x, y, key, *more)
    arrays = [None if a is None else a.reshape(count, *a.shape[len(rows) :]) for a in (x, y)]
    size = min(rows_per_chunk(model), 1 << (count - 1).bit_length())
    on_device = jax.device_put(params) if count > size else params
    compiled, seed = function.bind(model), None if key is None else seed_of(key)

    def compute(start: int) -> Any:
        chunk = [None if a is None else _padded(a[start : start + size], size) for a in arrays]
        own = skip(np.asarray(seed), start) if start and seed is not None else seed
        return compiled(on_device, model, *chunk, own, *more)

    first, structure = jax.tree.flatten(compute(0))
    if is_traced(first):  # concrete arguments, but inside the caller's `jit`
        return whole(function, params, model, x, y, key, *more)
    if rows == (size,):
        return _awaited(jax.tree.unflatten(structure, first))
    results = [host.shareable((count, *part.shape[1:]), part.dtype) for part in first]

    def store(start: int, parts: Any) -> None:
        for result, part in zip(results, jax.tree.leaves(parts), strict=True):
            result[start : start + size] = np.asarray(part)[: count - start]

    store(0, first)
    host.in_parallel(lambda start: store(start, compute(start)), range(size, count, size))
    shaped = [result.reshape(rows + result.shape[1:]) for result in results]
    return jax.tree.unflatten(structure, jax.device_put(shaped))


def _awaited(result: Any) -> Any:
    """Waits for the result, since JAX reads NumPy params in place and the caller may edit them."""
    return result if is_traced(result) else jax.block_until_ready(result)


def _padded(part: checks.HostArray, size: int) -> checks.HostArray:
    chunk = host.shareable((size, *part.shape[1:]), checks.float_dtype())
    chunk[: len(part)] = part
    chunk[len(part) :] = 0
    return chunk
