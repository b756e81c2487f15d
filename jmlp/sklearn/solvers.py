"""scikit-learn's solvers, rates and penalty as options of `jmlp.fit`."""

from typing import Any

import jax
import optax

import jmlp
from jmlp import checks, heads
from jmlp.description import Params
from jmlp.sklearn.parameters import FULL_BATCH_SOLVERS, Parameters

_SCHEDULES = dict.fromkeys(["auto", "cosine", "constant", "invscaling", "adaptive"])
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
    parameters: Parameters,
    head: heads.Head,
    rate: float,
    rows: int,
    epochs: int,
    rows_seen: int,
    resumable: bool,
) -> dict[str, Any]:
    """`fit`'s optimizer, rate and schedule, for `epochs` over `rows` after `rows_seen` others.

    A `resumable` run is one part of many, so its rate does not decay to 0, and it is given optax's
    optimizer, for `carrying`.
    """
    if parameters.solver in FULL_BATCH_SOLVERS:
        return {"optimizer": parameters.solver}
    rate /= loss_factor(head) if parameters.solver == "sgd" else 1
    steps, schedule = -(-rows // parameters._batch_rows(rows)), schedule_name(parameters)
    power = checks.number("power_t", parameters.power_t, 0, closed=True)

    def invscaling(step: jax.Array) -> Any:
        return rate / (rows_seen + 1.0 + step // steps * float(rows)) ** power

    # A named optimizer is compiled once for all rates and lengths.
    if not resumable and (name := _name(parameters)):
        if schedule == "invscaling":
            return {"optimizer": name, "schedule": invscaling}
        shape = "cosine" if schedule == "cosine" else "constant"
        return {"optimizer": name, "learning_rate": rate, "schedule": shape}
    if schedule == "cosine" and not resumable:
        cosine = optax.warmup_cosine_decay_schedule(0, rate, epochs * steps // 20, epochs * steps)
        return {"optimizer": _optax(parameters, cosine)}
    if schedule == "invscaling":
        # A resumed optimizer counts on from its last step, and has one rate for its one epoch.
        rates = invscaling(jax.device_put(0)) if resumable else invscaling
        return {"optimizer": _optax(parameters, rates)}
    return {"optimizer": _optax(parameters, rate)}


def _name(parameters: Parameters) -> str | None:
    """The named optimizer that has these settings, if there is one."""
    if parameters.solver == "sgd":
        usual = "nag" if parameters.nesterovs_momentum else "momentum"
        return {0.0: "sgd", 0.9: usual}.get(parameters.momentum)
    moments = parameters.beta_1, parameters.beta_2, parameters.epsilon
    is_usual = moments == (Parameters.beta_1, Parameters.beta_2, Parameters.epsilon)
    return parameters.solver if is_usual or "adam" not in parameters.solver else None


def _optax(parameters: Parameters, rate: Any) -> Any:
    solver = parameters.solver
    if solver == "sgd":
        momentum = checks.number("momentum", parameters.momentum, 0, 1, closed=True)
        return optax.sgd(rate, momentum, parameters.nesterovs_momentum)
    if solver in _MOMENTUM:
        return optax.sgd(rate, 0.9, _MOMENTUM[solver])
    names = "adagrad", "adadelta", "rmsprop", "adam", "adamax", "nadam", "adamw"
    build = checks.named("solver", solver, {name: getattr(optax, name) for name in names})
    if "adam" not in solver:
        return build(rate)
    beta_2 = 0.999 if parameters.beta_2 is None else parameters.beta_2
    return build(
        rate,
        b1=checks.number("beta_1", parameters.beta_1, 0, 1, closed=True),
        b2=checks.number("beta_2", beta_2, 0, 1, closed=True),
        eps=checks.number("epsilon", parameters.epsilon, 0),
        **({"weight_decay": 0.1, "mask": jmlp.weight_mask} if solver == "adamw" else {}),
    )


def carrying(optimizer: Any, params: Params, state: list[Any] | None) -> tuple[Any, Params]:
    """An optimizer that keeps its state in `params["extra"]`, and an ensemble's params with it.

    `fit` starts each optimizer afresh and returns only params, so this is how momentum lasts from
    one call to the next. `state` is the `"extra"` that the last call returned.
    """

    def network(params: Params) -> Params:
        return {"layers": params["layers"], "head": params["head"]}

    def update(grads: Params, nothing: Any, params: Params) -> tuple[Params, Any]:
        before = jax.tree.unflatten(structure, params["extra"])
        updates, after = optimizer.update(network(grads), before, network(params))
        return updates | {"extra": optax.tree.sub(jax.tree.leaves(after), params["extra"])}, nothing

    structure = jax.tree.structure(jax.eval_shape(optimizer.init, network(params)))
    if state is None:
        state = jax.tree.leaves(jax.vmap(optimizer.init)(network(params)))
    return optax.GradientTransformation(lambda _: (), update), params | {"extra": state}
