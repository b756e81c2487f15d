"""One pure training step. `fit` scans this same step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from jmlp import checks, functional, scaling
from jmlp.description import Params
from jmlp.ensembles import AnyModel, Ensemble
from jmlp.model import Model
from jmlp.params import check_model, check_params, squared_weights
from jmlp.randomness import Stream, branch, key_of, member_seed, seed_of
from jmlp.training.own_loss import checked_value

Loss = Callable[..., Array]
Optimizer = Any  # an optax.GradientTransformation


class State(NamedTuple):
    """All that one step hands to the next. For an ensemble, each field has a leading axis."""

    params: Params
    opt_state: Any
    step: Array
    seed: Array  # of the dropout masks
    mean_weight: Array  # of the rows so far


def init_state(key: Array, params: Params, optimizer: Optimizer) -> State:
    """The state before the first step. `key` drives dropout."""
    check_optimizer(optimizer)
    seed = seed_of(key)

    def start(seed: Array, params: Params) -> State:
        opt_state = optimizer.init(_optimized(params, optimizer))
        return State(
            params, opt_state, jnp.zeros((), jnp.int32), branch(seed, Stream.DROPOUT), jnp.ones(())
        )

    bias = params["head"].get("b", 0.0)
    if jnp.ndim(bias) < 2:
        return start(jnp.asarray(seed), params)
    return jax.vmap(lambda i, own: start(member_seed(seed, i), own))(jnp.arange(len(bias)), params)


def make_step(
    model: AnyModel, optimizer: Optimizer, *, l2: Any = 0.0, loss: Loss | None = None
) -> Callable[..., tuple[State, Array]]:
    """A pure function `step(state, x, y, sample_weight=None) -> (state, value)`, to `jax.jit`.

    `value` is the batch's loss before the update, without `l2`. `loss(params, model, x, y, *, key)`
    replaces the head's. An ensemble's members each follow their own loss; `value` is their mean.
    """
    check_model(model)
    check_optimizer(optimizer)
    check_trainable(model, loss)
    l2 = checks.number("l2", l2, 0, closed=True)

    def step(state: State, x: Any, y: Any, sample_weight: Any = None) -> tuple[State, Array]:
        check_params(state.params, model)
        if sample_weight is not None:
            refuse_weights(loss)
            sample_weight = jnp.asarray(checks.as_array("sample_weight", sample_weight), float)
        if loss is None:
            x, y = checks.as_array("x", x), checks.as_array("y", y)
            checks.features("x", x.shape, model.features)

        def one(own: State) -> tuple[State, Array]:
            own, seen = update(own, model.member, optimizer, l2, loss, Batch(x, y, sample_weight))
            return own, seen.value

        if not isinstance(model, Ensemble):
            return one(state)
        state, values = jax.vmap(one)(state)
        return state, jnp.mean(values)

    return step


class Batch(NamedTuple):
    """The rows of one step."""

    x: Any
    y: Any
    weight: Any = None  # sample weights
    real: Any = None  # False for the rows that only pad the batch

    @property
    def counted(self) -> Any:
        """How much each row counts; None if all count alike."""
        if self.weight is None or self.real is None:
            return self.real if self.weight is None else self.weight
        return self.weight * self.real


class Seen(NamedTuple):
    """What the forward pass over a batch showed."""

    value: Array  # the loss, without l2
    outputs: Callable[[], Array]  # a user's loss does not hand them over, so they cost a pass


def batch_loss(params: Params, model: Model, loss: Loss | None, batch: Batch, key: Any) -> Seen:
    """The head's loss or the user's."""
    if loss is None:
        outputs = model.forward(params, batch.x, key)
        value = functional.mean_loss(model.score(params, outputs, batch.y), batch.counted)
        return Seen(value, Partial(jnp.asarray, outputs))
    value = checked_value(lambda y: loss(params, model, batch.x, y, key=key), batch.y)
    return Seen(value, Partial(Model.forward, model, params, batch.x, key))


def update(
    state: State, model: Model, optimizer: Optimizer, l2: Any, loss: Loss | None, batch: Batch
) -> tuple[State, Seen]:
    """One step of one network."""
    fixed = scaling.split(state.params)[1]
    key = key_of(branch(state.seed, state.step))
    mean_weight = state.mean_weight
    emphasis: Any = 1.0
    if batch.weight is not None:
        # A batch pulls in proportion to its weight. Were each batch's mean to count alike, a heavy
        # row would lose its say, wholly so in a batch of one.
        own = jnp.mean(batch.weight, where=batch.real)
        mean_weight = jnp.where(state.step, mean_weight, own)
        mean_weight += (own - mean_weight) / (state.step + 1)
        emphasis = own / mean_weight

    def objective(params: Params) -> tuple[Array, Seen]:
        seen = batch_loss(params | fixed, model, loss, batch, key)
        penalty = 0.0 if isinstance(l2, float) and l2 == 0 else l2 * squared_weights(params)
        return emphasis * seen.value + penalty, seen

    before = _optimized(state.params, optimizer)
    (total, seen), grads = jax.value_and_grad(objective, has_aux=True)(before)
    updates, opt_state = optax.with_extra_args_support(optimizer).update(
        grads, state.opt_state, before, value=total, grad=grads, value_fn=lambda p: objective(p)[0]
    )
    after = optax.apply_updates(before, updates) | fixed, opt_state
    if batch.weight is not None:
        after = optax.tree.where(own == 0, (state.params, state.opt_state), after)
    return State(*after, state.step + 1, state.seed, mean_weight), seen


def _optimized(params: Params, optimizer: Optimizer) -> Params:
    """The params that the optimizer sees. It never moves the scaling, but a mask may expect it."""
    learned, fixed = scaling.split(params)
    if fixed:
        try:
            jax.eval_shape(optimizer.init, learned)
        except ValueError:
            return params
    return learned


def check_optimizer(optimizer: Any) -> None:
    """Raises unless this is an optax optimizer."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be like optax.adam(1e-3), got {optimizer!r}.")


def check_trainable(model: AnyModel, loss: Loss | None) -> None:
    """Raises unless gradients of this loss can train this model."""
    if loss is not None and not callable(loss):
        raise TypeError(
            f"loss must be a function loss(params, model, x, y, *, key), got {loss!r}. The head "
            "chooses among the built-in losses."
        )
    for layer in model.member.layers:
        if not layer.differentiable:
            raise ValueError(
                f"{layer!r} has no useful gradient, so gradient descent cannot train it. Use "
                "jmlp.anneal, or a smooth activation such as 'sigmoid'."
            )


def refuse_weights(loss: Loss | None) -> None:
    """Raises for sample weights beside a user's loss, which could not see them."""
    if loss is not None:
        raise ValueError(
            "sample_weight cannot be used with your own loss. Pass the weights as a column of y."
        )
