"""XLA's CPU options, each used only where it was measured to win.

They are passed to single programs, never set globally. Their names change between versions of
JAX, so one that this JAX does not know is dropped.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

Options = tuple[tuple[str, Any], ...]

_LEVEL = "xla_backend_optimization_level"
LOOPS: Options = (("xla_cpu_prefer_vector_width", 512), (_LEVEL, 2))  # level 3 is slower
RUN_ONCE: Options = ((_LEVEL, 1), ("xla_cpu_use_fusion_emitters", False))  # quick to compile
_NO_LIBRARY = ("xla_cpu_experimental_ynn_fusion_type", "")
_EIGEN_WORK = range(500_000, 200_000_000)  # where Eigen multiplies faster than the YNN library


def for_training(work: int) -> Options:
    """The options for a training loop on a CPU, by the multiply-adds in its forward pass."""
    return (*LOOPS, _NO_LIBRARY) if work in _EIGEN_WORK else LOOPS


def jit(function: Callable[..., Any], options: Options, **arguments: Any) -> Callable[..., Any]:
    """`jax.jit` with options. With any, the result cannot run under another transformation."""
    return jax.jit(function, compiler_options=dict(filter(_accepted, options)) or None, **arguments)


@functools.cache
def _accepted(option: tuple[str, Any]) -> bool:
    try:
        jax.jit(lambda x: x).lower(np.float32(0)).compile(dict([option]))
    except jax.errors.JaxRuntimeError:
        return False
    return True
