"""Where the loop runs: a network per core, a vmapped group, or across devices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jmlp import host
from jmlp.training.batches import Data

_AXIS = "devices"


class Placement(NamedTuple):
    """How jobs are laid out."""

    vmapped: bool  # a group holds many jobs, and its loops over steps have a fixed length
    threads: int  # groups that run at once
    mesh: Mesh | None = None

    @property
    def devices(self) -> list[Any] | None:
        return None if self.mesh is None else list(self.mesh.devices.flat)

    @property
    def spans_processes(self) -> bool:
        return self.mesh is not None and bool(self.mesh.is_multi_process)

    @property
    def replicated(self) -> NamedSharding | None:
        return None if self.mesh is None else NamedSharding(self.mesh, PartitionSpec())

    @property
    def sharded(self) -> NamedSharding | None:
        """Shares out the leading axis, evenly or not."""
        return None if self.mesh is None else NamedSharding(self.mesh, PartitionSpec(_AXIS))

    def put(self, tree: Any) -> Any:
        """Host arrays on the device, or whole on each device. Every process has the same ones."""
        sharding = self.replicated
        if sharding is None:
            return jax.device_put(tree)

        def replicate(leaf: Any) -> Any:
            if isinstance(leaf, jax.Array) and leaf.sharding.is_equivalent_to(sharding, leaf.ndim):
                return leaf
            leaf = np.asarray(leaf)
            return jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__)

        return jax.tree.map(replicate, tree)

    def hand_over(self, tree: Any) -> Any:
        """A compiled call takes NumPy arrays faster than `put` does, but only for one device."""
        return tree if self.mesh is None else self.put(tree)


def choose(jobs: int, devices: Sequence[jax.Device] | None = None) -> Placement:
    """The placement for this many jobs."""
    if devices is None:
        cpu = host.on_cpu()
        # A spare thread keeps the cores busy while another waits for the interpreter's lock.
        return Placement(vmapped=not cpu, threads=host.cores() + 1 if cpu else 1)
    if not isinstance(devices, Sequence | np.ndarray) or not all(
        isinstance(device, jax.Device) for device in devices
    ):
        raise TypeError(f"devices must be a list such as jax.devices(), got {devices!r}.")
    if not 0 < len(devices) == len(set(devices)):
        raise ValueError(f"devices must name one or more devices, each once; got {devices!r}.")
    vmapped = jobs > 1 or devices[0].platform != "cpu"
    return Placement(vmapped, threads=1, mesh=Mesh(np.array(devices), (_AXIS,)))


@functools.lru_cache(maxsize=64)
def over_jobs(function: Callable[..., Any], sharding: NamedSharding | None) -> Callable[..., Any]:
    """`function(setup, state, data, ...)` for stacked jobs, which share the data's arrays."""

    @functools.wraps(function)
    def vmapped(setup: Any, state: Any, *shared: Any) -> Any:
        data, rest = shared[:1], shared[1:]
        own = setup, state, [_indexes(each) for each in data]
        if sharding is not None:
            own = jax.lax.with_sharding_constraint(own, sharding)
        return jax.vmap(
            lambda setup, state, rows: function(
                setup, state, *map(_with_indexes, data, rows), *rest
            )
        )(*own)

    return vmapped


def _indexes(data: Data) -> Any:
    """The part of the data that differs between the jobs of a group."""
    sides = data.train, data.validation
    return [{name: each.index for name, each in side.items()} for side in sides]


def _with_indexes(data: Data, indexes: Any) -> Data:
    sides = data.train, data.validation
    train, validation = (
        {name: (each.arrays, own[name]) for name, each in side.items()}
        for side, own in zip(sides, indexes, strict=True)
    )
    return data.filled(train, validation, lambda pair: pair)
