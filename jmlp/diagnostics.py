"""Inspecting a network: values by layer, dead and saturated units, and derivatives."""

import dataclasses
import itertools
from collections.abc import Callable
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
    """One layer's values in a forward and backward pass, from `trace`.

    Attributes:
        name: Its position in the pass and its class, such as `"0 Dense"`.
        pre_activations: Its values before the activation function.
        activations: Its outputs.
        error_signals: The loss's gradient at the pre-activations; None without targets.
        gradients: The loss's gradient for this layer's params; None without targets.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> found = jmlp.diagnostics.trace(params, model, np.ones((5, 3)), np.zeros(5))
        >>> found.layers[0].error_signals.shape, found.layers[0].gradients["w"].shape
        ((5, 8), (3, 8))
    """

    name: str = dataclasses.field(metadata={"static": True})
    pre_activations: Array
    activations: Array
    error_signals: Array | None
    gradients: Params | None


class Trace(NamedTuple):
    """The result of `trace`.

    Attributes:
        layers: A `LayerTrace` for each layer, in the order they finish, and last for the head.
        loss: The mean loss; None without targets.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> found = jmlp.diagnostics.trace(params, model, np.ones((5, 3)), np.zeros(5))
        >>> len(found.layers), found.loss.shape
        (2, ())
    """

    layers: list[LayerTrace]
    loss: Array | None


class Health(NamedTuple):
    """One layer's entry in `unit_health`.

    Attributes:
        dead: The fraction of its units that are dead.
        saturated: The fraction of its units that are saturated.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> health = jmlp.diagnostics.unit_health(params, model, np.zeros((5, 3)))
        >>> print(health["0 Dense"].saturated)  # a ReLU is unbounded
        0.0
    """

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
    """The real forward pass, with a perturbation added to each layer's pre-activations."""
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
    """Records every layer's values in one forward pass and, given `y`, one backward pass.

    Layers inside a `Residual` appear before it. The head's activations are its probabilities if it
    has any, and otherwise its raw outputs.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(..., features)`, in your units.
        y: The targets. With them, it also records the gradients of the mean loss.
        key: A JAX random key that turns dropout on.
        member: Which member of an ensemble to use.

    Returns:
        A `Trace`.

    Raises:
        ValueError: An array does not match the model, or there is no such member.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> found = jmlp.diagnostics.trace(params, model, np.ones((5, 3)), np.zeros(5))
        >>> [(layer.name, layer.activations.shape) for layer in found.layers]
        [('0 Dense', (5, 8)), ('1 Mean', (5, 1))]

    References:
        Rumelhart, Hinton and Williams, *Learning Representations by Back-Propagating Errors*, 1986.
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
    """Finds the dead and the saturated units in each layer that has an activation.

    A unit is dead if it gives exactly 0 for every row. It is saturated if its activation is bounded
    and has a slope below 0.01 for at least 90% of the rows.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(..., features)`, in your units.
        member: Which member of an ensemble to use.

    Returns:
        A `Health` for each such layer, under its name in `trace`.

    Raises:
        ValueError: An array does not match the model, or there is no such member.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> health = jmlp.diagnostics.unit_health(params, model, np.zeros((5, 3)))
        >>> print(health["0 Dense"].dead)  # zero inputs and zero biases
        1.0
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
    """Computes the gradient of each row's loss. Their mean is the gradient of `jmlp.loss`.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(rows, features)`.
        y: The targets of those rows.

    Returns:
        A pytree like `params`, with a leading axis over the rows.

    Raises:
        ValueError: An array does not match the model.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> x, y = np.ones((5, 3)), np.zeros(5)
        >>> jmlp.diagnostics.per_example_gradients(params, model, x, y)["head"]["w"].shape
        (5, 8, 1)
    """
    x = _inputs(params, model, x)
    y = model.head.read_targets(checks.as_array("y", y), x.shape[:-1])
    grads: Params = _per_example(params, model, x, y)
    return grads


_per_example = ModelFunction(jax.vmap(jax.grad(functional.loss), in_axes=(None, None, 0, 0)))


def input_jacobian(params: Params, model: AnyModel, x: Any) -> Array:
    """Differentiates each row's prediction, or a classifier's probabilities, by its inputs.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(..., features)`, in your units.

    Returns:
        An array `(..., *outputs, features)`, with inputs and outputs both in your units.

    Raises:
        ValueError: `params` or `x` does not match the model.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> jmlp.diagnostics.input_jacobian(params, model, np.ones((5, 3))).shape
        (5, 3)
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
    """Multiplies the Hessian of `jmlp.loss` by a vector, without forming the Hessian.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(..., features)`, in your units.
        y: The targets of those rows.
        vector: A pytree like `params`.

    Returns:
        The product, a pytree like `params`.

    Raises:
        ValueError: An array does not match the model.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> x, y = np.ones((5, 3)), np.zeros(5)
        >>> jmlp.diagnostics.hessian_vector_product(params, model, x, y, params)["head"]["w"].shape
        (8, 1)

    References:
        Pearlmutter, *Fast Exact Multiplication by the Hessian*, 1994.
    """
    product: Params = _hvp(
        params, model, _inputs(params, model, x), checks.as_array("y", y), vector
    )
    return product


@ModelFunction
def _hvp(params: Params, model: AnyModel, x: Array, y: Array, vector: Params) -> Any:
    return jax.jvp(lambda p: jax.grad(functional.loss)(p, model, x, y), (params,), (vector,))[1]


def check_layer(layer: Layer, features: int, *, tolerance: float = 1e-5) -> float:
    """Checks a layer's derivatives against finite differences, in float64, on random rows.

    Args:
        layer: The layer, usually one of your own.
        features: The number of inputs to give it.
        tolerance: The largest relative error to accept.

    Returns:
        The largest relative error found.

    Raises:
        ValueError: The error is above `tolerance`, one row's output depends on other rows, the
            layer takes only matrices, or the output does not have the layer's `output_width`.

    Examples:
        >>> import jmlp
        >>> jmlp.diagnostics.check_layer(jmlp.layers.SmoothClip(), features=3) < 1e-6
        True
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
        if not layer.random:
            _check_leading_axes(layer, lambda x: run(point | {"inputs": x}), x)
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


def _check_leading_axes(layer: Layer, run: Callable[[Array], Array], x: Array) -> None:
    advice = "Its x is (..., inputs), with any number of leading axes, so use axis=-1."
    try:
        alone, nested = run(x[0]), run(x[None])
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{layer!r} takes only a matrix. {advice}") from error
    if not (np.allclose(alone, run(x)[0]) and np.allclose(nested, run(x)[None])):
        raise ValueError(f"{layer!r} answers differently when x is not a matrix. {advice}")
