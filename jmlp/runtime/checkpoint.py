"""Saving a run as it goes, and resuming it. A checkpoint is a model file with more in it."""

import contextlib
import dataclasses
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from jmlp import programs, storage
from jmlp.checks import HostArray
from jmlp.ensembles import AnyModel
from jmlp.params import named_leaves
from jmlp.randomness import is_key, without_keys
from jmlp.runtime.group import Group
from jmlp.runtime.placement import Placement
from jmlp.storage import RUN, container
from jmlp.training import loop
from jmlp.training.jobs import Choice, Job, Progress, unstack

INTERVAL = 2.0  # seconds between writes, at the least
_COST = 0.01  # the share of the run's time that writing may take


class CallbackState(NamedTuple):
    """The epochs that the callback has seen, if there is one, and whether it said stop."""

    seen: int | None = None
    stop: bool = False


class Saved(NamedTuple):
    """A checkpoint's contents. Each tensor has a leading axis over the networks."""

    format: int
    identity: dict[str, str]
    callback: CallbackState
    tensors: dict[str, HostArray]  # without the prefix `RUN`


class Checkpoint:
    """The file of one run."""

    def __init__(self, path: container.PathLike, model: AnyModel, placement: Placement) -> None:
        self.path, self.model = path, model
        self.shared = placement.spans_processes
        self.writes = not self.shared or jax.process_index() == 0
        self.identity: dict[str, str] = {}
        self.callback = CallbackState()
        self._due = 0.0
        self._written: Any = None
        self._resumed = False

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs off the path. The lock dies with the process, even if that is killed."""
        from filelock import FileLock, Timeout  # slow to import

        target = Path(self.path).resolve()
        with contextlib.ExitStack() as stack:
            # In a folder that cannot be written, a finished run still opens, and any write fails.
            if self.writes and os.access(target.parent, os.W_OK):
                name = target.with_name(f".{target.name}.jmlp-lock")
                try:
                    stack.enter_context(FileLock(name, timeout=0))
                except Timeout:
                    raise ValueError(
                        f"{self.path} is in use by another run. Give each run a path of its own."
                    ) from None
                if os.name == "posix":  # on Windows, releasing the lock deletes its file
                    stack.callback(name.unlink, missing_ok=True)
                container.remove_leftovers(target)
            yield

    def read(self) -> Saved | None:
        """The file's contents, if there is one."""
        exists = os.path.exists(self.path)
        if self.shared:
            multihost_utils.assert_equal(exists, f"Every process must be able to read {self.path}.")
        if not exists:
            return None
        tensors, record = container.read(self.path)
        if "run" not in record:
            raise self._refusal("is a saved model, not a checkpoint")
        tensors = {
            name.removeprefix(RUN) if name.startswith(RUN) else f"result.{name}": (
                tensor if self.model.member_axes else tensor[None]
            )
            for name, tensor in tensors.items()
        }
        run = record["run"]
        return Saved(record["format"], run["identity"], CallbackState(**run["notes"]), tensors)

    def check(self, saved: Saved, identity: dict[str, str]) -> None:
        """Raises unless the file is that of the run with this identity."""
        for what, digest in identity.items():
            if saved.identity.get(what) != digest:
                raise self._refusal(f"is the checkpoint of a run with a different {what}")

    def resume(self, saved: Saved, jobs: Sequence[Job]) -> list[Job]:
        """The jobs, each from its saved state."""
        self.callback, self._resumed, tensors = saved.callback, True, saved.tensors
        if "choice.epochs" in tensors:
            choice = Choice(*(tensors.get(f"choice.{name}") for name in Choice._fields))
            jobs = [job.with_choice(unstack(choice, 0)) for job in jobs]
        template = programs.trace(loop.start, jobs[0].setup, jobs[0].params)[1]

        def resumed(index: int, job: Job) -> Job:
            leaves = [
                _like(tensors[name][index], leaf) for name, leaf in named_leaves(template).items()
            ]
            state = jax.tree.unflatten(jax.tree.structure(template), leaves)
            columns = [tensors[f"history.{name}"][index] for name in job.setup.history_names]
            history = np.stack(columns, axis=1)[: state.stopping.epochs]
            return dataclasses.replace(job, resumed=Progress(state, history))

        return [resumed(index, job) for index, job in enumerate(jobs)]

    def save_if_due(self, save: Callable[[], None]) -> None:
        """Calls `save` now and then. A write that fails is tried again later."""
        if time.monotonic() >= self._due:
            try:
                save()
            except OSError as error:
                self._due = time.monotonic() + INTERVAL
                message = f"Could not write the checkpoint {self.path}; training goes on. {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=1)

    def save(self, jobs: Sequence[Job], groups: Sequence[Group], callback: CallbackState) -> None:
        """Writes the run, unless the file is up to date. Other threads may go on training."""
        position = [(*g.now.status, *g.now.epochs, g.now.batch) for g in groups], callback
        began = time.monotonic()
        if self._resumed and self._written is None:
            self._written, self._due = position, began + INTERVAL
        if not self.writes or position == self._written:
            return
        fetched = [each for group in groups for each in group.fetch(lambda state: state)]
        epochs = max(len(history) for *_, history in fetched)
        contents = {job: _contents(job, state, history, epochs) for job, state, history in fetched}
        params, each = zip(*(contents[job] for job in jobs), strict=True)
        tensors = {
            name: np.stack([own[name] for own in each]) if self.model.member_axes else each[0][name]
            for name in each[0]
        }
        record: dict[str, Any] = {"model": None}
        with contextlib.suppress(ValueError):  # it still resumes, though `load` cannot open it
            record = storage.record_of(params[0], self.model)
        run = {"identity": self.identity, "notes": callback._asdict()}
        container.write(self.path, tensors, record | {"run": run})
        self._written = position
        self._due = time.monotonic() + max(INTERVAL, (time.monotonic() - began) / _COST)

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{self.path} {reason}, so it was left untouched. Choose another path, or delete the "
            "file to start afresh."
        )


def _contents(job: Job, state: loop.TrainState, history: HostArray, epochs: int) -> tuple[Any, Any]:
    """A network's params so far, and its tensors."""
    result = job.result(state.stopping, job.setup.l2_of(state.state), history)
    padded = {name: np.pad(each, (0, epochs - len(each))) for name, each in result.history.items()}
    others = {"history": padded, "choice": job.choice, "validation_rows": job.split.held_out}
    run = {RUN + name: leaf for name, leaf in (named_leaves(state) | named_leaves(others)).items()}
    return result.params, {n: _storable(a) for n, a in (named_leaves(result.params) | run).items()}


def _storable(leaf: Any) -> HostArray:
    """An optimizer's state may hold keys and bfloat16, which safetensors' NumPy side cannot."""
    array = np.asarray(without_keys(leaf))
    return array if container.can_hold(array.dtype) else array.astype(np.float32)


def _like(array: Any, leaf: Any) -> Any:
    if is_key(leaf):
        return jax.random.wrap_key_data(array, dtype=leaf.dtype)
    return np.asarray(array, leaf.dtype)
