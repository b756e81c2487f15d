"""Seeing inside a network: one pass laid open, its units' health, and its derivatives."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jmlp import checks, column_names, functional, randomness
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.layers import Layer
from jmlp.model import Model
from jmlp.params import check_params, network
from jmlp.programs import ModelFunction, broadcasting

_FLAT = 0.01  # a slope below this passes almost no gradient
_MOSTLY = 0.9  # of the rows


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LayerTrace:
    """One layer's part in a pass.

    Attributes:
        name: Its place in the pass and its class, such as `"0 Dense"`.
        error_signals: The loss's gradient at the pre-activations; None without targets.
        gradients: The loss's gradient for this layer's params; None without targets.
    """

    name: str = dataclasses.field(metadata={"static": True})
    pre_activations: Array
    activations: Array
    error_signals: Array | None
    gradients: Params | None


class Trace(NamedTuple):
    """The layers in the order they finish, the head last, and the loss if targets were given."""

    layers: list[LayerTrace]
    loss: Array | None


class Health(NamedTuple):
    """The shares of a layer's units that are dead, and saturated."""

    dead: Array
    saturated: Array


class _Visit(NamedTuple):
    layer: Layer
    params: Params
    z: Array
    a: Array


def _inputs(params: Params, model: AnyModel, x: Any) -> Any:
    check_params(params, model)
    x = checks.as_array("x", column_names.matched_to(params, x))
    checks.features("x", x.shape, model.features)
    return x


def _one_network(params: Params, model: AnyModel, x: Any, member: int) -> tuple[Params, Model, Any]:
    x, params = _inputs(params, model, x), network(params)
    if model.member_axes:
        if checks.whole("member", member, 0) >= model.member_axes[0]:
            raise ValueError(f"member={member}, but the ensemble has {model.member_axes[0]}.")
        params = jax.tree.map(lambda leaf: leaf[member], params)
    return params, model.member, x


def _visits(
    params: Params, model: Model, x: Array, key: Any, nudges: Any
) -> tuple[list[_Visit], Array]:
    """The real forward pass, with a nudge added to each layer's pre-activations."""
    visits, nudges = [], iter(nudges)

    def probe(layer: Layer, own: Params, z: Array) -> Array:
        z = z + next(nudges)
        visits.append(_Visit(layer, own, z, layer.activate(own, z)))
        return visits[-1].a

    outputs = model.forward(params, x, key, probe)
    return visits, outputs + next(nudges)


def _name(index: int, part: Any) -> str:
    return f"{index} {type(part).__name__}"


def trace(
    params: Params,
    model: AnyModel,
    x: Any,
    y: Any = None,
    *,
    key: Array | None = None,
    member: int = 0,
) -> Trace:
    """One forward pass and, given `y`, one backward pass of the mean loss.

    Layers inside a `Residual` appear before it. The head's activations are its probabilities if it
    has any, else its raw outputs. Of an ensemble it shows one `member`.
    """
    params, model, x = _one_network(params, model, x, member)
    y = None if y is None else checks.as_array("y", y)
    result: Trace = _trace(params, model, x, y, None if key is None else randomness.seed_of(key))
    return result


@ModelFunction
def _trace(params: Params, model: Model, x: Array, y: Array | None, seed: Any) -> Trace:
    key = None if seed is None else randomness.key_of(seed)
    visits, outputs = _visits(params, model, x, key, itertools.repeat(0))
    head = model.head
    final = head.probabilities(outputs) if head.defines("probabilities") else outputs
    final = final.reshape(*outputs.shape[:-1], -1)
    parts = [*visits, (head, params["head"], outputs, final)]

    def loss(params: Params, nudges: list[Array]) -> Array:
        assert y is not None
        return jnp.mean(model.score(params, _visits(params, model, x, key, nudges)[1], y))

    value, errors, gradients = None, [None] * len(parts), [None] * len(parts)
    if y is not None:
        zeros = [jnp.zeros_like(z) for _, _, z, _ in parts]
        value, (grads, errors) = jax.value_and_grad(loss, argnums=(0, 1))(params, zeros)
        by_leaf = dict(zip(map(id, jax.tree.leaves(params)), jax.tree.leaves(grads), strict=True))
        gradients = [jax.tree.map(lambda leaf: by_leaf[id(leaf)], own) for _, own, _, _ in parts]
    layers = [
        LayerTrace(_name(i, part), z, a, errors[i], gradients[i])
        for i, (part, _, z, a) in enumerate(parts)
    ]
    return Trace(layers, value)


def unit_health(params: Params, model: AnyModel, x: Any, *, member: int = 0) -> dict[str, Health]:
    """For each layer with an activation, by its name in `trace`, the health of its units on `x`.

    A unit is dead if it gives exactly 0 for every row. It is saturated if its activation is bounded
    and has a slope below 0.01 for nine rows in ten.
    """
    params, model, x = _one_network(params, model, x, member)
    health = _health(params, model, x.reshape(-1, model.features))
    return dict(sorted(health.items(), key=lambda item: int(item[0].split()[0])))


