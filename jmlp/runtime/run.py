"""What happens between the turns of one `fit`: progress, callback, checkpoint and failures."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.runtime.checkpoint import CallbackState, Checkpoint
from jmlp.runtime.progress import bar
from jmlp.runtime.scheduler import Scheduler, results
from jmlp.training.jobs import Job, unstack
from jmlp.training.result import Diverged, Interrupted, Result, gather
from jmlp.training.stopping import Status

Callback = Callable[[Result], Any]


class Run:
    """The jobs that train one model."""

    def __init__(
        self,
        model: AnyModel,
        jobs: Sequence[Job],
        scheduler: Scheduler,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.model, self.jobs, self.scheduler, self.checkpoint = model, jobs, scheduler, checkpoint
        self.groups = scheduler.groups(jobs)
        self.called = checkpoint.callback if checkpoint else CallbackState()

    def finish(self, callback: Callback | None, progress: bool | None) -> Result:
        """Trains to the end. Whatever stops it before, the exception carries the result so far."""
        self._save()  # a path that cannot be written should fail now, not after an hour
        try:
            with bar(progress, self.groups[0].limit, "epochs") as show:

                def between() -> None:
                    if show:
                        done = np.mean([group.share_done for group in self.groups])
                        show(done * self.groups[0].limit, **self._figures())
                    if self.checkpoint:
                        self.checkpoint.save_if_due(self._save)

                self._train(callback, between)
            self._save()
        except (KeyboardInterrupt, Exception) as error:
            advice = "The result so far is this exception's .result"
            with contextlib.suppress(OSError):
                self._save()
                advice += (
                    f"; the same call resumes from {self.checkpoint.path}"
                    if self.checkpoint
                    else ""
                )
            result = self._result(Status.INTERRUPTED)
            if isinstance(error, KeyboardInterrupt):
                raise Interrupted(f"fit was interrupted. {advice}.", result) from None
            vars(error).setdefault("result", result)
            error.add_note(f"{advice}.")
            raise
        result = self._result(Status.CALLBACK)
        self._raise_if_diverged(result)
        return result

    def _save(self) -> None:
        if self.checkpoint:
            self.checkpoint.save(self.jobs, self.groups, self.called)

    def _train(self, callback: Callback | None, between: Callable[[], None]) -> None:
        if self.called.stop:
            return
        if callback is None:
            self.called = CallbackState()
            self.scheduler.run(self.groups, between)
            return
        seen = self._epochs() if self.called.seen is None else self.called.seen
        self.called = CallbackState(seen)
        while not self.called.stop:
            self.scheduler.run(self.groups, between, until=seen + 1)
            if self._epochs() <= seen:
                return
            seen += 1
            self.called = CallbackState(seen)
            answer = callback(self._result(Status.RUNNING))
            # Only a boolean stops: a callback that logs may happen to return a count.
            boolean = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool_
            self.called = CallbackState(seen, bool(boolean and np.all(answer)))

    def _epochs(self) -> int:
        return max(group.epoch for group in self.groups)

    def _result(self, unfinished: Status) -> Result:
        found = results(self.groups, unfinished)
        result = gather(self.model, [found[job] for job in self.jobs])
        return dataclasses.replace(result, params=jax.device_put(result.params))

    def _figures(self) -> dict[str, float]:
        """The latest of each metric, averaged over the members."""
        histories = [history for group in self.groups for *_, history in group.fetch(lambda _: ())]
        latest = [history[-1] for history in histories if len(history)]
        names = self.jobs[0].setup.history_names
        return dict(zip(names, np.mean(latest, axis=0).tolist(), strict=True)) if latest else {}

    def _raise_if_diverged(self, result: Result) -> None:
        for member in np.flatnonzero(np.asarray(result.status) == Status.DIVERGED).tolist():
            who = f"Member {member}" if self.model.member_axes else "Training"
            epoch = np.isfinite(np.atleast_2d(result.history["loss"])[member]).sum()
            params = unstack(result.params, member) if self.model.member_axes else result.params
            cause = (epoch == 0 and _undefined_term(self.jobs[member], params)) or (
                "the loss or the params are no longer finite. Lower the learning rate, or "
                "standardize the data."
            )
            raise Diverged(
                f"{who} diverged in epoch {epoch} (counted from 0): {cause} The last good result "
                "is this exception's .result.",
                result,
            )


def _undefined_term(job: Job, params: Params) -> str | None:
    """Names a term's row whose residual is not finite even at the starting params."""
    objective = job.setup.objective
    for name in objective.term_weights:
        table = job.split.train[name].table
        residuals = functools.partial(objective.residuals, params, name)
        arrays = tuple(map(jnp.asarray, table.arrays, table.dtypes))
        finite = np.isfinite(jax.lax.map(residuals, arrays, batch_size=256)).all(axis=1)
        if not finite.all():
            return f"terms[{name!r}] is not finite at row {finite.argmin()}. Leave out that point."
    return None
