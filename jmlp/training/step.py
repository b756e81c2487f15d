"""One pure training step. `train` and `fit` loop over this same step."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jmlp import checks, column_names, weights
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.params import check_model, check_params, learns, network, squared_weights, weight_mask
from jmlp.randomness import Seed, Stream, branch, key_of, member_seed, seed_of
from jmlp.training import own_code
from jmlp.training.batches import DATA, Batch, Examples
from jmlp.training.objective import Loss, Metrics, Objective
from jmlp.training.optimizers import Optimizer, check_optimizer, check_state, optimized


class State(NamedTuple):
    """All that one step hands to the next. For an ensemble, each field has a leading axis.

    Attributes:
        params: The current params.
        opt_state: The optimizer's state.
        step: The number of steps so far.
        seed: Decides the dropout masks, together with `step`.
        mean_weight: The running mean of the sample weights.

    Examples:
        >>> import jax, jmlp, optax
        >>> model = jmlp.mlp(1, [], jmlp.heads.Mean())
        >>> optimizer, key = optax.sgd(0.1), jax.random.key(0)
        >>> state = jmlp.init_state(key, jmlp.init(key, model), optimizer)
        >>> sorted(state.params)
        ['head', 'layers']
    """

    params: Params
    opt_state: optax.OptState
    step: Array
    seed: Array
    mean_weight: Array


def init_state(
    key: Array, params: Params, optimizer: Optimizer, model: AnyModel | None = None
) -> State:
    """Builds the state before the first step of `make_step`.

    Args:
        key: Decides the dropout masks.
        params: The params to start from.
        optimizer: An optax optimizer.
        model: The model or ensemble. Without it, params count as an ensemble's if all their weight
            matrices are stacked.

    Returns:
        A `State`.

    Raises:
        TypeError: `optimizer` is not an optax optimizer, or is `optax.lookahead`.

    Examples:
        >>> import jax, jmlp, optax
        >>> model = jmlp.mlp(1, [], jmlp.heads.Mean())
        >>> optimizer, key = optax.sgd(0.1), jax.random.key(0)
        >>> state = jmlp.init_state(key, jmlp.init(key, model), optimizer)
        >>> int(state.step)
        0
    """
    check_optimizer(optimizer)
    seed = jnp.asarray(seed_of(key))
    axes = _stacked_axes(params) if model is None else model.member_axes
    if axes:
        seeds = jax.vmap(member_seed, (None, 0))(seed, jnp.arange(axes[0]))
        state = jax.vmap(functools.partial(first_state, optimizer=optimizer))(seeds, params)
    else:
        state = first_state(seed, params, optimizer)
    # Some optimizers put one array in several places, and such a state could not be donated.
    return state._replace(opt_state=jax.tree.map(jnp.copy, state.opt_state))


def _stacked_axes(params: Params) -> tuple[int, ...]:
    leaves, is_matrix = map(jax.tree.leaves, (network(params), weight_mask(network(params))))
    ranks = [jnp.ndim(leaf) for leaf, matrix in zip(leaves, is_matrix, strict=True) if matrix]
    leading = {jnp.shape(leaf)[:1] for leaf in leaves}
    return leading.pop() if len(leading) == 1 and min(ranks, default=0) > 2 else ()


def first_state(seed: Seed, params: Params, optimizer: Optimizer) -> State:
    """The state of one network before its first step."""
    opt_state = optimizer.init(optimized(params, optimizer))
    check_state(opt_state)
    step, mean_weight = jnp.zeros((), jnp.int32), jnp.ones(())
    return State(params, opt_state, step, branch(seed, Stream.DROPOUT), mean_weight)


def make_step(
    model: AnyModel, optimizer: Optimizer, *, l2: Any = 0.0, loss: Loss | None = None
) -> Callable[..., tuple[State, Array]]:
    """Builds one training step, for a loop of your own.

    Args:
        model: A model or an ensemble. An ensemble's members each follow their own loss.
        optimizer: An optax optimizer.
        l2: Adds `l2 * sum(w**2)` over the weight matrices.
        loss: Your own `loss(params, model, x, y, *, key)`, in place of the head's.

    Returns:
        A pure function `step(state, x, y, sample_weight=None) -> (state, value)`, to `jax.jit`.
        `value` is the batch's loss before the update, without `l2`; for an ensemble, the mean.

    Raises:
        TypeError: `optimizer` is not an optax optimizer, or `loss` is not a function.
        ValueError: A layer has no useful gradient.

    Examples:
        >>> import jax, jmlp, numpy as np, optax
        >>> model = jmlp.mlp(1, [], jmlp.heads.Mean())
        >>> optimizer, key = optax.sgd(0.1), jax.random.key(0)
        >>> state = jmlp.init_state(key, jmlp.init(key, model), optimizer)
        >>> step = jax.jit(jmlp.make_step(model, optimizer))
        >>> for _ in range(30):
        ...     state, value = step(state, np.ones((4, 1)), np.full(4, 5.0))
        >>> bool(value < 1e-6)
        True
    """
    check_model(model)
    check_optimizer(optimizer)
    check_trainable(model, loss)
    objective = Objective(model.member, checks.number("l2", l2, 0, closed=True), loss=loss)

    @functools.cache
    def check_loss(structure: Any, shapes: tuple[Any, ...]) -> None:
        params, rows = jax.tree.unflatten(structure, shapes)
        own_code.logged_parts(objective, params, rows, keyed=True)

    def step(state: State, x: Any, y: Any, sample_weight: Any = None) -> tuple[State, Array]:
        check_params(state.params, model)
        if jnp.shape(state.step) != model.member_axes:
            raise ValueError("The state is not this model's. Pass model= to jmlp.init_state.")
        if sample_weight is not None:
            refuse_weights(loss)
            sample_weight = jnp.asarray(checks.as_array("sample_weight", sample_weight), float)
        x = column_names.matched_to(state.params, x)
        if loss is None:
            x, y = checks.as_array("x", x), checks.as_array("y", y)
            checks.features("x", x.shape, model.features)
        if sample_weight is not None:
            sample_weight = weights.read(sample_weight, x.shape[:-1], model.head.target_shape)
        rows = Examples(x, y, sample_weight)

        def one(own: State) -> tuple[State, Array]:
            if loss is not None:
                shapes, structure = jax.tree.flatten(jax.eval_shape(lambda: (own.params, rows)))
                check_loss(structure, tuple(shapes))
            own, metrics = update(own, optimizer, objective, {DATA: Batch(rows)})
            return own, metrics[DATA][DATA]

        if not model.member_axes:
            return one(state)
        state, values = jax.vmap(one)(state)
        return state, jnp.mean(values)

    return step


def update(
    state: State,
    optimizer: Optimizer,
    objective: Objective,
    batches: dict[str, Batch],
    freeze: Sequence[str] = (),
) -> tuple[State, dict[str, Metrics]]:
    """One step of one network, and the metrics of each batch before it."""
    key = key_of(branch(state.seed, state.step))
    free = learns(state.params, objective.model, freeze)
    weight = batches[DATA].arrays.weight if DATA in batches else None
    mean_weight, relative_weight = state.mean_weight, jnp.ones(())
    if weight is not None:
        # The batch's loss is scaled by its mean weight over the running mean weight. Otherwise
        # weights would only count within a batch, and not at all in a batch of one.
        own = batches[DATA].mean_weight
        mean_weight = jnp.where(state.step, mean_weight, own)
        mean_weight += (own - mean_weight) / (state.step + 1)
        relative_weight = own / jnp.where(mean_weight > 0, mean_weight, 1)

    def completed(params: Params) -> Params:
        """`params`, with those that do not learn as they were."""
        whole: Params = jax.tree.map(
            lambda learn, new, old: new if learn else old, free, state.params | params, state.params
        )
        return whole

    def value_and_metrics(params: Params) -> tuple[Array, dict[str, Metrics]]:
        params = completed(params)
        metrics = {name: objective.measure(params, name, b, key) for name, b in batches.items()}
        losses = {name: metrics[name][name] for name in batches}
        if weight is not None:
            losses[DATA] *= relative_weight
        unpenalized = isinstance(objective.l2, float) and objective.l2 == 0
        penalty = 0.0 if unpenalized else objective.l2 * squared_weights(params)
        return objective.total(losses) + penalty, metrics

    before = optimized(state.params, optimizer)
    (value, metrics), grads = jax.value_and_grad(value_and_metrics, has_aux=True)(before)
    updates, opt_state = optax.with_extra_args_support(optimizer).update(
        grads,
        state.opt_state,
        before,
        value=value,
        grad=grads,
        value_fn=lambda params: value_and_metrics(params)[0],
    )
    after = completed(optax.apply_updates(before, updates)), opt_state
    if weight is not None and len(batches) == 1:
        after = optax.tree.where(own == 0, (state.params, state.opt_state), after)
    return State(*after, state.step + 1, state.seed, mean_weight), metrics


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
            "sample_weight cannot be used with your own loss. Pass the weights as a part of y."
        )
