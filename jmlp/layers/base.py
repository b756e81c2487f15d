"""What a layer is, and how a sequence of layers is initialized and run."""

import abc
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import jax
from jax import Array

from jmlp import checks
from jmlp.description import Description, Params
from jmlp.randomness import subkey

# probe(layer, params, pre-activations) -> activations, called in place of `layer.activate`.
Probe = Callable[["Layer", Params, Array], Array]


class Layer(Description):
    """The base class of layers: maps from `(..., inputs)` to `(..., outputs)`, row by row.

    A subclass lists its settings as annotated fields, which makes it a frozen dataclass, and
    defines `apply`. If it has params it defines `initialize`, and if it changes the width,
    `output_width`. Params named `"w"` count as weight matrices, for `l2` and weight decay.

    Examples:
        >>> import jax, jmlp
        >>> class Gated(jmlp.layers.Layer):
        ...     width: int
        ...
        ...     def output_width(self, inputs):
        ...         return self.width
        ...
        ...     def initialize(self, key, inputs):
        ...         return {"w": jax.random.normal(key, (inputs, 2 * self.width)) / inputs**0.5}
        ...
        ...     def apply(self, params, x, key):
        ...         return jax.nn.glu(x @ params["w"])
        >>> jmlp.Model(3, [Gated(8)], jmlp.heads.Mean()).widths
        [3, 8, 1]
    """

    fixed: ClassVar[tuple[str, ...]] = ()
    """The names of the params that are not trained."""

    @property
    def codes(self) -> int:
        """How many of its last inputs are category codes, which must reach it unscaled."""
        return 0

    @property
    def gain(self) -> float:
        """The constant that multiplies its weights. The default learning rate is divided by it."""
        return 1.0

    @property
    def random(self) -> bool:
        """Whether `apply` uses its key."""
        return False

    @property
    def differentiable(self) -> bool:
        """Whether gradients can train the layer and those before it."""
        return True

    @property
    def has_params(self) -> bool:
        """Whether the layer has an entry in `params["layers"]`."""
        return type(self).initialize is not Layer.initialize

    def output_width(self, inputs: int) -> int:
        """The size of the output's last axis."""
        return inputs

    def initialize(self, key: Array, inputs: int) -> Params:
        """Initial params for rows of `inputs` numbers."""
        return {}

    def initialize_first(self, key: Array, inputs: int) -> Params:
        """`initialize`, for the first layer of a network that has params."""
        return self.initialize(key, inputs)

    def learns(self, params: Params) -> Params:
        """A pytree like `params` that is True for the trainable ones."""
        mask: Params = jax.tree.map_with_path(lambda path, _: path[0].key not in self.fixed, params)
        return mask

    @abc.abstractmethod
    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        """The pre-activations. `key` is None outside training and Monte Carlo dropout."""

    def activate(self, params: Params, z: Array) -> Array:
        """The activations, from the pre-activations."""
        return z

    def run(self, params: Params, x: Array, key: Array | None, probe: Probe | None) -> Array:
        """The whole layer. Only a layer that holds others overrides this, to pass `probe` on."""
        z = self.apply(params, x, key)
        return probe(self, params, z) if probe else self.activate(params, z)


class Units(Layer):
    """A layer of `width` units."""

    width: int

    def __post_init__(self) -> None:
        self._set(width=checks.whole("width", self.width))

    def output_width(self, inputs: int) -> int:
        return self.width


class Block(Layer):
    """A layer that holds other `layers`. A subclass defines `run`."""

    layers: Sequence[Layer]

    def __post_init__(self) -> None:
        self._set(layers=as_layers(self.layers))

    @property
    def random(self) -> bool:
        return any(layer.random for layer in self.layers)

    @property
    def gain(self) -> float:
        return max((layer.gain for layer in self.layers), default=1.0)

    @property
    def differentiable(self) -> bool:
        return all(layer.differentiable for layer in self.layers)

    def learns(self, params: Params) -> Params:
        return super().learns(params) | {"layers": learns_all(self.layers, params["layers"])}

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        return self.run(params, x, key, None)


def as_layers(layers: Any) -> tuple[Layer, ...]:
    """Checks a user's list of layers."""
    if isinstance(layers, Iterable):
        layers = tuple(layers)
        if all(isinstance(layer, Layer) for layer in layers):
            return layers  # type: ignore[no-any-return]
    raise TypeError(f"layers must be a list of layers, such as [Dense(64)]; got {layers!r}.")


def widths(layers: Sequence[Layer], inputs: int) -> list[int]:
    """The width before each layer, and after the last."""
    result = [inputs]
    for layer in layers:
        result.append(layer.output_width(result[-1]))
    return result


def initialize_all(
    layers: Sequence[Layer], key: Array, inputs: int, *, first: bool = False
) -> list[Params]:
    """Params for the layers that have any. Adding one without params changes no other's key."""
    sized = [
        pair for pair in zip(layers, widths(layers, inputs), strict=False) if pair[0].has_params
    ]
    return [
        (layer.initialize_first if first and not i else layer.initialize)(subkey(key, i), width)
        for i, (layer, width) in enumerate(sized)
    ]


def learns_all(layers: Sequence[Layer], params: list[Params]) -> list[Params]:
    """`Layer.learns` for each of the layers that have params."""
    weighted = [layer for layer in layers if layer.has_params]
    return [layer.learns(own) for layer, own in zip(weighted, params, strict=True)]


def run_all(
    layers: Sequence[Layer], params: list[Params], x: Array, key: Array | None, probe: Probe | None
) -> Array:
    """Runs the layers in order, each with a key of its own."""
    remaining = iter(params)
    for index, layer in enumerate(layers):
        expected = (*x.shape[:-1], layer.output_width(x.shape[-1]))
        with jax.named_scope(type(layer).__name__):
            x = layer.run(next(remaining) if layer.has_params else {}, x, subkey(key, index), probe)
        if x.shape != expected:
            raise ValueError(
                f"{layer!r} returned shape {x.shape}, not {expected}. Define its output_width."
            )
    return x
