"""Clocks and gauges that all benchmarks share."""

import contextlib
import multiprocessing
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import jax
import psutil


def timed(function: Callable, *arguments, **options):
    """The seconds that a call takes until its result is ready, and that result."""
    began = time.perf_counter()
    result = function(*arguments, **options)
    jax.block_until_ready(getattr(result, "params", result))
    return time.perf_counter() - began, result


def best_times(*functions: Callable, rounds: int = 5) -> list[float]:
    """The best warm time of each function. They take turns, so that noise falls on all alike."""
    times = [[timed(function)[0] for function in functions] for _ in range(rounds + 1)]
    return [min(own) for own in zip(*times[1:], strict=True)]


def fresh_processes(*modules: str) -> ProcessPoolExecutor:
    """Runs each task in a new process, which has imported the libraries but compiled nothing."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["jmlp", *modules])
    return ProcessPoolExecutor(1, context, max_tasks_per_child=1)


def anonymous_bytes() -> int:
    """This process's resident memory, less the files that it maps where the system tells."""
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


@contextlib.contextmanager
def watch_memory():
    """Yields a dict that ends up with the `"peak"` of `anonymous_bytes`, and its `"growth"`."""
    before, done = anonymous_bytes(), threading.Event()
    found = {"peak": before}

    def watch():
        while not done.wait(0.005):
            found["peak"] = max(found["peak"], anonymous_bytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield found
    finally:
        done.set()
        watcher.join()
        found["peak"] = max(found["peak"], anonymous_bytes())
        found["growth"] = found["peak"] - before
