"""`sweep`: a grid of settings, over seeds and folds, through the scheduler of `fit`."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jmlp import checks, host
from jmlp.data.tables import checked_tables
from jmlp.ensembles import AnyModel
from jmlp.randomness import Seed, Stream, branch, seed_of
from jmlp.runtime import placement, planning, scoring, trials
from jmlp.runtime.progress import bar
from jmlp.runtime.scheduler import Scheduler, results
from jmlp.training import splits
from jmlp.training.batches import DATA
from jmlp.training.jobs import Job
from jmlp.training.options import Options
from jmlp.training.result import Result, gather
from jmlp.training.rows import Rows
from jmlp.training.splits import Split

_KEYS = dict.fromkeys(
    name for name in ("model", *Options.__dataclass_fields__) if name != "bagging"
)
_FOLDS = 5
_PATIENCE_VALIDATION = 0.1


@dataclasses.dataclass(frozen=True)
class Study:
    """The outcome of `sweep`.

    Attributes:
        table: A dict for each run: its setting, `"fold"`, `"seed"`, `"score"`, `"train_loss"`,
            `"best_epoch"` and `"stopped"`. A run that diverged has the score NaN.
        ranking: A dict for each setting, best first, with the mean `"score"` of its runs and their
            deviation `"score_std"`.
        best: The best setting's options; None if each had a run that diverged.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> x, key = np.linspace(0, 1, 30)[:, None], jax.random.key(0)
        >>> model = jmlp.mlp(1, [], jmlp.heads.Mean())
        >>> study = jmlp.sweep(key, model, x, 3 * x, {"l2": [0.0, 10.0]}, folds=2, epochs=500)
        >>> [(row["l2"], row["fold"]) for row in study.table]
        [(0.0, 0), (0.0, 1), (10.0, 0), (10.0, 1)]
    """

    table: list[dict[str, Any]]
    ranking: list[dict[str, Any]]
    best: dict[str, Any] | None


class _Fold(NamedTuple):
    """The rows to train and validate on, and those of each set that are scored."""

    number: int | None
    split: Split
    scored: dict[str, Rows]
    columns: Any

    def split_for(self, seed: Seed, member: int) -> Split:
        return self.split


class _Run(NamedTuple):
    """One row of the table, before it is trained."""

    label: dict[str, Any]
    model: AnyModel
    jobs: list[Job]
    scored: dict[str, Rows]


def sweep(
    key: Array,
    model: AnyModel,
    x: Any,
    y: Any,
    grid: Mapping[str, Iterable[Any]],
    *,
    folds: int | None = None,
    seeds: int | Sequence[int] = 1,
    score: Callable[..., Any] | None = None,
    progress: bool | None = None,
    devices: Sequence[jax.Device] | None = None,
    **options: Any,
) -> Study:
    """Trains every combination in `grid`, and ranks them by held-out loss in your units.

    Args:
        key: Decides the folds, and each run as it does in `fit`.
        model: A model or an ensemble, unless the grid lists them.
        x: The inputs, as for `fit`.
        y: The targets.
        grid: Lists of values for `fit`'s options, or for `"model"`.
        folds: For cross-validation; 5 unless `validation` is given, whose rows are then scored.
            Beside folds, `validation` and `patience` draw on each fold's training rows.
        seeds: How many times to repeat each run, or the seeds' numbers. Seed 0 is `fit(key, ...)`.
        score: `score(params, model, x, y)` on the held-out rows, lower being better. A grid that
            mixes heads or losses needs it.
        progress: Shows a bar. By default only on long sweeps in a terminal or notebook.
        devices: Splits the runs over these JAX devices.
        **options: `fit`'s options for all runs, except `bagging`, `callback` and `checkpoint`.

    Returns:
        A `Study`. A run that diverges is recorded there, and does not end the sweep.

    Raises:
        ValueError: The grid names an unknown option, or its losses cannot be compared.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> x, key = np.linspace(0, 1, 30)[:, None], jax.random.key(0)
        >>> model = jmlp.mlp(1, [], jmlp.heads.Mean())
        >>> study = jmlp.sweep(key, model, x, 3 * x, {"l2": [0.0, 10.0]}, folds=2, epochs=500)
        >>> study.best
        {'l2': 0.0}
    """
    host.refuse_forked()
    planning.refuse_tracers("sweep", key, model, x, y, *options.values())
    seed, settings = np.asarray(seed_of(key)), _settings(grid, options)
    calls = [_checked({"model": model, **options, **setting}, x, y) for setting in settings]
    if score is None:
        _check_comparable(calls, x is not None)
    numbers = list(seeds if isinstance(seeds, Iterable) else range(checks.whole("seeds", seeds)))
    numbers = [checks.whole("A seed", number, 0) for number in numbers]
    if not numbers:
        raise ValueError("seeds is empty. Give a count, or a list of seeds.")
    if folds is None and any((options | each).get("validation") is None for each in settings):
        folds = _FOLDS
    data = _Folds(seed, x, y, None if folds is None else checks.whole("folds", folds, 2))
    scheduler = Scheduler(placement.choose(len(calls) * len(numbers) * (folds or 1), devices))

    runs = []
    for setting, (model, chosen) in zip(settings, calls, strict=True):
        for fold, number in itertools.product(data.of(model, chosen), numbers):
            own = branch(branch(seed, Stream.REPEATS), number) if number else seed
            members = planning.make_jobs(
                own, model, chosen, fold.split_for, fold.columns, scheduler.placement
            )
            label = setting | {"fold": fold.number, "seed": number}
            runs.append(
                _Run(label, model, trials.tuned(own, chosen, members, scheduler), fold.scored)
            )

    table = [_row(run, result, score) for run, result in _train(runs, scheduler, progress)]
    scores = np.reshape([row["score"] for row in table], (len(settings), -1))
    order = np.argsort(scores.mean(axis=1), kind="stable")  # NaN comes last
    ranking = [
        settings[i] | {"score": float(scores[i].mean()), "score_std": float(scores[i].std())}
        for i in order
    ]
    return Study(table, ranking, None if math.isnan(ranking[0]["score"]) else settings[order[0]])


def _settings(grid: Any, options: dict[str, Any]) -> list[dict[str, Any]]:
    if not isinstance(grid, Mapping):
        raise TypeError(f"grid must be a dict such as {{'l2': [0, 1e-4]}}, got {grid!r}.")
    for name in [*grid, *options]:
        checks.named("option for sweep", name, _KEYS)
    lists = []
    for name, values in grid.items():
        if name in options:
            raise ValueError(f"{name} is both in the grid and fixed. Give it once.")
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(f"grid[{name!r}] must be a list of values, got {values!r}.")
        lists.append(list(values))
        if not lists[-1]:
            raise ValueError(f"grid[{name!r}] has no values.")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*lists)]


def _checked(call: dict[str, Any], x: Any, y: Any) -> tuple[AnyModel, Options]:
    model = call.pop("model")
    if call.get("validation") is None and call.get("patience") is not None:
        call["validation"] = _PATIENCE_VALIDATION
    return model, Options(**call).checked(model, x, y)


def _check_comparable(calls: list[tuple[AnyModel, Options]], has_data: bool) -> None:
    def measure(model: AnyModel, options: Options) -> Any:
        given = options.validation_rows
        weights: Any = options.sample_weight, given and given.weight
        per_target = any(np.shape(weight)[1:] not in ((), (1,)) for weight in weights)
        unitless = options.loss is None and scoring.in_user_units(model.head) and not per_target
        terms = {name: (term.function, term.weight) for name, term in options.all_terms.items()}
        return model.head, options.loss, unitless or options.standardize, not has_data and terms

    if any(measure(*call) != measure(*calls[0]) for call in calls):
        raise ValueError(
            "This grid mixes heads, losses or their units, whose values cannot be compared. Pass "
            "score=function(params, model, x, y), where lower is better."
        )


class _Folds:
    """The rows of each fold. Settings that read the data alike share them, and their statistics."""

    def __init__(self, seed: Seed, x: Any, y: Any, count: int | None) -> None:
        self.seed, self.x, self.y, self.count = seed, x, y, count
        self.known: dict[Any, list[_Fold]] = {}
        self.order: Any = None  # one for all settings, so that they are scored on the same rows

    def of(self, model: AnyModel, options: Options) -> list[_Fold]:
        """The folds for one setting."""
        arrays = [options.sample_weight, options.validation, *options.all_terms.values()]
        columns = (options.params or {}).get("columns")
        key = model.features, model.head, options.loss is None, columns, *map(id, arrays)
        if key not in self.known:
            self.known[key] = list(self._split(model, options))
        return self.known[key]

    def _split(self, model: AnyModel, options: Options) -> Iterator[_Fold]:
        tables = checked_tables(model.member, self.x, self.y, options)
        if self.count is None:
            split = splits.split_rows(self.seed, tables, options.share)
            yield _Fold(None, split, split.validation, tables.columns)
            return
        name = splits.set_to_split(tables)
        table = tables.train[name]
        if self.count > len(table):
            raise ValueError(f"folds={self.count} is more than the {len(table)} rows.")
        if self.order is None or len(self.order) != len(table):
            self.order = splits.random_order(self.seed, Rows(table))
        for number, rows in enumerate(map(np.sort, np.array_split(self.order, self.count))):
            split = splits.split_rows(self.seed, tables, options.share, without=rows)
            scored = {name: Rows(table, rows, complement=False)}
            yield _Fold(
                number, split, ({} if name == DATA else split.train) | scored, tables.columns
            )


def _train(
    runs: list[_Run], scheduler: Scheduler, progress: bool | None
) -> Iterator[tuple[_Run, Result]]:
    """Trains the runs in waves that fit in memory, so that params do not pile up."""
    size = max(1, min(scheduler.room_for(run.jobs[0]) // len(run.jobs) for run in runs))
    with bar(progress, len(runs), "runs") as show:
        for first in range(0, len(runs), size):
            wave = runs[first : first + size]
            groups = scheduler.groups([job for run in wave for job in run.jobs])

            def between(first: int = first, count: int = len(wave), groups: Any = groups) -> None:
                if show:
                    show(first + count * np.mean([group.share_done for group in groups]))

            scheduler.run(groups, between)
            found = results(groups)
            for run in wave:
                yield run, gather(run.model, [found[job] for job in run.jobs])


def _score(run: _Run, params: Any, score: Callable[..., Any] | None) -> float:
    if score is not None:
        rows = run.scored.get(DATA)
        x, y = (None, None) if rows is None else rows.take(rows.table.arrays[:2])
        return float(score(jax.device_put(params), run.model, x, y))
    objective = run.jobs[0].setup.objective
    losses = {
        name: scoring.held_out_loss(params, run.model, objective, name, rows)
        for name, rows in run.scored.items()
    }
    return float(objective.total(losses))


def _row(run: _Run, result: Result, score: Callable[..., Any] | None) -> dict[str, Any]:
    reasons = np.ravel(result.stopped).tolist()
    stopped = (
        "diverged" if "diverged" in reasons else collections.Counter(reasons).most_common(1)[0][0]
    )
    value = train_loss = math.nan
    if stopped != "diverged":
        value = _score(run, result.params, score)
        at_best = np.take_along_axis(
            result.history["loss"], np.expand_dims(result.best_epoch, -1), -1
        )
        train_loss = float(at_best.mean())
    best_epoch = int(np.median(result.best_epoch))
    return run.label | {
        "score": value,
        "train_loss": train_loss,
        "best_epoch": best_epoch,
        "stopped": stopped,
    }
