"""Turns the state of an estimator that jmlp 0.1.0 pickled into today's."""

import dataclasses
from typing import Any

import numpy as np

from jmlp.sklearn import tables
from jmlp.sklearn.columns import Category, Column, Date, Number
from jmlp.sklearn.parameters import Parameters


def encoder_state(old: dict[str, Any]) -> dict[str, Any]:
    """The same matrix, from the levels that scikit-learn's encoders held."""
    one_hot, embedded = (iter(getattr(old[n], "categories_", [])) for n in ("one_hot", "ordinal"))
    is_embedded = iter(old["embedded"])

    def column(kind: str) -> Column:
        if kind in ("number", "date"):
            return Number(may_be_duration=True) if kind == "number" else Date()
        if not next(is_embedded):
            return Category(tuple(next(one_hot)))
        levels = tuple(next(embedded))
        return Category(levels, len(levels) + 1, covers_most=False)

    unbounded = np.full(len(old["median"]), np.inf)
    return {name: old[name] for name in ("median", "spread", "offset")} | {
        "names": tuple(map(tables.spelled, old["names"])),
        "kinds": tuple(map(column, old["kinds"])),
        "low": -unbounded,
        "high": unbounded,
        "gaps": old["missing"].features_ if old["missing"] else np.empty(0, int),
    }


def estimator_state(old: dict[str, Any]) -> dict[str, Any]:
    """With the parameters that are new, and the fitted attributes."""
    state = {field.name: field.default for field in dataclasses.fields(Parameters)} | old
    if "params_" not in old:
        return state
    if "_errors" in old:  # a regressor
        state |= {"_error_weights": np.ones(len(old["_errors"])), "_counts": False}
    new: dict[str, Any] = {
        "validation_scores_": None,
        "t_": 0,
        "_linear": None,
        "_optimizer_state": {},
    }
    return state | new | {"_key": np.zeros(2, np.uint32)}
