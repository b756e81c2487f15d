"""`Model`: one network's description, and what it computes from params.

The methods here take arrays that are ready to use. Users call them through `jmlp.functional`.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmlp import activations, checks, scaling, weights
from jmlp.description import Description, Params
from jmlp.heads import Head
from jmlp.initializers import Initializer
from jmlp.layers import Dense, Dropout, Layer
from jmlp.layers.base import Probe, as_layers, initialize_all, run_all, widths
from jmlp.programs import ModelFunction
from jmlp.randomness import Stream, subkey


class Model(Description):
    """The description of a network: its inputs, hidden layers and head. It holds no weights.

    A model is immutable, compares by value and is a pytree, so it passes through `jax.jit` as it
    is. Use it through the functions of `jmlp`, such as `init`, `fit` and `predict`.

    Args:
        features: The number of inputs.
        layers: The hidden layers, in order, from `jmlp.layers`. It may be empty.
        head: The output layer and loss, from `jmlp.heads`.

    Raises:
        TypeError: `layers` is not a list of layers, or `head` is not a head.

    Examples:
        >>> import jmlp
        >>> print(jmlp.Model(3, [jmlp.layers.Dense(8, "tanh")], jmlp.heads.Mean()))
        Model with 41 parameters
                           width  parameters
          input                3           0
          Dense(8, tanh)       8          32
          Mean()               1           9
    """

    features: int
    layers: Sequence[Layer]
    head: Head

    def __post_init__(self) -> None:
        self._set(features=checks.whole("features", self.features), layers=as_layers(self.layers))
        if not isinstance(self.head, Head):
            raise TypeError(
                f"head must be a head such as heads.Mean(), with parentheses; got {self.head!r}."
            )

    @property
    def member(self) -> "Model":
        """The single network: here, the model itself."""
        return self

    @property
    def member_axes(self) -> tuple[int, ...]:
        """The leading axes of every param: none."""
        return ()

    @property
    def random(self) -> bool:
        """Whether a key changes the forward pass."""
        return any(layer.random for layer in self.layers)

    @property
    def codes(self) -> int:
        """How many of the last inputs are category codes."""
        return self.layers[0].codes if self.layers else 0

    @property
    def widths(self) -> list[int]:
        """The width of the input, of each layer and of the raw outputs."""
        return [*widths(self.layers, self.features), self.head.width]

    def initialize(self, key: Array) -> Params:
        key = subkey(key, Stream.INIT)
        return {
            "layers": initialize_all(self.layers, subkey(key, 0), self.features, first=True),
            "head": self.head.initialize(subkey(key, 1), self.widths[-2]),
        }

    def hidden(
        self, params: Params, x: Array, key: Array | None = None, probe: Probe | None = None
    ) -> Array:
        dtype = _dtype(params)
        x = scaling.scale(params, "x", jnp.asarray(x, _at_least_float32(dtype)))
        x = x if self.codes else x.astype(dtype)
        return run_all(self.layers, params["layers"], x, key, probe)

    def forward(
        self, params: Params, x: Array, key: Array | None = None, probe: Probe | None = None
    ) -> Array:
        hidden = self.hidden(params, x, key, probe)
        with jax.named_scope(type(self.head).__name__):
            return scaling.adjust_outputs(params, self.head.apply(params["head"], hidden))

    def score(
        self, params: Params, outputs: Array, y: Array, weight: Any = None, method: str = "loss"
    ) -> Array:
        """The head's `loss` or `log_prob` of each row, on scaled targets. Bad labels give NaN.

        Targets of zero `weight` are ignored. Per-target weights are normalized within each row.
        """
        rows, compute = outputs.shape[:-1], getattr(self.head, method)
        y = self.targets(y, rows, weight, _at_least_float32(outputs.dtype))
        if (accepted := self.head.accepts(y)) is not None:
            accepted = accepted.reshape(*rows, -1).all(axis=-1)
            outputs *= jnp.where(accepted[..., None], 1, jnp.nan)  # so the gradient is NaN too
        if weights.is_per_target(weight, rows):
            compute = functools.partial(self.head.weighted_loss, weight=weights.within_rows(weight))
        values: Array = compute(outputs, scaling.scale(params, "y", y))
        if values.shape != rows:
            raise ValueError(
                f"{type(self.head).__name__}.{method} must give one value a row, shape {rows}; "
                f"got {values.shape}."
            )
        return values if accepted is None else jnp.where(accepted, values, jnp.nan)

    def targets(self, y: Array, rows: tuple[int, ...], weight: Any, dtype: Any) -> Array:
        """`y` in the head's shape, with a valid placeholder for each NaN of zero weight."""
        targets: Array = self.head.read_targets(jnp.asarray(y, dtype), rows)
        return targets if weight is None else weights.filled(targets, weight)

    def row_losses(
        self, params: Params, x: Array, y: Array, key: Array | None, weight: Any = None
    ) -> Array:
        return self.score(params, self.forward(params, x, key), y, weight)

    def _outputs(self, params: Params, x: Array, key: Array | None = None) -> Array:
        """`forward`, with NaN for every row that holds a NaN, even if a layer would drop it."""
        outputs = self.forward(params, x, key)
        # Not a constant NaN: on jax 0.10, the compiler miscompiles `exp` of a constant NaN.
        return outputs + jnp.sum(0 * x, axis=-1, keepdims=True).astype(outputs.dtype)

    def predict(self, params: Params, x: Array, key: Array | None) -> Array:
        return scaling.unscale(params, self.head.predict(self._outputs(params, x, key)))

    def probabilities(self, params: Params, x: Array, key: Array | None) -> Array:
        return self.head.probabilities(self._outputs(params, x, key))

    def log_prob(self, params: Params, x: Array, y: Array) -> Array:
        scaled = self.score(params, self._outputs(params, x), y, method="log_prob")
        return scaled - scaling.log_volume(params)

    def quantile(self, params: Params, x: Array, level: float) -> Array:
        return scaling.unscale(params, self.head.quantile(self._outputs(params, x), level))

    def variances(self, params: Params, x: Array) -> tuple[Array, Array]:
        noise = scaling.unscale_variance(params, self.head.variance(self._outputs(params, x)))
        return noise, 0 * noise

    def sample(self, params: Params, x: Array, key: Array) -> Array:
        return scaling.unscale(params, self.head.sample(key, self._outputs(params, x)))

    def __str__(self) -> str:
        shapes = param_shapes(self)
        remaining = iter(shapes["layers"])
        counts = [count(next(remaining)) if layer.has_params else 0 for layer in self.layers]
        names = ["input", *map(brief, self.layers), brief(self.head)]
        pad = max(map(len, names))
        rows = zip(names, self.widths, [0, *counts, count(shapes["head"])], strict=True)
        lines = [f"Model with {count(shapes):,} parameters", f"  {'':{pad}}   width  parameters"]
        lines += [f"  {name:{pad}} {width:7} {size:11,}" for name, width, size in rows]
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def mlp(
    features: int,
    hidden: Iterable[int],
    head: Head,
    *,
    activation: str | activations.Function = "relu",
    dropout: float = 0.0,
    init: str | Initializer | None = None,
) -> Model:
    """Describes a multilayer perceptron of `Dense` layers.

    Args:
        features: The number of inputs.
        hidden: The width of each hidden layer. An empty list gives a linear model.
        head: The output layer and loss, from `jmlp.heads`.
        activation: The activation of every hidden layer: a name that `Dense` knows, or a function.
        dropout: The rate of a `Dropout` after each hidden layer. With 0 there is none.
        init: The initializer of the hidden layers. By default, it suits the activation.

    Returns:
        The `Model`. `init` or `fit` gives it params.

    Raises:
        TypeError: `hidden` is not a list of integers, or `head` is not a head.
        ValueError: A name is unknown, or a number is out of range.

    Examples:
        >>> import jmlp
        >>> model = jmlp.mlp(8, [64], jmlp.heads.Mean(), activation="tanh", dropout=0.1)
        >>> model.layers == (jmlp.layers.Dense(64, "tanh"), jmlp.layers.Dropout(0.1))
        True
    """
    if not isinstance(hidden, Iterable):
        raise TypeError(f"hidden must be a list of widths, such as [64, 64]; got {hidden!r}.")
    Dense(1, activation, init)  # checks the names even where there is no hidden layer
    drop = Dropout(dropout)
    after = [drop] if isinstance(dropout, jax.core.Tracer) or dropout else []
    blocks = ([Dense(width, activation, init), *after] for width in hidden)
    return Model(features, [layer for block in blocks for layer in block], head)


