"""The threshold unit, and Rosenblatt's perceptron in its primal and dual forms."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmlp import checks, compiler, host
from jmlp.checks import HostArray
from jmlp.randomness import Stream, generator, seed_of

DUAL_ROW_LIMIT = 20_000  # its Gram matrix then takes 1.6 GB
_VISITS = 2**18  # rows visited in a compiled call, between which Ctrl-C can land
_KERNEL_CELLS = 2**22

Kernel = Callable[[Any, Any], Any]


@dataclasses.dataclass(frozen=True)
class Perceptron:
    """A fitted perceptron. It predicts `classes[1]` where `x @ w + b > 0`, else `classes[0]`.

    Attributes:
        w: The weights; None with a kernel, which has no explicit ones.
        updates: The mistakes that were corrected.
        converged: Whether a whole pass made no mistake.
        alpha: In the dual form, each row's updates times the learning rate.
        support: With a kernel, the rows of positive `alpha`, and their `alpha * y`.
    """

    w: HostArray | None
    b: float
    updates: int
    epochs: int
    converged: bool
    classes: HostArray
    alpha: HostArray | None = None
    kernel: Kernel | None = None
    support: tuple[HostArray, HostArray] | None = dataclasses.field(default=None, repr=False)


def threshold_unit(x: Any, w: Any, threshold: Any) -> Array:
    """McCulloch and Pitts's neuron: 1 where `x @ w` reaches the threshold, else 0."""
    return jnp.heaviside(_affine(w, -threshold, x), 1.0)


def fit(
    x: Any,
    y: Any,
    *,
    learning_rate: float = 1.0,
    w: Any = None,
    b: float = 0.0,
    epochs: int = 1000,
    key: Array | None = None,
) -> Perceptron:
    """Visits the rows until a pass makes no mistake, or for `epochs` passes.

    At each mistake it adds `learning_rate * y * (x, 1)` to `(w, b)`, where y is +1 for the greater
    of the two labels and -1 for the other. A key shuffles the rows in each pass.
    """
    x, signs, classes = _read(x, y)
    start = np.append(_start("w", w, x.shape[1]), checks.number("b", b)).astype(x.dtype)
    rows = host.shareable((len(x), x.shape[1] + 1), x.dtype)
    np.multiply(x, signs[:, None], out=rows[:, :-1])
    rows[:, -1] = signs
    weights, *outcome = _train(False, rows, start, learning_rate, epochs, key)
    return Perceptron(weights[:-1], float(weights[-1]), *outcome, classes)  # type: ignore[call-arg,arg-type]


def fit_dual(
    x: Any,
    y: Any,
    *,
    kernel: Kernel | None = None,
    learning_rate: float = 1.0,
    alpha: Any = None,
    epochs: int = 1000,
    key: Array | None = None,
) -> Perceptron:
    """The same algorithm on the Gram matrix, for at most `DUAL_ROW_LIMIT` rows.

    `kernel(a, b)` takes two matrices of rows and gives `(len(a), len(b))`; by default `a @ b.T`.
    """
    if len(x) > DUAL_ROW_LIMIT:
        raise ValueError(
            f"The dual form holds a rows-by-rows matrix and takes at most {DUAL_ROW_LIMIT:,} rows; "
            f"got {len(x):,}. Use perceptron.fit, or a sample of the rows."
        )
    x, signs, classes = _read(x, y)
    start = _start("alpha", alpha, len(x)).astype(x.dtype)
    gram = host.shareable((len(x), len(x)), x.dtype)
    for span in _spans(len(x), len(x)):
        block = checks.finite("The kernel", np.asarray(_gram(kernel, x[span], x)))
        gram[span] = (block + 1) * signs[span, None] * signs
    (alpha, _), *outcome = _train(True, gram, (start, start @ gram), learning_rate, epochs, key)
    signed = alpha * signs
    found = Perceptron(signed @ x, float(signed.sum()), *outcome, classes, alpha)  # type: ignore[call-arg,arg-type]
    if kernel is None:
        return found
    return dataclasses.replace(
        found, w=None, kernel=kernel, support=(x[alpha != 0], signed[alpha != 0])
    )


