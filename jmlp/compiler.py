"""XLA's CPU options, each used only where it was measured to win.

They are passed to single programs, never set globally. Their names change between versions of
JAX, so they are dropped if this JAX does not know them all.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

Options = tuple[tuple[str, Any], ...]

_LEVEL = "xla_backend_optimization_level"
LOOPS: Options = (("xla_cpu_prefer_vector_width", 512), (_LEVEL, 2))  # level 3 is slower
_NO_LIBRARY = ("xla_cpu_experimental_ynn_fusion_type", "")
_EIGEN_WORK = range(500_000, 200_000_000)  # where Eigen multiplies faster than the YNN library


def for_training(work: int) -> Options:
    """The options for a training loop on a CPU, by the multiply-adds in its forward pass."""
    return (*LOOPS, _NO_LIBRARY) if work in _EIGEN_WORK else LOOPS


def jit(function: Callable[..., Any], options: Options, **arguments: Any) -> Callable[..., Any]:
    """`jax.jit` with options. With any, the result cannot run under another transformation."""
    return jax.jit(function, compiler_options=dict(_accepted(options)) or None, **arguments)


@functools.cache
def _accepted(options: Options) -> Options:
    try:
        if options:
            jax.jit(lambda x: x).lower(np.float32(0)).compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return ()
    return options
