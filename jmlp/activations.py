"""Activations by name, each paired with the initializer that suits it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jmlp import checks

Function = Callable[..., Array]


class Activation(NamedTuple):
    """An activation function, with its default initializer and its properties."""

    function: Function
    initializer: str
    learned: tuple[tuple[str, float], ...] = ()  # per-unit params: (keyword, initial value)
    differentiable: bool = True
    smooth: bool = False  # if so, a network's first layer gets smaller initial weights


def step(z: Array) -> Array:
    """1 above zero, else 0."""
    return jnp.heaviside(z, 0.0)


def gelu_exact(z: Array) -> Array:
    """GELU by the error function, as in PyTorch. JAX's default is an approximation by tanh."""
    return jax.nn.gelu(z, approximate=False)


def prelu(z: Array, slope: Array) -> Array:
    """A leaky ReLU whose slope below zero is learned."""
    return jax.nn.leaky_relu(z, slope)


ACTIVATIONS = {
    "relu": Activation(jax.nn.relu, "he_normal"),
    # abs preserves the second moment, so He's factor of two would double it in every layer.
    "abs": Activation(jnp.abs, "lecun_normal"),
    "leaky_relu": Activation(jax.nn.leaky_relu, "he_normal"),
    "prelu": Activation(prelu, "he_normal", learned=(("slope", 0.25),)),
    "sigmoid": Activation(jax.nn.sigmoid, "xavier_normal"),
    "tanh": Activation(jnp.tanh, "xavier_normal", smooth=True),
    "hard_tanh": Activation(jax.nn.hard_tanh, "xavier_normal"),
    "softplus": Activation(jax.nn.softplus, "he_normal", smooth=True),
    "softmax": Activation(jax.nn.softmax, "xavier_normal"),
    "step": Activation(step, "xavier_normal", differentiable=False),
    "identity": Activation(jax.nn.identity, "lecun_normal"),
    "gelu": Activation(jax.nn.gelu, "he_normal", smooth=True),
    "gelu_exact": Activation(gelu_exact, "he_normal", smooth=True),
    "elu": Activation(jax.nn.elu, "he_normal", smooth=True),
    "silu": Activation(jax.nn.silu, "he_normal", smooth=True),
    "selu": Activation(jax.nn.selu, "lecun_normal"),
    "sin": Activation(jnp.sin, "he_uniform"),
}


def canonical(activation: str | Function) -> str | Function:
    """The name of a known function, so that `jax.nn.relu` and `"relu"` give equal models."""
    function = resolve(activation).function
    return next((name for name, a in ACTIVATIONS.items() if a.function is function), activation)


def resolve(activation: str | Function) -> Activation:
    """The `Activation` for a name or a callable."""
    if callable(activation):
        return Activation(activation, "xavier_normal")
    return checks.named("activation", activation, ACTIVATIONS)
