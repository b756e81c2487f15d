"""From checked options and the shapes of the rows to a `Setup`, and a `Data` without arrays."""

import dataclasses
from typing import Any

import numpy as np

from jmlp import checks, scaling
from jmlp.description import Params
from jmlp.model import Model, param_shapes
from jmlp.programs import Static
from jmlp.randomness import Seed
from jmlp.training import batches, optimizers, own_code
from jmlp.training.batches import DATA, Data, Dataset
from jmlp.training.loop import Setup
from jmlp.training.objective import Objective
from jmlp.training.options import Options, default_batch_size
from jmlp.training.rows import Rows
from jmlp.training.splits import Split
from jmlp.training.stopping import Limits

MOST_STEPS = 2**31 - 1  # the step counter is an int32
_VALIDATION_CELLS = 2**23  # activations of one layer in a batch of validation rows
_VALIDATION_BATCH = 128, 1024  # least and most rows, where their number is traced


def prepare(
    seed: Seed, model: Model, options: Options, params: Params, split: Split, *, counted: bool
) -> tuple[Setup, Data]:
    """`params` are those given, or else only the scaling. `counted` gives loops a fixed length."""
    terms, (train, validation, _) = options.all_terms, split
    examples = [side[DATA].table for side in (train, validation) if DATA in side]
    objective = Objective(
        model,
        _float(0.0 if options.l2 is None else options.l2),
        {name: _float(term.weight) for name, term in terms.items()},
        tuple((name, term.function) for name, term in terms.items()),
        options.loss,
        model.head.labels and all(table.targets is not None for table in examples),
        scaling.may_compress(params),
    )
    shapes = param_shapes(model) | params
    full_batch = optimizers.needs_full_batch(options.optimizer, shapes)
    data = _data(model, options, split, full_batch, counted)
    for name in terms:
        own_code.check_term(objective, shapes, name, train[name].table.batch_shapes(1))
    metrics = _metrics(objective, shapes, train, data.train, keyed=True)
    val_metrics = _metrics(objective, shapes, validation, data.validation, keyed=False)
    if full_batch:
        _refuse_a_changing_objective(objective, shapes, train, data)

    steps = int(data.steps_per_epoch)
    epochs = options.epochs_for(steps)
    lowest = np.finfo(checks.float_dtype()).min
    setup = Setup(
        seed,
        objective,
        optimizers.Hyperparameters(
            _float(options.rate_for(model)),
            _float(epochs * steps),
            _float(optimizers.default_b2(steps)),
            _gradient_unit(options, params),
        ),
        Limits(
            np.int32(min(epochs, MOST_STEPS // steps)),
            np.int32(min(options.patience or MOST_STEPS, MOST_STEPS)),
            _float(lowest if options.target_loss is None else options.target_loss),
        ),
        options.optimizer,
        options.schedule,
        tuple(options.freeze),
        options.has_own_code(model),
        full_batch,
        options.optimizer == "lm" and options.l2 is None and DATA in train,
        metrics,
        val_metrics,
    )
    return setup, data


def _float(value: Any) -> Any:
    return checks.namespace(value).asarray(value, checks.float_dtype())


def _gradient_unit(options: Options, params: Params) -> Any:
    """A squared error in the user's units shrinks with the square of the targets' scale."""
    if options.only_targets or "y" not in params.get("scaling", {}):
        return _float(1.0)
    return _float(params["scaling"]["y"]["scale"].max().clip(1e-9, 1) ** 2)


def _data(model: Model, options: Options, split: Split, full_batch: bool, counted: bool) -> Data:
    longest = max(map(len, split.train.values()))
    size = options.batch_size or (MOST_STEPS if full_batch else default_batch_size(longest))
    size = min(size, MOST_STEPS)
    steps = -(-longest // size)
    datasets = {}
    for name, each in split.train.items():
        padded = name != DATA or options.loss is None
        even = options.batch_size is None and padded
        own = batches.layout(len(each), size, padded=padded, even=even, counted=counted)
        datasets[name] = dataclasses.replace(
            own,
            shuffle=options.shuffle and len(each) > size,
            short_batch=own.short_batch if own.batches == steps else 0,
        )
    held_out = {
        name: _validation_layout(model, len(each), size, name != DATA or not options.loss, counted)
        for name, each in split.validation.items()
    }
    if counted:
        return Data(datasets, held_out, Static(steps), steps)
    return Data(
        datasets, held_out, np.int32(steps), batches.next_power_of_two(steps, 8 if steps > 1 else 1)
    )


def _validation_layout(
    model: Model, count: int, batch_size: int, padded: bool, counted: bool
) -> Dataset:
    """A user's loss gets all rows at once if they fit, since it need not be a mean over rows."""
    if counted or not padded:
        size = max(1, _VALIDATION_CELLS // max(model.widths))
        return batches.layout(count, size, padded=padded, even=True, counted=counted)
    size = int(np.clip(batch_size, *_VALIDATION_BATCH))
    own = batches.layout(count, size, padded=True, even=False, counted=False)
    return dataclasses.replace(own, width=size)


def _metrics(
    objective: Objective,
    params: Params,
    sets: dict[str, Rows],
    datasets: dict[str, Dataset],
    keyed: bool,
) -> tuple[str, ...]:
    names = list(sets)
    if DATA in sets and objective.accuracy:
        names.insert(0, "accuracy")
    if DATA in sets and objective.loss is not None:
        rows = sets[DATA].table.batch_shapes(datasets[DATA].width)
        names += own_code.logged_parts(objective, params, rows, keyed)
    return tuple(names)


def _refuse_a_changing_objective(
    objective: Objective, params: Params, train: dict[str, Rows], data: Data
) -> None:
    if data.steps_per_epoch > 1:
        remedy = "leave out batch_size"
    elif objective.model.random and DATA in train:
        remedy = "remove dropout"
    elif objective.loss is not None and own_code.depends_on_key(
        objective, params, train[DATA].table.batch_shapes(len(train[DATA]))
    ):
        remedy = "draw the loss's points once, beforehand, and not from its key"
    else:
        return
    raise ValueError(
        "This optimizer needs the same objective at every step: the full batch, and nothing "
        f"random. Choose another optimizer, or {remedy}."
    )
