"""`from_torch`: reads the layers and weights of a PyTorch `Sequential`."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jmlp import heads
from jmlp.checks import HostArray
from jmlp.convert.weights import assemble, require_resolved
from jmlp.description import Params
from jmlp.layers import Dense, Dropout, Layer, LayerNorm, Nonlinearity
from jmlp.model import Model

# Each takes the module, and gives None for settings that jmlp has no counterpart to.
_ACTIVATIONS: dict[str, Callable[[Any], Nonlinearity | None]] = {
    "ELU": lambda m: Nonlinearity("elu", None if m.alpha == 1 else m.alpha),
    "GELU": lambda m: Nonlinearity("gelu" if m.approximate == "tanh" else "gelu_exact"),
    "Hardtanh": lambda m: Nonlinearity("hard_tanh") if (m.min_val, m.max_val) == (-1, 1) else None,
    "LeakyReLU": lambda m: Nonlinearity(
        "leaky_relu", None if m.negative_slope == 0.01 else m.negative_slope
    ),
    "PReLU": lambda _: Nonlinearity("prelu"),
    "ReLU": lambda _: Nonlinearity("relu"),
    "SELU": lambda _: Nonlinearity("selu"),
    "SiLU": lambda _: Nonlinearity("silu"),
    "Sigmoid": lambda _: Nonlinearity("sigmoid"),
    "Softplus": lambda m: Nonlinearity("softplus") if m.beta == 1 and m.threshold >= 20 else None,
    "Tanh": lambda _: Nonlinearity("tanh"),
}
_CLASSIFIERS: dict[str, Callable[[int], heads.Head]] = {
    "LogSoftmax": heads.Categorical,
    "Sigmoid": heads.Bernoulli,
    "Softmax": heads.Categorical,
}


def from_torch(sequential: Any, *, head: heads.Head | None = None) -> tuple[Params, Model]:
    """Imports a `torch.nn.Sequential`, which then answers as it does in evaluation mode.

    It takes `Linear`, `Dropout`, `LayerNorm`, `Flatten`, `Identity`, nested `Sequential` and the
    activations `ReLU`, `LeakyReLU`, `PReLU`, `ELU`, `SELU`, `GELU`, `SiLU`, `Softplus`, `Tanh`,
    `Hardtanh` and `Sigmoid`. The running statistics of a `BatchNorm1d` are folded into the `Linear`
    before or after it.

    The last `Linear` becomes the head: `Mean`, or `Categorical` if `Softmax` or `LogSoftmax`
    follows it, or `Bernoulli` if `Sigmoid` does. `jmlp.predict_proba` gives those probabilities.

    Args:
        sequential: The network. Its weights are copied, in JAX's default float type.
        head: What the last `Linear` computes, such as `heads.Categorical(10)` for logits, or
            `heads.Mean()` for predictions of shape `(rows,)`.

    Returns:
        `(params, model)`. The model takes flat rows, `(..., features)`, and does not scale them.

    Raises:
        TypeError: `sequential` is not a `Sequential`.
        ValueError: A module, a setting or a hook has no counterpart; the message names it. Or
            `head` does not fit the network's output.

    Examples:
        >>> import jmlp, numpy as np, torch
        >>> from torch import nn
        >>> net = nn.Sequential(nn.Linear(3, 8), nn.GELU(), nn.Linear(8, 2))
        >>> params, model = jmlp.convert.from_torch(net)
        >>> x = torch.ones(5, 3)
        >>> np.allclose(jmlp.predict(params, model, x), net(x).detach(), atol=1e-6)
        True
    """
    if _kind(sequential) != "Sequential":
        raise TypeError(
            "from_torch takes a torch.nn.Sequential with no forward method of its own; got "
            f"{type(sequential).__name__}. List its layers in one."
        )
    modules = list(_modules(copy.deepcopy(sequential).eval()))  # reading may update buffers
    linear = [module for module in modules if _kind(module) == "Linear"]
    if not linear:
        raise ValueError("from_torch needs at least one Linear module, for the output layer.")
    last = modules.pop() if _kind(modules[-1]) in _CLASSIFIERS else None
    if getattr(last, "dim", None) not in (None, 1, -1):
        raise _refusal(last, "it must act on the last axis")

    reader = _Reader(linear[0].in_features)
    for module in modules:
        reader.read(module)
    reader.require_no_pending()
    if not reader.ends_linear:
        raise _refusal(
            modules[-1], "only Sigmoid, Softmax or LogSoftmax may follow the last Linear"
        )

    implied = _CLASSIFIERS.get(_kind(last), heads.Mean)(reader.width)
    if head is None:
        head = implied
    elif not isinstance(head, heads.Head):
        raise TypeError(f"head must be a head, such as heads.Mean(); got {head!r}.")
    elif head.width != reader.width or (last is not None and type(head) is not type(implied)):
        raise ValueError(f"head={head!r} does not fit this network's output, as {implied!r} does.")
    return assemble(linear[0].in_features, reader.layers[:-1], reader.params, head)


def _kind(module: Any) -> str:
    """The name of the `torch.nn` class whose `forward` it runs, or "" if it runs another."""
    if "forward" in getattr(module, "__dict__", ()):
        return ""
    for cls in type(module).__mro__:
        if cls.__module__.startswith("torch.nn.modules."):
            return cls.__name__
        if "forward" in vars(cls) or "__call__" in vars(cls):
            return ""
    return ""


def _refusal(module: Any, reason: str) -> ValueError:
    name = f"{type(module).__name__}({module.extra_repr()})"
    return ValueError(f"from_torch cannot import {name}: {reason}.")


def _modules(module: Any) -> Iterator[Any]:
    """The modules in the order they run, less those that leave flat rows unchanged."""
    if module._forward_hooks or module._forward_pre_hooks:
        raise _refusal(module, "it has a forward hook, which may change its output")
    kind = _kind(module)
    flattens = kind == "Flatten" and (module.start_dim, module.end_dim) == (1, -1)
    if kind == "Sequential":
        for child in module:
            yield from _modules(child)
    elif not (flattens or kind == "Identity" or (kind == "Dropout" and module.p == 0)):
        yield module


def _array(tensor: Any, default: float = 0.0, width: int = 1) -> HostArray:
    """A float64 copy, or `default` for a weight that the module was built without."""
    if tensor is None:
        return np.full(width, default)
    return np.array(tensor.detach().cpu().double().numpy())


@dataclasses.dataclass
class _Reader:
    """Turns modules into layers, one at a time."""

    width: int
    layers: list[Layer] = dataclasses.field(default_factory=list)
    params: list[Params] = dataclasses.field(default_factory=list)
    pending: Any = None  # a BatchNorm1d that waits for the next Linear

    @property
    def ends_linear(self) -> bool:
        return self.layers[-1:] == [Dense(self.width, "identity")]

    def require_no_pending(self) -> None:
        if self.pending is not None:
            raise _refusal(self.pending, "it needs a Linear directly before or after it")

    def read(self, module: Any) -> None:
        kind = _kind(module)
        if kind not in ("Linear", "Dropout"):
            self.require_no_pending()
        if kind == "Linear":
            self._linear(module)
        elif kind == "Dropout":
            self.layers.append(Dropout(module.p))
        elif kind == "BatchNorm1d" and module.running_mean is not None:
            self._batch_norm(module)
        elif kind == "LayerNorm" and tuple(module.normalized_shape) == (self.width,):
            gain, bias = _array(module.weight, 1, self.width), _array(module.bias, 0, self.width)
            self.layers.append(LayerNorm(module.eps))
            self.params.append({"gain": gain, "b": bias})
        elif kind in _ACTIVATIONS and (activation := _ACTIVATIONS[kind](module)):
            self._activation(module, activation)
        else:
            raise _refusal(module, "jmlp has no layer that computes the same")

    def _linear(self, module: Any) -> None:
        w, b = _array(module.weight).T, _array(module.bias, 0, module.out_features)
        if len(w) != self.width:
            raise _refusal(module, f"the modules before it give {self.width} features")
        if self.pending is not None:
            scale, shift = _affine(self.pending)
            w, b, self.pending = scale[:, None] * w, shift @ w + b, None
        self.width = module.out_features
        self.layers.append(Dense(self.width, "identity"))
        self.params.append({"w": w, "b": b})

    def _batch_norm(self, module: Any) -> None:
        if not self.ends_linear:
            deviation = np.sqrt(_array(module.running_var) + module.eps)
            require_resolved("A BatchNorm1d", _array(module.running_mean), deviation)
            self.pending = module
            return
        (scale, shift), linear = _affine(module), self.params[-1]
        linear.update(w=linear["w"] * scale, b=linear["b"] * scale + shift)

    def _activation(self, module: Any, layer: Nonlinearity) -> None:
        own = {"slope": _array(module.weight) * np.ones(self.width)} if layer.has_params else {}
        if self.ends_linear and layer.slope is None:
            self.layers[-1] = Dense(self.width, layer.activation)
            self.params[-1] |= own
        else:
            self.layers.append(layer)
            self.params += [own] if own else []


def _affine(batch_norm: Any) -> tuple[HostArray, HostArray]:
    """The scale and shift that batch normalization applies in evaluation mode."""
    deviation = np.sqrt(_array(batch_norm.running_var) + batch_norm.eps)
    scale = _array(batch_norm.weight, 1) / deviation
    return scale, _array(batch_norm.bias) - scale * _array(batch_norm.running_mean)