def decision(found: Perceptron, x: Any) -> Array:
    """The weighted sum whose sign decides, for `x` of `(..., features)`."""
    if found.support is None:
        return _affine(found.w, found.b, x)
    rows, signed = found.support
    x = checks.as_array("x", x)
    checks.features("x", x.shape, rows.shape[1])
    flat = x.reshape(-1, rows.shape[1])
    sums = [_gram(found.kernel, flat[s], rows) @ signed for s in _spans(len(flat), len(rows))]
    return jnp.concatenate(sums).reshape(x.shape[:-1]) + found.b


def predict(found: Perceptron, x: Any) -> Any:
    """One of the two labels for each row."""
    sums = decision(found, x)
    if isinstance(sums, jax.core.Tracer):
        return jnp.where(jnp.isnan(sums), -1, jnp.asarray(found.classes)[(sums > 0).astype(int)])
    checks.finite("x", checks.host_array("x", x))
    return found.classes[(np.asarray(sums) > 0).astype(int)]


def loss(w: Any, b: Any, x: Any, y: Any) -> Array:
    """The perceptron criterion, `sum(max(0, -y * (x @ w + b)))`, for labels ±1, or 0 and 1."""
    margins = _margins(w, b, x, y)
    return jnp.sum(jnp.where(margins > 0, 0, -margins))  # a row on the boundary has a gradient


def margin(w: Any, b: Any, x: Any, y: Any) -> Array:
    """The least distance of a row from the boundary; negative if any is on the wrong side."""
    return jnp.min(_margins(w, b, x, y)) / jnp.sqrt(jnp.sum(jnp.square(jnp.asarray(w))))


def mistake_bound(w: Any, b: Any, x: Any, y: Any) -> Array:
    """Novikoff's bound on the updates from a zero start, given any `(w, b)` that separates.

    It is `(R / margin)**2`, both over the rows `(x, 1)`; infinite if `(w, b)` does not separate.
    """
    least = jnp.min(_margins(w, b, x, y))
    radius = jnp.max(jnp.sum(jnp.square(checks.as_array("x", x)), axis=-1)) + 1
    return jnp.where(least <= 0, jnp.inf, radius * (jnp.sum(jnp.asarray(w) ** 2) + b**2) / least**2)


def _affine(w: Any, b: Any, x: Any) -> Array:
    w, x = checks.as_array("w", w), checks.as_array("x", x)
    checks.features("x", x.shape, len(w))
    return jnp.dot(x, w) + b  # type: ignore[no-any-return]


def _margins(w: Any, b: Any, x: Any, y: Any) -> Array:
    sums, y = _affine(w, b, x), checks.as_array("y", y)
    if y.shape not in (sums.shape, (*sums.shape, 1)):
        raise ValueError(f"y has shape {y.shape}, but x has rows of shape {sums.shape}.")
    signs = jnp.where(y == 1, 1, jnp.where((y == 0) | (y == -1), -1, jnp.nan))
    return signs.reshape(sums.shape) * sums


def _read(x: Any, y: Any) -> tuple[HostArray, HostArray, HostArray]:
    """`x` as floats, `y` as ±1, and the two labels."""
    x = checks.finite("x", np.asarray(checks.as_array("x", x), checks.float_dtype()))
    y = np.asarray(y)
    if x.ndim != 2 or y.shape not in ((len(x),), (len(x), 1)):
        raise ValueError(f"x must be (rows, features) and y (rows,); got {x.shape} and {y.shape}.")
    if y.dtype.kind == "f":
        checks.finite("y", y)
    classes = np.unique(y)
    if len(classes) != 2:
        raise ValueError(f"y must hold exactly two labels, got {len(classes)}: {classes[:5]}.")
    return x, np.where(y.ravel() == classes[1], 1, -1).astype(x.dtype), classes


