"""The one training loop, for one network. `train` calls it whole, and `fit` a part at a time."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jmlp.description import Params, Scalar
from jmlp.model import initialize
from jmlp.randomness import Seed, Stream, branch
from jmlp.training import batches, least_squares, optimizers, stopping
from jmlp.training.batches import DATA, Batch, Data, Dataset
from jmlp.training.objective import Metrics, Objective
from jmlp.training.optimizers import SCHEDULES, AnyOptimizer, Hyperparameters, Optimizer, Schedule
from jmlp.training.step import State, first_state, update
from jmlp.training.stopping import Limits, Status, Stopping

T = TypeVar("T")
Totals = dict[str, Array]  # for each metric, its weighted sum and the sum of the weights


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Setup:
    """All that defines one network's run, apart from its rows and its starting params."""

    seed: Seed
    objective: Objective
    hyperparameters: Hyperparameters
    limits: Limits
    optimizer: AnyOptimizer = jax.tree.static()
    schedule: str | Schedule = jax.tree.static()
    freeze: tuple[str, ...] = jax.tree.static()
    has_own_code: bool = jax.tree.static()  # whether the run calls any function of the user's
    full_batch: bool = jax.tree.static()
    chooses_l2: bool = jax.tree.static()  # whether the optimizer does, as it goes
    metrics: tuple[str, ...] = jax.tree.static()  # of training
    val_metrics: tuple[str, ...] = jax.tree.static()

    @property
    def history_names(self) -> list[str]:
        """The columns of the history. Without terms, the data's loss is the whole loss."""
        hidden = () if self.objective.term_functions else (DATA,)
        return [
            prefix + name
            for prefix, names in (("", self.metrics), ("val_", self.val_metrics))
            for name in (("loss", *names) if names else ())
            if name not in hidden
        ]

    def update(self, state: State, batches: dict[str, Batch]) -> tuple[State, dict[str, Metrics]]:
        """One step."""
        if self.optimizer == "lm":
            return least_squares.update(
                state, self.objective, batches, self.freeze, self.chooses_l2
            )
        return update(state, self.optimizer_at(state.step), self.objective, batches, self.freeze)

    def l2_of(self, state: State) -> Scalar:
        """The penalty in use."""
        return state.opt_state.l2 if self.chooses_l2 else self.objective.l2

    def optimizer_at(self, step: Array) -> Optimizer:
        """The optimizer, with this step's learning rate."""
        if not (named := optimizers.named(self.optimizer)):
            return self.optimizer
        own = self.hyperparameters
        if callable(self.schedule):
            rate = self.schedule(step)
        else:
            rate = own.learning_rate * SCHEDULES[self.schedule](step, own.schedule_steps)
        return named.build(own._replace(learning_rate=rate))


class TrainState(NamedTuple):
    """The whole state of one network's run. The totals are those of the current epoch."""

    state: State
    stopping: Stopping
    totals: Totals
    val_totals: Totals


def start(setup: Setup, params: Params) -> TrainState:
    """The state before the first step. `params` that hold no network get a fresh one."""
    if "head" not in params:
        params = initialize(setup.seed, setup.objective.model) | params
    state = first_state(setup.seed, params, setup.optimizer_at(jnp.zeros((), jnp.int32)))
    return TrainState(state, stopping.start(params), *_no_totals(setup))


def train_batches(setup: Setup, run: TrainState, data: Data, first: Any, count: Any) -> TrainState:
    """Takes `count` steps, from batch `first` of the current epoch."""
    seed = branch(branch(setup.seed, Stream.SHUFFLE), run.stopping.epochs)
    orders = {
        name: batches.order(dataset, branch(seed, i), first, data.most_steps, data.steps_per_epoch)
        for i, (name, dataset) in enumerate(sorted(data.train.items()))
    }

    def step(number: Any, carry: tuple[State, Totals], last: bool) -> tuple[State, Totals]:
        state, totals = carry
        taken = {
            name: batches.batch(dataset, orders[name], number, data.sharding, last=last)
            for name, dataset in data.train.items()
        }
        state, metrics = setup.update(state, taken)
        for name, batch in taken.items():
            totals = _add(totals, metrics[name], name, batch)
        return state, totals

    ends_short = any(dataset.short_batch for dataset in data.train.values())
    short = ends_short and first + count == data.steps_per_epoch
    state, totals = _loop(step, (run.state, run.totals), count, short)
    return run._replace(state=state, totals=totals)


