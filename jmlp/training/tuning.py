"""The length and the penalty of a run that was given no `epochs`, chosen by trial runs.

Each candidate is trained on four fifths of the rows and scored on the rest. The choice runs in
NumPy for `fit`, and in JAX under `train`.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmlp import checks, scaling, weights
from jmlp.description import Params
from jmlp.model import Model
from jmlp.params import is_under
from jmlp.programs import ModelFunction
from jmlp.randomness import Seed, Stream, branch
from jmlp.training import batches, splits
from jmlp.training.batches import DATA, Data, Examples
from jmlp.training.loop import Setup
from jmlp.training.options import LEAST_EPOCHS, Options

_SCORED_ROWS = 1024  # of each trial, at most
_LEAST_ROWS = 20  # with fewer, held-out rows cannot tell XOR from noise
_SUMMED_ROWS = 10  # observations in an average row
_HALF_TRUST = 300  # rows at which a learned spread keeps half of its variation
_NO_FLOOR = -1e18
_OFFSETS = np.linspace(-3, 3, 49)  # tried on the raw outputs that set the spread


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


class Choice(NamedTuple):
    """What the trials chose."""

    epochs: Any
    l2: Any
    spread_slope: Any  # with the offset, the correction of a head's learned spread
    spread_offset: Any


class Trials(NamedTuple):
    """A trial for each candidate on each fold."""

    candidates: list[Candidate]
    held_out: Any  # row numbers, `(folds, rows)`
    choices: Choice  # for the final run, each field over the candidates
    epochs: Any  # with `l2`, of each candidate's trials
    l2: Any
    slope: Any  # of the spread's correction; None if there is none
    otherwise: Choice  # the run as it stands, for when held-out rows cannot judge
    can_judge: Any


def applies(options: Options, setup: Setup, data: Data) -> bool:
    """Whether the run's length is open, and there are neither too few rows nor plenty."""
    decided = options.epochs, options.validation, options.target_loss
    if not options.only_targets or any(option is not None for option in decided):
        return False
    if options.optimizer == "lm":  # it converges, and chooses its own penalty
        return False
    head = setup.objective.model.head
    # With under two rows for each class, a held-out row's class is mostly unknown to its trial.
    least = max(_LEAST_ROWS, 2 * head.width * (head.labels and not head.target_shape))
    return bool(data.train[DATA].count >= least and setup.limits.epochs > LEAST_EPOCHS)


