"""Runs a compiled function over any number of rows, in bounded memory and compilations."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jmlp import checks, host
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.params import check_model
from jmlp.randomness import branch, seed_of

_CPU_CELLS = 2**18  # activations of one layer in a chunk: few enough to stay in cache
_ACCELERATOR_CELLS = 2**25


def rows_per_chunk(model: AnyModel) -> int:
    """A power of two that suits the model's widest layer."""
    cells = _CPU_CELLS if host.on_cpu() else _ACCELERATOR_CELLS
    widest = max(model.member.widths) * math.prod(model.member_axes)
    return max(256, 1 << (cells // widest).bit_length() >> 1)


def by_rows(
    function: Callable[..., Any],
    params: Params,
    model: AnyModel,
    x: Any,
    y: Any = None,
    key: Array | None = None,
) -> Any:
    """`function(params, model, x, y, key)`, whose results have the rows on their leading axes.

    Chunks are padded to a power of two, so a new number of rows seldom compiles anything. Under a
    JAX transformation it is one plain call.
    """
    check_model(model)
    seed = None if key is None else seed_of(key)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in _leaves(params, model, x, y, seed)):
        return _whole(function, params, model, x, y, seed)

    x = checks.host_array("x", x)
    checks.features("x", x.shape, model.features)
    rows = x.shape[:-1]
    count = math.prod(rows)
    if y is not None:
        y = model.head.read_targets(checks.host_array("y", y), rows)
    if not rows or not count:
        return _whole(function, params, model, x, y, seed)
    arrays = [None if a is None else a.reshape(count, *a.shape[len(rows) :]) for a in (x, y)]
    size = min(rows_per_chunk(model), 1 << (count - 1).bit_length())
    if count > size:
        params = jax.device_put(params)

    def compute(start: int) -> Any:
        chunk = [None if a is None else _padded(a[start : start + size], size) for a in arrays]
        own = branch(np.asarray(seed), start) if start and seed is not None else seed
        return function(params, model, *chunk, own)

    first, structure = jax.tree.flatten(compute(0))
    if isinstance(first[0], jax.core.Tracer):  # constants inside someone's `jit`
        return _whole(function, params, model, x, y, seed)
    if rows == (size,):
        return jax.tree.unflatten(structure, first)
    results = [host.shareable((count, *part.shape[1:]), part.dtype) for part in first]

    def store(start: int, parts: Any) -> None:
        for result, part in zip(results, jax.tree.leaves(parts), strict=True):
            result[start : start + size] = np.asarray(part)[: count - start]

    store(0, first)
    host.in_parallel(lambda start: store(start, compute(start)), range(size, count, size))
    shaped = [result.reshape(rows + result.shape[1:]) for result in results]
    return jax.tree.unflatten(structure, jax.device_put(shaped))


def _leaves(params: Params, model: AnyModel, *arrays: Any) -> list[Any]:
    shallow = [item for a in arrays for item in (a if isinstance(a, list | tuple) else [a])]
    return jax.tree.leaves((params, model)) + shallow


def _whole(function: Callable[..., Any], params: Any, model: Any, x: Any, y: Any, seed: Any) -> Any:
    y = None if y is None else checks.as_array("y", y)
    return function(params, model, checks.as_array("x", x), y, seed)


def _padded(part: checks.HostArray, size: int) -> checks.HostArray:
    chunk = host.shareable((size, *part.shape[1:]), checks.float_dtype())
    chunk[: len(part)] = part
    chunk[len(part) :] = 0
    return chunk