def validate(setup: Setup, run: TrainState, data: Data) -> TrainState:
    """Adds the validation rows to the epoch's totals."""
    totals = run.val_totals
    for name, dataset in data.validation.items():

        def add(
            number: Any, totals: Totals, last: bool, name: str = name, dataset: Dataset = dataset
        ) -> Totals:
            order = batches.order(dataset, None, number, 1, dataset.batches)
            batch = batches.batch(dataset, order, 0, data.sharding, last=last)
            metrics = setup.objective.measure(run.state.params, name, batch, None)
            return _add(totals, metrics, name, batch)

        totals = _loop(add, totals, dataset.batches, dataset.short_batch > 0)
    return run._replace(val_totals=totals)


def end_epoch(setup: Setup, run: TrainState) -> tuple[TrainState, Array]:
    """Decides whether to go on, and gives the epoch's row of the history."""
    means: Metrics = {}
    for prefix, totals in ("", run.totals), ("val_", run.val_totals):
        own = {name: total / weight for name, (total, weight) in totals.items()}
        own |= {"loss": setup.objective.total(own)} if own else {}
        means |= {prefix + name: value for name, value in own.items()}
    stopped = stopping.update(
        run.stopping,
        setup.limits,
        run.state.params,
        means["loss"],
        means.get("val_loss"),
        optimizers.has_converged(run.state.opt_state),
    )
    row = jnp.stack([means[name] for name in setup.history_names])
    return TrainState(run.state, stopped, *_no_totals(setup)), row


def run_epochs(
    setup: Setup, run: TrainState, data: Data, room: int, count: Any = None
) -> tuple[TrainState, Array]:
    """Runs `count` epochs, or fewer if the run stops, and gives a history of `room` rows.

    Without `count` the loop has the fixed length `room`, and so can be differentiated.
    """

    def epoch(run: TrainState) -> tuple[TrainState, Array]:
        run = train_batches(setup, run, data, 0, data.steps_per_epoch)
        return end_epoch(setup, validate(setup, run, data))

    def running(run: TrainState) -> Array:
        return run.stopping.status == Status.RUNNING

    def record(carry: tuple[Array, TrainState, Array]) -> tuple[Array, TrainState, Array]:
        number, run, history = carry
        run, row = epoch(run)
        return number + 1, run, jax.lax.dynamic_update_index_in_dim(history, row, number, 0)

    history = jnp.zeros((int(room), len(setup.history_names)))
    if count is None:
        return jax.lax.scan(
            lambda run, row: jax.lax.cond(running(run), epoch, lambda run: (run, row), run),
            run,
            history,
        )
    first = jnp.zeros((), jnp.int32), run, history
    return jax.lax.while_loop(lambda c: (c[0] < count) & running(c[1]), record, first)[1:]


def _loop(body: Callable[[Any, T, bool], T], carry: T, count: Any, ends_short: Any) -> T:
    """`body(number, carry, last)` for `count` batches, of which the last may be a short one."""
    full = count - ends_short
    carry = jax.lax.fori_loop(0, full, lambda i, carry: body(i, carry, False), carry)
    if ends_short is False:
        return carry
    last: T = jax.lax.fori_loop(full, count, lambda i, carry: body(i, carry, True), carry)
    return last


def _no_totals(setup: Setup) -> list[Totals]:
    return [{name: jnp.zeros(2) for name in names} for names in (setup.metrics, setup.val_metrics)]


def _add(totals: Totals, metrics: Metrics, name: str, batch: Batch) -> Totals:
    weight = jnp.asarray(batch.rows, float)
    if name == DATA and batch.arrays.weight is not None:
        weight *= batch.mean_weight
    return totals | {
        metric: totals[metric] + jnp.stack([value * weight, weight], dtype=float)
        for metric, value in metrics.items()
    }
