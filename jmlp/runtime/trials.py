"""Runs the trials of `training.tuning` as jobs, which share the program of the run itself."""

from collections.abc import Sequence

import numpy as np

from jmlp.randomness import Seed
from jmlp.runtime.scheduler import Scheduler, results
from jmlp.training import spread, tuning
from jmlp.training.jobs import Job, unstack
from jmlp.training.options import Options
from jmlp.training.result import Interrupted, Result


def tuned(seed: Seed, options: Options, jobs: Sequence[Job], scheduler: Scheduler) -> list[Job]:
    """The jobs of one model, with the length and penalty that trials of the first one choose."""
    job, model = jobs[0], jobs[0].setup.objective.model
    if (trials := tuning.plan(seed, options, job)) is None:
        return list(jobs)
    folds = [tuning.without_fold(job, held_out) for held_out in trials.held_out]
    runs = [
        [fold.with_choice(unstack(trials.runs, number)) for fold in folds]
        for number in range(len(trials.candidates))
    ]
    longest_first = [run for own in reversed(runs) for run in own]
    found: dict[Job, Result] = {}
    size = scheduler.room_for(job)
    for first in range(0, len(longest_first), size):
        groups = scheduler.groups(longest_first[first : first + size])
        try:
            scheduler.run(groups, between=lambda: None)
        except KeyboardInterrupt:
            raise Interrupted("Interrupted during the trial runs, before any result.") from None
        found |= results(groups)

    score = spread.losses_by_offset.bind(model)
    scored = [tuning.scored_rows(job, held_out) for held_out in trials.held_out]
    losses = [
        [score(found[run].params, model, scored[i], trials.slope) for i, run in enumerate(own)]
        for own in runs
    ]
    choice = tuning.choose(trials, job, np.array(losses, np.float64))
    return [each.with_choice(choice) for each in jobs]
