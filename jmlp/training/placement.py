"""Where the loop runs: a network per core, a vmapped group, or across devices."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jmlp import compiler, host
from jmlp.training import loop
from jmlp.training.loop import Carry, Plan, Rates, Stretch

_AXIS = "devices"


class Placement(NamedTuple):
    """How a group of jobs is laid out. Every array of a group has a leading axis over its jobs."""

    vmapped: bool  # a group holds many jobs, and its loops have fixed trip counts
    threads: int  # groups that run at once
    mesh: Mesh | None = None

    @property
    def stops_early(self) -> bool:
        """Whether loops may end on a value, which would make an accelerator wait for the host."""
        return not self.vmapped

    @property
    def spans_processes(self) -> bool:
        return self.mesh is not None and bool(self.mesh.is_multi_process)

    def sharding(self, *axes: str) -> NamedSharding | None:
        return None if self.mesh is None else NamedSharding(self.mesh, PartitionSpec(*axes))

    def put(self, tree: Any) -> Any:
        """Host arrays on the device, or whole on each device. Every process has the same ones."""
        sharding = self.sharding()
        if sharding is None:
            return jax.device_put(tree)

        def replicate(leaf: Any) -> Any:
            if isinstance(leaf, jax.Array) and leaf.sharding.is_equivalent_to(sharding, leaf.ndim):
                return leaf
            leaf = np.asarray(leaf)
            return jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__)

        return jax.tree.map(replicate, tree)

    def split(self, tree: Any) -> Any:
        """Inside compiled code: shares out the leading axis, evenly or not."""
        if self.mesh is None:
            return tree
        return jax.lax.with_sharding_constraint(tree, self.sharding(_AXIS))


def choose(jobs: int, devices: Sequence[jax.Device] | None = None) -> Placement:
    """The placement for this many jobs."""
    if devices is None:
        cpu = host.on_cpu()
        # A spare thread keeps the cores busy while another waits for the interpreter's lock.
        return Placement(vmapped=not cpu, threads=min(jobs, host.cores() + 1) if cpu else 1)
    if not isinstance(devices, Sequence | np.ndarray) or not all(
        isinstance(device, jax.Device) for device in devices
    ):
        raise TypeError(f"devices must be a list such as jax.devices(), got {devices!r}.")
    if not 0 < len(devices) == len(set(devices)):
        raise ValueError(f"devices must name one or more devices, each once; got {devices!r}.")
    vmapped = jobs > 1 or devices[0].platform != "cpu"
    return Placement(vmapped, threads=1, mesh=Mesh(np.array(devices), (_AXIS,)))


class Programs(NamedTuple):
    """`loop.start` and `loop.advance`, compiled for groups."""

    start: Callable[..., Carry]
    advance: Callable[..., tuple[Carry, Any]]


@functools.lru_cache(maxsize=64)
def programs(plan: Plan, placement: Placement, tuning: compiler.Tuning) -> Programs:
    """The compiled loop. The cache is bounded, since each new callable makes a new plan."""

    def start(rates: Rates, seeds: Any, given: Any) -> Carry:
        carry: Carry = _over_jobs(functools.partial(loop.start, plan), rates, seeds, given)
        return carry

    def advance(carry: Carry, rates: Rates, stretch: Stretch) -> Any:
        sides = stretch.train, stretch.held_out
        orders = [side and side.orders for side in sides]
        split_rows = placement.split if len(carry.marks) == 1 else lambda batch: batch
        if len(carry.marks) > 1:
            carry, rates, orders = placement.split((carry, rates, orders))

        def one(carry: Carry, rates: Rates, orders: Any) -> Any:
            train, held_out = (
                side and dataclasses.replace(side, orders=own)
                for side, own in zip(sides, orders, strict=True)
            )
            work = dataclasses.replace(stretch, train=train, held_out=held_out)
            return loop.advance(plan, split_rows, carry, rates, work)

        return _over_jobs(one, carry, rates, orders)

    # Results come back whole on every device, so any process can read them.
    whole = {} if placement.mesh is None else {"out_shardings": placement.sharding()}
    return Programs(
        compiler.jit(start, compiler.RUN_ONCE if tuning.options else tuning, **whole),
        compiler.jit(advance, tuning, **whole),
    )


def _over_jobs(function: Callable[..., Any], *trees: Any) -> Any:
    """`vmap`, or for one job a plain call, which keeps its matrix products plain."""
    if len(jax.tree.leaves(trees)[0]) > 1:
        return jax.vmap(function)(*trees)
    return jax.tree.map(lambda a: a[None], function(*jax.tree.map(lambda a: a[0], trees)))
