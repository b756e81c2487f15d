"""Runs the trials of `training.tuning` as jobs, which share the program of the run itself."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from jmlp import checks
from jmlp.data.parts import take
from jmlp.randomness import Seed
from jmlp.runtime.jobs import Job, Split
from jmlp.runtime.scheduler import Scheduler, results
from jmlp.training import splits, tuning
from jmlp.training.batches import DATA
from jmlp.training.options import Options
from jmlp.training.result import Interrupted, Result
from jmlp.training.tuning import Choice


def tuned(seed: Seed, options: Options, jobs: Sequence[Job], scheduler: Scheduler) -> list[Job]:
    """The jobs of one model, with the length and penalty that trials of the first one choose."""
    job = jobs[0]
    if not tuning.applies(options, job.setup, job.layout):
        return list(jobs)
    rows, model = job.split.train[DATA], job.setup.objective.model
    labels = rows.take(splits.stratifying_labels(model.head, rows.table.targets))
    trials = tuning.plan(seed, options, job.setup, job.layout, labels)
    layout = tuning.without_fold(job.layout, trials.held_out.shape[1])
    folds = [Split({DATA: rows.split(held_out)[0]}, {}, None) for held_out in trials.held_out]
    held_out = rows.at(trials.held_out)
    weight = rows.table.weight
    scored = [
        jax.tree.map(
            lambda a, own=own: take(a, own).astype(checks.float_dtype()), rows.table.arrays
        )
        for own in map(tuning.padded_rows, held_out)
    ]
    runs = [
        dataclasses.replace(job, setup=setup, layout=layout, split=fold, columns=None)
        for epochs, l2 in zip(trials.epochs, trials.l2, strict=True)
        for setup in [tuning.with_choice(job.setup, layout, epochs, l2)]
        for fold in folds
    ]
    found: dict[Job, Result] = {}
    size = scheduler.room_for(job)
    for first in range(0, len(runs), size):
        groups = scheduler.groups(runs[::-1][first : first + size])  # the longest first
        try:
            scheduler.run(groups, between=lambda: None)
        except KeyboardInterrupt:
            raise Interrupted("Interrupted during the trial runs, before any result.") from None
        found |= results(groups)
    score, slope = tuning.held_out_losses.bind(model), trials.slope
    each = [
        score(found[run].params, model, scored[i % len(folds)], slope) for i, run in enumerate(runs)
    ]
    losses = np.array(each, np.float64)[..., : held_out.shape[1]]
    losses = np.concatenate([losses[fold :: len(folds)] for fold in range(len(folds))], axis=-1)
    weight = np.ones(held_out.size) if weight is None else weight[held_out.ravel()]
    return with_choice(jobs, tuning.choose(trials, losses, weight))


def with_choice(jobs: Sequence[Job], choice: Choice) -> list[Job]:
    """The jobs as runs of the chosen length and penalty."""
    return [
        dataclasses.replace(
            job, setup=tuning.with_choice(job.setup, job.layout, *choice[:2]), choice=choice
        )
        for job in jobs
    ]