@ModelFunction
def _health(params: Params, model: Model, x: Array) -> dict[str, Health]:
    health = {}
    for index, (layer, own, z, a) in enumerate(
        _visits(params, model, x, None, itertools.repeat(0))[0]
    ):
        if type(layer).activate is Layer.activate:
            continue
        activate = jax.tree_util.Partial(layer.activate, own)
        # Signs alternate, since softmax ignores a change that all units share.
        direction = jnp.ones_like(z).at[..., 1::2].set(-1)
        flat = jnp.abs(jax.jvp(activate, (z,), (direction,))[1]) < _FLAT
        far = activate(jnp.ones_like(z[:1]) * jnp.array([[-1e4], [1e4]], z.dtype))
        saturated = (jnp.abs(far) < 10).all(axis=0) & (flat.mean(axis=0) >= _MOSTLY)
        health[_name(index, layer)] = Health((a == 0).all(axis=0).mean(), saturated.mean())
    return health


def per_example_gradients(params: Params, model: AnyModel, x: Any, y: Any) -> Params:
    """The gradient of each row's loss, stacked on a leading axis. Their mean is the gradient."""
    x = _inputs(params, model, x)
    y = model.head.read_targets(checks.as_array("y", y), x.shape[:-1])
    grads: Params = _per_example(params, model, x, y)
    return grads


_per_example = ModelFunction(jax.vmap(jax.grad(functional.loss), in_axes=(None, None, 0, 0)))


def input_jacobian(params: Params, model: AnyModel, x: Any) -> Array:
    """The derivatives of each row's prediction, or probabilities: `(..., *outputs, features)`.

    Both sides are in the user's units.
    """
    x = _inputs(params, model, x)
    jacobian: Array = _jacobian(network(params), model, x)
    return jacobian


@ModelFunction
def _jacobian(params: Params, model: AnyModel, x: Array) -> Array:
    answer = model.probabilities if model.head.defines("probabilities") else model.predict
    rows = jax.vmap(jax.jacrev(lambda row: answer(params, row, None)))(x.reshape(-1, x.shape[-1]))
    return rows.reshape(x.shape[:-1] + rows.shape[1:])  # type: ignore[no-any-return]


def hessian_vector_product(
    params: Params, model: AnyModel, x: Any, y: Any, vector: Params
) -> Params:
    """The Hessian of the loss times `vector`, a pytree like `params`, without forming it."""
    product: Params = _hvp(
        params, model, _inputs(params, model, x), checks.as_array("y", y), vector
    )
    return product


@ModelFunction
def _hvp(params: Params, model: AnyModel, x: Array, y: Array, vector: Params) -> Any:
    return jax.jvp(lambda p: jax.grad(functional.loss)(p, model, x, y), (params,), (vector,))[1]


def check_layer(layer: Layer, features: int, *, tolerance: float = 1e-5) -> float:
    """Checks a layer's derivatives against finite differences, in float64, on random rows.

    Returns:
        The largest relative error.

    Raises:
        ValueError: The error is above `tolerance`, or the layer mixes rows.
    """
    with jax.enable_x64(True):
        rng, key = np.random.default_rng(0), jax.random.key(0)
        x = jnp.asarray(rng.normal(size=(4, checks.whole("features", features))))
        point = {"params": layer.initialize(key, features), "inputs": x}
        run = jax.jit(lambda at: broadcasting(layer.run)(at["params"], at["inputs"], key, None))
        outputs, pull_back = jax.vjp(run, point)
        if outputs.shape != (4, layer.output_width(features)):
            raise ValueError(f"{layer!r} gives shape {outputs.shape}, unlike its output_width.")
        if not np.allclose(run(point | {"inputs": x.at[1:].multiply(2)})[0], outputs[0]):
            raise ValueError(f"{layer!r} mixes rows: one row's output depends on the others.")
        cotangent = rng.normal(size=outputs.shape)
        (gradient,) = pull_back(jnp.asarray(cotangent))
        worst = 0.0
        for name, _ in itertools.product(point, range(3)):
            flat, unravel = ravel_pytree(point[name])
            direction = rng.normal(size=flat.shape)
            ahead, behind = (
                run(point | {name: unravel(flat + h * direction)}) for h in (1e-6, -1e-6)
            )
            measured = float(np.vdot(ahead - behind, cotangent)) / 2e-6
            claimed = float(np.vdot(ravel_pytree(gradient[name])[0], direction))
            error = abs(measured - claimed) / max(abs(measured), abs(claimed), 1e-3)
            if not error <= tolerance:
                raise ValueError(
                    f"The gradient of {layer!r} for its {name} is wrong: along a random direction "
                    f"it gives {claimed:.6g}, and finite differences give {measured:.6g}."
                )
            worst = max(worst, error)
        return worst
