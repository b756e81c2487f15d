"""The scheduler: trains any number of jobs, a stretch at a time, over the one loop."""

import collections
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple

import jax
import numpy as np

from jmlp import compiler, host, memory
from jmlp.checks import HostArray
from jmlp.training.batches import Feed
from jmlp.training.loop import METRICS, Carry, Status, Stretch
from jmlp.training.options import Job
from jmlp.training.placement import Placement, programs
from jmlp.training.result import Result
from jmlp.training.streaming import Source, is_resident

_STRETCH_SECONDS = 0.2
_MEMORY_SHARE = 0.5


class Snapshot(NamedTuple):
    """Where a group stands. It is replaced whole, so Ctrl-C or another thread never sees half."""

    carry: Carry
    marks: HostArray  # `carry.marks`, on the host
    epoch: int
    piece: int


class Group:
    """Jobs that advance together, in one compiled call."""

    def __init__(self, jobs: Sequence[Job], placement: Placement, sources: dict[object, Source]):
        job = jobs[0]
        self.jobs, self.placement = jobs, placement
        self.feed = Feed(jobs, placement, sources)
        tuning = compiler.Tuning()
        if not placement.vmapped and placement.mesh is None:
            tuning = compiler.for_training(
                job.parameters * job.batch_size, job.plan.loss is not None
            )
        self.programs = programs(job.plan, placement, tuning)
        self.rates = self._hand_over(stack([j.rates for j in jobs]))
        starts = stack([(j.seed, j.given) for j in jobs])
        carry = self.programs.start(self.rates, *self._hand_over(starts))
        self.now = Snapshot(carry, np.tile([Status.RUNNING, 0, -1], (len(jobs), 1)), 0, 0)
        self.history = np.empty((len(jobs), 0, len(METRICS)), job.rates.l2.dtype)
        self.limit = max(int(j.rates.epochs) for j in jobs)
        # A user's loss may cost anything, so start gently and let the clock set the pace.
        self.pace = self.feed.epochs if job.plan.loss is None else 1

    def _hand_over(self, tree: Any) -> Any:
        """A compiled call takes NumPy arrays faster than `put` does, but only for one device."""
        return tree if self.placement.mesh is None else self.placement.put(tree)

    @property
    def running(self) -> bool:
        return bool((self.now.marks[:, 0] == Status.RUNNING).any())

    @property
    def epochs_done(self) -> float:
        """For the progress bar: a finished group counts in full."""
        within = self.now.piece / max(1, len(self.feed.pieces))
        return self.now.epoch + within if self.running else self.limit

    def advance(self, each_epoch: bool) -> None:
        """Runs one stretch, which ends with the epoch if `each_epoch`."""
        carry, marks, epoch, piece = self.now
        began = time.perf_counter()
        if self.feed.epochs:
            room = ended = 1 if each_epoch and self.placement.vmapped else self.feed.epochs
            if self.placement.stops_early:
                ended = min(1 if each_epoch else self.pace, self.limit - epoch)
            stretch = self.feed.whole_epochs(epoch, ended, room)
        elif piece < len(self.feed.pieces):
            stretch, ended = self.feed.piece(epoch, piece), 0
        else:
            stretch, ended = Stretch(closes=1), 1
        carry, metrics = self.programs.advance(carry, self.rates, self._hand_over(stretch))
        marks = fetch(carry.marks)
        if ended:
            self.record(epoch, fetch(metrics)[:, :ended])
        self.now = Snapshot(carry, marks, epoch + ended, 0 if ended else piece + 1)
        if self.feed.epochs:
            speed = _STRETCH_SECONDS / (time.perf_counter() - began)
            if self.placement.spans_processes:
                speed = 2  # processes must agree, and their clocks do not
            self.pace = int(np.clip(ended * speed, 1, self.feed.epochs))

    def record(self, epoch: int, metrics: HostArray) -> None:
        """Writes `metrics` into the history from `epoch` on."""
        stop = epoch + metrics.shape[1]
        if stop > self.history.shape[1]:
            room = np.zeros_like(metrics, shape=(len(metrics), stop, len(METRICS)))
            self.history = np.concatenate([self.history, room], axis=1)
        self.history[:, epoch:stop] = metrics

    def histories(self) -> Iterator[dict[str, HostArray]]:
        """Each job's metrics, for the epochs that it has finished."""
        for index, (job, (_, epochs, _)) in enumerate(zip(self.jobs, self.now.marks, strict=True)):
            yield {
                name: self.history[index, :epochs, column]
                for column, name in enumerate(METRICS)
                if (job.plan.accuracy or "accuracy" not in name)
                and (job.held_out is not None or "val" not in name)
            }

    def results(self, unfinished: str | None) -> Iterator[Result]:
        """Each job's result so far, on the host. `unfinished` is `stopped` for those that run."""
        kept = fetch(self.now.carry.kept)
        for index, history in enumerate(self.histories()):
            status, _, kept_epoch = self.now.marks[index]
            stopped = unfinished if status == Status.RUNNING else Status(status).name.lower()
            held_out = self.jobs[index].held_out
            rows = held_out and held_out.index
            yield Result(unstack(kept, index), history, int(kept_epoch), stopped, rows)


def stack(trees: Sequence[Any]) -> Any:
    """Pytrees stacked on the host."""
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)


def unstack(tree: Any, index: int) -> Any:
    """One of the pytrees that `stack` joined."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def fetch(tree: Any) -> Any:
    """Replicated arrays on the host."""
    return jax.tree.map(np.asarray, tree)


def signature(job: Job) -> Any:
    """Jobs with equal signatures can share a compiled call."""
    sides = [
        (rows.table, len(rows), rows.wild, is_resident(rows.table) or rows)
        for rows in (job.train, job.held_out)
        if rows is not None
    ]
    structure = jax.tree.structure((job.rates, job.given))
    return job.plan, structure, job.batch_size, job.shuffle, *sides


def fitting(job: Job) -> int:
    """How many such jobs fit in memory at once."""
    return int(np.clip(_MEMORY_SHARE * memory.capacity() / job.footprint, 1, 1024))


def make_groups(families: Iterable[Sequence[Job]], placement: Placement) -> list[Group]:
    """Groups, in order, for lists of jobs that each have one signature."""
    sources: dict[object, Source] = {}
    groups = []
    for jobs in families:
        size = fitting(jobs[0]) if placement.vmapped else 1
        groups += [Group(jobs[i : i + size], placement, sources) for i in range(0, len(jobs), size)]
    return groups


def run(groups: Sequence[Group], between: Callable[[], None], until: int | None = None) -> None:
    """Trains the groups in turns, to their end or to epoch `until`. `between` follows each turn."""

    def unfinished(group: Group) -> bool:
        return group.running and (until is None or group.now.epoch < until)

    def turn(group: Group) -> Group:
        group.advance(each_epoch=until is not None)
        return group

    waiting = collections.deque(filter(unfinished, groups))
    threads = groups[0].placement.threads
    if threads == 1:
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
