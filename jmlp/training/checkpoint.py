"""Saving a run as it goes, and resuming it. A checkpoint is a model file with more in it."""

import contextlib
import os
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jmlp import storage
from jmlp.checks import HostArray
from jmlp.ensembles import AnyModel
from jmlp.params import named_leaves
from jmlp.randomness import is_key
from jmlp.storage import container
from jmlp.training.fingerprint import fingerprint
from jmlp.training.loop import METRICS, Carry
from jmlp.training.members import Group, Snapshot

INTERVAL = 2.0  # seconds between writes, at the least
_COST = 0.01  # the share of the run's time that writing may take


class Checkpoint:
    """The file of one run. `notes` are the caller's own JSON values, saved and restored with it."""

    def __init__(self, path: container.PathLike, model: AnyModel, groups: Sequence[Group]) -> None:
        self.path, self.model, self.groups = path, model, groups
        self.identity = fingerprint(model, [job for group in groups for job in group.jobs])
        self.spec = None
        with contextlib.suppress(ValueError):  # it still resumes, though `load` cannot open it
            self.spec = storage.saved_form(model)
        self.shared = groups[0].placement.spans_processes
        self.writes = not self.shared or jax.process_index() == 0
        self.due = 0.0
        self.saved: Any = None

    def open(self, notes: dict[str, Any]) -> None:
        """Resumes the groups and `notes` from the file, or else starts the file."""
        if os.path.exists(self.path):
            tensors, record = container.read(self.path)
            self._check(record)
            self._restore(tensors)
            notes.update(record["run"]["notes"])
            self.saved = self._position(notes)
            self.due = time.monotonic() + INTERVAL
        if self.shared:
            where = np.array([group.now[2:] for group in self.groups])
            multihost_utils.assert_equal(where, f"Every process must be able to read {self.path}.")
        if self.writes:
            container.remove_leftovers(self.path)
        self.save(notes)  # a path that cannot be written should fail now, not after an hour

    def save_if_due(self, notes: dict[str, Any]) -> None:
        if time.monotonic() >= self.due:
            self.save(notes)

    def save(self, notes: dict[str, Any]) -> None:
        """Writes the run, unless the file is up to date. Other threads may go on training."""
        position = self._position(notes)
        if not self.writes or position == self.saved:
            return
        began = time.monotonic()
        snapshots = [group.now for group in self.groups]
        epochs = max(now.epoch for now in snapshots)
        pieces = []
        for group, now in zip(self.groups, snapshots, strict=True):
            history = np.zeros((len(group.jobs), epochs, len(METRICS)), group.history.dtype)
            history[:, : now.epoch] = group.history[:, : now.epoch]
            own = {name: _to_host(leaf) for name, leaf in _leaves(now.carry).items()}
            own[storage.RUN + "history"] = history
            own[storage.RUN + "position"] = np.tile(now[2:], (len(group.jobs), 1))
            pieces.append(own)
        tensors = {name: np.concatenate([own[name] for own in pieces]) for name in pieces[0]}
        if not self.model.member_axes:
            tensors = {name: tensor[0] for name, tensor in tensors.items()}
        run = {"identity": self.identity, "notes": notes}
        container.write(self.path, tensors, {"model": self.spec, "run": run})
        self.saved = position
        self.due = time.monotonic() + max(INTERVAL, (time.monotonic() - began) / _COST)

    def _position(self, notes: dict[str, Any]) -> Any:
        return [group.now[2:] for group in self.groups], dict(notes)

    def _check(self, record: dict[str, Any]) -> None:
        if "run" not in record:
            raise self._refusal("is a saved model, not a checkpoint")
        for what, digest in self.identity.items():
            if record["run"]["identity"].get(what) != digest:
                raise self._refusal(f"is the checkpoint of a run with a different {what}")

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{self.path} {reason}, so it was left untouched. Choose another path, or delete the "
            "file to start afresh."
        )

    def _restore(self, tensors: dict[str, HostArray]) -> None:
        if not self.model.member_axes:
            tensors = {name: tensor[None] for name, tensor in tensors.items()}
        first = 0
        for group in self.groups:
            own = {
                name: tensor[first : first + len(group.jobs)] for name, tensor in tensors.items()
            }
            first += len(group.jobs)
            positions = own[storage.RUN + "position"]
            if (positions != positions[0]).any():
                raise self._refusal("was written with its members grouped for other devices")
            template = group.now.carry
            leaves = [_like(own[name], leaf) for name, leaf in _leaves(template).items()]
            carry = group.placement.put(jax.tree.unflatten(jax.tree.structure(template), leaves))
            group.record(0, own[storage.RUN + "history"])
            group.now = Snapshot(carry, own[storage.RUN + "marks"], *positions[0].tolist())


def _leaves(carry: Carry) -> dict[str, Any]:
    """By their names in the file: the kept params have those of any saved model."""
    return {
        name.removeprefix("kept.") if name.startswith("kept.") else storage.RUN + name: leaf
        for name, leaf in named_leaves(carry).items()
    }


def _to_host(leaf: Any) -> HostArray:
    """An optimizer's state may hold keys and bfloat16, which safetensors' NumPy side cannot."""
    array = np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
    return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)


def _like(array: Any, leaf: Any) -> Any:
    if is_key(leaf):
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
    return array.astype(leaf.dtype)
