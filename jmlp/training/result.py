"""What a run returns, and what `fit` raises."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jmlp.checks import HostArray
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.training.stopping import Status

_REASONS = np.array([status.name.lower() if status else None for status in Status], object)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Result:
    """The outcome of `fit` or `train`: a pytree. An ensemble's fields have a leading member axis.

    Attributes:
        params: Those of `best_epoch`, with their scaling.
        history: An array over the epochs for `"loss"`, `"accuracy"`, each term and each logged
            part, as they apply, and for their `"val_"` forms. The head's loss is on the scaled
            targets, and `l2` is left out. Epochs that a network did not run hold NaN.
        best_epoch: The epoch of the least validation loss, or else the last; from 0.
        status: `stopped` as an integer, which can pass through JAX's transformations.
        l2: The penalty that was used, whether it was given or chosen.
        validation_rows: The numbers of the rows that a `validation` share held out, else None.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> x, key = np.linspace(0, 1, 30)[:, None], jax.random.key(0)
        >>> model = jmlp.mlp(1, [], jmlp.heads.Mean())
        >>> jmlp.fit(key, model, x, 3 * x + 1, epochs=500)
        Result(best_epoch=499, stopped='epochs', history=<loss for 500 epochs>, params=...)
    """

    params: Params
    history: dict[str, Any]
    best_epoch: Any
    status: Any
    l2: Any
    validation_rows: Any = None

    @property
    def stopped(self) -> Any:
        """Why the run ended; None while it goes on, as in a callback.

        It is `"epochs"`, `"converged"`, `"patience"`, `"target_loss"` or `"callback"`, and in the
        result that an exception carries, `"diverged"` or `"interrupted"`.
        """
        return _REASONS[np.asarray(self.status)]

    def __repr__(self) -> str:
        if not isinstance(self.status, int | np.ndarray | np.generic):
            return f"Result(history=<{', '.join(self.history)}>, params=...)"
        epochs = self.history["loss"].shape[-1]
        return (
            f"Result(best_epoch={self.best_epoch!r}, stopped={self.stopped!r}, "
            f"history=<{', '.join(self.history)} for {epochs} epochs>, params=...)"
        )


class _CarriesResult(BaseException):
    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


class Diverged(_CarriesResult, FloatingPointError):
    """The training loss or the params stopped being finite.

    Attributes:
        result: The last `Result` whose loss and params were finite.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> x, key = np.linspace(0, 1, 30)[:, None], jax.random.key(0)
        >>> model = jmlp.mlp(1, [], jmlp.heads.Mean())
        >>> try:
        ...     jmlp.fit(key, model, x, x, optimizer="sgd", learning_rate=1e3, epochs=500)
        ... except jmlp.Diverged as error:
        ...     print(error.result.stopped)
        diverged
    """


class Interrupted(_CarriesResult, KeyboardInterrupt):
    """Ctrl-C stopped `fit`.

    Attributes:
        result: The `Result` of the epochs that had finished; None during trial runs.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> x, key = np.linspace(0, 1, 30)[:, None], jax.random.key(0)
        >>> model = jmlp.mlp(1, [], jmlp.heads.Mean())
        >>> def press_ctrl_c(result):
        ...     raise KeyboardInterrupt
        >>> try:
        ...     jmlp.fit(key, model, x, x, epochs=500, callback=press_ctrl_c)
        ... except jmlp.Interrupted as error:
        ...     print(len(error.result.history["loss"]))
        1
    """


def gather(model: AnyModel, members: Sequence[Result]) -> Result:
    """A model's result from those of its networks, on the host."""
    if not model.member_axes:
        return members[0]
    epochs = max(len(member.history["loss"]) for member in members)

    def padded(values: HostArray) -> HostArray:
        return np.concatenate([values, np.full(epochs - len(values), np.nan, values.dtype)])

    return Result(
        jax.tree.map(lambda *leaves: np.stack(leaves), *(member.params for member in members)),
        {name: np.stack([padded(m.history[name]) for m in members]) for name in members[0].history},
        np.array([member.best_epoch for member in members]),
        np.array([member.status for member in members]),
        np.array([member.l2 for member in members]),
        None if members[0].validation_rows is None else [m.validation_rows for m in members],
    )


def best_member(result: Result) -> Result:
    """Picks an ensemble's member of least validation loss, or else of least training loss.

    Args:
        result: The result of fitting an ensemble.

    Returns:
        A `Result` for the single model. It is never that of a member that diverged.

    Raises:
        ValueError: The result is not an ensemble's, or every member diverged.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> x, key = np.linspace(0, 1, 30)[:, None], jax.random.key(0)
        >>> model = jmlp.mlp(1, [], jmlp.heads.Mean())
        >>> result = jmlp.fit(key, jmlp.ensemble(model, 3), x, x, epochs=500)
        >>> jmlp.predict(jmlp.best_member(result).params, model, x).shape
        (30,)
    """
    if np.ndim(result.best_epoch) != 1:
        raise ValueError("best_member needs the result of fitting a jmlp.ensemble(model, n).")
    history = {name: np.asarray(values) for name, values in result.history.items()}
    best_epoch, status = np.asarray(result.best_epoch), np.asarray(result.status)
    sound = np.flatnonzero((status != Status.DIVERGED) & (best_epoch >= 0))
    if not len(sound):
        raise ValueError("No member has a result: each diverged or finished no epoch.")
    losses = history.get("val_loss", history["loss"])[sound, best_epoch[sound]]
    best = sound[np.argsort(losses, kind="stable")[0]]
    ran = np.isfinite(history["loss"][best])
    return Result(
        jax.device_put(jax.tree.map(lambda leaf: np.array(np.asarray(leaf)[best]), result.params)),
        {name: values[best, ran] for name, values in history.items()},
        int(best_epoch[best]),
        int(status[best]),
        float(result.l2[best]),
        None if result.validation_rows is None else result.validation_rows[best],
    )
