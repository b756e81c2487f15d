"""The libraries that are timed, each written as its own documentation teaches."""

import importlib
import importlib.util

from benchmarks.workloads import Workload

OURS = "jmlp"
_CALLS = ("forward", "gradient", "step")

# Name: module, class, the package that it needs, and the tasks that it runs.
CONTENDERS = {
    OURS: ("ours", "Jmlp", "jax", (*_CALLS, "fit", "ensemble", "sweep", "predict")),
    "Tuned JAX": ("tuned_jax", "Tuned", "jax", ("fit", "ensemble", "sweep")),
    "Expert JAX": ("plain_jax", "Expert", "jax", ("fit", "ensemble", "sweep")),
    "JAX loop": ("plain_jax", "Loop", "jax", (*_CALLS, "fit", "predict")),
    "Equinox": ("with_equinox", "Equinox", "equinox", (*_CALLS, "fit")),
    "Flax NNX": ("with_flax", "Flax", "flax", (*_CALLS, "fit")),
    "Keras": ("with_keras", "Keras", "keras", ("fit",)),
    "PyTorch": ("with_torch", "Eager", "torch", (*_CALLS, "fit", "ensemble", "predict")),
    "torch.compile": ("with_torch", "Compiled", "torch", ("fit",)),
    "scikit-learn": ("with_sklearn", "Sklearn", "sklearn", ("fit", "ensemble", "predict")),
}


def installed(name: str) -> bool:
    return importlib.util.find_spec(CONTENDERS[name][2]) is not None


def module_of(name: str) -> str:
    return f"{__name__}.{CONTENDERS[name][0]}"


def runs(name: str, task: str) -> bool:
    return task in CONTENDERS[name][3]


def build(name: str, w: Workload):
    return getattr(importlib.import_module(module_of(name)), CONTENDERS[name][1])(w)
