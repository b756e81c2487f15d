"""Compiled programs: a bounded number of them, and never stale.

`jax.jit` knows a function by its identity, so it misses a change in what the function captures. A
function that may call a user's code is therefore traced on every use, and its program is found by
what the trace holds. Captured arrays become arguments, so new values compile nothing.
"""

import collections
import functools
import hashlib
import re
import threading
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal

from jmlp import compiler
from jmlp.randomness import without_keys

P = ParamSpec("P")
T = TypeVar("T")

# Each program holds about 5 MB and 100 memory mappings. Linux allows a process 65,530 mappings.
MOST_PROGRAMS = 48

_cache: collections.OrderedDict[Hashable, Callable[..., Any]] = collections.OrderedDict()
_cache_lock = threading.Lock()


@jax.tree_util.register_static
class Static(int):
    """An integer that is compiled into a program, wherever it stands among the arguments."""


def is_traced(tree: Any) -> bool:
    """Whether any leaf is under a JAX transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


class Program:
    """`function`, compiled, for the length of one call of the user's.

    With `own_code`, each new `Program` traces the function again.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        own_code: bool,
        options: compiler.Options = (),
        sharding: Any = None,
    ) -> None:
        self.function, self.own_code = function, own_code
        self.options, self.sharding = options, sharding
        self._traced: dict[Hashable, Callable[..., Any]] = {}
        self._lock = threading.Lock()

    def __call__(self, *args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        signature = structure, tuple(map(_form, leaves))
        if not self.own_code:
            return self._compiled((self.function, signature), self.function)(*args)
        if is_traced(leaves):  # a shared program would also share its custom derivatives
            return self.function(*args)
        with self._lock:
            if signature not in self._traced:
                self._traced[signature] = self._trace(args)
        return self._traced[signature](leaves)

    def _trace(self, args: Any) -> Callable[..., Any]:
        closed, shapes = trace(self.function, *args)
        jaxpr, structure = closed.jaxpr, jax.tree.structure(shapes)
        captured = [c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts]
        run = functools.partial(_evaluate, jaxpr)
        if not is_traced(captured):
            run = self._compiled((_contents(jaxpr), jax.threefry_partitionable.value), run)
        return lambda leaves: jax.tree.unflatten(structure, run(captured, leaves))

    def _compiled(self, identity: Hashable, function: Callable[..., Any]) -> Any:
        key = identity, self.options, self.sharding
        with _cache_lock:
            if key not in _cache:
                layout = {} if self.sharding is None else {"out_shardings": self.sharding}
                _cache[key] = compiler.jit(_anew(function), self.options, **layout)
            _cache.move_to_end(key)
            if len(_cache) > MOST_PROGRAMS:
                _cache.popitem(last=False)
            return _cache[key]


class ModelFunction:
    """`jax.jit` for a function whose second argument is a model, which may hold a user's code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = broadcasting(function)
        self.jitted = jax.jit(self.function)

    def bind(self, model: Any) -> Callable[..., Any]:
        """The compiled function, for several calls in a row."""
        return Program(self.function, own_code=True) if model.has_own_code else self.jitted

    def __call__(self, first: Any, model: Any, *others: Any) -> Any:
        return self.bind(model)(first, model, *others)


def broadcasting(function: Callable[P, T]) -> Callable[P, T]:
    """`function` with NumPy's broadcasting, whatever `jax_numpy_rank_promotion` asks of users."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **options: P.kwargs) -> T:
        with jax.numpy_rank_promotion("allow"):
            return function(*args, **options)

    return wrapped


def trace(function: Callable[..., Any], *args: Any) -> tuple[Any, Any]:
    """What `function` computes now, and the shapes of its results."""
    return jax.make_jaxpr(_anew(function), return_shape=True)(*args)


def digest(closed: Any) -> str:
    """Identifies a computation and its captured values, also in another process."""
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(_setting(closed)))
    return hashlib.sha256(text.encode()).hexdigest()


def _form(leaf: Any) -> tuple[Any, Any]:
    """A leaf's shape and type, more quickly than by `jax.typeof`."""
    return getattr(leaf, "shape", ()), getattr(leaf, "dtype", type(leaf))


def _anew(function: Callable[..., Any]) -> Callable[..., Any]:
    """A new identity: JAX has no trace of it, and frees its programs together with it."""

    def call(*args: Any) -> Any:
        return function(*args)

    call.__name__ = getattr(function, "__name__", "program")
    return call


def _evaluate(jaxpr: Jaxpr, captured: list[Any], leaves: list[Any]) -> Any:
    return jax.core.eval_jaxpr(jaxpr, captured, *leaves)


def _contents(jaxpr: Jaxpr) -> Hashable:
    """Equal for two traces that compute the same from their arguments and captured arrays."""
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, Literal):
            return atom.aval, _value(atom.val)
        return numbers.setdefault(atom, len(numbers))

    def settings(equation: Any) -> Hashable:
        # Rules for derivatives are new objects in each trace, and running the program needs none.
        if equation.primitive.name in ("custom_jvp_call", "custom_vjp_call"):
            return _setting(equation.params["call_jaxpr"])
        return _setting(tuple(equation.params.items()))

    inputs = tuple((name(var), var.aval) for var in (*jaxpr.constvars, *jaxpr.invars))
    equations = tuple(
        (each.primitive.name, settings(each), *map(name, (*each.invars, *each.outvars)))
        for each in jaxpr.eqns
    )
    return inputs, equations, tuple(map(name, jaxpr.outvars))


def _setting(value: Any) -> Hashable:
    if hasattr(value, "consts") and hasattr(value, "jaxpr"):
        return _contents(value.jaxpr), tuple(map(_value, value.consts))
    if isinstance(value, Jaxpr):
        return _contents(value)
    return tuple(map(_setting, value)) if isinstance(value, tuple | list) else value


def _value(array: Any) -> bytes:
    data = np.asarray(without_keys(array)).tobytes()
    return data if len(data) <= 32 else hashlib.sha256(data).digest()