def _start(name: str, given: Any, size: int) -> HostArray:
    start = np.zeros(size) if given is None else checks.finite(name, checks.host_array(name, given))
    if start.shape != (size,):
        raise ValueError(f"{name} must have shape {(size,)}, got {start.shape}.")
    return start


def _spans(rows: int, columns: int) -> list[slice]:
    size = max(1, _KERNEL_CELLS // max(1, columns))
    return [slice(start, start + size) for start in range(0, max(1, rows), size)]


def _gram(kernel: Kernel | None, a: Any, b: Any) -> Any:
    block = a @ b.T if kernel is None else kernel(a, b)
    if np.shape(block) != (len(a), len(b)):
        raise ValueError(
            f"kernel(a, b) takes two matrices of rows and must return {(len(a), len(b))}, as "
            f"(a @ b.T + 1) ** 2 does; got shape {np.shape(block)}."
        )
    return block


def _train(
    dual: bool, rows: HostArray, state: Any, rate: float, epochs: int, key: Array | None
) -> tuple[Any, int, int, bool]:
    """The last state, the updates, the passes, and whether the last pass was clean."""
    rate = rows.dtype.type(checks.number("learning_rate", rate, 0))
    epochs = checks.whole("epochs", epochs)
    stream = None if key is None else generator(np.asarray(seed_of(key)), Stream.SHUFFLE)
    passes = _compiled_passes(dual, host.on_cpu())
    data, room = jax.device_put(rows), min(256, max(1, _VISITS // len(rows)))
    done, updates, mistakes = 0, 0, 1
    while mistakes and done < epochs:
        order = stream and _shuffles(len(rows), room, stream)
        state, *counts = passes(data, order, state, rate, np.int32(min(room, epochs - done)))
        ran, total, mistakes = map(int, counts)
        done, updates = done + ran, updates + total
    state = jax.tree.map(lambda leaf: checks.finite("A weight", np.array(leaf)), state)
    return state, updates, done, not mistakes


def _shuffles(rows: int, count: int, stream: np.random.Generator) -> HostArray:
    """`count` orders of the rows."""
    # Sorting random bits with the row number below them is vectorized, and beats `shuffle`.
    keys = stream.bit_generator.random_raw((count, rows)) << np.uint64(32)
    keys |= np.arange(rows, dtype=np.uint64)
    keys.sort(axis=1)
    return keys.astype(np.int32)


@functools.cache
def _compiled_passes(dual: bool, cpu: bool) -> Any:
    def passes(rows: Array, order: Array | None, state: Any, rate: Array, limit: Array) -> Any:
        def visit(i: Array, state: Any, mistakes: Array) -> tuple[Any, Array]:
            def row() -> Any:
                return jax.lax.dynamic_index_in_dim(rows, i, keepdims=False)

            if not dual:
                wrong = jnp.sum(row() * state) <= 0
                return state + jnp.where(wrong, rate, 0) * row(), mistakes + wrong

            # The dual keeps every row's margin, so only a mistake touches the Gram matrix.
            def correct(state: tuple[Array, Array]) -> tuple[Array, Array]:
                alpha, margins = state
                return alpha + rate * (jnp.arange(len(rows)) == i), margins + rate * row()

            wrong = state[1][i] <= 0
            return jax.lax.cond(wrong, correct, lambda state: state, state), mistakes + wrong

        def one_pass(loop: Any) -> Any:
            state, ran, total, _ = loop
            state, mistakes = jax.lax.fori_loop(
                0,
                len(rows),
                lambda i, inner: visit(i if order is None else order[ran, i], *inner),
                (state, jnp.int32(0)),
            )
            return state, ran + 1, total + mistakes, mistakes

        first = state, jnp.int32(0), jnp.int32(0), jnp.int32(1)
        return jax.lax.while_loop(lambda loop: (loop[1] < limit) & (loop[3] > 0), one_pass, first)

    return compiler.jit(passes, compiler.LOOPS if cpu else ())
