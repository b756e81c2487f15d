import contextlib

import jax
import matplotlib
import numpy as np
import pytest
from hypothesis import settings

from jmlp.programs import Program

jax.config.update("jax_num_cpu_devices", 4)
matplotlib.use("Agg")
settings.register_profile("jmlp", derandomize=True, deadline=None, max_examples=12, database=None)
settings.load_profile("jmlp")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def calls(monkeypatch):
    """Collects each `(function, arguments)` that `fit` runs as a compiled program."""
    made, call = [], Program.__call__

    def spy(program, *arguments):
        made.append((program.function, arguments))
        return call(program, *arguments)

    monkeypatch.setattr(Program, "__call__", spy)
    return made


@pytest.fixture
def compilations():
    """`with compilations() as names:` collects the programs that XLA compiles."""

    @contextlib.contextmanager
    def watch():
        names = []

        def listen(event, _, **details):
            if event.endswith("backend_compile_duration"):
                names.append(details.get("fun_name"))

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield names
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return watch
