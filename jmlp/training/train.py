"""`train`: the whole run as one pure function."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmlp import checks, column_names, host, scaler, weights
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.model import Model
from jmlp.programs import Program
from jmlp.randomness import Seed, member_seed, seed_of
from jmlp.training import arrays, loop, splits, tuning
from jmlp.training.batches import DATA, Data, Dataset, Examples
from jmlp.training.loop import Setup
from jmlp.training.objective import Term
from jmlp.training.options import Options
from jmlp.training.prepare import Shapes, prepare
from jmlp.training.result import Result

_HOST_OPTIONS = "callback", "progress", "checkpoint", "devices"
_NUMBERS = "learning_rate", "l2", "target_loss", "params", "terms", "sample_weight"  # may be traced


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Call:
    """The arguments of `train`, as arrays."""

    model: AnyModel
    numbers: dict[str, Any]
    sets: dict[str, Any]  # the arrays of the data and of each term
    targets: Any  # y, if the head can take it
    validation: Examples | None
    val_has_targets: bool = jax.tree.static()
    settings: tuple[tuple[str, Any], ...] = jax.tree.static()  # the other options


def train(key: Array, model: AnyModel, x: Any, y: Any, **options: Any) -> Result:
    """`fit` as a pure function, for `jax.jit`, `jax.vmap` and `jax.grad`.

    It gives `fit`'s params up to rounding. It checks shapes but not values, and a run that diverges
    ends with that `status` instead of an error. Derivatives hold the scaling fixed.

    Args:
        **options: Those of `fit`, except `callback`, `progress`, `checkpoint` and `devices`. The
            key, the data, `sample_weight`, `params`, `terms`, `learning_rate`, `l2` and
            `target_loss` may be traced.

    Returns:
        A `Result`, whose history has room for all epochs.
    """
    host.refuse_forked()
    for name in options:
        if name in _HOST_OPTIONS:
            raise TypeError(f"{name} needs the host, so train does not take it. Use jmlp.fit.")
        checks.named("option for train", name, dict.fromkeys(Options.__dataclass_fields__))
    chosen = Options(**options).checked(model, x, y)
    names = (chosen.params or {}).get("columns") or column_names.names_of(x)
    call = _read(model, column_names.matched_to(chosen.params, x), y, chosen, names)
    named = isinstance(chosen.optimizer, str) and isinstance(chosen.schedule, str)
    own_code = model.has_own_code or not (named and chosen.only_targets)
    result: Result = Program(_train, own_code=own_code)(seed_of(key), call)
    return dataclasses.replace(result, params=result.params | column_names.entry(names))


def _array(name: str, value: Any) -> Any:
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        value = checks.host_array(name, value)
        return value.astype(arrays.device_type(value))
    value = jnp.asarray(value)
    return value.astype(arrays.device_type(value))


def _read(model: AnyModel, x: Any, y: Any, options: Options, names: Any) -> _Call:
    def examples(x: Any, y: Any, weight: Any, suffix: str) -> tuple[Examples, Any]:
        own_loss = options.loss is not None
        rows, targets = arrays.read_examples(_array, model.member, x, y, weight, own_loss, suffix)
        if weight is not None:
            weight = rows.weight / jax.lax.stop_gradient(rows.weight.max())
        return rows._replace(x=rows.x.astype(checks.float_dtype()), weight=weight), targets

    sets: dict[str, Any] = {}
    targets = validation = val_targets = None
    if x is not None:
        sets[DATA], targets = examples(x, y, options.sample_weight, "")
    if pair := options.validation_pair:
        x_val = column_names.matched("x_val", pair[0], names)
        y_val = column_names.matched_targets(pair[1], y)
        validation, val_targets = examples(x_val, y_val, None, "_val")
    weight = None if options.sample_weight is None else _array("", options.sample_weight)
    terms = {}
    for name, term in (options.terms or {}).items():
        sets[name] = arrays.read_term(_array, name, term, names)
        terms[name] = Term(term.function, *sets[name], weight=term.weight)
    plain = vars(options) | {"terms": terms, "sample_weight": weight, "validation": options.share}
    numbers = {name: plain.pop(name) for name in _NUMBERS}
    return _Call(
        model, numbers, sets, targets, validation, val_targets is not None, tuple(plain.items())
    )


def _train(seed: Seed, call: _Call) -> Result:
    call = jax.tree.map(jnp.asarray, call)  # NumPy arrays cannot be indexed by tracers
    model, options = call.model, Options(**dict(call.settings), **call.numbers)
    if call.validation is not None:
        options = dataclasses.replace(options, validation=call.validation[:2])

    def prepared(number: Any) -> tuple[Setup, Data, Params, Any]:
        own = member_seed(seed, number) if model.member_axes else seed
        params = options.params
        if model.member_axes:
            params = jax.tree.map(lambda leaf: leaf[number], params)
        return _prepare(own, own if options.bagging else seed, call, options, params)

    setup, data, params, _ = prepared(0)
    choice = None
    if tuning.applies(options, setup, data):
        labels = splits.stratifying_labels(model.head, call.targets)
        trials = tuning.plan(seed, options, setup, data, labels)
        choice = _run_trials(trials, *jax.lax.stop_gradient((setup, params)), data)

    def member(number: Any) -> Result:
        setup, data, params, held_out = prepared(number)
        room = int(setup.limits.epochs)
        if choice:
            setup = tuning.with_choice(setup, data, choice.epochs, choice.l2)
        run, history = loop.run_epochs(setup, loop.start(setup, params), data, room)
        status, epochs, best_epoch, _, params = run.stopping
        if choice and tuning.recalibrates(setup):
            x = call.sets[DATA].x[tuning.sample_rows(len(call.sets[DATA].x))]
            params = tuning.recalibrated(params, model.member, x, *choice[2:])
        history = jnp.where(jnp.arange(room)[:, None] < epochs, history, jnp.nan)
        named = dict(zip(setup.history_names, history.T, strict=True))
        return Result(params, named, best_epoch, status, setup.l2_of(run.state), held_out)

    return jax.vmap(member)(jnp.arange(model.member_axes[0])) if model.member_axes else member(0)


def _prepare(
    seed: Seed, split_seed: Seed, call: _Call, options: Options, params: Params | None
) -> tuple[Setup, Data, Params, Any]:
    """One network's setup, rows and starting params, and the rows that it holds out."""
    model, sets = call.model.member, call.sets
    train = {name: jnp.arange(_length(rows), dtype=np.int32) for name, rows in sets.items()}
    validation, held_out = {}, None
    if options.share is not None:
        name = splits.set_to_split({name: len(rows) for name, rows in train.items()})
        count = len(train[name])
        order = splits.random_order(
            split_seed, count, splits.stratifying_labels(model.head, call.targets)
        )
        held_out, kept = map(
            jnp.sort, jnp.split(order, [splits.held_out_count(options.share, count)])
        )
        validation = ({} if name == DATA else train) | {name: held_out}
        train = train | {name: kept}
    val_sets, val_has_targets = sets, call.targets is not None
    if call.validation is not None:
        val_sets, val_has_targets = {DATA: call.validation}, call.val_has_targets
        validation = {DATA: jnp.arange(len(call.validation.x), dtype=np.int32)}
    if params is None:
        scales = options.standardize and DATA in sets
        params = {"scaling": _scaling(model, call, train[DATA], options)} if scales else {}

    setup, data = prepare(
        seed,
        model,
        options,
        params,
        {n: Shapes(len(rows), sets[n], call.targets is not None) for n, rows in train.items()},
        {n: Shapes(len(rows), val_sets[n], val_has_targets) for n, rows in validation.items()},
        counted=True,
    )

    def filled(layouts: dict[str, Dataset], sets: Any, rows: Any) -> dict[str, Dataset]:
        return {
            n: dataclasses.replace(d, arrays=sets[n], index=rows[n]) for n, d in layouts.items()
        }

    data = dataclasses.replace(
        data,
        train=filled(data.train, sets, train),
        validation=filled(data.validation, val_sets, validation),
    )
    return setup, data, params, held_out


