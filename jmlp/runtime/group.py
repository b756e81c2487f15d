"""A group of jobs that advance together, a fraction of a second at a time."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jmlp import compiler
from jmlp.checks import HostArray
from jmlp.programs import Program, Static
from jmlp.randomness import is_key
from jmlp.runtime import placement
from jmlp.runtime.jobs import Job, Progress, stack, unstack
from jmlp.runtime.streaming import Chunks, Loader, is_resident
from jmlp.training import batches, loop
from jmlp.training.batches import DATA, Data, Dataset
from jmlp.training.loop import TrainState
from jmlp.training.stopping import Status

# A turn is sized to last a fraction of a second, so that Ctrl-C and progress feel prompt.
TURN_FLOPS = 1.2e11
_TURN_SECONDS = 0.2
_TURN_EPOCHS = 1024
_TURN_ROWS = 2**18  # whose order is worked out at once, and should stay in cache
_STEP_FLOPS = 4e6  # the fixed cost of a step
_UNKNOWN_COST = 10  # times the usual, for a user's objective and again for a line search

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
        self.jobs, self.loader, self.programs = jobs, loader, programs
        self.placement, job = loader.placement, jobs[0]
        self.steps_per_epoch = int(job.layout.steps_per_epoch)  # type: ignore[arg-type]
        self.limit = max(int(each.setup.limits.epochs) for each in jobs)  # type: ignore[arg-type]
        self.setup = self._together([each.setup for each in jobs])

        objective = job.setup.objective
        own_objective = objective.loss is not None or bool(objective.term_functions)
        self.tuning = compiler.DEFAULT
        if not self.placement.vmapped and self.placement.mesh is None:
            self.tuning = compiler.for_training(job.size * job.batch_rows, job.setup.has_own_code)
        step_flops = 6 * job.size * (job.batch_rows + 8) + _STEP_FLOPS
        step_flops *= _UNKNOWN_COST ** (own_objective + job.setup.full_batch)
        steps = max(1, int(TURN_FLOPS / step_flops))
        most_steps = min(job.layout.most_steps, steps, max(1, _TURN_ROWS // job.batch_rows))
        self.chunks = self._chunks()
        self.data = self._resident(most_steps)
        whole = most_steps >= self.steps_per_epoch and not any(self.chunks)
        self.most_epochs = min(steps // self.steps_per_epoch, _TURN_EPOCHS) if whole else 0
        # A user's objective may cost anything, so start gently and let the clock set the pace.
        self.pace = 1 if own_objective else self.most_epochs

        self.history = np.zeros((len(jobs), 0, len(job.setup.history_names)), objective.l2.dtype)  # type: ignore[union-attr]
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
        elif self.now.batch or not self.most_epochs:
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
        self._finish(*self._call(loop.run_epochs, self.now.state, self.data, room, np.int32(count)))
        # Processes must agree on the pace, and their clocks do not.
        seconds = (
            _TURN_SECONDS / 2 if self.placement.spans_processes else time.perf_counter() - began
        )
        self.pace = int(np.clip(count * _TURN_SECONDS / seconds, 1, self.most_epochs))

    def _train_batches(self) -> None:
        first, data, end = self.now.batch, self.data, self.steps_per_epoch
        if chunks := self.chunks[0]:
            chunk = first // chunks.batches
            end = min(end, (chunk + 1) * chunks.batches)
            dataset = self._streamed(data.train[DATA], chunks, chunk)
            dataset = dataclasses.replace(dataset, first_batch=np.int32(chunk * chunks.batches))
            data = dataclasses.replace(data, train=data.train | {DATA: dataset})
        count = min(end - first, data.most_steps)
        counter = Static if self.placement.vmapped else np.int32
        data = dataclasses.replace(data, validation={})
        state = self._call(
            loop.train_batches, self.now.state, data, np.int32(first), counter(count)
        )
        self.now = self.now._replace(state=jax.block_until_ready(state), batch=first + count)

    def _end_epoch(self) -> None:
        state = self.now.state
        for datasets in self._validation_sets():
            data = dataclasses.replace(self.data, train={}, validation=datasets)
            state = jax.block_until_ready(self._call(loop.validate, state, data))
        state, row = self._call(loop.end_epoch, state)
        self._finish(state, np.asarray(row)[..., None, :])

    def _validation_sets(self) -> Iterator[dict[str, Dataset]]:
        chunks, whole = self.chunks[1], self.data.validation
        if chunks is None:
            yield from [whole] if whole else []
            return
        for chunk in range(chunks.count):
            dataset, size = self._streamed(whole[DATA], chunks, chunk), int(whole[DATA].batch_size)  # type: ignore[arg-type]
            short = dataset.short_batch if chunk + 1 == chunks.count else 0
            count = batches.like(dataset.batches, -(-chunks.length(chunk) // size))
            yield {DATA: dataclasses.replace(dataset, batches=count, short_batch=short)}

    def _finish(self, state: TrainState, rows: Any) -> None:
        """Records the history of the epochs that led to `state`, and moves there."""
        now = _position(state, 0)
        rows = np.asarray(rows).reshape(len(self.jobs), -1, self.history.shape[-1])
        for i, (before, after) in enumerate(zip(self.now.epochs, now.epochs, strict=True)):
            self._record(i, before, rows[i, : after - before])
        self.now = now

    def _record(self, job: int, epoch: int, rows: HostArray) -> None:
        stop = epoch + len(rows)
        if stop > self.history.shape[1]:
            self.history = np.pad(self.history, [(0, 0), (0, stop), (0, 0)])
        self.history[job, epoch:stop] = rows

    def _together(self, trees: Sequence[Any]) -> Any:
        return self.placement.hand_over(stack(trees) if len(trees) > 1 else trees[0])

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(setup, *arguments)` for all the jobs."""
        quick = function in (loop.start, loop.end_epoch) and self.tuning.options
        tuning, own_code = (
            compiler.RUN_ONCE if quick else self.tuning,
            self.jobs[0].setup.has_own_code,
        )
        if len(self.jobs) > 1:
            function = placement.over_jobs(function, self.placement.sharded)
        # Results come back whole on every device, so any process can read them.
        program = Program(
            function, own_code=own_code, tuning=tuning, sharding=self.placement.replicated
        )
        program = self.programs.setdefault((function, own_code, tuning), program)
        return program(self.setup, *self.placement.hand_over(arguments))

    def _chunks(self) -> list[Chunks | None]:
        """Of the training and the validation rows, where their table is not resident."""
        job, found = self.jobs[0], []
        for rows, layout in zip(
            job.split[:2], (job.layout.train, job.layout.validation), strict=True
        ):
            streams = DATA in rows and not is_resident(rows[DATA].table)
            own = layout.get(DATA)
            found.append(
                self.loader.chunks(rows[DATA], int(own.batch_size), own.shuffle)
                if streams
                else None
            )  # type: ignore[union-attr, arg-type]
        if found[0] and job.layout.train[DATA].batches < self.steps_per_epoch:  # type: ignore[operator]
            raise ValueError("x is large enough to stream, so no term may have more rows than it.")
        return found

    def _resident(self, most_steps: int) -> Data:
        def filled(side: int, layouts: dict[str, Dataset]) -> dict[str, Dataset]:
            datasets = dict(layouts)
            for name, layout in layouts.items():
                rows = [job.split[side][name] for job in self.jobs]  # type: ignore[index]
                if is_resident(rows[0].table):
                    arrays, index = self.loader.arrays(rows[0].table), self.loader.index(rows)
                    datasets[name] = dataclasses.replace(layout, arrays=arrays, index=index)
            return datasets

        layout = self.jobs[0].layout
        sharding = self.placement.sharded if len(self.jobs) == 1 else None
        train, validation = filled(0, layout.train), filled(1, layout.validation)
        return Data(train, validation, layout.steps_per_epoch, most_steps, sharding)

    def _streamed(self, dataset: Dataset, chunks: Chunks, chunk: int) -> Dataset:
        arrays = chunks.arrays(self.epoch, chunk)
        return dataclasses.replace(dataset, arrays=arrays, count=np.int32(chunks.length(chunk)))


def batch_of(progress: Progress, steps_per_epoch: int) -> int:
    """The batches of its current epoch that a network has taken; 0 if it has stopped."""
    stopping = progress.state.stopping
    taken = int(progress.state.state.step) - int(stopping.epochs) * steps_per_epoch
    return taken if stopping.status == Status.RUNNING else 0


def _position(state: TrainState, batch: int) -> Position:
    status, epochs = (np.asarray(each).reshape(-1) for each in state.stopping[:2])
    return Position(state, status, epochs, batch)


def _to_host(leaf: Any) -> Any:
    return leaf if is_key(leaf) else np.asarray(leaf)
