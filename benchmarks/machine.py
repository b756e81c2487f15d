"""The hardware and versions behind a measurement, and the machine's own limits."""

import contextlib
import os
import platform
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import jax
import numpy as np

from benchmarks.timing import best_times
from jmlp import host

_PACKAGES = ["jax", "optax", "numpy", "scikit-learn", "torch", "equinox", "flax", "keras"]


def describe() -> dict:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].splitlines()[0]
    return {
        "device": jax.devices()[0].device_kind,
        "processor": f"{host.cores()} cores of {processor}",
        "versions": versions,
        "matmul_gflops": _matmul_rate() / 1e9,
    }


def _matmul_rate() -> float:
    """The best float32 rate that JAX or NumPy reaches on large square matrices."""
    size = 2048 if host.on_cpu() else 8192
    on_host = np.ones((size, size), np.float32)
    on_device = jax.device_put(on_host)
    arrays = [on_device, on_host] if host.on_cpu() else [on_device]
    return 2 * size**3 / min(best_times(lambda a=a: a @ a, rounds=15)[0] for a in arrays)


def import_seconds() -> dict[str, float]:
    """Of a new interpreter that imports jmlp, and of one that imports what jmlp stands on."""
    imports = ["jmlp", "jax, optax"]
    commands = [[sys.executable, "-c", f"import {names}"] for names in imports]
    cached = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # as in any installed package
    times = best_times(*(lambda c=c: subprocess.run(c, check=True, env=cached) for c in commands))
    return dict(zip(imports, times, strict=True))
