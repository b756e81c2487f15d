"""The compiled training loop of one network: pure, and unaware of the host."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jmlp import scaling
from jmlp.description import Params
from jmlp.functional import mean_loss
from jmlp.heads import Head
from jmlp.model import Model
from jmlp.training import optimizers
from jmlp.training.step import Batch, Loss, Optimizer, Seen, State, batch_loss, init_state, update

METRICS = ("loss", "accuracy", "val_loss", "val_accuracy")
_TAME = 10.0  # deviations within which a row keeps its full weight beside wild ones


class Status(enum.IntEnum):
    """Whether a network still trains, or why not."""

    RUNNING = 0
    EPOCHS = 1
    PATIENCE = 2
    TARGET_LOSS = 3
    DIVERGED = 4


class Plan(NamedTuple):
    """The options that are compiled in."""

    optimizer: str | Optimizer
    schedule: str | Callable[..., Any]
    loss: Loss | None
    accuracy: bool
    validates: bool
    line_search: bool


class Rates(NamedTuple):
    """The options that are traced, so that changing one compiles nothing."""

    model: Model
    learning_rate: Any
    l2: Any
    steps: Any
    epochs: Any
    patience: Any
    target_loss: Any


class Carry(NamedTuple):
    """The whole state of a network's run."""

    state: State
    kept: Params  # of the best epoch, or without validation of the last finite one
    best_loss: Array
    marks: Array  # status, finished epochs, kept epoch
    totals: Array  # of the epoch so far: (training, validation) by (loss, right answers, weight)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batches:
    """Rows on the device, and the order to take them in."""

    data: tuple[Any, Any, Any]  # x, y, sample weights
    orders: tuple[Any, ...]  # each (epochs, steps, rows); padding repeats row i as ~i
    steps: Any  # how many steps of the orders are meant; None for all
    padded: bool = dataclasses.field(metadata={"static": True})
    wild: bool = dataclasses.field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stretch:
    """The work of one compiled call: a part of an epoch, or several whole ones."""

    train: Batches | None = None
    held_out: Batches | None = None
    epochs: Any = None  # how many of the `closes` epochs are meant; None for all
    closes: int = dataclasses.field(default=0, metadata={"static": True})


def start(plan: Plan, rates: Rates, seed: Array, given: Params) -> Carry:
    """The carry before the first step."""
    params = given if "head" in given else rates.model.initialize(seed) | given
    state = init_state(seed, params, _optimizer(plan, rates, jnp.zeros((), jnp.int32)))
    marks = jnp.array([Status.RUNNING, 0, -1], jnp.int32)
    return Carry(state, params, jnp.full((), jnp.inf, float), marks, jnp.zeros((2, 3)))


def train_step(plan: Plan, rates: Rates, state: State, batch: Batch) -> tuple[State, Seen]:
    """The step of `make_step`, at this step's learning rate."""
    return update(
        state, rates.model, _optimizer(plan, rates, state.step), rates.l2, plan.loss, batch
    )


def advance(
    plan: Plan, place: Any, carry: Carry, rates: Rates, stretch: Stretch
) -> tuple[Carry, Array]:
    """Runs a stretch, and gives `METRICS` for each epoch that it closes."""
    closes = stretch.closes

    def train(state: State, batch: Batch) -> tuple[State, Array]:
        state, seen = train_step(plan, rates, state, batch)
        return state, _tally(plan, rates.model.head, batch, seen)

    def evaluate(state: State, batch: Batch) -> tuple[State, Array]:
        seen = batch_loss(state.params, rates.model, plan.loss, batch, None)
        return state, _tally(plan, rates.model.head, batch, seen)

    def run(carry: Carry, epoch: Any) -> Carry:
        state, trained = _pass(train, carry.state, stretch.train, epoch, place)
        _, validated = _pass(evaluate, state, stretch.held_out, epoch, place)
        return carry._replace(state=state, totals=carry.totals + jnp.stack([trained, validated]))

    def run_and_close(loop: tuple[Any, Carry, Array]) -> tuple[Any, Carry, Array]:
        epoch, carry, history = loop
        carry, metrics = _close(run(carry, epoch), rates, plan.validates)
        return epoch + 1, carry, jax.lax.dynamic_update_index_in_dim(history, metrics, epoch, 0)

    history = jnp.zeros((closes, len(METRICS)))
    if not closes:
        return run(carry, 0), history
    first = (jnp.zeros((), jnp.int32), carry, history)
    if stretch.epochs is None:  # a counted loop, which on an accelerator never waits for the host
        _, carry, history = jax.lax.fori_loop(0, closes, lambda _, loop: run_and_close(loop), first)
    else:
        _, carry, history = jax.lax.while_loop(
            lambda loop: (loop[0] < stretch.epochs) & (loop[1].marks[0] == Status.RUNNING),
            run_and_close,
            first,
        )
    return carry, history


