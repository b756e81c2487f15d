"""Fills a group's layout with rows on the device: whole epochs of them, or a chunk at a time."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jmlp.runtime.streaming import RESIDENT_CELLS, Chunks, Loader, is_resident
from jmlp.training import batches
from jmlp.training.batches import DATA, Data, Dataset
from jmlp.training.jobs import Job
from jmlp.training.rows import Rows


class Feed:
    """The `Data` of some jobs, for calls of at most `most_steps` steps."""

    def __init__(self, jobs: Sequence[Job], loader: Loader, most_steps: int) -> None:
        layout, split = jobs[0].layout, jobs[0].split
        self.train_chunks = _chunks(loader, layout.train, split.train)
        self.val_chunks = _chunks(loader, layout.validation, split.validation)
        if self.train_chunks and jobs[0].setup.optimizer == "lm":
            raise ValueError(
                f'optimizer="lm" takes up to {RESIDENT_CELLS:,} cells of data. Use "adam".'
            )
        if self.train_chunks and layout.train[DATA].batches < layout.steps_per_epoch:
            raise ValueError("x is large enough to stream, so no term may have more rows than it.")

        def resident(rows: Sequence[Rows]) -> tuple[Any, Any]:
            table = rows[0].table
            return (
                (loader.arrays(table), loader.index(rows)) if is_resident(table) else (None, None)
            )

        sides = jax.tree.map(lambda *rows: rows, *(job.split[:2] for job in jobs))
        self.data = dataclasses.replace(
            layout.filled(sides[0], sides[1], resident),
            most_steps=min(most_steps, layout.most_steps),
            sharding=loader.placement.sharded if len(jobs) == 1 else None,
        )

    @property
    def has_whole_epochs(self) -> bool:
        """Whether one call can run an epoch on `data`."""
        streams = self.train_chunks or self.val_chunks
        return not streams and bool(self.data.most_steps >= self.data.steps_per_epoch)

    def training(self, epoch: int, first: int) -> tuple[Data, int]:
        """The rows for one call from batch `first`, and how many steps they last."""
        train, end = self.data.train, int(self.data.steps_per_epoch)
        if chunks := self.train_chunks:
            chunk = first // chunks.batches
            start, end = chunk * chunks.batches, min(end, (chunk + 1) * chunks.batches)
            dataset = _streamed(train[DATA], chunks, epoch, chunk)
            train = train | {DATA: dataclasses.replace(dataset, first_batch=np.int32(start))}
        data = dataclasses.replace(self.data, train=train, validation={})
        return data, min(end - first, data.most_steps)

    def validation(self) -> Iterator[Data]:
        """The validation rows, for one call after another."""
        data, chunks = dataclasses.replace(self.data, train={}), self.val_chunks
        if chunks is None:
            yield from [data] if data.validation else []
            return
        for chunk in range(chunks.count):
            dataset = _streamed(data.validation[DATA], chunks, 0, chunk)
            count = batches.like(dataset.batches, -(-dataset.count // dataset.batch_size))
            short = dataset.short_batch if chunk + 1 == chunks.count else 0
            dataset = dataclasses.replace(dataset, batches=count, short_batch=short)
            yield dataclasses.replace(data, validation={DATA: dataset})


def _chunks(loader: Loader, layouts: dict[str, Dataset], rows: dict[str, Rows]) -> Chunks | None:
    if DATA not in rows or is_resident(rows[DATA].table):
        return None
    return loader.chunks(rows[DATA], int(layouts[DATA].batch_size), layouts[DATA].shuffle)


def _streamed(dataset: Dataset, chunks: Chunks, epoch: int, chunk: int) -> Dataset:
    arrays = chunks.arrays(epoch, chunk)
    return dataclasses.replace(dataset, arrays=arrays, count=np.int32(chunks.length(chunk)))
