"""How much memory there is, so that work that cannot fit is refused before it allocates."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

SYSTEM_ROOT = Path("/")


def tree_bytes(tree: Any) -> int:
    """The size of a pytree of arrays or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def capacity(devices: Sequence[Any] | None = None) -> float:
    """Bytes on the smallest of these devices, or on the default one; infinity if unknown."""
    own = [device for device in devices or () if device.process_index == jax.process_index()]
    stats = [device.memory_stats() or {} for device in own or [_default_device()]]
    return float(min(each.get("bytes_limit") or _host_bytes(SYSTEM_ROOT) for each in stats))


def _default_device() -> Any:
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


@functools.cache
def _host_bytes(root: Path) -> float:
    if not hasattr(os, "sysconf"):
        return math.inf
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_container_limits(root)])


def _container_limits(root: Path) -> Iterator[int]:
    """The memory limits of this process's Linux control groups and their parents."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controller, group = line.split(":", 2)
        file = "memory.limit_in_bytes" if controller else "memory.max"  # versions 1 and 2
        for folder in (own := Path(group.lstrip("/")), *own.parents):
            with contextlib.suppress(OSError, ValueError):  # no such limit, or "max"
                yield int((root / "sys/fs/cgroup" / controller / folder / file).read_text())


def require(size: float, what: str, devices: Sequence[Any] | None = None) -> None:
    """Raises unless `size` bytes fit on each of these devices, or on the default one."""
    if size > (limit := capacity(devices)):
        raise ValueError(
            f"{what} needs {size / 1e9:,.1f} GB, but there is {limit / 1e9:,.1f} GB of memory. "
            "Make it smaller."
        )
