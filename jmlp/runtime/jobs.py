"""From a call of `fit` to a job for each of its networks."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from jmlp import checks, column_names, memory, scaling
from jmlp.checks import HostArray
from jmlp.column_names import ColumnNames
from jmlp.data import table, values
from jmlp.data.rows import Rows
from jmlp.data.table import Table
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.model import count, param_shapes
from jmlp.randomness import Seed, member_seed
from jmlp.runtime.placement import Placement
from jmlp.training import splits
from jmlp.training.batches import DATA, Data
from jmlp.training.loop import Setup, TrainState
from jmlp.training.options import Options
from jmlp.training.prepare import prepare
from jmlp.training.tuning import Choice


class Tables(NamedTuple):
    """A call's arrays, checked."""

    train: dict[str, Table]  # the data, and each term
    validation: Table | None
    columns: ColumnNames | None


class Split(NamedTuple):
    """The rows that a network trains and validates on."""

    train: dict[str, Rows]
    validation: dict[str, Rows]
    held_out: HostArray | None  # the row numbers that a validation share took


class Progress(NamedTuple):
    """How far a network has come, on the host."""

    state: TrainState
    history: HostArray  # (epochs, metrics)


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """One network to train."""

    setup: Setup
    layout: Data  # without its arrays
    split: Split
    params: Params  # to start from; without a network among them, it gets a fresh one
    columns: ColumnNames | None
    size: int  # the number of parameters
    choice: Choice | None = None  # of the trial runs, if there were any
    resumed: Progress | None = None

    @property
    def batch_rows(self) -> int:
        return sum(dataset.width for dataset in self.layout.train.values())

    @property
    def footprint(self) -> int:
        """Roughly the bytes that training takes: params, optimizer, gradients and a batch."""
        if self.setup.optimizer == "lm":  # its matrices are float64, and it takes rows in blocks
            return 4 * 8 * self.size * min(self.size, self.batch_rows)
        copies = (
            3 * self.size if self.setup.optimizer == "bfgs" else 30 if self.setup.full_batch else 8
        )
        cells = copies * self.size + 3 * self.batch_rows * sum(self.setup.objective.model.widths)
        return cells * checks.float_dtype().itemsize


def refuse_tracers(function: str, *arguments: Any) -> None:
    """Raises under `jit`, `vmap` or `grad`."""
    # A long list holds rows, and is not worth searching.
    leaves = jax.tree.leaves(arguments, is_leaf=lambda a: isinstance(a, list) and len(a) > 1000)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in (*leaves, jax.device_put(0))):
        raise TypeError(
            f"{function} reads values on the host, so it cannot run under jit, vmap or grad. Use "
            "jmlp.train, which is the same run as a pure function."
        )


def read_tables(model: AnyModel, x: Any, y: Any, options: Options) -> Tables:
    """The data, the terms and any validation pair."""
    columns = (options.params or {}).get("columns") or column_names.names_of(x)
    reading: dict[str, Any] = {"own_loss": options.loss is not None, "columns": columns}
    train, validation = {}, None
    if x is not None:
        x = column_names.matched_to(options.params, x)
        train[DATA] = table.read_examples(model.member, x, y, options.sample_weight, **reading)
    train |= {
        name: table.read_term(name, term, columns) for name, term in (options.terms or {}).items()
    }
    if pair := options.validation_pair:
        y_val = column_names.matched_targets(pair[1], y)
        validation = table.read_examples(
            model.member, pair[0], y_val, None, suffix="_val", **reading
        )
    return Tables(train, validation, columns)


def split_rows(
    seed: Seed,
    model: AnyModel,
    tables: Tables,
    share: float | None,
    *,
    without: Any = (),
    held_out: HostArray | None = None,
) -> Split:
    """The split for a validation `share`, or for the rows `held_out` if a file has fixed those.

    The rows `without` take no part.
    """
    name = splits.set_to_split({name: len(own) for name, own in tables.train.items()})
    train = {each: Rows(own, without if each == name else ()) for each, own in tables.train.items()}
    if share is None:
        pair = {} if tables.validation is None else {DATA: Rows(tables.validation)}
        return Split(train, pair, None)
    rows = train[name]
    if held_out is None:
        labels = splits.stratifying_labels(model.head, rows.table.targets)
        order = splits.random_order(seed, len(rows), rows.take(labels))
        held_out = order[: splits.held_out_count(share, len(rows))]
    kept, held = rows.split(held_out)
    held.counted()
    return Split(train | {name: kept}, ({} if name == DATA else train) | {name: held}, held.numbers)


def member_splits(
    seed: Seed, model: AnyModel, tables: Tables, options: Options, held_out: Any = None
) -> list[Split]:
    """One split for all networks, or with bagging one for each. `held_out` has a row for each."""
    seeds = (
        [member_seed(seed, i) for i in range(model.member_axes[0])] if options.bagging else [seed]
    )
    return [
        split_rows(
            own, model, tables, options.share, held_out=None if held_out is None else held_out[i]
        )
        for i, own in enumerate(seeds)
    ]


def make_jobs(
    seed: Seed,
    model: AnyModel,
    options: Options,
    splits: Sequence[Split],
    columns: ColumnNames | None,
    placement: Placement,
) -> list[Job]:
    """A job for the model, or for each of its members."""
    given = options.params and {k: v for k, v in options.params.items() if k != "columns"}
    size = count(scaling.split(param_shapes(model.member))[0])

    def params_of(member: int, split: Split) -> Params:
        statistics = split.train[DATA].statistics if DATA in split.train else {}
        if given:
            if "y" in statistics and "y" in given.get("scaling", {}):
                values.check_given_scaling(given["scaling"]["y"], statistics["y"])
            return unstack(given, member) if model.member_axes else given
        if not (options.standardize and statistics):
            return {}
        return {"scaling": split.train[DATA].scaling(model.member, options.only_targets)}

    first, params = splits[0], params_of(0, splits[0])
    train, validation = ({n: rows.shapes for n, rows in side.items()} for side in first[:2])
    setup, layout = prepare(
        seed, model.member, options, params, train, validation, counted=placement.vmapped
    )
    job = Job(setup, layout, first, params, columns, size)
    _require_memory(job, math.prod(model.member_axes), placement)
    if not model.member_axes:
        return [job]

    def member(number: int) -> Job:
        split = splits[number % len(splits)]
        params = params_of(number, split)
        objective = dataclasses.replace(setup.objective, compresses=scaling.may_compress(params))
        own = dataclasses.replace(setup, seed=member_seed(seed, number), objective=objective)
        return dataclasses.replace(job, setup=own, split=split, params=params)

    return [member(number) for number in range(model.member_axes[0])]


def _require_memory(job: Job, members: int, placement: Placement) -> None:
    """Raises unless one job fits beside the states of the others."""
    states = 4 * (members - 1) * job.size * checks.float_dtype().itemsize
    networks = f"{members:,} networks of " if members > 1 else ""
    what = f"Training {networks}{job.size:,} parameters on {job.batch_rows:,} rows a step"
    memory.require(job.footprint + states, what, placement.devices)


def stack(trees: Sequence[Any]) -> Any:
    """Pytrees stacked on the host."""
    return jax.tree.map(lambda *leaves: checks.namespace(*leaves).stack(leaves), *trees)


def unstack(tree: Any, index: int) -> Any:
    """One of the pytrees that `stack` joined."""
    return jax.tree.map(lambda leaf: leaf[index], tree)
