"""The options that `train`, `fit` and `sweep` share: their defaults, and their checks."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jmlp import checks, scaling
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.heads import Mean
from jmlp.model import Model, count, param_shapes
from jmlp.params import check_model, check_params, for_members, is_under, learns, named_leaves
from jmlp.training import optimizers
from jmlp.training.batches import Examples
from jmlp.training.objective import Loss, Term, check_names
from jmlp.training.optimizers import AnyOptimizer, Schedule
from jmlp.training.step import check_trainable, refuse_weights

_DEFAULT_STEPS, LEAST_EPOCHS, _MOST_EPOCHS = 3000, 10, 1000
_TRACED = "learning_rate", "l2", "target_loss", "params", "terms", "sample_weight"


def default_batch_size(rows: int) -> int:
    """About a 32nd of the rows, from 32 to 128."""
    return min(max(2 ** round(math.log2(rows / 32)), 32), 128)


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False)
class Options:
    """`fit` describes each."""

    epochs: int | None = None
    batch_size: int | None = None
    optimizer: AnyOptimizer = "adam"
    learning_rate: float | None = None
    schedule: str | Schedule = "cosine"
    l2: float | None = None
    sample_weight: Any = None
    standardize: bool = True
    shuffle: bool = True
    validation: float | tuple[Any, ...] | None = None
    bagging: bool = False
    patience: int | None = None
    target_loss: float | None = None
    params: Params | None = None
    loss: Loss | None = None
    terms: Mapping[str, Term] | None = None
    freeze: Sequence[str] = ()

    def tree_flatten(self) -> tuple[Any, Any]:
        settings = vars(self).copy()
        return [{name: settings.pop(name) for name in _TRACED}], tuple(settings.items())

    @classmethod
    def tree_unflatten(cls, settings: Any, traced: Any) -> "Options":
        return cls(**dict(settings), **traced[0])

    @property
    def all_terms(self) -> Mapping[str, Term]:
        return self.terms or {}

    @property
    def named_optimizer(self) -> optimizers.NamedOptimizer | None:
        return optimizers.named(self.optimizer)

    def has_own_code(self, model: AnyModel) -> bool:
        """Whether a run of this model calls any function of the user's."""
        built_in = self.named_optimizer and self.only_targets and not callable(self.schedule)
        return model.has_own_code or not built_in

    @property
    def share(self) -> float | None:
        """The share of the rows that is held out for validation, if it is given as one."""
        if self.validation is None or isinstance(self.validation, tuple | list):
            return None
        return float(checks.number("validation", self.validation, 0, 1))

    @property
    def validation_rows(self) -> Examples | None:
        """`x_val`, `y_val` and any weights, if validation is given so."""
        if not isinstance(self.validation, tuple | list):
            return None
        if len(self.validation) not in (2, 3):
            raise ValueError(
                "validation must be a fraction, a pair (x_val, y_val), or (x_val, y_val, weight)."
            )
        return Examples(*self.validation)

    @property
    def only_targets(self) -> bool:
        """Whether the head's loss is the whole objective."""
        return self.loss is None and not self.terms

    def epochs_for(self, steps_per_epoch: int) -> int:
        """The length of the run, before any trials shorten it."""
        if self.epochs is None and (named := self.named_optimizer) and named.curvature:
            return named.curvature.steps_with_terms if self.terms else named.curvature.steps
        return self.epochs or min(
            max(_DEFAULT_STEPS // steps_per_epoch, LEAST_EPOCHS), _MOST_EPOCHS
        )

    def rate_for(self, model: Model) -> Any:
        """The peak learning rate."""
        if self.learning_rate is not None:
            return self.learning_rate
        return self.named_optimizer.default_rate(model) if self.named_optimizer else 1.0

    def checked(self, model: AnyModel, x: Any, y: Any) -> "Options":
        """The options in their plain forms, if they suit each other, the model and the data."""
        check_model(model)
        check_trainable(model, self.loss)
        self._check_optimizer()
        self._check_objective(x, y)
        if self.patience is not None and self.validation is None:
            raise ValueError("patience needs validation rows. Pass validation=0.1, for example.")
        plain: dict[str, Any] = {"terms": dict(self.all_terms)}
        for name in "standardize", "shuffle", "bagging":
            plain[name] = checks.flag(name, getattr(self, name))
        for name in "epochs", "batch_size", "patience":
            if (value := getattr(self, name)) is not None:
                plain[name] = checks.whole(name, value)
        for name, low in ("learning_rate", 0), ("l2", 0), ("target_loss", -math.inf):
            if (value := getattr(self, name)) is not None:
                plain[name] = checks.number(name, value, low, closed=name == "l2")
        if self.bagging and not (self.share and model.member_axes):
            raise ValueError("bagging needs an ensemble and a share, such as validation=0.1.")
        params = None if self.params is None else _checked_params(self.params, model)
        freeze = _checked_freeze(self.freeze, params, model)
        self._check_curvature(model, params, freeze, has_data=x is not None)
        return dataclasses.replace(self, params=params, freeze=freeze, **plain)

    def _check_optimizer(self) -> None:
        if not callable(self.schedule):
            checks.named("schedule", self.schedule, optimizers.SCHEDULES)
        if callable(self.learning_rate):
            raise TypeError("learning_rate must be a number. Pass a function as schedule=.")
        if named := self.named_optimizer:
            reason = None if named.rate else f"{self.optimizer} finds its own step size"
        else:
            optimizers.check_optimizer(self.optimizer)
            reason = "An optax optimizer is used exactly as given"
        if reason and (self.learning_rate is not None or callable(self.schedule)):
            raise ValueError(f"{reason}, so leave out learning_rate and schedule.")
        if self.learning_rate is not None and callable(self.schedule):
            raise ValueError("schedule(step) gives the rate itself, so leave out learning_rate.")

    def _check_curvature(
        self, model: AnyModel, params: Params | None, freeze: Sequence[str], has_data: bool
    ) -> None:
        """Checks what the optimizers that hold a matrix of the params need."""
        if not (curvature := self.named_optimizer and self.named_optimizer.curvature):
            return
        shapes = scaling.split(params or param_shapes(model))[0]
        if self.optimizer == "lm":
            if self.loss is not None or (has_data and type(model.head) is not Mean):
                raise ValueError(
                    'optimizer="lm" minimizes squares: it takes a Mean head, terms, or both. For '
                    'another head or your own loss, use optimizer="bfgs".'
                )
            free = learns(shapes, model, freeze)
            shapes = jax.tree.map(lambda leaf, learn: leaf if learn else None, shapes, free)
        if (size := count(shapes) // math.prod(model.member_axes)) > curvature.most_parameters:
            raise ValueError(
                f'optimizer="{self.optimizer}" takes up to {curvature.most_parameters:,} '
                f'parameters, and this network has {size:,}. Make it smaller, or use "lbfgs" or '
                '"adam".'
            )

    def _check_objective(self, x: Any, y: Any) -> None:
        terms = {} if self.terms is None else self.terms
        if not isinstance(terms, Mapping) or not all(isinstance(t, Term) for t in terms.values()):
            raise TypeError(
                "terms must be a dict whose values are Terms, such as "
                f'{{"pde": jmlp.Term(pde, points)}}; got {terms!r}.'
            )
        check_names("A term", terms)
        given = self.validation_rows
        if self.sample_weight is not None or (given and given.weight is not None):
            refuse_weights(self.loss)
        if x is None and not terms:
            raise TypeError("x is None, which needs terms= to train on.")
        for name, value in {"y": y, "loss": self.loss, "sample_weight": self.sample_weight}.items():
            if x is None and value is not None:
                raise TypeError(f"{name} is given, but x is None. Pass x, or leave out {name}.")


def _checked_params(params: Params, model: AnyModel) -> Params:
    """Copies in the float type. An ensemble's members each get `"extra"`, if it is not stacked.

    A floor under the spread is dropped, since it would keep the new run from narrowing it.
    """
    check_params(params, model)

    def floats(path: Any, leaf: Any) -> Any:
        if isinstance(leaf, jax.core.Tracer):
            return leaf.astype(float)
        name = "params" + jax.tree_util.keystr(path)
        return checks.finite(name, checks.host_array(name, leaf).astype(checks.float_dtype()))

    params, axes = (
        scaling.with_floor(jax.tree.map_with_path(floats, params), None),
        model.member_axes,
    )
    if any(np.shape(leaf)[: len(axes)] != axes for leaf in jax.tree.leaves(params.get("extra"))):
        params["extra"] = for_members(params["extra"], model)
    return params


def _checked_freeze(freeze: Any, params: Params | None, model: AnyModel) -> tuple[str, ...]:
    parts = tuple(freeze) if isinstance(freeze, Iterable) else (freeze,)
    if isinstance(freeze, str) or not all(isinstance(part, str) for part in parts):
        raise TypeError(f'freeze must be a list of names, such as ["layers.0"]; got {freeze!r}.')
    if not parts:
        return ()
    params = params or param_shapes(model)
    for part in parts:
        if part != "scaling" and not any(is_under(name, part) for name in named_leaves(params)):
            raise ValueError(
                f"freeze names {part!r}, which the params lack. Give one of these, or its start: "
                f"{', '.join(named_leaves(params))}."
            )
    if not any(jax.tree.leaves(learns(params, model, parts))):
        raise ValueError(f"freeze={list(parts)} leaves nothing to learn. Freeze fewer params.")
    return parts