def _optimizer(plan: Plan, rates: Rates, step: Array) -> Optimizer:
    if not isinstance(plan.optimizer, str):
        return plan.optimizer
    if callable(plan.schedule):
        rate = plan.schedule(step)
    else:
        rate = rates.learning_rate * optimizers.SCHEDULES[plan.schedule](step, rates.steps)
    return optimizers.OPTIMIZERS[plan.optimizer].build(rate)


def _pass(
    step: Callable[[State, Batch], tuple[State, Array]],
    state: State,
    batches: Batches | None,
    epoch: Any,
    place: Callable[[Batch], Batch],
) -> tuple[State, Array]:
    """Takes `step` over one epoch of `batches`, and sums what it tallies."""
    loop = state, jnp.zeros(3)
    if batches is None:
        return loop
    for order in batches.orders:

        def body(
            index: Any, loop: tuple[State, Array], order: Array = order
        ) -> tuple[State, Array]:
            rows = order[epoch if len(order) > 1 else 0, index]
            state, tally = step(loop[0], place(_gather(batches, rows, loop[0].params)))
            return state, loop[1] + tally

        loop = jax.lax.fori_loop(
            0, order.shape[1] if batches.steps is None else batches.steps, body, loop
        )
    return loop


def _gather(batches: Batches, rows: Array, params: Params) -> Batch:
    real = None
    if batches.padded:
        real, rows = rows >= 0, jnp.maximum(rows, ~rows)
    x, y, weight = jax.tree.map(
        lambda array: array.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False),
        batches.data,
    )
    x = x.astype(float)
    if batches.wild and "scaling" in params:
        # Far out, gradients grow as the square of the distance and would drown all other rows.
        # Weights that depend on x alone do not bias what the network learns of y given x.
        distance = jnp.max(jnp.abs(scaling.scale(params, "x", x)), axis=-1)
        trust = (_TAME / jnp.maximum(distance, _TAME)) ** 4
        weight = trust if weight is None else weight * trust
    return Batch(x, y, weight, real)


def _tally(plan: Plan, head: Head, batch: Batch, seen: Seen) -> Array:
    """A batch's loss, right answers and weight, in a form that adds up over an epoch."""
    accuracy: Any = 0.0
    if plan.accuracy:
        right = head.predict(seen.outputs()) == head.read_targets(batch.y, batch.x.shape[:1])
        accuracy = mean_loss(right.reshape(len(right), -1).mean(axis=1, dtype=float), batch.counted)
    weight = len(batch.x) if batch.counted is None else jnp.sum(batch.counted, dtype=float)
    return jnp.stack([seen.value, accuracy, 1.0], dtype=float) * weight


def _close(carry: Carry, rates: Rates, validates: bool) -> tuple[Carry, Array]:
    """Ends an epoch: keeps its params if they are the best, and decides whether to go on."""
    status, epoch, kept_epoch = carry.marks
    metrics = (carry.totals[:, :2] / carry.totals[:, 2:]).ravel()
    loss, _, val_loss, _ = metrics
    params = carry.state.params
    finite = jnp.isfinite(ravel_pytree((loss, scaling.split(params)[0]))[0]).all()
    counts = finite & (status == Status.RUNNING)
    keep, best_loss = counts, carry.best_loss
    if validates:
        keep &= (val_loss < best_loss) | (best_loss == jnp.inf)
        best_loss = jnp.where(keep & jnp.isfinite(val_loss), val_loss, best_loss)
    kept_epoch = jnp.where(keep, epoch, kept_epoch)
    for reached, reason in [
        (~finite, Status.DIVERGED),
        (loss <= rates.target_loss, Status.TARGET_LOSS),
        (epoch - kept_epoch >= rates.patience, Status.PATIENCE),
        (epoch + 1 >= rates.epochs, Status.EPOCHS),
    ]:
        status = jnp.where(reached & (status == Status.RUNNING), int(reason), status)
    kept = optax.tree.where(keep, params, carry.kept)
    marks = jnp.stack([status, epoch + counts, kept_epoch])
    return Carry(carry.state, kept, best_loss, marks, jnp.zeros_like(carry.totals)), metrics
