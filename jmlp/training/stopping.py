"""The end of an epoch: keeping the best params, and deciding whether to go on."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jmlp import checks
from jmlp.description import Params, Scalar


class Status(enum.IntEnum):
    """Whether a network still trains, or why not. Files hold these numbers."""

    RUNNING = 0
    EPOCHS = 1
    PATIENCE = 2
    TARGET_LOSS = 3
    DIVERGED = 4
    CALLBACK = 5
    INTERRUPTED = 6
    CONVERGED = 7


class Limits(NamedTuple):
    """When to stop."""

    epochs: Scalar
    patience: Scalar
    target_loss: Scalar


class Stopping(NamedTuple):
    """The state of early stopping. Without validation, the last finite epoch is the best."""

    status: Array
    epochs: Array  # finished so far
    best_epoch: Array
    best_loss: Array
    best_params: Params


def start(params: Params) -> Stopping:
    """The state before the first epoch."""
    status, epochs, best_epoch = (jnp.full((), n, jnp.int32) for n in (Status.RUNNING, 0, -1))
    return Stopping(status, epochs, best_epoch, jnp.full((), _no_loss(), float), params)


def update(
    stopping: Stopping,
    limits: Limits,
    params: Params,
    loss: Array,
    val_loss: Array | None,
    converged: Scalar,
) -> Stopping:
    """The state after an epoch that ended on `params`. A run that has stopped stays as it is."""
    status, epoch, best_epoch, best_loss, _ = stopping
    # One vector and a `cond`, since each operation on each leaf would be a kernel to compile.
    finite = jnp.isfinite(loss + jnp.sum(0 * ravel_pytree(params)[0]))
    counts = is_best = finite & (status == Status.RUNNING)
    if val_loss is not None:
        is_best &= (val_loss < best_loss) | (best_loss >= _no_loss())
        best_loss = jnp.where(is_best & jnp.isfinite(val_loss), val_loss, best_loss)
    best_epoch = jnp.where(is_best, epoch, best_epoch)
    for reached, reason in [
        (~finite, Status.DIVERGED),
        (loss <= limits.target_loss, Status.TARGET_LOSS),
        (converged, Status.CONVERGED),
        (epoch - best_epoch >= limits.patience, Status.PATIENCE),
        (epoch + 1 >= limits.epochs, Status.EPOCHS),
    ]:
        status = jnp.where(reached & (status == Status.RUNNING), int(reason), status)
    best_params = jax.lax.cond(is_best, lambda: params, lambda: stopping.best_params)
    return Stopping(status, epoch + counts, best_epoch, best_loss, best_params)


def _no_loss() -> float:
    """Not infinity, which `jax_debug_infs` would report."""
    return float(np.finfo(checks.float_dtype()).max)
