"""The pure functions. Each takes `x` as `(..., features)`, and `x` and `y` in the user's units."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmlp import checks, column_names, host, memory, scaler, weights
from jmlp.chunks import by_rows, whole
from jmlp.description import Params
from jmlp.ensembles import AnyModel, Ensemble
from jmlp.model import count, initialize, param_shapes
from jmlp.params import check_model, check_params, for_members, network, squared_weights
from jmlp.programs import ModelFunction
from jmlp.randomness import key_of, seed_of, subkey

_NATIVE_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


def _compiled(function: Callable[..., Any]) -> ModelFunction:
    """Compiles `function(params, model, x, y, key, ...)`, with shapes checked as it is traced."""

    def checked(
        params: Params, model: AnyModel, x: Array, y: Any = None, seed: Any = None, *more: Any
    ) -> Any:
        check_params(params, model)
        checks.features("x", x.shape, model.features)
        return function(network(params), model, x, y, None if seed is None else key_of(seed), *more)

    return ModelFunction(checked)


def _row_by_row(answer: Callable[[Array, Any], Array], x: Array, key: Array | None) -> Array:
    """`answer(x, key)` with a key for each row's number, so that chunks draw as the whole does."""
    if key is None:
        return answer(x, None)
    rows = x.reshape(-1, x.shape[-1])
    answers = jax.vmap(lambda row, i: answer(row, subkey(key, i)))(rows, jnp.arange(rows.shape[0]))
    return answers.reshape(x.shape[:-1] + answers.shape[1:])


def _random(method: str) -> ModelFunction:
    """A model's method `(params, x, key)`, compiled."""
    return _compiled(
        lambda params, model, x, _, key: _row_by_row(
            lambda x, key: getattr(model, method)(params, x, key), x, key
        )
    )


_predict, _proba, _sample = map(_random, ("predict", "probabilities", "sample"))
_forward = _compiled(lambda params, model, x, _, key: model.forward(params, x, key))
_hidden = _compiled(lambda params, model, x, _, key: model.hidden(params, x, key))
_log_prob = _compiled(lambda params, model, x, y, _: model.log_prob(params, x, y))
_variances = _compiled(lambda params, model, x, *_: model.variances(params, x))


@_compiled
def _members(params: Params, model: Ensemble, x: Array, _: None, key: Array | None) -> Array:
    return _row_by_row(
        lambda x, key: jnp.moveaxis(model.predict_each(params, x, key), 0, x.ndim - 1), x, key
    )


@_compiled
def _interval(params: Params, model: AnyModel, x: Array, _: None, __: None, tail: Any) -> Any:
    return model.quantile(params, x, tail), model.quantile(params, x, 1 - tail)


@_compiled
def _loss(
    params: Params, model: AnyModel, x: Array, y: Array, key: Any, weight: Any, l2: Any
) -> Any:
    if weight is not None:
        weight = weights.read(weight, x.shape[:-1], model.head.target_shape)
    value = mean_loss(model.row_losses(params, x, y, key, weight), weight)
    members = np.prod(model.member_axes, dtype=int).item()
    return value if l2 is None else value + l2 * squared_weights(params) / members


def mean_loss(losses: Array, weight: Array | None) -> Array:
    """The weighted mean over rows; 0 if no row has weight, and NaN if a weight is negative."""
    if weight is None:
        return jnp.mean(losses)
    weight = weights.of_rows(jnp.where(weight < 0, jnp.nan, weight), losses.ndim).astype(
        losses.dtype
    )
    total = jnp.sum(weight)
    return jnp.sum(jnp.where(weight == 0, 0, weight * losses)) / jnp.where(total == 0, 1, total)


def init(key: Array, model: AnyModel, x: Any = None, y: Any = None) -> Params:
    """Fresh params: `{"layers": [{"w": (in, out), "b": (out,)}, ...], "head": {...}}`.

    Given rows `x`, and perhaps their targets `y`, it adds the scaling that `fit` would learn.
    """
    check_model(model)
    host.refuse_forked()
    shapes = param_shapes(model)
    memory.require(memory.tree_bytes(shapes), f"A network of {count(shapes):,} parameters")
    params: Params = initialize(seed_of(key), model)
    if x is None:
        if y is not None:
            raise ValueError("init got y without x. Pass the rows too: init(key, model, x, y).")
        return params
    names, x = column_names.names_of(x), _finite_rows("x", x)
    checks.matrix("x", x.shape, model.features)
    if y is not None:
        y = scaler.summarize_all(model.head.read_targets(_finite_rows("y", y), x.shape[:1]))
    maps = scaler.learn_scaling(model.member, scaler.summarize_all(x), y, only_targets=True)
    return (
        params | {"scaling": jax.device_put(for_members(maps, model))} | column_names.entry(names)
    )


