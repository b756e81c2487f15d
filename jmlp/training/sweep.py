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

from jmlp import checks
from jmlp.ensembles import AnyModel
from jmlp.params import check_model
from jmlp.randomness import Seed, Stream, branch, seed_of
from jmlp.training import members, placement, scoring, splits
from jmlp.training.data import Rows, Table, take
from jmlp.training.fit import make_jobs, read_table
from jmlp.training.options import Job, Options
from jmlp.training.progress import bar
from jmlp.training.result import Result, gather

_OPTIONS = [field.name for field in dataclasses.fields(Options)]
_KEYS = dict.fromkeys(["model", *_OPTIONS, "sample_weight", "validation", "params"])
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
    """

    table: list[dict[str, Any]]
    ranking: list[dict[str, Any]]
    best: dict[str, Any] | None


class _Trial(NamedTuple):
    """One row of the table, before it is trained."""

    label: dict[str, Any]
    model: AnyModel
    jobs: list[Job]
    scored: Rows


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
    """Trains every combination in `grid`, and ranks them by held-out loss in the user's units.

    Args:
        grid: Lists of values for `fit`'s options, or for `"model"`.
        folds: For cross-validation; 5 unless `validation` is given, whose rows are then scored.
            Beside folds, `validation` and `patience` draw on each fold's training rows.
        seeds: How many times to repeat each run, or the seeds' numbers. Seed 0 is `fit(key, ...)`.
        score: `score(params, model, x, y)` on the held-out rows, lower being better. A grid that
            mixes heads or losses needs it.
        **options: `fit`'s options for all runs, except `callback` and `checkpoint`.
    """
    seed = np.asarray(seed_of(key))
    settings = _settings(grid, options)
    calls = [{"model": model, **options, **setting} for setting in settings]
    for call in calls:
        check_model(call["model"])
    if score is None:
        _check_comparable(calls)
    numbers = list(seeds if isinstance(seeds, Iterable) else range(checks.whole("seeds", seeds)))
    numbers = [checks.whole("A seed", number, 0) for number in numbers]
    if not numbers:
        raise ValueError("seeds is empty. Give a count, or a list of seeds.")
    if folds is None and any(call.get("validation") is None for call in calls):
        folds = _FOLDS
    data = _Splits(seed, x, y, None if folds is None else checks.whole("folds", folds, 2))

    trials = []
    for setting, call in zip(settings, calls, strict=True):
        chosen = Options(**{name: call[name] for name in _OPTIONS if name in call})
        for (fold, split, scored), number in itertools.product(data.of(call), numbers):
            own = branch(branch(seed, Stream.REPEATS), number) if number else seed
            jobs = make_jobs(own, call["model"], chosen, [split], call.get("params"))
            trials.append(
                _Trial(setting | {"fold": fold, "seed": number}, call["model"], jobs, scored)
            )

    table = [_row(trial, result, score) for trial, result in _train(trials, progress, devices)]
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


def _check_comparable(calls: list[dict[str, Any]]) -> None:
    def measure(call: dict[str, Any]) -> Any:
        head, loss = call["model"].head, call.get("loss")
        unitless = loss is None and scoring.in_user_units(head)
        return head, loss, unitless or call.get("standardize", True)

    if any(measure(call) != measure(calls[0]) for call in calls):
        raise ValueError(
            "This grid mixes heads, losses or their units, whose values cannot be compared. Pass "
            "score=function(params, model, x, y), where lower is better."
        )


class _Splits:
    """The rows of each fold. Settings that read the data alike share them, and their statistics."""

    def __init__(self, seed: Seed, x: Any, y: Any, count: int | None) -> None:
        self.seed, self.x, self.y, self.count = seed, x, y, count
        self.folds: list[Any] = []
        self.known: dict[Any, list[tuple[int | None, splits.Split, Rows]]] = {}

    def of(self, call: dict[str, Any]) -> list[tuple[int | None, splits.Split, Rows]]:
        """For each fold: its number, the rows to train and validate on, and those to score."""
        model, loss, weight = call["model"], call.get("loss"), call.get("sample_weight")
        validation = call.get("validation")
        if validation is None and call.get("patience") is not None:
            validation = _PATIENCE_VALIDATION
        key = model.features, model.head, loss is None, id(weight), id(validation)
        if key not in self.known:
            table = read_table(model, self.x, self.y, weight, loss)
            self.known[key] = list(self._split(model, table, validation))
        return self.known[key]

    def _split(self, model: AnyModel, table: Table, validation: Any) -> Iterator[Any]:
        if self.count is None:
            split = splits.validation_split(self.seed, model, table, validation)
            yield None, split, split[1]
            return
        self.folds = self.folds or splits.folds(self.seed, table, self.count)
        for fold, (train, held_out) in enumerate(self.folds):
            split = splits.validation_split(self.seed, model, table, validation, train)
            yield fold, split, Rows(table, held_out)


def _train(
    trials: list[_Trial], progress: bool | None, devices: Any
) -> Iterator[tuple[_Trial, Result]]:
    """Trains the trials in waves that fit in memory, so that params do not pile up."""
    where = placement.choose(sum(len(trial.jobs) for trial in trials), devices)
    size = max(1, min(members.fitting(t.jobs[0]) // len(t.jobs) for t in trials))
    with bar(progress, len(trials), "runs") as show:
        for first in range(0, len(trials), size):
            wave = trials[first : first + size]
            alike: dict[Any, list[Job]] = collections.defaultdict(list)
            for trial in wave:
                alike[members.signature(trial.jobs[0])] += trial.jobs
            groups = members.make_groups(alike.values(), where)

            def between(first: int = first, count: int = len(wave), groups: Any = groups) -> None:
                if show:
                    show(first + count * np.mean([g.epochs_done / g.limit for g in groups]))

            members.run(groups, between)
            results = {
                id(job): result
                for group in groups
                for job, result in zip(group.jobs, group.results(None), strict=True)
            }
            for trial in wave:
                yield trial, gather(trial.model, [results[id(job)] for job in trial.jobs])


def _row(trial: _Trial, result: Result, score: Callable[..., Any] | None) -> dict[str, Any]:
    reasons = np.ravel(result.stopped).tolist()
    stopped = (
        "diverged" if "diverged" in reasons else collections.Counter(reasons).most_common(1)[0][0]
    )
    value = train_loss = math.nan
    if stopped != "diverged":
        table, index = trial.scored.table, trial.scored.index
        x, y, weight = (
            array if array is None or index is None else take(array, index)
            for array in (table.x, table.y, table.weight)
        )
        if score is None:
            loss = trial.jobs[0].plan.loss
            value = scoring.held_out_loss(result.params, trial.model, x, y, weight, loss)
        else:
            value = float(score(jax.device_put(result.params), trial.model, x, y))
        at_best = np.take_along_axis(
            result.history["loss"], np.expand_dims(result.best_epoch, -1), -1
        )
        train_loss = float(at_best.mean())
    best_epoch = int(np.median(result.best_epoch))
    return trial.label | {
        "score": value,
        "train_loss": train_loss,
        "best_epoch": best_epoch,
        "stopped": stopped,
    }