@ModelFunction
def initialize(key: Any, model: Any) -> Params:
    """`model.initialize`, compiled. Its trace also serves `param_shapes`."""
    params: Params = model.initialize(key)
    return params


def param_shapes(model: Any) -> Params:
    """The params that `init` would give, as shapes and dtypes only."""
    return _param_shapes(jax.tree.structure(model), checks.float_dtype()).copy()


@functools.lru_cache(maxsize=256)
def _param_shapes(structure: Any, dtype: Any) -> Params:
    model = jax.tree.unflatten(structure, [0.0] * structure.num_leaves)
    shapes: Params = initialize.jitted.eval_shape(jax.ShapeDtypeStruct((2,), jnp.uint32), model)
    return shapes


def count(params: Any) -> int:
    """The number of parameters in a pytree of arrays or shapes."""
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))


def _dtype(params: Params) -> Any:
    return jnp.result_type(float, *jax.tree.leaves(params["head"]))


def _at_least_float32(dtype: Any) -> Any:
    """For labels, codes and unscaled values, which a narrower float would round."""
    return jnp.promote_types(dtype, jnp.float32)


def brief(value: Any) -> str:
    """A short form of `repr`: the settings that are set, without their names."""
    if isinstance(value, Description):
        shown = [brief(setting) for setting in value.settings().values() if setting]
        return f"{type(value).__name__}({', '.join(shown)})"
    if isinstance(value, tuple):
        return f"[{', '.join(map(brief, value))}]"
    return str(getattr(value, "__name__", value))
