"""The host's side of running compiled code: buffers that JAX can share, and worker threads."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from jmlp.checks import HostArray

P = ParamSpec("P")
T = TypeVar("T")

_ALIGNMENT = 64  # on a CPU, `jax.device_put` copies a buffer without this alignment
_SETTINGS = (
    "enable_x64",
    "default_matmul_precision",
    "default_device",
    "debug_nans",
    "debug_infs",
    "disable_jit",
    "numpy_rank_promotion",
    "numpy_dtype_promotion",
    "default_prng_impl",
    "threefry_partitionable",
)
_used = _forked = False


def _note_fork() -> None:
    global _forked
    _forked = True


def refuse_forked() -> None:
    """Raises in a forked child of a process that has used JAX, where JAX would hang."""
    global _used
    if not _used and hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_note_fork)
    _used = True
    if _forked:
        raise RuntimeError(
            "This process was forked from one that had used JAX, which cannot work after a fork. "
            'Start it with multiprocessing.get_context("spawn").'
        )


def on_cpu() -> bool:
    """Whether computations run on the CPU by default."""
    device = jax.default_device.value or jax.default_backend()
    return bool(getattr(device, "platform", device) == "cpu")


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def shareable(shape: tuple[int, ...], dtype: Any, *, zeros: bool = False) -> HostArray:
    """An empty array, or zeros, that `jax.device_put` takes without a copy on a CPU."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = (np.zeros if zeros else np.empty)(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return np.ndarray(shape, dtype, raw, offset=start)


@contextlib.contextmanager
def workers(count: int) -> Iterator[ThreadPoolExecutor]:
    """A thread pool that cancels queued work on exit, so that Ctrl-C is quick."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def in_parallel(function: Callable[[int], T], items: range) -> list[T]:
    """`function` of each item, on a thread for each core unless there are very few items."""
    if len(items) < 4:
        return [function(item) for item in items]
    with workers(cores()) as pool:
        return list(pool.map(with_my_settings(function), items))


def with_my_settings(function: Callable[P, T]) -> Callable[P, T]:
    """`function` under this thread's JAX settings, which other threads do not inherit."""
    settings = {name: getattr(jax.config, f"jax_{name}") for name in _SETTINGS}
    mesh = jax.sharding.get_mesh()

    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with contextlib.ExitStack() as stack:
            for name, value in settings.items():
                stack.enter_context(getattr(jax, name)(value))
            if not mesh.empty:
                stack.enter_context(jax.set_mesh(mesh))
            return function(*args, **kwargs)

    return wrapped
