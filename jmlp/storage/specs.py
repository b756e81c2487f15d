"""Models as JSON. A file can name only what is built in or registered; it imports nothing."""

import inspect
import reprlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from jmlp import heads, layers
from jmlp.description import Description
from jmlp.ensembles import Ensemble
from jmlp.model import Model

T = TypeVar("T", bound=Callable[..., Any])

DEPTH_LIMIT = 32
LAYER_LIMIT = 1000

_PUBLIC = [getattr(module, name) for module in (layers, heads) for name in module.__all__]
_BUILT_IN = {c.__name__: c for c in [Model, Ensemble, *_PUBLIC] if not inspect.isabstract(c)}
_known: dict[str, Any] = dict(_BUILT_IN)


def register(item: T, name: str | None = None) -> T:
    """Lets `save` and `load` handle your own layer, head, activation or initializer.

    A file stores only the name, so the program that loads it must register the same name.

    Args:
        item: A subclass of `Layer` or `Head`, or a function.
        name: Its name in files. By default, `item.__name__`.

    Returns:
        `item`, so that `register` works as a decorator.

    Raises:
        TypeError: `item` is neither such a class nor a function.
        ValueError: The name is taken, or `item` is a lambda and no name is given.

    Examples:
        >>> import jmlp
        >>> @jmlp.register
        ... def squareplus(z):
        ...     return (z + (z**2 + 4) ** 0.5) / 2
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean(), activation=squareplus)  # can be saved
    """
    if not callable(item) or (isinstance(item, type) and not issubclass(item, Description)):
        raise TypeError(f"register takes a Layer or Head subclass, or a function; got {item!r}.")
    name = name or getattr(item, "__name__", "<unnamed>")
    if name.startswith("<"):
        raise ValueError(f"{item!r} has no name of its own. Use jmlp.register(function, 'name').")
    # A notebook cell that is run again may register the same name again.
    if name in _BUILT_IN or _origin(_known.get(name, item)) != _origin(item):
        raise ValueError(f"The name {name!r} is taken. Use jmlp.register(item, 'another name').")
    _known[name] = item
    return item


def _origin(item: Any) -> tuple[Any, Any]:
    return getattr(item, "__module__", None), getattr(item, "__qualname__", None)


def describe(value: Any, known: dict[str, Any] = _known) -> Any:
    """A model, or one of its settings, as JSON values."""
    if isinstance(value, tuple | list):
        return [describe(item, known) for item in value]
    if isinstance(value, np.generic | jax.Array) and not value.shape:
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    item = type(value) if isinstance(value, Description) else value
    name = next((name for name, candidate in known.items() if candidate is item), None)
    if name is None:
        raise ValueError(
            f"Cannot save {item!r}. A file holds numbers, strings, tuples, and the classes and "
            "functions that are built in or passed to jmlp.register."
        )
    if item is value:
        return {"function": name}
    return {"type": name, "settings": {k: describe(v, known) for k, v in value.settings().items()}}


def is_built_in(model: Description) -> bool:
    """Whether the description alone says what the model computes."""
    try:
        describe(model, _BUILT_IN)
    except ValueError:
        return False
    return True


def build(spec: Any) -> Any:
    """The inverse of `describe`, through the constructors and their checks."""
    return _build(spec, 0, iter(range(LAYER_LIMIT)))


def _build(spec: Any, depth: int, allowance: Iterator[int]) -> Any:
    if depth > DEPTH_LIMIT:
        raise ValueError(f"The model is nested deeper than the limit of {DEPTH_LIMIT} levels.")
    if isinstance(spec, list):
        return tuple(_build(item, depth + 1, allowance) for item in spec)
    if not isinstance(spec, dict):
        return spec
    name = spec.get("type", spec.get("function"))
    item = _known.get(name) if isinstance(name, str) else None
    if item is None or isinstance(item, type) != ("type" in spec):
        raise ValueError(
            f"The model uses the unknown type {reprlib.repr(name)}. If it is your own, pass it to "
            "jmlp.register before loading."
        )
    if "function" in spec:
        return item
    if issubclass(item, layers.Layer) and next(allowance, None) is None:
        raise ValueError(f"The model has more than the limit of {LAYER_LIMIT:,} layers.")
    return item(**{key: _build(v, depth + 1, allowance) for key, v in spec["settings"].items()})


def describe_tree(tree: Any) -> Any:
    """The dicts, lists and tuples of `params["extra"]` as JSON values, with 0 for each array."""
    if type(tree) is dict and all(type(key) in (str, int) for key in tree):
        return {"dict": [[key, describe_tree(value)] for key, value in tree.items()]}
    if type(tree) in (list, tuple):
        return {type(tree).__name__: [describe_tree(item) for item in tree]}
    if tree is None:
        return None
    if not jax.tree_util.all_leaves([tree]):
        raise ValueError(
            f'Cannot save the {type(tree).__name__} in params["extra"]. A file holds arrays in '
            "lists, tuples and dicts with text or integer keys; convert it to those."
        )
    return 0


def build_tree(spec: Any) -> Any:
    """The inverse of `describe_tree`."""
    if not isinstance(spec, dict):
        return None if spec is None else 0
    ((kind, items),) = spec.items()
    if kind == "dict":
        return {key: build_tree(value) for key, value in items}
    return {"list": list, "tuple": tuple}[kind](map(build_tree, items))
