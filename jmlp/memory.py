"""How much memory there is, so that work that cannot fit is refused before it allocates."""

import math
import os
from typing import Any

import jax


def tree_bytes(tree: Any) -> int:
    """The size of a pytree of arrays or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def capacity() -> float:
    """Bytes on the default device, or infinity where the platform does not tell."""
    stats = jax.local_devices()[0].memory_stats() or {}
    if "bytes_limit" in stats:
        return float(stats["bytes_limit"])
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return math.inf


def require(size: float, what: str) -> None:
    """Raises unless `size` bytes fit on the default device."""
    if size > capacity():
        raise ValueError(
            f"{what} needs {size / 1e9:,.1f} GB, but the device has {capacity() / 1e9:,.1f} GB of "
            "memory. Make it smaller."
        )
