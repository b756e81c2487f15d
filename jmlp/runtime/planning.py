"""The jobs of a call of `fit` or `sweep`, with the checks that need the host."""

import math
from collections.abc import Callable
from typing import Any

import jax

from jmlp.column_names import ColumnNames
from jmlp.data import statistics, values
from jmlp.ensembles import AnyModel
from jmlp.randomness import Seed
from jmlp.runtime import costs
from jmlp.runtime.placement import Placement
from jmlp.training import jobs
from jmlp.training.batches import DATA
from jmlp.training.jobs import Job
from jmlp.training.options import Options
from jmlp.training.splits import Split


def refuse_tracers(function: str, *arguments: Any) -> None:
    """Raises under `jit`, `vmap` or `grad`."""
    # A long list holds rows, and is not worth searching.
    leaves = jax.tree.leaves(arguments, is_leaf=lambda a: isinstance(a, list) and len(a) > 1000)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in (*leaves, jax.device_put(0))):
        raise TypeError(
            f"{function} reads values on the host, so it cannot run under jit, vmap or grad. Use "
            "jmlp.train, which is the same run as a pure function."
        )


def make_jobs(
    seed: Seed,
    model: AnyModel,
    options: Options,
    split_for: Callable[[Seed, int], Split],
    columns: ColumnNames | None,
    placement: Placement,
) -> list[Job]:
    """A job for the model, or for each of its members. `jobs.plan` describes the arguments."""
    job_of = jobs.plan(seed, model, options, split_for, columns, counted=placement.vmapped)
    first, count = job_of(0), math.prod(model.member_axes)
    costs.require_memory(first, count, placement.devices)
    planned = [first, *map(job_of, range(1, count))]
    for job in planned if options.bagging else [first]:
        for rows in job.split.validation.values():
            statistics.require_weight(rows)
    # The statistics check that the float type resolves the rows, so even unscaled runs need them.
    targets = first.split.train[DATA].statistics.get("y") if DATA in first.split.train else None
    if targets is not None and "y" in (given := (options.params or {}).get("scaling", {})):
        values.check_given_scaling(given["y"], targets)
    return planned
