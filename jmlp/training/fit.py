"""`fit`: the whole run, and the one place with side effects on the host."""

import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jmlp import checks, memory
from jmlp.description import Params
from jmlp.ensembles import AnyModel, Ensemble
from jmlp.params import check_model, check_params, named_leaves
from jmlp.randomness import Seed, member_seed, seed_of
from jmlp.training import members, placement
from jmlp.training.data import Table
from jmlp.training.options import Job, Options
from jmlp.training.result import Result
from jmlp.training.run import Run
from jmlp.training.splits import Split, validation_split
from jmlp.training.step import Loss, Optimizer, refuse_weights


def fit(
    key: Array,
    model: AnyModel,
    x: Any,
    y: Any,
    *,
    epochs: int | None = None,
    batch_size: int | None = None,
    optimizer: str | Optimizer = "adam",
    learning_rate: float | None = None,
    schedule: str | Callable[..., Any] = "cosine",
    l2: float = 0.0,
    sample_weight: Any = None,
    standardize: bool = True,
    shuffle: bool = True,
    validation: float | tuple[Any, Any] | None = None,
    bagging: bool = False,
    patience: int | None = None,
    target_loss: float | None = None,
    params: Params | None = None,
    loss: Loss | None = None,
    callback: Callable[[Result], Any] | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> Result:
    """Trains `model` on `x`, `(rows, features)`, and `y`, both in the user's units.

    Args:
        key: Decides the initial params, the validation split, the order of rows and dropout.
        epochs: Passes over the training rows. By default about 3,000 steps, in 10 to 1,000 epochs.
        batch_size: Rows in a step. By default 32 to 128, by the number of rows; all for L-BFGS.
        optimizer: sgd, momentum, nag, adagrad, adadelta, rmsprop, adam, adamax, nadam, adamw or
            lbfgs; or an optax optimizer, which is used exactly as given.
        learning_rate: The peak rate. Each named optimizer has its own default; Adam's is 0.005
            for 400 hidden units, and higher for fewer.
        schedule: `"cosine"` (after a short warm-up), `"constant"`, or a function from the step
            to the rate, such as an optax schedule.
        l2: Adds `l2 * sum(w**2)` over the weight matrices.
        sample_weight: A number for each row.
        standardize: Learns `params["scaling"]` from the training rows, unless `params` is given.
        shuffle: Takes the rows in a new order each epoch.
        validation: A share of the rows to hold out, or `(x_val, y_val)`. The result then has the
            params of the best epoch.
        bagging: Each member of an ensemble holds out its own `validation` share, so that
            together they learn from nearly all rows.
        patience: Stops after this many epochs without a lower validation loss.
        target_loss: Stops once `history["loss"]` is no higher.
        params: Starts from exactly these, with their scaling or lack of one.
        loss: Your own `loss(params, model, x, y, *, key) -> scalar`; `y` may then be None. Use
            `predict` in it for the user's units, since `forward` is on the scaled targets.
        callback: Gets the result so far after each epoch, and stops the run by returning True.
        progress: Shows a bar. By default only on long runs in a terminal or notebook.
        checkpoint: A file that the run is saved to as it goes. The same call resumes from it.
        devices: Splits each batch, or an ensemble's members, over these JAX devices.

    Returns:
        A `Result`. Its history is on the scaled targets and leaves out `l2`.

    Raises:
        Diverged: The loss stopped being finite. It carries the last good `.result`.
        Interrupted: On Ctrl-C. It carries `.result` too.
    """
    seed = np.asarray(seed_of(key))
    check_model(model)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the result so far, got {callback!r}.")
    options = Options(
        epochs, batch_size, optimizer, learning_rate, schedule, l2, standardize, shuffle, patience,
        target_loss, loss,
    )  # fmt: skip
    table = read_table(model, x, y, sample_weight, loss)
    share = validation is not None and not isinstance(validation, tuple | list)
    if bagging and not (share and model.member_axes):
        raise ValueError("bagging needs an ensemble and a share, such as validation=0.1.")
    seeds = [member_seed(seed, i) for i in range(model.member_axes[0])] if bagging else [seed]
    splits = [validation_split(own, model, table, validation) for own in seeds]
    jobs = make_jobs(seed, model, options, splits, params)
    where = placement.choose(len(jobs), devices)
    held = jobs[0].footprint + 4 * len(jobs) * jobs[0].parameters * checks.float_dtype().itemsize
    memory.require(held, f"Training {len(jobs):,} networks of {jobs[0].parameters:,} parameters")
    families = [list(alike) for _, alike in itertools.groupby(jobs, members.signature)]
    return Run(model, members.make_groups(families, where)).finish(callback, progress, checkpoint)


def read_table(model: AnyModel, x: Any, y: Any, sample_weight: Any, loss: Loss | None) -> Table:
    """The data, checked."""
    if sample_weight is not None:
        refuse_weights(loss)
    return Table(model, x, y, sample_weight, own_loss=loss is not None)


def make_jobs(
    seed: Seed, model: AnyModel, options: Options, splits: list[Split], params: Params | None
) -> list[Job]:
    """A job for the model, or for each of its members, on one split for all or one each."""
    splits[0][0].check_precision()
    if params is not None:
        check_params(params, model)
        params = jax.tree.map(lambda leaf: np.asarray(leaf, checks.float_dtype()), params)
        for name, leaf in named_leaves(params).items():
            checks.finite(f"The param {name}", leaf)
    jobs = [options.job(seed, model.member, *split, params) for split in splits]
    if not isinstance(model, Ensemble):
        return jobs
    return [
        job._replace(
            seed=member_seed(seed, i),
            given=job.given if params is None else members.unstack(params, i),
        )
        for i, job in zip(range(model.size), itertools.cycle(jobs))
    ]
