"""XLA's CPU options, each used only where it was measured to win.

They are passed to single programs, never set globally. Their names change between versions of
JAX, so one that this JAX does not know is dropped.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.extend.core
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from jmlp.randomness import without_keys

Options = tuple[tuple[str, Any], ...]

_LEVEL = "xla_backend_optimization_level"
_LOOPS = (("xla_cpu_prefer_vector_width", 512), (_LEVEL, 2))  # level 3 makes slower kernels
_LIBRARY = "xla_cpu_experimental_ynn_fusion_type"
_NO_LIBRARY = (_LIBRARY, "")

# Multiply-adds in a forward pass over a batch.
_ONE_KERNEL_WORK = 12_000
_EIGEN_WORK = range(500_000, 200_000_000)  # where Eigen multiplies faster than the YNN library

# What XLA's single-kernel emitter is known to handle.
_PLAIN = frozenset(
    """abs add add_any and argmax broadcast_in_dim concatenate cond convert_element_type copy cos
    custom_jvp_call div dot_general dynamic_slice dynamic_update_slice eq exp expm1 gather ge gt
    integer_pow iota is_finite jit le log log1p logistic lt max min mul ne neg not or pad pow
    random_unwrap random_wrap reduce_and reduce_max reduce_or reduce_sum rem reshape rsqrt scan
    select_n shift_right_logical sign sin slice split sqrt square squeeze stack stop_gradient sub
    tanh transpose unstack while xor""".split()  # noqa: SIM905
)


class Tuning(NamedTuple):
    """How to compile a program."""

    options: Options = ()
    one_kernel: bool = False


DEFAULT = Tuning()
RUN_ONCE = Tuning(((_LEVEL, 1), ("xla_cpu_use_fusion_emitters", False)))  # quick to compile
ONE_KERNEL = Tuning((*_LOOPS, _NO_LIBRARY), one_kernel=True)


def for_training(work: int, own_loss: bool) -> Tuning:
    """The tuning of a training loop on a CPU, by the multiply-adds in its forward pass."""
    if work <= _ONE_KERNEL_WORK and not own_loss:
        return ONE_KERNEL
    return Tuning((*_LOOPS, _NO_LIBRARY) if work in _EIGEN_WORK else _LOOPS)


def jit(function: Callable[..., Any], tuning: Tuning, **arguments: Any) -> Callable[..., Any]:
    """`jax.jit` with the tuning's options. The result cannot run under another transformation."""
    options = dict(filter(_accepted, tuning.options))
    if not (tuning.one_kernel and _LIBRARY in options):  # a single kernel cannot call the library
        return jax.jit(function, compiler_options=options or None, **arguments)
    compiled = jax.jit(_as_one_kernel(function), compiler_options=options, **arguments)
    return lambda *args: compiled(*args)[0]


@functools.cache
def _accepted(option: tuple[str, Any]) -> bool:
    try:
        jax.jit(lambda x: x).lower(np.float32(0)).compile(dict([option]))
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _as_one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Asks XLA for a single kernel: for a tiny network, launching many is most of a step."""

    @jax.jit
    def call(*args: Any) -> Any:
        # XLA aborts if it optimizes a kernel's argument away, so a second result reads them all.
        arrays = map(without_keys, jax.tree.leaves(args))
        return function(*args), sum(a[(0,) * a.ndim].astype(float) for a in arrays if a.size)

    @functools.wraps(function)
    def wrapped(*args: Any) -> Any:
        results, witness = call(*args)
        if _is_plain(call.trace(*args).jaxpr):
            witness = set_xla_metadata(witness, xla_cpu_small_call="true", inlineable="false")
        return results, witness

    return wrapped


def _is_plain(jaxpr: Any) -> bool:
    return all(
        equation.primitive.name in _PLAIN
        and all(map(_is_plain, jax.extend.core.jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )
