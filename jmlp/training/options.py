"""`fit`'s options, checked and with their defaults filled in, as jobs for the scheduler."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jmlp import checks, memory, scaling
from jmlp.description import Params
from jmlp.model import Model, count, param_shapes
from jmlp.randomness import Seed
from jmlp.training import optimizers
from jmlp.training.data import Rows
from jmlp.training.loop import Plan, Rates
from jmlp.training.step import Loss, Optimizer, check_optimizer, check_trainable

_MOST_STEPS = 2**31 - 1  # the step counter is an int32
_DEFAULT_STEPS = 3000


class Job(NamedTuple):
    """One network to train."""

    plan: Plan
    rates: Rates
    seed: Seed
    given: Params  # of the starting params: all, only the scaling, or nothing
    train: Rows
    held_out: Rows | None
    batch_size: int
    shuffle: bool
    parameters: int

    @property
    def footprint(self) -> int:
        """Roughly the bytes that training takes: params, optimizer, gradients and a batch."""
        copies = 30 if self.plan.line_search else 8
        cells = copies * self.parameters + 3 * self.batch_size * sum(self.rates.model.widths)
        return cells * checks.float_dtype().itemsize


@dataclasses.dataclass(frozen=True)
class Options:
    """The options of `fit` that shape one network's training."""

    epochs: int | None = None
    batch_size: int | None = None
    optimizer: str | Optimizer = "adam"
    learning_rate: float | None = None
    schedule: str | Callable[..., Any] = "cosine"
    l2: float = 0.0
    standardize: bool = True
    shuffle: bool = True
    patience: int | None = None
    target_loss: float | None = None
    loss: Loss | None = None

    def job(
        self, seed: Seed, model: Model, train: Rows, held_out: Rows | None, params: Params | None
    ) -> Job:
        """Checks the options against this model and these rows."""
        check_trainable(model, self.loss)
        if self.patience is not None and held_out is None:
            raise ValueError("patience needs validation rows. Pass validation=0.1, for example.")
        rate = self._learning_rate(model)
        shapes = param_shapes(model)
        line_search = optimizers.is_lbfgs(self.optimizer, shapes)
        batch_size = self._batch_size(model, len(train), line_search)
        per_epoch = math.ceil(len(train) / batch_size)
        epochs = _count("epochs", self.epochs, int(np.clip(_DEFAULT_STEPS // per_epoch, 10, 1000)))
        dtype = checks.float_dtype().type
        target = -math.inf
        if self.target_loss is not None:
            target = checks.number("target_loss", self.target_loss)
        rates = Rates(
            model=model,
            learning_rate=dtype(rate),
            l2=dtype(checks.number("l2", self.l2, 0, closed=True)),
            steps=dtype(epochs * per_epoch),
            epochs=np.int32(min(epochs, _MOST_STEPS // per_epoch)),
            patience=np.int32(_count("patience", self.patience, _MOST_STEPS)),
            target_loss=dtype(target),
        )
        accuracy = model.head.labels and all(
            rows.table.has_targets for rows in (train, held_out) if rows is not None
        )
        plan = Plan(
            self.optimizer, self.schedule, self.loss, accuracy, held_out is not None, line_search
        )
        if params is None:
            params = {"scaling": train.scaling} if self.standardize else {}
        size = count(scaling.split(shapes)[0])
        shuffle = bool(self.shuffle) and per_epoch > 1
        job = Job(plan, rates, seed, params, train, held_out, batch_size, shuffle, size)
        memory.require(job.footprint, f"Training {size:,} parameters on {batch_size:,} rows a step")
        return job

    def _learning_rate(self, model: Model) -> float:
        if not callable(self.schedule):
            checks.named("schedule", self.schedule, optimizers.SCHEDULES)
        if callable(self.learning_rate):
            raise TypeError("learning_rate must be a number. Pass a function as schedule=.")
        if isinstance(self.optimizer, str):
            named = checks.named("optimizer", self.optimizer, optimizers.OPTIMIZERS)
            default = named.default_rate(model)
            owner = "lbfgs finds its own step by line search" if self.optimizer == "lbfgs" else None
        else:
            check_optimizer(self.optimizer)
            default, owner = 1.0, "An optax optimizer is used exactly as given"
        if owner and (self.learning_rate is not None or callable(self.schedule)):
            raise ValueError(f"{owner}, so leave out learning_rate and schedule.")
        if self.learning_rate is None:
            return default
        if callable(self.schedule):
            raise ValueError("schedule(step) gives the rate itself, so leave out learning_rate.")
        return float(checks.number("learning_rate", self.learning_rate, 0))

    def _batch_size(self, model: Model, rows: int, line_search: bool) -> int:
        default = int(np.clip(2 ** round(math.log2(rows / 32)), 32, 128))
        size = min(rows, _count("batch_size", self.batch_size, rows if line_search else default))
        if line_search and (size < rows or model.random):
            remedy = "remove dropout" if model.random else f"leave out batch_size={size}"
            raise ValueError(
                "lbfgs needs the same objective at every step: the full batch and no dropout. "
                f"Choose another optimizer, or {remedy}."
            )
        return size


def _count(name: str, value: Any, default: int) -> int:
    return default if value is None else min(checks.whole(name, value), _MOST_STEPS)
