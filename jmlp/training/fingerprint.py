"""What makes a run the same run, so that a checkpoint resumes no other."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jmlp import checks
from jmlp.ensembles import AnyModel
from jmlp.storage import specs
from jmlp.training import loop
from jmlp.training.data import Rows, each_part
from jmlp.training.options import Job
from jmlp.training.step import Batch, batch_loss


def fingerprint(model: AnyModel, jobs: Sequence[Job]) -> dict[str, str]:
    """A digest of each thing that decides the result, under the name that an error gives it."""
    job = jobs[0]
    plan, rates = job.plan, job.rates
    built_in = specs.is_built_in(model)
    names = [each if isinstance(each, str) else None for each in (plan.optimizer, plan.schedule)]
    own_code = not built_in or None in names or plan.loss is not None
    return {
        "key": _digest(job.seed),
        "model": _digest(specs.describe(model) if built_in else jax.tree.leaves(model), len(jobs)),
        "data or validation split": _digest(
            *_data(job.train), *_data(job.held_out), jobs[-1].train.index
        ),
        "set of options": _digest(*rates[1:], names, job.batch_size, job.shuffle, bool(job.given)),
        "set of starting params": _digest(
            *jax.tree.leaves([each.given for each in jobs if "head" in each.given])
        ),
        "loss, optimizer, schedule or layer (or version of JAX or jmlp)": _digest(
            *_computation(job) if own_code else ()
        ),
    }


def _digest(*items: Any) -> str:
    digest = hashlib.sha256()
    for item in items:
        if isinstance(item, np.ndarray | np.generic | jax.Array):
            array = np.atleast_1d(item)
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(b"".join(each_part(_hash_part, array) if array.size else []))
        else:
            digest.update(json.dumps(item, default=float).encode())
    return digest.hexdigest()


def _hash_part(_: slice, part: checks.HostArray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(part).view(np.uint8).data).digest()


def _data(rows: Rows | None) -> list[Any]:
    if rows is None:
        return []
    return [rows.table.x, rows.table.y, rows.table.weight, rows.index]


def _computation(job: Job) -> list[Any]:
    """The program of one step and one validation. Functions have no identity across processes."""
    table = job.train.table
    x = jax.ShapeDtypeStruct((job.batch_size, table.x.shape[1]), checks.float_dtype())
    y = None
    if table.y is not None:
        y = jax.ShapeDtypeStruct((job.batch_size, *table.y.shape[1:]), table.y_type)

    def probe(rates: loop.Rates, seed: Any, given: Any, batch: Batch) -> Any:
        state = loop.start(job.plan, rates, seed, given).state
        state, seen = loop.train_step(job.plan, rates, state, batch)
        if job.held_out is None:
            return state, seen.value
        return (
            state,
            seen.value,
            batch_loss(state.params, rates.model, job.plan.loss, batch, None).value,
        )

    traced = jax.jit(probe).trace(job.rates, job.seed, job.given, Batch(x, y))
    return [traced.lower().as_text()]
