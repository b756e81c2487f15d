"""The host's half of the loop: shuffling, and cutting a run into stretches for the device."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jmlp import host
from jmlp.checks import HostArray
from jmlp.randomness import Stream, shuffles
from jmlp.training.loop import Batches, Stretch
from jmlp.training.options import Job
from jmlp.training.placement import Placement
from jmlp.training.streaming import Source

# A stretch is sized to last a fraction of a second, so that Ctrl-C and progress feel prompt.
# Checkpoints count the pieces that these sizes cut, so a change needs a new file format.
_STRETCH_FLOPS = 1.2e11
_STEP_FLOPS = 4e6  # the fixed cost of a step
_UNKNOWN_COST = 10  # times the usual, for a user's loss and again for a line search
_STRETCH_INDICES = 2**18
_STRETCH_EPOCHS = 1024
_COUNTED_STEPS = 512  # in a stretch that cannot stop early
_VALIDATION_CELLS = 2**19


class Piece(NamedTuple):
    """A part of a long epoch: some batches from one chunk of the training or validation rows."""

    validation: bool
    chunk: int
    start: int
    stop: int


class Feed:
    """The stretches of jobs that train in step. They depend on the seeds and the position alone."""

    def __init__(self, jobs: Sequence[Job], placement: Placement, sources: dict[object, Source]):
        job = jobs[0]
        self.placement, self.shuffle = placement, job.shuffle
        self.pads = job.plan.loss is None  # a user's loss gets a shorter last batch instead
        self.rows = [[j.train for j in jobs]]
        self.sizes = [job.batch_size]
        if job.held_out is not None:
            self.rows.append([j.held_out for j in jobs if j.held_out is not None])
            most = _VALIDATION_CELLS * (1 if self.pads else 16) // max(job.rates.model.widths)
            batches = math.ceil(len(job.held_out) / max(most, job.batch_size))
            self.sizes.append(math.ceil(len(job.held_out) / batches))
        self.sources = []
        for side, (rows, size) in enumerate(zip(self.rows, self.sizes, strict=True)):
            key = rows[0], size, job.shuffle and not side, placement
            if key not in sources:
                sources[key] = Source(*key)
            self.sources.append(sources[key])
        self.streams = [np.random.PCG64([*j.seed, Stream.SHUFFLE]) for j in jobs]

        unknown = _UNKNOWN_COST ** ((not self.pads) + job.plan.line_search)
        flops = [unknown * (6 * job.parameters * (size + 8) + _STEP_FLOPS) for size in self.sizes]
        self.steps = [max(1, int(_STRETCH_FLOPS / each)) for each in flops]
        counts = [math.ceil(len(r[0]) / s) for r, s in zip(self.rows, self.sizes, strict=True)]
        fitting = min(most // count for most, count in zip(self.steps, counts, strict=True))
        if not placement.stops_early:
            fitting = min(fitting, math.ceil(_COUNTED_STEPS / counts[0]))
        if any(source.chunks > 1 for source in self.sources):
            fitting = 0
        indices = _STRETCH_INDICES // len(job.train) if self.shuffle else _STRETCH_EPOCHS
        # Whole epochs in a stretch; 0 if an epoch takes several stretches.
        self.epochs = min(fitting, max(1, indices), _STRETCH_EPOCHS)
        self.pieces = [] if self.epochs else self._cut()
        self._last_order: tuple[tuple[bool, int, int], HostArray] | None = None
        self._unchanging: dict[bool, Batches] = {}

    def _cut(self) -> list[Piece]:
        pieces = []
        for side, (source, size) in enumerate(zip(self.sources, self.sizes, strict=True)):
            for chunk in range(source.chunks):
                rows = source.length(chunk)
                whole = rows if self.pads else rows - rows % size
                edges = sorted({*range(0, whole, self.steps[side] * size), whole, rows})
                pieces += [
                    Piece(bool(side), chunk, *edges[i : i + 2]) for i in range(len(edges) - 1)
                ]
        return pieces

    def whole_epochs(self, first: int, count: int, room: int) -> Stretch:
        """`count` epochs from epoch `first`, in arrays with room for `room`."""

        def batches(validation: bool) -> Batches:
            if validation in self._unchanging:
                return self._unchanging[validation]
            shuffled = self.shuffle and not validation
            order = self._order(validation, 0, first, *((count, room) if shuffled else (1, 1)))
            result = self._batches(validation, self.sources[validation].data(first, 0), order)
            if not shuffled:
                self._unchanging[validation] = result
            return result

        held_out = batches(True) if len(self.rows) > 1 else None
        meant = np.int32(count) if self.placement.stops_early else None
        return Stretch(batches(False), held_out, meant, closes=room)

    def piece(self, epoch: int, index: int) -> Stretch:
        """One piece of a long epoch."""
        validation, chunk, start, stop = self.pieces[index]
        data = self.sources[validation].data(epoch, chunk)
        if self._last_order is None or self._last_order[0] != (validation, chunk, epoch):
            self._last_order = (
                (validation, chunk, epoch),
                self._order(validation, chunk, epoch, 1, 1),
            )
        order = self._last_order[1][..., start:stop]
        batches = self._batches(validation, data, order, in_pieces=True)
        return Stretch(held_out=batches) if validation else Stretch(train=batches)

    def _order(self, validation: bool, chunk: int, first: int, count: int, room: int) -> HostArray:
        """Positions in the chunk's data, `(jobs, room, rows)`, for `count` epochs."""
        source = self.sources[validation]
        positions = np.arange(source.length(chunk), dtype=np.int32)
        order = host.shareable((len(self.streams), room, len(positions)), np.int32)
        order[:, count:] = 0
        for job, rows in enumerate(self.rows[validation]):
            own = rows.at(positions) if source.resident else positions
            if self.shuffle and not validation:
                offset = first * len(rows) + chunk * source.size
                own = shuffles(own, count, self.streams[job], offset)
            order[job, :count] = own
        return order

    def _batches(
        self, validation: bool, data: object, order: HostArray, in_pieces: bool = False
    ) -> Batches:
        size, rows = self.sizes[validation], order.shape[-1]
        padded = self.pads and len(self.rows[validation][0]) % size > 0
        steps, room = None, -(-rows // size) * size
        if in_pieces and self.placement.stops_early and (self.pads or rows >= size):
            # One shape for all pieces, so that they share a compilation.
            steps = np.int32(room // size)
            most = math.ceil(self.sources[validation].length(0) / size)
            room = min(self.steps[validation], most) * size
        if room > rows and (self.pads or steps is not None):
            padding = np.broadcast_to(~order[..., -1:], (*order.shape[:-1], room - rows))
            order = np.concatenate([order, padding], axis=-1)
        whole = order.shape[-1] // size * size
        orders = order[..., :whole].reshape(*order.shape[:-1], -1, size), order[..., None, whole:]
        wild = self.rows[validation][0].wild
        return Batches(data, tuple(o for o in orders if o.size), steps, padded, wild)  # type: ignore[arg-type]
