"""A group of jobs that advance together, a fraction of a second at a time."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jmlp import checks, compiler
from jmlp.checks import HostArray
from jmlp.programs import Program, Static
from jmlp.runtime import costs, placement
from jmlp.runtime.feed import Feed
from jmlp.runtime.streaming import Loader
from jmlp.training import loop
from jmlp.training.jobs import Job, Progress, unstack
from jmlp.training.loop import TrainState
from jmlp.training.stopping import Status

# A turn is sized to last a fraction of a second, so that Ctrl-C and progress feel prompt.
TURN_FLOPS = 1.2e11
_TURN_SECONDS = 0.2
_TURN_EPOCHS = 1024
_TURN_ROWS = 2**18  # whose order is worked out at once, and should stay in cache

Programs = dict[Any, Program]


class Position(NamedTuple):
    """Where a group stands. It is replaced whole, so Ctrl-C or another thread never sees half."""

    state: TrainState  # on the device
    status: HostArray  # of each job
    epochs: HostArray  # that each job has finished
    batch: int  # of the current epoch


class Group:
    """One job, or several of one signature in a vmapped call."""

    def __init__(self, jobs: Sequence[Job], loader: Loader, programs: Programs) -> None:
        self.jobs, self.placement, self.programs = jobs, loader.placement, programs
        job, setup = jobs[0], jobs[0].setup
        self.steps_per_epoch = int(job.layout.steps_per_epoch)
        self.limit = max(int(each.setup.limits.epochs) for each in jobs)
        self.setup = self._together([each.setup for each in jobs])
        size, rows = costs.parameters(job), costs.batch_rows(job)
        self.options: compiler.Options = ()
        if not self.placement.vmapped and self.placement.mesh is None:
            self.options = compiler.for_training(size * rows)

        steps = max(1, int(TURN_FLOPS / costs.step_flops(job)))
        self.feed = Feed(jobs, loader, min(steps, max(1, _TURN_ROWS // rows)))
        self.most_epochs = min(max(1, steps // self.steps_per_epoch), _TURN_EPOCHS)
        # A user's objective may cost anything, so start gently and let the clock set the pace.
        self.pace = 1 if setup.objective.is_open else self.most_epochs

        self.history = np.zeros((len(jobs), 0, len(setup.history_names)), checks.float_dtype())
        self.now = self._start() if job.resumed is None else self._resume()

    @property
    def running(self) -> bool:
        return bool((self.now.status == Status.RUNNING).any())

    @property
    def epoch(self) -> int:
        """The epochs that the jobs which still run have finished."""
        return int(self.now.epochs.max())

    @property
    def share_done(self) -> float:
        """For the progress bar: a finished group counts in full."""
        done = self.epoch + self.now.batch / self.steps_per_epoch
        return done / self.limit if self.running else 1

    def advance(self, one_epoch: bool) -> None:
        """Takes a turn: several epochs, or a part of a long one."""
        if self.now.batch == self.steps_per_epoch:
            self._end_epoch()
        elif self.now.batch or not self.feed.has_whole_epochs:
            self._train_batches()
        else:
            self._run_epochs(1 if one_epoch else self.pace)

    def fetch(self, part: Callable[[TrainState], Any]) -> Iterator[tuple[Job, Any, HostArray]]:
        """Each job, that part of its state on the host, and its history."""
        now = self.now
        found = jax.tree.map(_to_host, part(now.state))
        for i, job in enumerate(self.jobs):
            own = unstack(found, i) if len(self.jobs) > 1 else found
            yield job, own, self.history[i, : now.epochs[i]]

    def _start(self) -> Position:
        state = self._call(loop.start, self._together([job.params for job in self.jobs]))
        zeros = np.zeros(len(self.jobs), np.int32)
        return Position(state, zeros + Status.RUNNING, zeros, 0)

    def _resume(self) -> Position:
        saved: list[Any] = [job.resumed for job in self.jobs]
        for i, progress in enumerate(saved):
            self._record(i, 0, progress.history)
        state = self.placement.put(self._together([progress.state for progress in saved]))
        batch = max(batch_of(progress, self.steps_per_epoch) for progress in saved)
        return _position(state, batch)

    def _run_epochs(self, count: int) -> None:
        began = time.perf_counter()
        room = Static(_TURN_EPOCHS)
        self._finish(
            *self._call(loop.run_epochs, self.now.state, self.feed.data, room, np.int32(count))
        )
        # Processes must agree on the pace, and their clocks do not.
        seconds = (
            _TURN_SECONDS / 2 if self.placement.spans_processes else time.perf_counter() - began
        )
        self.pace = int(np.clip(count * _TURN_SECONDS / seconds, 1, self.most_epochs))

    def _train_batches(self) -> None:
        state, _, _, first = self.now
        data, count = self.feed.training(self.epoch, first)
        length = Static(count) if self.placement.vmapped else np.int32(count)
        state = self._call(loop.train_batches, state, data, np.int32(first), length)
        self.now = self.now._replace(state=jax.block_until_ready(state), batch=first + count)

    def _end_epoch(self) -> None:
        state = self.now.state
        for data in self.feed.validation():
            state = jax.block_until_ready(self._call(loop.validate, state, data))
        self._finish(*self._call(loop.end_epoch, state))

    def _finish(self, state: TrainState, rows: Any) -> None:
        """Records the history of the epochs that led to `state`, and moves there."""
        now = _position(state, 0)
        rows = np.asarray(rows).reshape(len(self.jobs), -1, self.history.shape[-1])
        for i, (before, after) in enumerate(zip(self.now.epochs, now.epochs, strict=True)):
            self._record(i, before, rows[i, : after - before])
        self.now = now

    def _record(self, job: int, epoch: int, rows: HostArray) -> None:
        stop, (jobs, room, columns) = epoch + len(rows), self.history.shape
        if stop > room:
            self.history = np.hstack([self.history, np.zeros((jobs, stop, columns), rows.dtype)])
        self.history[job, epoch:stop] = rows

    def _together(self, trees: Sequence[Any]) -> Any:
        if len(trees) > 1:
            trees = [jax.tree.map(lambda *leaves: checks.namespace(*leaves).stack(leaves), *trees)]
        return self.placement.hand_over(trees[0])

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(setup, *arguments)` for all the jobs."""
        options, own_code = self.options, self.jobs[0].setup.has_own_code
        if len(self.jobs) > 1:
            function = placement.over_jobs(function, self.placement.sharded)
        # Results come back whole on every device, so any process can read them.
        whole = self.placement.replicated
        program = Program(function, own_code=own_code, options=options, sharding=whole)
        program = self.programs.setdefault((function, own_code, options), program)
        return program(self.setup, *self.placement.hand_over(arguments))


def batch_of(progress: Progress, steps_per_epoch: int) -> int:
    """The batches of its current epoch that a network has taken; 0 if it has stopped."""
    stopping = progress.state.stopping
    taken = int(progress.state.state.step) - int(stopping.epochs) * steps_per_epoch
    return taken if stopping.status == Status.RUNNING else 0


def _position(state: TrainState, batch: int) -> Position:
    status, epochs = (np.asarray(each).reshape(-1) for each in state.stopping[:2])
    return Position(state, status, epochs, batch)


def _to_host(leaf: Any) -> Any:
    """Keys stay as they are, since NumPy has no type for them."""
    return np.asarray(leaf) if isinstance(leaf.dtype, np.dtype) else leaf
