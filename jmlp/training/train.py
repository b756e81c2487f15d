"""`train`: the whole run as one pure function."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmlp import checks, host
from jmlp.ensembles import AnyModel
from jmlp.programs import Program, is_traced
from jmlp.randomness import Seed, seed_of
from jmlp.training import arrays, jobs, loop, splits, spread, tuning
from jmlp.training.arrays import Tables
from jmlp.training.batches import DATA, Data
from jmlp.training.jobs import Choice, Job
from jmlp.training.objective import Term
from jmlp.training.options import Options
from jmlp.training.result import Result

_HOST_OPTIONS = "callback", "progress", "checkpoint", "devices"


def train(key: Array, model: AnyModel, x: Any, y: Any, **options: Any) -> Result:
    """Runs `fit` as a pure function, for `jax.jit`, `jax.vmap` and `jax.grad`.

    It gives `fit`'s params up to rounding. It checks shapes but not values, and a run that diverges
    ends with that `status` instead of an error. Derivatives hold the scaling fixed.

    Args:
        key: Decides the initial params, the validation split, the order of rows and dropout.
        model: A `Model` or an `Ensemble`.
        x: The inputs, `(rows, features)`; None if there are only terms.
        y: The targets, in the user's units.
        **options: Those of `fit`, except `callback`, `progress`, `checkpoint` and `devices`. The
            key, the data, `sample_weight`, `params`, `terms`, `learning_rate`, `l2` and
            `target_loss` may be traced.

    Returns:
        A `Result`, whose history has room for all epochs.

    Raises:
        TypeError: An option needs the host, or has the wrong type.
        ValueError: The shapes or the options do not suit each other.

    Examples:
        A network for each of 5 data sets, in one call:

        >>> import jax, jmlp, numpy as np
        >>> model, key = jmlp.mlp(1, [], jmlp.heads.Mean()), jax.random.key(0)
        >>> xs = jax.random.normal(key, (5, 20, 1))
        >>> results = jax.vmap(lambda x: jmlp.train(key, model, x, 2 * x, epochs=3))(xs)
        >>> results.history["loss"].shape
        (5, 3)
    """
    host.refuse_forked()
    for name in options:
        if name in _HOST_OPTIONS:
            raise TypeError(f"{name} needs the host, so train does not take it. Use jmlp.fit.")
        checks.named("option for train", name, Options.__dataclass_fields__)
    chosen = Options(**options).checked(model, x, y)
    tables = arrays.read_tables(_array, model.member, x, y, chosen)
    chosen = dataclasses.replace(  # the user's own arrays may be frames or lists
        chosen,
        sample_weight=tables.train[DATA].weight if DATA in tables.train else None,
        terms={
            name: Term(term.function, *tables.train[name].arrays, weight=term.weight)
            for name, term in chosen.all_terms.items()
        },
        validation=chosen.share,
    )
    program = Program(_train, own_code=chosen.has_own_code(model))
    return program(seed_of(key), model, tables, chosen)  # type: ignore[no-any-return]


def _array(name: str, value: Any) -> Any:
    value = jnp.asarray(value) if is_traced(value) else checks.host_array(name, value)
    return value.astype(arrays.device_type(value))


def _train(seed: Seed, model: AnyModel, tables: Tables, options: Options) -> Result:
    # NumPy arrays cannot be indexed by tracers.
    tables, options = jax.tree.map(jnp.asarray, (tables, options))
    if (weight := options.sample_weight) is not None:
        table = tables.train[DATA]
        rows = table.arrays._replace(weight=weight / jax.lax.stop_gradient(weight.max()))
        tables.train[DATA] = dataclasses.replace(table, arrays=rows)
    job_of = jobs.plan(
        seed,
        model,
        options,
        lambda seed, _: splits.split_rows(seed, tables, options.share),
        tables.columns,
        counted=True,
    )
    first = job_of(0)
    trials = tuning.plan(seed, options, first)
    choice = trials and _run_trials(trials, first)
    room = int(first.setup.limits.epochs)

    def member(job: Job) -> Result:
        job = job.with_choice(choice)
        start = loop.start(job.setup, job.params)
        run, history = loop.run_epochs(job.setup, start, _data(job), room)
        history = jnp.where(jnp.arange(room)[:, None] < run.stopping.epochs, history, jnp.nan)
        return job.result(run.stopping, job.setup.l2_of(run.state), history)

    if not model.member_axes:
        return member(first)
    return jax.vmap(lambda number: member(job_of(number)))(jnp.arange(model.member_axes[0]))


def _data(job: Job) -> Data:
    return job.layout.filled(*job.split[:2], fill=lambda rows: (rows.table.arrays, rows.index()))


def _run_trials(trials: tuning.Trials, job: Job) -> Choice:
    def losses(candidate: Choice, held_out: Array) -> Any:
        trial = tuning.without_fold(job, held_out).with_choice(candidate)
        setup, params, data, rows = jax.lax.stop_gradient(
            (trial.setup, trial.params, _data(trial), tuning.scored_rows(job, held_out))
        )
        run, _ = loop.run_epochs(setup, loop.start(setup, params), data, 1, candidate.epochs)
        model = setup.objective.model
        return spread.losses_by_offset(run.stopping.best_params, model, rows, trials.slope)

    on_each_fold = jax.vmap(losses, (None, 0))
    found = jax.lax.map(lambda candidate: on_each_fold(candidate, trials.held_out), trials.runs)
    return tuning.choose(trials, job, found)