def plan(seed: Seed, options: Options, setup: Setup, data: Data, labels: Any) -> Trials:
    """The trials for a run to which they apply."""
    rows, epochs = int(data.train[DATA].count), np.asarray(setup.limits.epochs)
    head = setup.objective.model.head
    # A penalty would pull given params towards 0, and away from what they have learned.
    if options.l2 is not None or options.params is not None:
        candidates = _LENGTHS_ALONE
    elif head.defines("error") and head.spread_outputs is None:
        candidates = _FOR_POINTS
    else:
        candidates = _FOR_DISTRIBUTIONS
    trial_length, length, penalty, _ = np.transpose(candidates)
    folds, size = 4 if rows < 100 else 2 if rows < 500 else 1, min(rows // 5, _SCORED_ROWS)
    order = splits.random_order(branch(seed, Stream.TRIALS), rows, labels)
    counted, can_judge = _evidence(options.sample_weight, rows)
    dtype = checks.float_dtype()
    trial_l2, l2 = (
        setup.objective.l2 + (penalty / (counted * share)).astype(dtype)
        for share in (1 - size / rows, 1)
    )
    slope = np.full(len(candidates), rows / (rows + _HALF_TRUST), dtype)
    trial_epochs, final_epochs = np.ceil(epochs * np.array([trial_length, length]) - 1e-6).astype(
        np.int32
    )
    choices = Choice(final_epochs, l2, slope, 0 * slope)
    return Trials(
        candidates,
        order[: folds * size].reshape(folds, size),
        choices,
        trial_epochs,
        trial_l2,
        slope[0] if recalibrates(setup) else None,
        Choice(epochs, setup.objective.l2, dtype.type(1), dtype.type(0)),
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


def with_choice(setup: Setup, data: Data, epochs: Any, l2: Any) -> Setup:
    """The setup of a run of this length and penalty."""
    steps = epochs.astype(checks.float_dtype()) * int(data.steps_per_epoch)
    return dataclasses.replace(
        setup,
        objective=dataclasses.replace(setup.objective, l2=l2),
        hyperparameters=setup.hyperparameters._replace(schedule_steps=steps),
        limits=setup.limits._replace(epochs=epochs),
    )


def without_fold(data: Data, held_out: int) -> Data:
    """The layout for a trial. It keeps the steps of an epoch, and so shares the run's program."""
    whole = data.train[DATA]
    count = np.int32(int(whole.count) - held_out)
    size = np.minimum(whole.batch_size, count)
    steps = batches.like(whole.batches, -(-count // size))
    own = dataclasses.replace(whole, count=count, batch_size=size, batches=steps)
    return dataclasses.replace(data, train={DATA: own})


def recalibrates(setup: Setup) -> bool:
    """Whether the head learns a spread, in a linear output layer that is not frozen."""
    head, frozen = setup.objective.model.head, any(is_under(part, "head") for part in setup.freeze)
    return head.spread_outputs is not None and not head.defines("apply") and not frozen


def padded_rows(rows: Any) -> Any:
    """`rows`, repeated up to the one size that is scored, so that all counts share a program."""
    return rows[np.arange(_SCORED_ROWS) % len(rows)]


def sample_rows(count: int) -> Any:
    """Row numbers of that size, spread evenly over `count` rows."""
    return np.arange(_SCORED_ROWS) * count // _SCORED_ROWS


@ModelFunction
def held_out_losses(params: Params, model: Model, rows: Examples, slope: Array | None) -> Array:
    """Each row's loss for each offset of the spread, `(offsets, rows)`."""
    x, y, weight = rows
    outputs = model.forward(params, x)
    centre = jnp.mean(outputs, axis=0)

    def losses(offset: Any) -> Array:
        return model.score(params, _corrected(model, outputs, centre, slope, offset), y, weight)

    if slope is None:
        return model.score(params, outputs, y, weight)[None]
    return jax.vmap(losses)(jnp.asarray(_OFFSETS, float))


def choose(trials: Trials, losses: Any, weight: Any) -> Choice:
    """From `losses`, `(candidates, offsets, rows)`, of the held-out rows that have this weight."""
    xp = checks.namespace(losses, weight)
    weight = weights.of_rows(weight)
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
    offset = xp.asarray(_OFFSETS, checks.float_dtype())[offsets[best]]
    chosen = Choice(*(xp.asarray(each)[best] for each in trials.choices))
    pairs = zip(chosen._replace(spread_offset=offset), trials.otherwise, strict=True)
    return Choice(*(xp.where(trials.can_judge, *pair) for pair in pairs))


@ModelFunction
def recalibrated(params: Params, model: Model, x: Array, slope: Any, offset: Any) -> Params:
    """The params with their spread made more even over the rows `x`, and then widened.

    A spread learned from the training rows follows their noise, and is too narrow for new ones.
    Far from those rows it may shrink without bound, so its least value on them becomes a floor.
    """
    outputs = model.forward(params, x)
    centre = jnp.mean(outputs, axis=0)
    least = _corrected(model, outputs.min(axis=0), centre, slope, offset)
    floor = jnp.where(np.asarray(model.head.spread_outputs), least, _NO_FLOOR)
    w, b = params["head"]["w"], params["head"]["b"]
    w, b = _corrected(model, w, 0, slope, 0), _corrected(model, b, centre, slope, offset)
    return scaling.with_floor(params | {"head": {"w": w, "b": b}}, floor)


def _corrected(model: Model, outputs: Array, centre: Any, slope: Any, offset: Any) -> Array:
    spread = centre + slope * (outputs - centre) + offset
    return jnp.where(np.asarray(model.head.spread_outputs), spread, outputs)
