"""`fit`: the whole run, and the one place with side effects on the host."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jmlp import checks, host
from jmlp.data.tables import checked_tables
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.randomness import Seed, seed_of
from jmlp.runtime import format1, placement, planning, trials
from jmlp.runtime.checkpoint import Checkpoint
from jmlp.runtime.fingerprint import fingerprint
from jmlp.runtime.run import Callback, Run
from jmlp.runtime.scheduler import Scheduler
from jmlp.training import splits
from jmlp.training.jobs import Job
from jmlp.training.objective import Loss, Term
from jmlp.training.optimizers import Optimizer, Schedule
from jmlp.training.options import Options
from jmlp.training.result import Result


def fit(
    key: Array,
    model: AnyModel,
    x: Any,
    y: Any,
    *,
    epochs: int | None = Options.epochs,
    batch_size: int | None = Options.batch_size,
    optimizer: str | Optimizer = Options.optimizer,
    learning_rate: float | None = Options.learning_rate,
    schedule: str | Schedule = Options.schedule,
    l2: float | None = Options.l2,
    sample_weight: Any = Options.sample_weight,
    standardize: bool = Options.standardize,
    shuffle: bool = Options.shuffle,
    validation: float | tuple[Any, ...] | None = Options.validation,
    bagging: bool = Options.bagging,
    patience: int | None = Options.patience,
    target_loss: float | None = Options.target_loss,
    params: Params | None = Options.params,
    loss: Loss | None = Options.loss,
    terms: Mapping[str, Term] | None = Options.terms,
    freeze: Sequence[str] = Options.freeze,
    callback: Callback | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> Result:
    """Trains `model` on `x`, `(rows, features)`, and `y`, both in your units.

    It checks and scales the data, and minimizes the head's mean loss plus any terms and penalty.

    Args:
        key: Decides the initial params, the validation split, the order of rows and dropout.
        model: A model or an ensemble.
        x: The inputs: an array, a memory map or a data frame. None if there are only terms.
        y: The targets, with one row for each of `x`.
        epochs: Passes over the training rows. By default up to about 3,000 steps, in 10 to 1,000
            epochs. Without `validation`, trial runs then choose the length and `l2`.
        batch_size: Rows in a step. By default 32 to 128, or all for lbfgs, bfgs and lm.
        optimizer: sgd, momentum, nag, adagrad, adadelta, rmsprop, adam, adamax, nadam, adamw,
            lbfgs, bfgs or lm; or an optax optimizer, which is used exactly as given.
        learning_rate: The peak rate. Each named optimizer has its own default; Adam's is 0.005
            for 400 hidden units, and higher for fewer.
        schedule: `"cosine"` (after a short warm-up), `"constant"`, or a function from the step
            to the rate, such as an optax schedule.
        l2: Adds `l2 * sum(w**2)` over the weight matrices. By default 0, unless trial runs
            or lm choose it.
        sample_weight: A number for each row, or for each target. A target of weight 0 may be NaN.
        standardize: Learns `params["scaling"]` from the training rows, unless `params` is given.
        shuffle: Takes the rows in a new order each epoch.
        validation: A share of the rows to hold out, `(x_val, y_val)`, or those and their sample
            weights. The result then has the params of the best epoch.
        bagging: Each member of an ensemble holds out its own `validation` share, so that
            together they learn from nearly all rows.
        patience: Stops after this many epochs without a lower validation loss.
        target_loss: Stops once `history["loss"]` is no higher.
        params: Starts from exactly these, with their scaling or lack of one.
        loss: Your own `loss(params, model, x, y, *, key) -> scalar`; `y` may then be None. Use
            `predict` in it for your units, since `forward` is on the scaled targets.
            It may return `(value, {"name": number})`, and `y` may be any pytree of rows.
        terms: Named `Term`s, which are added to the loss. `x` and `y` may then be None.
        freeze: Names of params that stay as they are, such as `"layers.0"` or `"extra.rate"`.
        callback: Gets the result so far after each epoch, and stops the run by returning True.
        progress: Shows a bar. By default only on long runs in a terminal or notebook.
        checkpoint: A file that the run is saved to as it goes. The same call resumes from it.
        devices: Splits each batch, or an ensemble's members, over these JAX devices.

    Returns:
        A `Result`. Its history is on the scaled targets and leaves out `l2`.

    Raises:
        ValueError: The data holds a bad value, or the options do not suit each other.
        TypeError: An argument has the wrong type, or `fit` is called under `jit`, `vmap` or `grad`.
        Diverged: The loss stopped being finite. It carries the last good `.result`.
        Interrupted: On Ctrl-C. It carries `.result` too, as does any other error that ends
            the run, such as the callback's or that of a full disk.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> x, key = np.linspace(0, 1, 30)[:, None], jax.random.key(0)
        >>> model = jmlp.mlp(1, [], jmlp.heads.Mean())
        >>> result = jmlp.fit(key, model, x, 3 * x + 1, epochs=500)
        >>> round(float(jmlp.predict(result.params, model, [2.0])), 1)
        7.0

    References:
        Kingma and Ba (2015), Adam: A Method for Stochastic Optimization.
        Transtrum and Sethna (2012), Improvements to the Levenberg-Marquardt algorithm for
        nonlinear least-squares minimization.
    """
    arguments = locals()
    given = {name: arguments[name] for name in Options.__dataclass_fields__}
    host.refuse_forked()
    planning.refuse_tracers("fit", key, model, x, y, *given.values())
    seed, options = np.asarray(seed_of(key)), Options(**given).checked(model, x, y)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the result so far, got {callback!r}.")
    progress = None if progress is None else checks.flag("progress", progress)
    tables = checked_tables(model.member, x, y, options)
    scheduler = Scheduler(
        placement.choose(model.member_axes[0] if model.member_axes else 1, devices)
    )

    def make_jobs(held_out: Any = None) -> list[Job]:
        def split_for(seed: Seed, member: int) -> splits.Split:
            rows = None if held_out is None else held_out[member]
            return splits.split_rows(seed, tables, options.share, held_out=rows)

        return planning.make_jobs(
            seed, model, options, split_for, tables.columns, scheduler.placement
        )

    planned = make_jobs()
    if checkpoint is None:
        planned = trials.tuned(seed, options, planned, scheduler)
        return Run(model, planned, scheduler, None).finish(callback, progress)

    file = Checkpoint(checkpoint, model, scheduler.placement)
    file.identity = fingerprint(seed, model, tables, options, planned[0])
    with file.locked():
        saved = file.read()
        if saved is None:
            planned = trials.tuned(seed, options, planned, scheduler)
        elif saved.format == 1:
            planned = make_jobs(format1.held_out_rows(seed, model, tables, options))
            file.check(saved, format1.identity(model, options, planned, saved))
            planned = file.resume(format1.upgraded(saved, planned), planned)
        else:
            file.check(saved, file.identity)
            planned = file.resume(saved, make_jobs(saved.tensors.get("validation_rows")))
        return Run(model, planned, scheduler, file).finish(callback, progress)
