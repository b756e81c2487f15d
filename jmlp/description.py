"""The base of models, layers and heads: immutable values that pass through `jax.jit`."""

import abc
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, dataclass_transform

import jax

Params = dict[str, Any]
Scalar = Any  # a Python number, a NumPy or JAX scalar, or a tracer


@dataclass_transform(frozen_default=True)
class Description(abc.ABC):  # noqa: B024
    """Makes each subclass a frozen dataclass and a pytree.

    The fields named in `rates` are the pytree's leaves, so changing one does not recompile. All
    other fields are static and must be hashable.
    """

    rates: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(frozen=True)(cls)
        # Not register_dataclass: there, classes with equal fields can share compiled code.
        jax.tree_util.register_pytree_node(cls, operator.attrgetter("_flattened"), _unflatten)

    def settings(self) -> dict[str, Any]:
        """The fields by name."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields}

    def _set(self, **settings: Any) -> None:
        """Stores checked values from `__post_init__`."""
        self.__dict__.update(settings)

    @functools.cached_property
    def has_own_code(self) -> bool:
        """Whether it holds a user's class or function, whose captured values may change."""
        return not type(self).__module__.startswith("jmlp.") or any(
            map(_is_own_code, self.settings().values())
        )

    @functools.cached_property
    def _flattened(self) -> tuple[tuple[Any, ...], Any]:
        rates: list[Any] = []
        skeleton = _map_rates(self, rates.append)
        return tuple(rates), _intern(skeleton)

    def __getstate__(self) -> dict[str, Any]:
        return self.settings()


def _is_own_code(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_own_code, value))
    if isinstance(value, Description):
        return value.has_own_code
    module = str(getattr(value, "__module__", "")).replace("._src", "")
    return callable(value) and not module.startswith(("jax.nn", "jax.numpy"))


@functools.lru_cache(maxsize=1024)
def _intern(skeleton: Description) -> Description:
    """One object for equal static parts, so that `jit` compares them by identity."""
    return skeleton


def _unflatten(skeleton: Description, rates: Sequence[Any]) -> Any:
    remaining = iter(rates)
    return _map_rates(skeleton, lambda _: next(remaining))


def _map_rates(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, tuple | list):
        return tuple(_map_rates(item, change) for item in value)
    if not isinstance(value, Description):
        return value
    copy = object.__new__(type(value))  # JAX puts placeholders in leaves, so skip the checks
    for name, field in value.settings().items():
        copy.__dict__[name] = change(field) if name in value.rates else _map_rates(field, change)
    return copy
