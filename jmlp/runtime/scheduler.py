"""Trains any number of jobs: puts them in groups, and gives the groups their turns."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import jax
import numpy as np

from jmlp import host, memory
from jmlp.runtime import costs
from jmlp.runtime.group import Group, Programs, batch_of
from jmlp.runtime.placement import Placement
from jmlp.runtime.streaming import Loader, is_resident
from jmlp.training.jobs import Job
from jmlp.training.result import Result
from jmlp.training.stopping import Status

_MEMORY_SHARE = 0.5


class Scheduler:
    """Runs the jobs of one call, which share its rows on the device and its traced programs."""

    def __init__(self, placement: Placement) -> None:
        self.placement, self.loader = placement, Loader(placement)
        self.programs: Programs = {}

    def room_for(self, job: Job) -> int:
        """How many such jobs fit in memory at once."""
        fitting = _MEMORY_SHARE * memory.capacity(self.placement.devices) / costs.footprint(job)
        return int(np.clip(fitting, 1, 1024))

    def groups(self, jobs: Sequence[Job]) -> list[Group]:
        """A group for each job or, where they are vmapped, for as many alike as fit."""
        together = [[job] for job in jobs]
        if self.placement.vmapped:
            alike = collections.defaultdict(list)
            for job in jobs:
                alike[_signature(job)].append(job)
            together = []
            for family in alike.values():
                size = self.room_for(family[0])
                for own in (family[i : i + size] for i in range(0, len(family), size)):
                    together += [own] if _in_step(own) else [[job] for job in own]
        return [Group(own, self.loader, self.programs) for own in together]

    def run(
        self, groups: Sequence[Group], between: Callable[[], None], until: int | None = None
    ) -> None:
        """Trains the groups to their end, or to epoch `until`. `between` follows each turn."""

        def unfinished(group: Group) -> bool:
            return group.running and (until is None or group.epoch < until)

        def turn(group: Group) -> Group:
            group.advance(one_epoch=until is not None)
            return group

        waiting = collections.deque(filter(unfinished, groups))
        threads = min(self.placement.threads, len(waiting))
        if threads <= 1:
            while waiting:
                waiting.extend(filter(unfinished, [turn(waiting.popleft())]))
                between()
            return
        task = host.with_my_settings(turn)
        pending: set[Future[Group]] = set()
        with host.workers(threads) as pool:
            while waiting or pending:
                while waiting and len(pending) < 2 * threads:
                    pending.add(pool.submit(task, waiting.popleft()))
                done, pending = wait(pending, return_when=FIRST_COMPLETED)
                waiting.extend(filter(unfinished, (future.result() for future in done)))
                between()


def results(groups: Sequence[Group], unfinished: Status = Status.RUNNING) -> dict[Job, Result]:
    """Each job's result so far, on the host. Those that still run get the status `unfinished`."""
    found = {}
    for group in groups:
        fetched = group.fetch(lambda run, g=group: (run.stopping, g.setup.l2_of(run.state)))  # type: ignore[misc]
        for job, (stopping, l2), history in fetched:
            result = job.result(stopping, float(l2), history)
            status = int(stopping.status or unfinished)
            found[job] = dataclasses.replace(
                result, best_epoch=int(result.best_epoch), status=status
            )
    return found


def _signature(job: Job) -> Any:
    """Jobs with equal signatures can share a vmapped call."""
    sets = [
        (rows.table, len(rows), is_resident(rows.table) or rows)
        for side in job.split[:2]
        for rows in side.values()
    ]
    leaves, structure = jax.tree.flatten((job.setup, job.params, job.layout))
    return structure, *map(np.shape, leaves), *map(int, jax.tree.leaves(job.layout)), *sets


def _in_step(jobs: Sequence[Job]) -> bool:
    """False for jobs that were saved at different points, as threads leave them."""
    positions = {
        (
            int(job.resumed.state.stopping.epochs),
            batch_of(job.resumed, int(job.layout.steps_per_epoch)),
        )
        for job in jobs
        if job.resumed is not None and job.resumed.state.stopping.status == Status.RUNNING
    }
    return len(positions) <= 1
