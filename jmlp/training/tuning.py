"""The length and the penalty of a run that was given no `epochs`, chosen by trial runs.

Each candidate is trained on four fifths of the rows and scored on the rest. The choice runs in
NumPy for `fit`, and in JAX under `train`.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jmlp import checks, weights
from jmlp.randomness import Seed, Stream, branch
from jmlp.training import batches, splits, spread
from jmlp.training.batches import DATA, Examples
from jmlp.training.jobs import Choice, Job
from jmlp.training.options import LEAST_EPOCHS, Options

_LEAST_ROWS = 20  # with fewer, held-out rows cannot tell XOR from noise
_SUMMED_ROWS = 10  # observations in an average row
_HALF_TRUST = 300  # rows at which a learned spread keeps half of its variation


class Candidate(NamedTuple):
    """Lengths are shares of the default number of epochs."""

    trial_length: float
    length: float
    penalty: float = 0.0  # l2 times the number of rows
    margin: float = 1.0  # standard errors by which it must beat the best before it


_PENALIZED = [Candidate(0.1, 0.1, penalty) for penalty in (30, 10, 3)] + [
    Candidate(1 / 3, 1 / 3, 1)
]
# A point prediction may be of an exact function, and degrades gently if it runs too long.
_FOR_POINTS = [*_PENALIZED, Candidate(1 / 3, 1, 0.03), Candidate(1, 1, 0, margin=0.5)]
# A distribution grows overconfident, so it always has a penalty, and a trial of full length.
_FOR_DISTRIBUTIONS = [*_PENALIZED, Candidate(1, 1, 0.1)]
_LENGTHS_ALONE = [Candidate(share, share) for share in (0.01, 0.03, 0.1, 1 / 3, 1)]


class Trials(NamedTuple):
    """A trial for each candidate on each fold. Each field of a `Choice` is over the candidates."""

    candidates: list[Candidate]
    held_out: Any  # positions among the training rows, `(folds, rows)`
    runs: Choice  # for the trials
    finals: Choice  # for the run itself
    slope: Any  # of the spread's correction; None if there is none
    can_judge: Any  # if not, the run stays as it stands


def plan(seed: Seed, options: Options, job: Job) -> Trials | None:
    """The trials, if the run's length is open and there are neither too few rows nor plenty."""
    setup, head = job.setup, job.setup.objective.model.head
    decided = options.epochs is not None or options.target_loss is not None or job.split.validation
    # Levenberg-Marquardt converges, and chooses its own penalty.
    if decided or not options.only_targets or options.optimizer == "lm":
        return None
    rows, epochs = len(job.split.train[DATA]), setup.limits.epochs
    # With under two rows for each class, a held-out row's class is mostly unknown to its trial.
    least = max(_LEAST_ROWS, 2 * head.width * (head.labels and not head.target_shape))
    if rows < least or epochs <= LEAST_EPOCHS:
        return None

    # A penalty would pull given params towards 0, and away from what they have learned.
    if options.l2 is not None or options.params is not None:
        candidates = _LENGTHS_ALONE
    elif head.defines("error") and head.spread_outputs is None:
        candidates = _FOR_POINTS
    else:
        candidates = _FOR_DISTRIBUTIONS
    trial_length, length, penalty, _ = np.transpose(candidates)
    folds, size = 4 if rows < 100 else 2 if rows < 500 else 1, min(rows // 5, spread.SCORED_ROWS)
    order = splits.random_order(branch(seed, Stream.TRIALS), job.split.train[DATA])
    counted, can_judge = _evidence(options.sample_weight, rows)
    dtype = checks.float_dtype()

    def choices(lengths: Any, rows: Any) -> Choice:
        l2 = setup.objective.l2 + (penalty / rows).astype(dtype)
        return Choice(np.ceil(epochs * lengths - 1e-6).astype(np.int32), l2)

    return Trials(
        candidates,
        order[: folds * size].reshape(folds, size),
        choices(trial_length, counted * (1 - size / rows)),
        choices(length, counted),
        dtype.type(rows / (rows + _HALF_TRUST)) if spread.is_learned(setup) else None,
        can_judge,
    )


def _evidence(sample_weight: Any, rows: int) -> tuple[Any, Any]:
    """How many of `rows` rows have weight, and whether holding some out tells anything.

    It does not if they are few, or if large whole weights say that each sums up many observations.
    """
    if sample_weight is None:
        return rows, True
    xp = checks.namespace(sample_weight)
    weight = xp.asarray(sample_weight, float).reshape(len(sample_weight), -1).max(axis=1)
    counted = rows * (weight > 0).mean()
    are_sums = (weight % 1 == 0).all() & (weight.sum() >= _SUMMED_ROWS * (weight > 0).sum())
    return counted, (counted > _LEAST_ROWS - 0.5) & ~are_sums


def without_fold(job: Job, held_out: Any) -> Job:
    """The job of a trial. It keeps the steps of an epoch, and so shares the run's program."""
    whole, rows = job.layout.train[DATA], job.split.train[DATA].split(held_out)[0]
    count = np.int32(len(rows))
    size = np.minimum(whole.batch_size, count)
    steps = batches.like(whole.batches, -(-count // size))
    own = dataclasses.replace(whole, count=count, batch_size=size, batches=steps)
    layout = dataclasses.replace(job.layout, train={DATA: own})
    return dataclasses.replace(job, layout=layout, split=splits.Split({DATA: rows}, {}))


def scored_rows(job: Job, held_out: Any) -> Examples:
    """The rows of one fold, repeated up to the one size that is scored."""
    rows = job.split.train[DATA]
    taken = rows.take(rows.table.arrays, held_out[np.arange(spread.SCORED_ROWS) % len(held_out)])
    return jax.tree.map(lambda array: array.astype(checks.float_dtype()), taken)  # type: ignore[no-any-return]


def choose(trials: Trials, job: Job, losses: Any) -> Choice:
    """From the `losses` of the scored rows, `(candidates, folds, offsets, rows)`."""
    rows, count = job.split.train[DATA], trials.held_out.size
    weight = weights.of_rows(rows.take(rows.table.weight, trials.held_out.ravel()))
    xp, weight = checks.namespace(losses, weight), np.ones(count) if weight is None else weight
    losses = losses[..., : trials.held_out.shape[1]].swapaxes(1, 2).reshape(len(losses), -1, count)
    share = (weight / xp.maximum(weight.sum(), 1e-30))[None, None]
    losses = xp.where(share > 0, xp.clip(xp.nan_to_num(losses, nan=1e15), -1e15, 1e15), 0)
    offsets = (losses * share).sum(axis=-1).argmin(axis=1)
    losses, share = xp.take_along_axis(losses, offsets[:, None, None], axis=1)[:, 0], share[0, 0]
    best: Any = 0
    for number, candidate in enumerate(trials.candidates):
        gains = losses[best] - losses[number]
        gain = gains @ share
        error = xp.sqrt(xp.square((gains - gain) * share).sum())
        best = xp.where(gain >= candidate.margin * error, number, best)

    chosen = [xp.asarray(each)[best] for each in trials.finals[:2]]
    unchanged = [job.setup.limits.epochs, job.setup.objective.l2]
    if trials.slope is not None:
        chosen += [trials.slope, xp.asarray(spread.OFFSETS, trials.slope.dtype)[offsets[best]]]
        unchanged += [1, 0]
    return Choice(*(xp.where(trials.can_judge, *p) for p in zip(chosen, unchanged, strict=True)))
