"""What happens between the stretches of one `fit`: progress, callback, checkpoint and Ctrl-C."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jmlp.ensembles import AnyModel
from jmlp.storage.container import PathLike
from jmlp.training import members
from jmlp.training.checkpoint import Checkpoint
from jmlp.training.loop import Status
from jmlp.training.members import Group
from jmlp.training.progress import bar
from jmlp.training.result import Diverged, Interrupted, Result, gather


@dataclasses.dataclass
class Run:
    """The groups that train one model."""

    model: AnyModel
    groups: Sequence[Group]
    # The epochs that the callback has seen, and whether it said stop. Checkpoints keep both.
    notes: dict[str, Any] = dataclasses.field(default_factory=lambda: {"seen": None, "stop": False})

    def finish(
        self, callback: Callable[[Result], Any] | None, progress: bool | None, path: PathLike | None
    ) -> Result:
        """Trains to the end."""
        checkpoint = None if path is None else Checkpoint(path, self.model, self.groups)
        if checkpoint:
            checkpoint.open(self.notes)
        try:
            with bar(progress, self.groups[0].limit, "epochs") as show:

                def between() -> None:
                    if show:
                        show(np.mean([g.epochs_done for g in self.groups]), **self._figures())
                    if checkpoint:
                        checkpoint.save_if_due(self.notes)

                self._train(callback, between)
            if checkpoint:
                checkpoint.save(self.notes)
        except KeyboardInterrupt:
            if checkpoint:
                checkpoint.save(self.notes)
            resume = f"; the same call resumes from {path}" if checkpoint else ""
            message = f"fit was interrupted. The result so far is this exception's .result{resume}."
            raise Interrupted(message, self._result("interrupted")) from None
        self._raise_if_diverged()
        return self._result("callback")

    def _train(self, callback: Callable[[Result], Any] | None, between: Callable[[], None]) -> None:
        notes = self.notes
        if callback is None and not notes["stop"]:
            notes["seen"] = None
            members.run(self.groups, between)
            return
        if notes["seen"] is None:
            notes["seen"] = self._epochs()
        while not notes["stop"]:
            members.run(self.groups, between, until=notes["seen"] + 1)
            if self._epochs() <= notes["seen"]:
                return
            notes["seen"] += 1
            answer = callback(self._result(None))  # type: ignore[misc]
            # Only a boolean stops: a callback that logs may happen to return a count.
            boolean = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool_
            notes["stop"] = bool(boolean and np.all(answer))

    def _marks(self) -> Any:
        return np.concatenate([group.now.marks for group in self.groups])

    def _epochs(self) -> int:
        return int(self._marks()[:, 1].max())

    def _result(self, unfinished: str | None) -> Result:
        results = [result for group in self.groups for result in group.results(unfinished)]
        result = gather(self.model, results)
        return dataclasses.replace(result, params=jax.device_put(result.params))

    def _figures(self) -> dict[str, float]:
        """The latest of each metric, averaged over the members."""
        histories = [history for group in self.groups for history in group.histories()]
        started = [history for history in histories if len(history["loss"])]
        return {n: float(np.mean([h[n][-1] for h in started])) for n in histories[0] if started}

    def _raise_if_diverged(self) -> None:
        marks = self._marks()
        for member in np.flatnonzero(marks[:, 0] == Status.DIVERGED):
            who = f"Member {member}" if self.model.member_axes else "Training"
            raise Diverged(
                f"{who} diverged in epoch {marks[member, 1]} (counted from 0): the loss or the "
                "params are no longer finite. Lower the learning rate, or standardize the data. "
                "The last good result is this exception's .result.",
                self._result("callback"),
            )