def _length(rows: Any) -> int:
    return len(jax.tree.leaves(rows)[0])


def _scaling(model: Model, call: _Call, rows: Array, options: Options) -> Params:
    examples = call.sets[DATA]._replace(y=None if model.head.labels else call.targets)
    x, y, weight = jax.lax.stop_gradient(jax.tree.map(lambda array: array[rows], examples))
    y = None if y is None else scaler.summarize_targets(y, weight)
    x = scaler.summarize_all(x, weights.of_rows(weight))
    return scaler.learn_scaling(model, x, y, only_targets=options.only_targets)


def _run_trials(trials: tuning.Trials, setup: Setup, params: Params, data: Data) -> tuning.Choice:
    whole = data.train[DATA]
    x, _, weight = examples = jax.lax.stop_gradient(whole.arrays)
    data = tuning.without_fold(data, trials.held_out.shape[1])

    def losses(epochs: Array, l2: Array, held_out: Array) -> Array:
        kept = jnp.delete(jnp.arange(len(x), dtype=np.int32), held_out, assume_unique_indices=True)
        own = dataclasses.replace(data.train[DATA], arrays=examples, index=kept)
        rows = dataclasses.replace(data, train={DATA: own})
        trial = tuning.with_choice(setup, rows, epochs, l2)
        run, _ = loop.run_epochs(trial, loop.start(trial, params), rows, 1, epochs)
        scored = tuning.padded_rows(held_out)
        each = tuning.held_out_losses(
            run.stopping.best_params,
            setup.objective.model,
            jax.tree.map(lambda array: array[scored], examples),
            trials.slope,
        )
        return each[:, : len(held_out)]  # type: ignore[no-any-return]

    def on_all_folds(candidate: tuple[Array, Array]) -> Array:
        return jnp.hstack(jax.vmap(losses, (None, None, 0))(*candidate, trials.held_out))

    found = jax.lax.map(on_all_folds, (trials.epochs, jax.lax.stop_gradient(trials.l2)))
    rows = trials.held_out.ravel()
    return tuning.choose(trials, found, jnp.ones(len(rows)) if weight is None else weight[rows])
