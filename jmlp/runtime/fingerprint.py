"""What makes a run the same run, so that a checkpoint resumes no other."""

import hashlib
import json
from typing import Any

import jax
import numpy as np

from jmlp import checks, programs
from jmlp.data.parts import each_part
from jmlp.ensembles import AnyModel
from jmlp.model import param_shapes
from jmlp.randomness import Seed
from jmlp.storage import specs
from jmlp.training import loop
from jmlp.training.arrays import Tables
from jmlp.training.batches import Batch
from jmlp.training.jobs import Job
from jmlp.training.loop import Setup
from jmlp.training.options import Options

# Under these names, an error says what differs.
KEY, MODEL, ROWS = "key", "model", "data or validation split"
OPTIONS, PARAMS = "set of options", "set of starting params"
CODE = "loss, optimizer, schedule or layer (or version of JAX or jmlp)"

_PLAIN_OPTIONS = (
    *("epochs", "batch_size", "learning_rate", "l2", "standardize", "shuffle", "patience"),
    *("target_loss", "freeze"),
)


def fingerprint(
    seed: Seed, model: AnyModel, tables: Tables, options: Options, job: Job
) -> dict[str, str]:
    """A digest of each part of the call. Options count as given, so defaults are free to change."""
    arrays = [
        {n: t.arrays for n, t in tables.train.items()},
        tables.validation and tables.validation.arrays,
    ]
    weights = sorted((name, term.weight) for name, term in options.all_terms.items())
    plain = [getattr(options, name) for name in _PLAIN_OPTIONS]
    return {
        KEY: digest(seed),
        MODEL: model_digest(model),
        ROWS: digest(*jax.tree.leaves(arrays), options.share, options.bagging),
        OPTIONS: digest(*plain, optimizer_names(options), weights),
        PARAMS: digest(*jax.tree.leaves(options.params)),
        CODE: _code_digest(job) if job.setup.has_own_code else digest(),
    }


def model_digest(model: AnyModel) -> str:
    """Of the description, or of the rates alone where it holds a user's code."""
    described = specs.describe(model) if specs.is_built_in(model) else jax.tree.leaves(model)
    return digest(described, model.member_axes[0] if model.member_axes else 1)


def optimizer_names(options: Options) -> list[str | None]:
    """The optimizer's name and the schedule's; None for one of the user's."""
    return [
        each if isinstance(each, str) else None for each in (options.optimizer, options.schedule)
    ]


def digest(*items: Any) -> str:
    """The SHA-256 of arrays and JSON values."""
    found = hashlib.sha256()
    for item in items:
        if isinstance(item, np.ndarray | np.generic | jax.Array):
            array = np.atleast_1d(item)
            found.update(f"{array.dtype}{array.shape}".encode())
            found.update(b"".join(each_part(_hash_part, array) if array.size else []))
        else:
            found.update(json.dumps(item, default=float).encode())
    return found.hexdigest()


def _hash_part(_: slice, part: checks.HostArray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(part).view(np.uint8).data).digest()


def _code_digest(job: Job) -> str:
    """Of one step and one validation, since functions have no identity across processes."""

    def probe(setup: Setup, params: Any, train: Any, validation: Any) -> Any:
        measured = [setup.objective.measure(params, n, b, None) for n, b in validation.items()]
        return setup.update(loop.start(setup, params).state, train), measured

    train, validation = (
        {name: Batch(rows[name].table.batch_shapes(layout[name].width)) for name in rows}
        for rows, layout in [
            (job.split.train, job.layout.train),
            (job.split.validation, job.layout.validation),
        ]
    )
    params = param_shapes(job.setup.objective.model) | job.params
    return programs.digest(programs.trace(probe, job.setup, params, train, validation)[0])
