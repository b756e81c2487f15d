"""A job: one network to train, with all that `train` and `fit` need to run it."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jmlp import checks, column_names, scaling
from jmlp.column_names import ColumnNames
from jmlp.description import Params, Scalar
from jmlp.ensembles import AnyModel
from jmlp.randomness import Seed, member_seed
from jmlp.training import spread
from jmlp.training.batches import DATA, Data
from jmlp.training.loop import Setup, TrainState
from jmlp.training.options import Options
from jmlp.training.prepare import prepare
from jmlp.training.result import Result
from jmlp.training.splits import Split
from jmlp.training.stopping import Stopping


class Choice(NamedTuple):
    """What trial runs chose."""

    epochs: Any
    l2: Any
    spread_slope: Any = None  # with the offset, the correction of a head's learned spread
    spread_offset: Any = None


class Progress(NamedTuple):
    """How far a network had come when it was saved."""

    state: TrainState
    history: Any  # (epochs, metrics)


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """One network to train."""

    setup: Setup
    layout: Data  # without its arrays
    split: Split
    params: Params  # to start from; without a network among them, it gets a fresh one
    columns: ColumnNames | None
    choice: Choice | None = None
    resumed: Progress | None = None

    def with_choice(self, choice: Choice | None) -> "Job":
        """The job as a run of the chosen length and penalty."""
        if choice is None:
            return self
        setup = self.setup
        steps = choice.epochs.astype(checks.float_dtype()) * int(self.layout.steps_per_epoch)
        setup = dataclasses.replace(
            setup,
            objective=dataclasses.replace(setup.objective, l2=choice.l2),
            hyperparameters=setup.hyperparameters._replace(schedule_steps=steps),
            limits=setup.limits._replace(epochs=choice.epochs),
        )
        return dataclasses.replace(self, setup=setup, choice=choice)

    def result(self, stopping: Stopping, l2: Scalar, history: Any) -> Result:
        """The result of a run that has come so far."""
        params = stopping.best_params
        if self.choice and self.choice.spread_offset is not None:
            model, rows = self.setup.objective.model, self.split.train[DATA]
            params = spread.corrected(params, model, rows, *self.choice[2:])
        return Result(
            params | column_names.entry(self.columns),
            dict(zip(self.setup.history_names, history.T, strict=True)),
            stopping.best_epoch,
            stopping.status,
            l2,
            self.split.held_out,
        )


def plan(
    seed: Seed,
    model: AnyModel,
    options: Options,
    split_for: Callable[[Seed, Any], Split],
    columns: ColumnNames | None,
    *,
    counted: bool,
) -> Callable[[Any], Job]:
    """A function from a member's number, which may be traced, to its job. A single model has 0.

    `split_for(seed, number)` is called once, or with bagging for each member. `counted` gives the
    loops a fixed length.
    """
    given = {name: part for name, part in (options.params or {}).items() if name != "columns"}

    def start(number: Any, split: Split) -> Params:
        if given:
            return unstack(given, number) if model.member_axes else given
        if not options.standardize or DATA not in split.train:
            return {}
        return {"scaling": split.train[DATA].scaling(model.member, options.only_targets)}

    first = split_for(member_seed(seed, 0) if options.bagging else seed, 0)
    setup, layout = prepare(seed, model.member, options, start(0, first), first, counted=counted)

    def job(number: Any) -> Job:
        own = member_seed(seed, number) if model.member_axes else seed
        is_first = isinstance(number, int) and number == 0
        split = split_for(own, number) if options.bagging and not is_first else first
        params = start(number, split)
        objective = dataclasses.replace(setup.objective, compresses=scaling.may_compress(params))
        own_setup = dataclasses.replace(setup, seed=own, objective=objective)
        return Job(own_setup, layout, split, params, columns)

    return job


def unstack(tree: Any, index: Any) -> Any:
    """One member of a pytree whose leaves have a leading axis."""
    return jax.tree.map(lambda leaf: leaf[index], tree)
