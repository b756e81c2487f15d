"""scikit-learn's solvers, rates and penalty as options of `jmlp.fit`."""

import dataclasses
from typing import Any

import jax
import optax

import jmlp
from jmlp import checks, heads
from jmlp.description import Params
from jmlp.sklearn.parameters import FULL_BATCH_SOLVERS, Parameters
from jmlp.training.optimizers import Hyperparameters, NamedOptimizer, Optimizer

_SCHEDULES = dict.fromkeys(["auto", "cosine", "constant", "invscaling", "adaptive"])
_ADAPTIVE = "adagrad", "adadelta", "rmsprop", "adam", "adamax", "nadam", "adamw"
_MOMENTUM = {"momentum": False, "nag": True}  # whether it is Nesterov's


def loss_factor(head: heads.Head) -> float:
    """The head's loss over scikit-learn's, which sums over the targets and halves squares."""
    if isinstance(head, heads.Mean | heads.Median):
        return (2 if isinstance(head, heads.Mean) else 1) / head.width
    return 1.0


def l2(parameters: Parameters, head: heads.Head, batch_weight: float) -> float:
    """`fit`'s penalty. scikit-learn adds `alpha / 2 * sum(w**2)` over the weight of a batch."""
    alpha: float = checks.number("alpha", parameters.alpha, 0, closed=True)
    return loss_factor(head) * alpha / (2 * batch_weight)


def schedule_name(parameters: Parameters) -> str:
    """As in scikit-learn, only sgd lowers its rate by invscaling or adaptively."""
    name, is_sgd = parameters.learning_rate, parameters.solver == "sgd"
    checks.named("learning_rate", name, _SCHEDULES)
    if name == "auto":
        return "constant" if is_sgd else "cosine"
    return name if is_sgd or name == "cosine" else "constant"


def options(
    parameters: Parameters, head: heads.Head, rate: float, rows: int, seen: int, resumable: bool
) -> dict[str, Any]:
    """`fit`'s optimizer, rate and schedule, for `rows` after `seen` others.

    A `resumable` run is one epoch of many, so it has one rate, and carries the optimizer's state.
    """
    if parameters.solver in FULL_BATCH_SOLVERS:
        return {"optimizer": parameters.solver}
    rate /= loss_factor(head) if parameters.solver == "sgd" else 1
    steps, schedule = -(-rows // parameters._batch_rows(rows)), schedule_name(parameters)
    power = checks.number("power_t", parameters.power_t, 0, closed=True)

    def invscaling(step: Any) -> Any:
        return rate / (seen + 1.0 + step // steps * float(rows)) ** power

    if resumable:
        optimizer: Any = NamedOptimizer(_Carrying(_solver(parameters)), 1.0)
        rate = invscaling(0) if schedule == "invscaling" else rate
        return {"optimizer": optimizer, "learning_rate": rate, "schedule": "constant"}
    optimizer = _name(parameters) or NamedOptimizer(_solver(parameters), 1.0)
    if schedule == "invscaling":
        return {"optimizer": optimizer, "schedule": invscaling}
    shape = "cosine" if schedule == "cosine" else "constant"
    return {"optimizer": optimizer, "learning_rate": rate, "schedule": shape}


def _name(parameters: Parameters) -> str | None:
    """The named optimizer that has these settings, if there is one."""
    if parameters.solver == "sgd":
        usual = "nag" if parameters.nesterovs_momentum else "momentum"
        return {0.0: "sgd", 0.9: usual}.get(parameters.momentum)
    moments = parameters.beta_1, parameters.beta_2, parameters.epsilon
    is_usual = moments == (Parameters.beta_1, Parameters.beta_2, Parameters.epsilon)
    return parameters.solver if is_usual or "adam" not in parameters.solver else None


@dataclasses.dataclass(frozen=True)
class _Solver:
    """An optax optimizer with scikit-learn's settings. Equal ones share a compiled program."""

    build: Any
    settings: tuple[tuple[str, Any], ...]

    def __call__(self, own: Hyperparameters) -> Optimizer:
        return self.build(own.learning_rate, **dict(self.settings))


def _solver(parameters: Parameters) -> _Solver:
    solver, settings = parameters.solver, {}
    if solver == "sgd":
        momentum = checks.number("momentum", parameters.momentum, 0, 1, closed=True)
        settings = {"momentum": momentum, "nesterov": bool(parameters.nesterovs_momentum)}
    elif solver in _MOMENTUM:
        solver, settings = "sgd", {"momentum": 0.9, "nesterov": _MOMENTUM[solver]}
    elif "adam" in checks.named("solver", solver, {name: name for name in _ADAPTIVE}):
        beta_2 = 0.999 if parameters.beta_2 is None else parameters.beta_2
        settings = {
            "b1": checks.number("beta_1", parameters.beta_1, 0, 1, closed=True),
            "b2": checks.number("beta_2", beta_2, 0, 1, closed=True),
            "eps": checks.number("epsilon", parameters.epsilon, 0),
            **({"weight_decay": 0.1, "mask": jmlp.weight_mask} if solver == "adamw" else {}),
        }
    return _Solver(getattr(optax, solver), tuple(settings.items()))


@dataclasses.dataclass(frozen=True)
class _Carrying:
    """A solver that keeps its state in `params["extra"]`.

    `fit` starts each optimizer afresh and returns only params, so this is how momentum lasts from
    one call to the next.
    """

    solver: _Solver

    def __call__(self, own: Hyperparameters) -> Optimizer:
        optimizer = self.solver(own)

        def update(grads: Params, nothing: Any, params: Params) -> tuple[Params, Any]:
            structure = jax.tree.structure(jax.eval_shape(optimizer.init, _network(params)))
            before = jax.tree.unflatten(structure, params["extra"])
            updates, after = optimizer.update(_network(grads), before, _network(params))
            change = optax.tree.sub(jax.tree.leaves(after), params["extra"])
            return updates | {"extra": change}, nothing

        return optax.GradientTransformation(lambda _: (), update)


def first_state(parameters: Parameters, params: Params) -> list[Any]:
    """The `"extra"` of an ensemble's params before its first resumable epoch."""
    solver = _solver(parameters)
    init = solver.build(1.0, **dict(solver.settings)).init
    return jax.tree.leaves(jax.jit(jax.vmap(init))(_network(params)))


def _network(params: Params) -> Params:
    return {"layers": params["layers"], "head": params["head"]}
