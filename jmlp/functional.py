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
    """`answer(x, key)` with a key for each row index, so that chunking changes no draw."""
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
    """Draws a model's initial params.

    Args:
        key: A JAX random key.
        model: A model or an ensemble.
        x: Training inputs, `(rows, features)`. If given, the params also hold the scaling that
            `fit` would learn from them, and a data frame's column names.
        y: The targets of those rows, to scale them too.

    Returns:
        A dict with the entries `"layers"` and `"head"`, and `"scaling"` if `x` is given. `"layers"`
        lists the params of each layer that has any. An ensemble's have a leading member axis.

    Raises:
        ValueError: `y` is given without `x`, the rows are not finite or have the wrong shape, or
            the network does not fit in memory.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> jax.tree.map(np.shape, jmlp.init(jax.random.key(0), model))
        {'head': {'b': (1,), 'w': (8, 1)}, 'layers': [{'b': (8,), 'w': (3, 8)}]}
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
    """Computes the head's raw outputs, such as logits.

    If the params hold a scaling, these refer to the scaled targets. `predict` uses your units.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(..., features)`, in your units.
        key: A JAX random key that turns dropout on.

    Returns:
        An array `(..., model.head.width)`. An ensemble's has a leading member axis.

    Raises:
        ValueError: `params` or `x` does not match the model.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Categorical(4))
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> jmlp.forward(params, model, np.ones((5, 3))).shape
        (5, 4)
    """
    return whole(_forward, params, model, x, key=key)  # type: ignore[no-any-return]


def hidden(params: Params, model: AnyModel, x: Any, *, key: Array | None = None) -> Array:
    """Computes the last hidden layer's activations, which are the head's inputs.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(..., features)`, in your units.
        key: A JAX random key that turns dropout on.

    Returns:
        An array `(..., width)`. An ensemble's has a leading member axis.

    Raises:
        ValueError: `params` or `x` does not match the model.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> jmlp.hidden(params, model, np.ones((5, 3))).shape
        (5, 8)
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
    """Computes the head's mean loss over the rows, plus `l2 * sum(w**2)`.

    If the params hold a scaling, the loss is on the scaled targets. An ensemble's loss is the mean
    of its members' losses.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(..., features)`, in your units.
        y: Targets of shape `(..., *model.head.target_shape)`, in your units.
        key: A JAX random key that turns dropout on.
        sample_weight: A weight for each row, or for each target, which makes the mean a weighted
            one. A target of weight 0 may be NaN.
        l2: The factor of the penalty on the weight matrices. Biases have none.

    Returns:
        A scalar. It is NaN if a weight is negative, or if the head does not accept a target.

    Raises:
        ValueError: An array does not match the model, or `l2` is negative.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> grads = jax.grad(jmlp.loss)(params, model, np.ones((5, 3)), np.zeros(5))
        >>> grads["layers"][0]["w"].shape
        (3, 8)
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
    """Predicts the targets, in your units.

    Outside `jit` it works in chunks, so memory use is bounded for any number of rows. An ensemble
    averages its members' predictions, or their probabilities if it is a classifier.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(..., features)`, in your units.
        key: A JAX random key, for one draw of Monte Carlo dropout.

    Returns:
        The head's prediction for each row: a mean, a median, quantiles or a label. A row that
        holds NaN gets NaN, or the label -1.

    Raises:
        ValueError: `params` or `x` does not match the model.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> jmlp.predict(params, model, np.ones((5, 3))).shape
        (5,)
        >>> jax.grad(jmlp.predict, argnums=2)(params, model, np.ones(3)).shape
        (3,)

    References:
        Gal and Ghahramani, *Dropout as a Bayesian Approximation*, 2016.
    """
    if key is not None or not _is_one_row(x) or not isinstance(model, AnyModel):
        return by_rows(_predict, params, model, x, key=key)  # type: ignore[no-any-return]
    host.refuse_forked()
    answer: Array = _predict.bind(model)(params, model, x)
    # JAX reads `x` asynchronously without copying it. Waiting is quicker than copying.
    return answer if isinstance(answer, jax.core.Tracer) else answer.block_until_ready()


def _is_one_row(x: Any) -> bool:
    """Whether `x` can skip the chunking, which would cost more than its forward pass."""
    return type(x) is np.ndarray and x.dtype in _NATIVE_FLOATS and x.shape[:-1] in ((1,), ())


def predict_proba(params: Params, model: AnyModel, x: Any, *, key: Array | None = None) -> Array:
    """Predicts a classifier's probabilities. An ensemble averages those of its members.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(..., features)`, in your units.
        key: A JAX random key, for one draw of Monte Carlo dropout.

    Returns:
        For `Categorical`, an array `(..., classes)`. For `Bernoulli`, the probability that each
        label is 1, in the shape of the targets.

    Raises:
        TypeError: The head is not a classifier.
        ValueError: `params` or `x` does not match the model.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Categorical(4))
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> jmlp.predict_proba(params, model, np.zeros(3)).tolist()
        [0.25, 0.25, 0.25, 0.25]
    """
    return by_rows(_proba, params, model, x, key=key)  # type: ignore[no-any-return]


def log_prob(params: Params, model: AnyModel, x: Any, y: Any) -> Array:
    """Computes the log density, or the log probability, of each row's target.

    Densities are in your units. An ensemble's distribution is the equal mixture of its members'.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(..., features)`, in your units.
        y: Targets of shape `(..., *model.head.target_shape)`, in your units.

    Returns:
        One value for each row. With several targets, it is their joint value.

    Raises:
        TypeError: The head has no distribution, or `y` is None.
        ValueError: `params`, `x` or `y` does not match the model.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Categorical(4))
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> print(f"{np.exp(jmlp.log_prob(params, model, np.zeros(3), 2)):.2f}")
        0.25
    """
    if y is None:
        raise TypeError("log_prob needs targets, but y is None.")
    return by_rows(_log_prob, params, model, x, y)  # type: ignore[no-any-return]


def predict_interval(
    params: Params, model: AnyModel, x: Any, level: float = 0.9
) -> tuple[Array, Array]:
    """Predicts the central interval that holds each target with probability `level`.

    Its ends are the quantiles `(1 - level) / 2` and `(1 + level) / 2` of the predicted
    distribution. For an ensemble, that is the mixture of its members' distributions.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(..., features)`, in your units.
        level: A probability between 0 and 1.

    Returns:
        `(low, high)`, each in the shape of the targets and in your units.

    Raises:
        TypeError: The head has no quantiles.
        ValueError: A `Quantile` head does not learn both ends, or an argument is out of range or
            does not match the model.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Gaussian())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> low, high = jmlp.predict_interval(params, model, np.zeros(3), level=0.9)
        >>> print(f"{low:.2f} to {high:.2f}")
        -1.14 to 1.14
    """
    check_model(model)
    tail = (1 - checks.number("level", level, 0, 1)) / 2
    if isinstance(tail, float):
        model.head.check_quantile(tail)
        model.head.check_quantile(1 - tail)
    low, high = by_rows(_interval, params, model, x, None, None, tail)
    return low, high


def predict_variance(params: Params, model: AnyModel, x: Any) -> tuple[Array, Array]:
    """Predicts each target's variance, as an aleatoric and an epistemic part.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(..., features)`, in your units.

    Returns:
        `(noise, disagreement)`, in your units, which add up to the variance. `noise` is the
        variance that the head has learned, averaged over any members. `disagreement` is the
        variance of the members' predictions, and 0 for a single model.

    Raises:
        TypeError: The head has no variance.
        ValueError: `params` or `x` does not match the model.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.ensemble(jmlp.mlp(3, [8], jmlp.heads.Gaussian()), 4)
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> noise, disagreement = jmlp.predict_variance(params, model, np.ones((5, 3)))
        >>> noise.shape, bool((disagreement > 0).all())
        ((5,), True)
    """
    noise, disagreement = by_rows(_variances, params, model, x)
    return noise, disagreement


def predict_members(params: Params, model: Ensemble, x: Any, *, key: Array | None = None) -> Array:
    """Computes `predict` for each member of an ensemble.

    Args:
        params: The ensemble's params.
        model: An ensemble.
        x: Inputs of shape `(..., features)`, in your units.
        key: A JAX random key, for one draw of Monte Carlo dropout.

    Returns:
        The members' predictions, stacked on a leading axis.

    Raises:
        TypeError: `model` is not an ensemble.
        ValueError: `params` or `x` does not match the model.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.ensemble(jmlp.mlp(3, [8], jmlp.heads.Gaussian()), 4)
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> jmlp.predict_members(params, model, np.ones((5, 3))).shape
        (4, 5)
    """
    if not isinstance(model, Ensemble):
        raise TypeError(f"predict_members needs a jmlp.ensemble, got {type(model).__name__}.")
    each = by_rows(_members, params, model, x, key=key)
    axis = np.ndim(x) - 1
    if isinstance(each, jax.core.Tracer):
        return jnp.moveaxis(each, axis, 0)
    return jax.device_put(np.moveaxis(np.asarray(each), axis, 0))  # type: ignore[no-any-return]


def sample(key: Array, params: Params, model: AnyModel, x: Any) -> Array:
    """Draws one target for each row from the predicted distribution. Dropout is off.

    Args:
        key: A JAX random key.
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(..., features)`, in your units.

    Returns:
        The draws, in the shape of the targets and in your units.

    Raises:
        TypeError: The head has no distribution.
        ValueError: `params` or `x` does not match the model.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Gaussian())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> jmlp.sample(jax.random.key(1), params, model, np.ones((5, 3))).shape
        (5,)
    """
    return by_rows(_sample, params, model, x, key=seed_of(key))  # type: ignore[no-any-return]
