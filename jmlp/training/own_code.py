"""Traces a user's loss and terms before a run, to learn what they log and to catch their faults."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.core
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from jmlp import programs
from jmlp.description import Params
from jmlp.randomness import key_of
from jmlp.training.batches import DATA, Batch, Examples
from jmlp.training.objective import Objective, check_names, split_loss

_SEED = np.zeros(2, np.uint32)


def logged_parts(objective: Objective, params: Params, rows: Examples, keyed: bool) -> list[str]:
    """The names that the user's loss logs on a batch of these shapes, with a key or without."""
    names: list[str] = []

    def value(params: Params, x: Any, y: Any, seed: Any) -> Any:
        assert objective.loss is not None
        key = key_of(seed) if keyed else None
        value, parts = split_loss(objective.loss(params, objective.model, x, y, key=key))
        names[:] = parts
        return value

    def trace(y: Any) -> Any:
        return programs.trace(value, params, rows.x, y, _SEED)[0].jaxpr

    _refuse_broadcast_targets(trace, rows.y)
    check_names("A part of the loss", names)
    if shared := set(names) & set(objective.term_weights):
        raise ValueError(f"The loss and a term both log {shared.pop()!r}. Rename one of them.")
    return names


def _refuse_broadcast_targets(trace: Callable[[Any], Any], y: Any) -> None:
    """Raises if the loss pairs each row with every other row's target."""
    jaxpr, (leaves, structure) = trace(y), jax.tree.flatten(y)
    for index, leaf in enumerate(leaves):
        shape = leaf.shape
        if not shape or shape[0] == 1 or shape[1:] not in ((), (1,)):
            continue
        if not (pairings := _pairings(jaxpr, shape[0])):
            return
        # Either form of y can be the right one, so it is never reshaped. But a loss that is meant
        # to compare all pairs of rows does so for both.
        other = jax.ShapeDtypeStruct((shape[0], 1) if len(shape) == 1 else shape[:1], leaf.dtype)
        with contextlib.suppress(Exception):  # users' code may refuse a shape in any way
            changed = jax.tree.unflatten(structure, [*leaves[:index], other, *leaves[index + 1 :]])
            pairings = _pairings(trace(changed), shape[0])
        if not pairings:
            raise ValueError(
                f"Your loss broadcasts y, of shape {shape}, against an array of shape "
                f"{other.shape}, and so compares each row with every target. Reshape one of them: "
                "for one target, predict gives (rows,) and forward gives (rows, 1)."
            )


def _pairings(jaxpr: Any, rows: int) -> int:
    """How often a column of `rows` numbers is crossed with a row of them."""
    own = sum(
        {(rows, 1), (1, rows)} <= {getattr(operand.aval, "shape", 0) for operand in equation.invars}
        for equation in jaxpr.eqns
    )
    return own + sum(_pairings(inner, rows) for inner in jax.extend.core.subjaxprs(jaxpr))


def depends_on_key(objective: Objective, params: Params, rows: Examples) -> bool:
    """Whether the user's loss changes with its key. Merely passing the key on does not count."""

    def value(seed: Any, params: Params, rows: Examples) -> Any:
        return objective.measure(params, DATA, Batch(rows), key_of(seed))[DATA]

    jaxpr = programs.trace(value, _SEED, params, rows)[0].jaxpr
    return dce_jaxpr(jaxpr, [True])[1][-len(jax.tree.leaves((_SEED, params, rows)))]


def check_term(objective: Objective, params: Params, name: str, arrays: tuple[Any, ...]) -> None:
    """Calls a term on one row's shapes, so that an error in it is given with its name."""
    row = tuple(jax.ShapeDtypeStruct(array.shape[1:], array.dtype) for array in arrays)
    try:
        _, residuals = programs.trace(lambda p, row: objective.residuals(p, name, row), params, row)
    except Exception as error:
        shapes = ", ".join(f"{each.dtype} of shape {each.shape}" for each in row)
        note = f"terms[{name!r}] is called as function(params, *row), on ONE row of each of its "
        note += f"arrays: {shapes}."
        if any(each.dtype.kind == "i" for each in row):
            note += " Integers stay integers: for a point, write 0.0 and not 0."
        if isinstance(error, KeyError):
            note += ' To learn constants, pass params=jmlp.init(key, model) | {"extra": ...}.'
        error.add_note(note)
        raise
    if not residuals.size:
        raise ValueError(f"terms[{name!r}] returned nothing. Return the residuals of its row.")
