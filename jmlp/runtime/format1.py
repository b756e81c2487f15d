"""Reads the checkpoints of format 1, whose rules for splits and digests are frozen here."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jmlp import checks
from jmlp.checks import HostArray
from jmlp.ensembles import AnyModel
from jmlp.model import param_shapes
from jmlp.params import named_leaves
from jmlp.randomness import Seed, Stream, generator, member_seed
from jmlp.runtime import fingerprint
from jmlp.runtime.checkpoint import Saved
from jmlp.runtime.fingerprint import digest
from jmlp.storage import specs
from jmlp.training import splits
from jmlp.training.arrays import Tables
from jmlp.training.batches import DATA
from jmlp.training.jobs import Job
from jmlp.training.options import Options, default_batch_size

_METRICS = ("loss", "accuracy", "val_loss", "val_accuracy")
_B2 = 0.95


def held_out_rows(seed: Seed, model: AnyModel, tables: Tables, options: Options) -> Any:
    """The validation rows of each split, which the file does not hold; None without a share."""
    if options.share is None or DATA not in tables.train:
        return None
    table = tables.train[DATA]
    labels = splits.stratifying_labels(table)
    seeds = (
        [member_seed(seed, i) for i in range(model.member_axes[0])] if options.bagging else [seed]
    )
    return [_held_out(own, len(table), labels, options.share) for own in seeds]


def _held_out(seed: Seed, count: int, labels: Any, share: float) -> HostArray:
    rows = np.arange(count, dtype=np.int32)
    generator(seed, Stream.SPLIT).shuffle(rows)
    strata = (
        [rows] if labels is None else [rows[labels[rows] == each] for each in np.unique(labels)]
    )
    sizes = np.array([len(stratum) for stratum in strata])
    spare = np.cumsum(np.where(sizes > 1, sizes, 0))
    quotas = np.minimum(np.diff(np.ceil(share * spare - 1e-9), prepend=0), sizes - 1).astype(int)
    return np.concatenate([stratum[:quota] for stratum, quota in zip(strata, quotas, strict=True)])


def identity(
    model: AnyModel, options: Options, jobs: Sequence[Job], saved: Saved
) -> dict[str, str]:
    """The digests that format 1 gave this call."""
    job, dtype = jobs[0], checks.float_dtype().type
    setup, count = job.setup, len(job.split.train.get(DATA, ()))

    def index(rows: Any) -> HostArray | None:
        return None if options.share is None else rows.index()

    sides = [side[DATA] for side in (job.split.train, job.split.validation) if DATA in side]
    rows = [item for own in sides for item in (*own.table.arrays, index(own))]
    size = count if setup.full_batch else default_batch_size(max(count, 1))
    size = min(count, options.batch_size or size)
    names = fingerprint.optimizer_names(options)
    target = dtype(-np.inf if options.target_loss is None else options.target_loss)
    rate, steps, *_ = setup.hyperparameters
    numbers = rate, setup.objective.l2, steps, setup.limits.epochs, setup.limits.patience, target
    new_features = [*options.all_terms, *options.freeze]
    given = [each.params for each in jobs if "head" in each.params]
    found = {
        fingerprint.KEY: digest(setup.seed),
        fingerprint.MODEL: fingerprint.model_digest(model),
        fingerprint.OPTIONS: digest(
            *numbers, names, size, options.shuffle and count > size, bool(job.params), *new_features
        ),
        fingerprint.PARAMS: digest(*jax.tree.leaves(given)),
        fingerprint.ROWS: digest(*rows, index(jobs[-1].split.train[DATA])) if count else "",
    }
    # The digest of a user's code was that of the old loop's program, so only its presence is known.
    own_code = not specs.is_built_in(model) or None in names or options.loss is not None
    agrees = own_code == (saved.identity.get(fingerprint.CODE) != digest())
    return found | ({} if agrees else {fingerprint.CODE: ""})


def upgraded(saved: Saved, jobs: Sequence[Job]) -> Saved:
    """The tensors under today's names."""
    old, setup = saved.tensors, jobs[0].setup
    new = {name.replace("result.", "stopping.best_params.", 1): old[name] for name in old}
    for column, name in enumerate(("status", "epochs", "best_epoch")):
        new[f"stopping.{name}"] = old["marks"][:, column]
    new["stopping.best_loss"] = np.nan_to_num(old["best_loss"])
    for column, name in enumerate(_METRICS):
        new[f"history.{name}"] = old["history"][..., column]
    for column, name in enumerate((DATA, "accuracy")):
        new[f"totals.{name}"] = old["totals"][:, 0, [column, 2]]
        new[f"val_totals.{name}"] = 0 * new[f"totals.{name}"]  # the validation is made again
    if "head" not in jobs[0].params:
        for name in [name for name in new if name.endswith("scaling.x.shift")]:
            new[name.removesuffix("shift") + "limit"] = np.zeros_like(new[name])
    # Named optimizers now keep each moment of a small network as one vector.
    learned = list(named_leaves(param_shapes(setup.objective.model)))
    for moment in [
        name.removesuffix(f".{learned[0]}") for name in old if name.endswith(learned[0])
    ]:
        leaves = [old[f"{moment}.{name}"] for name in learned if f"{moment}.{name}" in old]
        new[moment] = np.hstack([leaf.reshape(len(leaf), -1) for leaf in leaves])
    if setup.optimizer in ("adam", "adamw", "nadam"):
        # Adam's mean square is stored before its bias correction, which depends on b2.
        steps = np.maximum(old["state.opt_state.0.count"], 1)
        factor = (1 - setup.hyperparameters.b2**steps) / (1 - _B2**steps)
        new |= {n: (new[n].T * factor).T for n in new if n.startswith("state.opt_state.0.nu")}
    return saved._replace(tensors=new)
