"""The libraries that are timed, each written as its own documentation teaches."""

import importlib

from benchmarks.workloads import Workload

OURS = "jmlp"
_CALLS = ("forward", "gradient", "step")

# Name: module, class, and the tasks that it runs.
CONTENDERS = {
    OURS: ("ours", "Jmlp", (*_CALLS, "fit", "ensemble", "sweep", "predict")),
    "Tuned JAX": ("tuned_jax", "Tuned", ("fit", "ensemble", "sweep")),
    "Expert JAX": ("plain_jax", "Expert", ("fit", "ensemble", "sweep")),
    "JAX loop": ("plain_jax", "Loop", (*_CALLS, "fit", "predict")),
    "Equinox": ("with_equinox", "Equinox", (*_CALLS, "fit")),
    "Flax NNX": ("with_flax", "Flax", (*_CALLS, "fit")),
    "Keras": ("with_keras", "Keras", ("fit",)),
    "PyTorch": ("with_torch", "Eager", (*_CALLS, "fit", "ensemble", "predict")),
    "torch.compile": ("with_torch", "Compiled", ("fit",)),
    "scikit-learn": ("with_sklearn", "Sklearn", ("fit", "ensemble", "predict")),
}


def available(name: str) -> bool:
    """Whether its library is installed, and imports beside this version of JAX."""
    try:
        importlib.import_module(module_of(name))
    except ImportError:
        return False
    return True


def module_of(name: str) -> str:
    return f"{__name__}.{CONTENDERS[name][0]}"


def runs(name: str, task: str) -> bool:
    return task in CONTENDERS[name][2]


def build(name: str, w: Workload):
    return getattr(importlib.import_module(module_of(name)), CONTENDERS[name][1])(w)