def _finite_rows(name: str, rows: Any) -> Any:
    if isinstance(rows, jax.core.Tracer):
        return jax.lax.stop_gradient(rows)
    return checks.finite(name, checks.host_array(name, rows))


def forward(params: Params, model: AnyModel, x: Any, *, key: Array | None = None) -> Array:
    """The head's raw outputs, `(..., outputs)`. A key turns dropout on.

    After `fit` these are on the scaled targets; `predict` answers in the user's units.
    """
    return whole(_forward, params, model, x, key=key)  # type: ignore[no-any-return]


def hidden(params: Params, model: AnyModel, x: Any, *, key: Array | None = None) -> Array:
    """The last hidden layer's activations, `(..., width)`: what the head sees.

    An ensemble's have a leading member axis. A key turns dropout on.
    """
    return whole(_hidden, params, model, x, key=key)  # type: ignore[no-any-return]


def loss(
    params: Params,
    model: AnyModel,
    x: Any,
    y: Any,
    *,
    key: Array | None = None,
    sample_weight: Any = None,
    l2: Any = 0.0,
) -> Array:
    """The head's mean loss over the rows, plus `l2 * sum(w**2)`. A key turns dropout on.

    After `fit` it is on the scaled targets. A label that the head does not know makes it NaN.
    """
    l2 = checks.number("l2", l2, 0, closed=True)
    value: Array = whole(
        _loss,
        params,
        model,
        x,
        checks.as_array("y", y),
        key,
        None if sample_weight is None else checks.as_array("sample_weight", sample_weight),
        None if isinstance(l2, float) and l2 == 0 else l2,
    )
    return value


def predict(params: Params, model: AnyModel, x: Any, *, key: Array | None = None) -> Array:
    """The head's prediction, in the user's units. A key gives one draw of Monte Carlo dropout.

    A row that holds NaN gets NaN, or the label -1.
    """
    if key is not None or not _is_one_row(x) or not isinstance(model, AnyModel):
        return by_rows(_predict, params, model, x, key=key)  # type: ignore[no-any-return]
    host.refuse_forked()
    answer: Array = _predict.bind(model)(params, model, x)
    # JAX reads `x` in place, so wait for it: that is quicker than a copy.
    return answer if isinstance(answer, jax.core.Tracer) else answer.block_until_ready()


def _is_one_row(x: Any) -> bool:
    """Whether `x` can skip the chunking, which would cost more than its forward pass."""
    return type(x) is np.ndarray and x.dtype in _NATIVE_FLOATS and x.shape[:-1] in ((1,), ())


def predict_proba(params: Params, model: AnyModel, x: Any, *, key: Array | None = None) -> Array:
    """`(..., classes)` for `Categorical`; for `Bernoulli`, the chance that each label is 1."""
    return by_rows(_proba, params, model, x, key=key)  # type: ignore[no-any-return]


def log_prob(params: Params, model: AnyModel, x: Any, y: Any) -> Array:
    """The log density, in the user's units, or the log probability of each row's target."""
    if y is None:
        raise TypeError("log_prob needs targets, but y is None.")
    return by_rows(_log_prob, params, model, x, y)  # type: ignore[no-any-return]


def predict_interval(
    params: Params, model: AnyModel, x: Any, level: float = 0.9
) -> tuple[Array, Array]:
    """`(low, high)`: the central interval that holds each target with probability `level`."""
    check_model(model)
    tail = (1 - checks.number("level", level, 0, 1)) / 2
    if isinstance(tail, float):
        model.head.check_quantile(tail)
        model.head.check_quantile(1 - tail)
    low, high = by_rows(_interval, params, model, x, None, None, tail)
    return low, high


def predict_variance(params: Params, model: AnyModel, x: Any) -> tuple[Array, Array]:
    """`(noise, disagreement)`, which add up to the variance of each target, in the user's units.

    `noise` is the variance that the head has learned. `disagreement` is the variance of the
    members' predictions, and 0 for a single model.
    """
    noise, disagreement = by_rows(_variances, params, model, x)
    return noise, disagreement


def predict_members(params: Params, model: Ensemble, x: Any, *, key: Array | None = None) -> Array:
    """Each member's `predict`, stacked on a leading axis."""
    if not isinstance(model, Ensemble):
        raise TypeError(f"predict_members needs a jmlp.ensemble, got {type(model).__name__}.")
    each = by_rows(_members, params, model, x, key=key)
    axis = np.ndim(x) - 1
    if isinstance(each, jax.core.Tracer):
        return jnp.moveaxis(each, axis, 0)
    return jax.device_put(np.moveaxis(np.asarray(each), axis, 0))  # type: ignore[no-any-return]


def sample(key: Array, params: Params, model: AnyModel, x: Any) -> Array:
    """One draw of the target for each row, in the user's units. Dropout is off."""
    return by_rows(_sample, params, model, x, key=seed_of(key))  # type: ignore[no-any-return]
