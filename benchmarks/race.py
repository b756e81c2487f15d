"""Times contenders side by side: each in a fresh process of its own, and in turns."""

import contextlib
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np

from benchmarks import contenders, tasks
from benchmarks.timing import timed, watch_memory
from benchmarks.workloads import Workload

_FAR_BEHIND = 1.5  # times the fastest peer's time; such a peer gets two warm runs
_worker = {}


def processes(names: list[str]):
    """A context whose processes start with the libraries imported, but nothing compiled."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, *map(contenders.module_of, names)])
    return context


def _first_call(name: str, task: str, w: Workload) -> dict:
    jax.random.key(0).block_until_ready()  # starts the backend
    _worker["run"], _worker["error"] = tasks.TASKS[task][0](contenders.build(name, w), w)
    with watch_memory() as memory:
        seconds = _warm_call(0)
    on_device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        on_device += torch.cuda.max_memory_allocated()
    return {"first_s": seconds, "peak_mb": (memory["growth"] + on_device) / 1e6}


def _warm_call(seed: int) -> float:
    seconds, _worker["result"] = timed(_worker["run"], seed)
    return seconds


def _error() -> float:
    return float(_worker["error"](_worker["result"]))


def race(context, names: list[str], task: str, w: Workload, rounds: int) -> list[dict]:
    """A row for each contender that runs this task."""
    names = [name for name in names if contenders.runs(name, task)]
    with contextlib.ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in names}

        def call(name, function, *arguments):
            time.sleep(0.05)  # so that the last contender's threads stop spinning
            return pools[name].submit(function, *arguments).result()

        first = {name: call(name, _first_call, name, task, w) for name in names}
        best = dict.fromkeys(names, np.inf)
        for seed in range(1, rounds + 1):
            lead = min((best[name] for name in names if name != contenders.OURS), default=np.inf)
            for name in names:
                if seed <= 2 or name == contenders.OURS or best[name] < _FAR_BEHIND * lead:
                    best[name] = min(best[name], call(name, _warm_call, seed))
        errors = {name: call(name, _error) for name in names}
    return [
        {
            "task": task,
            "workload": w.name,
            "shape": str(w),
            "contender": name,
            "warm_s": best[name],
            "us_per_step": best[name] / w.steps * 1e6,
            **first[name],
            "gflops": tasks.flops(task, w) / best[name] / 1e9,
            "error": errors[name],
            "valid": errors[name] <= tasks.TASKS[task][2],
        }
        for name in names
    ]
