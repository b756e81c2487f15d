"""The standard feedforward layers."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jmlp import activations, checks, initializers, randomness
from jmlp.description import Params
from jmlp.initializers import Initializer
from jmlp.layers.base import (
    Block,
    Layer,
    Probe,
    Units,
    initialize_all,
    run_all,
    widths,
)


class Dense(Units):
    """A fully connected layer: `activation(x @ w + b)`.

    Args:
        width: The number of units.
        activation: A function, or one of `"relu"`, `"leaky_relu"`, `"prelu"`, `"gelu"`,
            `"gelu_exact"`, `"silu"`, `"elu"`, `"selu"`, `"softplus"`, `"tanh"`, `"hard_tanh"`,
            `"sigmoid"`, `"softmax"`, `"sin"`, `"abs"`, `"step"` and `"identity"`.
        init: How `w` is drawn: `he_`, `xavier_` or `lecun_` followed by `normal` or `uniform`, or
            a function from `jax.nn.initializers`. By default, it suits the activation.
        bias_init: The initial value of `b`.

    Raises:
        ValueError: A name is unknown, or `width` is below 1.

    Examples:
        >>> import jmlp, numpy as np
        >>> params = {"w": np.array([[1.0, -1.0]]), "b": np.array([0.5, 0.5])}
        >>> layer = jmlp.layers.Dense(2, "relu")
        >>> layer.activate(params, layer.apply(params, np.array([2.0]), None)).tolist()
        [2.5, 0.0]

    References:
        Glorot and Bengio, *Understanding the Difficulty of Training Deep Feedforward Neural
        Networks*, 2010.

        He, Zhang, Ren and Sun, *Delving Deep into Rectifiers*, 2015.
    """

    activation: str | activations.Function = "relu"
    init: str | Initializer | None = None
    bias_init: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.init is not None:
            initializers.resolve(self.init)
        self._set(
            activation=activations.canonical(self.activation),
            bias_init=checks.number("bias_init", self.bias_init),
        )

    @property
    def differentiable(self) -> bool:
        return activations.resolve(self.activation).differentiable

    def initialize(self, key: Array, inputs: int) -> Params:
        activation = activations.resolve(self.activation)
        per_unit = [("b", self.bias_init), *activation.learned]
        return {
            "w": initializers.matrix(key, inputs, self.width, self.init or activation.initializer),
            **{name: jnp.full(self.width, start, float) for name, start in per_unit},
        }

    def initialize_first(self, key: Array, inputs: int) -> Params:
        params = self.initialize(key, inputs)
        if self.init is not None or not activations.resolve(self.activation).smooth:
            return params
        # Small weights with random biases halve the error of a smooth regression.
        unit = 2 * randomness.uniform(key, (inputs + 1, self.width)).astype(float) - 1
        unit /= math.sqrt(inputs)
        return params | {"w": unit[1:], "b": params["b"] + unit[0]}

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        return jnp.dot(x, params["w"]) + params["b"]  # type: ignore[no-any-return]

    def activate(self, params: Params, z: Array) -> Array:
        activation = activations.resolve(self.activation)
        return activation.function(z, **{name: params[name] for name, _ in activation.learned})


class Nonlinearity(Layer):
    """An activation as a layer of its own, as after a `LayerNorm`.

    Args:
        activation: A name or a function, as for `Dense`.
        slope: For `"leaky_relu"` and `"elu"`, the slope just below zero, which does not learn. By
            default it is 0.01 and 1.

    Raises:
        ValueError: The name is unknown, or the activation takes no slope.

    Examples:
        >>> import numpy as np
        >>> from jmlp.layers.standard import Nonlinearity
        >>> print(Nonlinearity("leaky_relu", 0.2).activate({}, np.array([-1.0, 1.0])))
        [-0.2  1. ]
    """

    activation: str | activations.Function = "relu"
    slope: float | None = None

    def __post_init__(self) -> None:
        self._set(activation=activations.canonical(self.activation))
        if self.slope is not None:
            if self.activation not in ("leaky_relu", "elu"):
                raise ValueError(f"Only leaky_relu and elu take a slope, not {self.activation!r}.")
            self._set(slope=checks.number("slope", self.slope))

    @property
    def differentiable(self) -> bool:
        return activations.resolve(self.activation).differentiable

    @property
    def has_params(self) -> bool:
        return bool(activations.resolve(self.activation).learned)

    def initialize(self, key: Array, inputs: int) -> Params:
        learned = activations.resolve(self.activation).learned
        return {name: jnp.full(inputs, start, float) for name, start in learned}

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        return x

    def activate(self, params: Params, z: Array) -> Array:
        slope = () if self.slope is None else (self.slope,)
        return activations.resolve(self.activation).function(z, *slope, **params)


class Dropout(Layer):
    """Sets each input to 0 with probability `rate`, and divides the others by `1 - rate`.

    It acts in training, and wherever a function is given a key. Otherwise it is the identity.

    Args:
        rate: A probability, at least 0 and below 1. Changing it compiles nothing.

    Raises:
        ValueError: `rate` is out of range.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> dropped = jmlp.layers.Dropout(0.5).apply({}, np.ones(100, "float32"), jax.random.key(0))
        >>> sorted(set(dropped.tolist()))
        [0.0, 2.0]

    References:
        Srivastava, Hinton, Krizhevsky, Sutskever and Salakhutdinov, *Dropout: A Simple Way to
        Prevent Neural Networks from Overfitting*, 2014.
    """

    rate: float
    rates: ClassVar[tuple[str, ...]] = ("rate",)

    def __post_init__(self) -> None:
        self._set(rate=checks.number("The dropout rate", self.rate, 0, 1, closed=True))

    @property
    def random(self) -> bool:
        return True

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        if key is None:
            return x
        rate = jnp.asarray(self.rate, x.dtype)
        return x * jnp.where(randomness.uniform(key, x.shape) >= rate, 1 / (1 - rate), 0)


class Maxout(Units):
    """Units that each take the maximum of several affine maps: `max_k(x @ w[:, k] + b[k])`.

    Args:
        width: The number of units.
        pieces: The number of affine maps for each unit. `w` is `(inputs, pieces, width)`.

    Examples:
        >>> import jmlp, numpy as np
        >>> params = {"w": np.array([[[1.0], [-1.0]]]), "b": np.zeros((2, 1))}  # max(x, -x)
        >>> layer = jmlp.layers.Maxout(1, pieces=2)
        >>> layer.activate(params, layer.apply(params, np.array([-2.0]), None)).tolist()
        [2.0]

    References:
        Goodfellow, Warde-Farley, Mirza, Courville and Bengio, *Maxout Networks*, 2013.
    """

    pieces: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(pieces=checks.whole("pieces", self.pieces))

    def initialize(self, key: Array, inputs: int) -> Params:
        # Drawn as a matrix, since JAX would count the pieces into the fan-in of three axes.
        w = initializers.matrix(key, inputs, self.pieces * self.width, "lecun_normal")
        shape = (self.pieces, self.width)
        return {"w": w.reshape(inputs, *shape), "b": jnp.zeros(shape)}

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        return jnp.dot(x, params["w"].reshape(x.shape[-1], -1)) + jnp.ravel(params["b"])

    def activate(self, params: Params, z: Array) -> Array:
        largest, *others = jnp.split(z, self.pieces, axis=-1)
        for piece in others:
            largest = jnp.maximum(largest, piece)
        return largest


class RBF(Units):
    """Gaussian radial basis functions: `exp(-|x - centre|² / (2 radius²))`.

    Centres and radii are learned. The centres start standard normal, like standardized inputs,
    and the radii at `sqrt(inputs / 2)`, so that the units respond in any dimension.

    Args:
        width: The number of units.

    Examples:
        >>> import jmlp, numpy as np
        >>> params = {"centres": np.array([[0.0, 1.0]]), "log_radius": np.zeros(2)}
        >>> layer = jmlp.layers.RBF(2)
        >>> print(layer.activate(params, layer.apply(params, np.zeros(1), None)).round(2))
        [1.   0.61]

    References:
        Broomhead and Lowe, *Multivariable Functional Interpolation and Adaptive Networks*, 1988.
    """

    def initialize(self, key: Array, inputs: int) -> Params:
        return {
            "centres": randomness.normal(key, (inputs, self.width)).astype(float),
            "log_radius": jnp.full(self.width, math.log(inputs / 2) / 2, float),
        }

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        centres = params["centres"]
        squares = jnp.sum(x**2, axis=-1, keepdims=True) + jnp.sum(centres**2, axis=0)
        return (jnp.dot(x, centres) - squares / 2) * jnp.exp(-2 * params["log_radius"])

    def activate(self, params: Params, z: Array) -> Array:
        return jnp.exp(z)


class LayerNorm(Layer):
    """Layer normalization: `(x - mean) / sqrt(variance + epsilon) * gain + b`.

    The mean and variance are those of each row. `gain` and `b` are learned.

    Args:
        epsilon: A positive number that keeps a constant row finite.

    Examples:
        >>> import jax, jmlp
        >>> layer = jmlp.layers.LayerNorm()
        >>> params = layer.initialize(jax.random.key(0), 2)
        >>> print(layer.apply(params, jax.numpy.array([10.0, 30.0]), None).round(2))
        [-1.  1.]

    References:
        Ba, Kiros and Hinton, *Layer Normalization*, 2016.
    """

    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        self._set(epsilon=checks.number("epsilon", self.epsilon, 0))

    def initialize(self, key: Array, inputs: int) -> Params:
        return {"gain": jnp.ones(inputs), "b": jnp.zeros(inputs)}

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        centred = x - jnp.mean(x, axis=-1, keepdims=True)
        variance = jnp.mean(centred**2, axis=-1, keepdims=True)
        normal = centred * jax.lax.rsqrt(variance + self.epsilon)
        return normal * params["gain"] + params["b"]  # type: ignore[no-any-return]


class Residual(Block):
    """A residual block: `x + layers(x)`.

    If the layers change the width, the skip connection is a learned linear map.

    Args:
        layers: The layers inside the block.

    Raises:
        TypeError: `layers` is not a list of layers.
        ValueError: The layers change the width, but none of them has params.

    Examples:
        >>> from jmlp import Model, heads, layers
        >>> block = layers.Residual([layers.Dense(32), layers.Dense(8, "identity")])
        >>> Model(3, [layers.Dense(8), block, block], heads.Mean()).widths
        [3, 8, 8, 8, 1]

    References:
        He, Zhang, Ren and Sun, *Deep Residual Learning for Image Recognition*, 2016.
    """

    @property
    def has_params(self) -> bool:
        return any(layer.has_params for layer in self.layers)

    def output_width(self, inputs: int) -> int:
        outputs = widths(self.layers, inputs)[-1]
        if outputs != inputs and not self.has_params:
            raise ValueError(f"{self!r} changes the width, so it needs a layer with weights.")
        return outputs

    def initialize(self, key: Array, inputs: int) -> Params:
        params: Params = {"layers": initialize_all(self.layers, randomness.subkey(key, 0), inputs)}
        if (outputs := self.output_width(inputs)) != inputs:
            skip = initializers.matrix(randomness.subkey(key, 1), inputs, outputs, "lecun_normal")
            params["skip"] = {"w": skip}
        return params

    def run(self, params: Params, x: Array, key: Array | None, probe: Probe | None) -> Array:
        skip = jnp.dot(x, params["skip"]["w"]) if "skip" in params else x
        total = skip + run_all(self.layers, params.get("layers", []), x, key, probe)
        return probe(self, params, total) if probe else total
