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
_VISITS = 2**18  # rows in one compiled call; Ctrl-C takes effect between calls
_KERNEL_CELLS = 2**22

Kernel = Callable[[Any, Any], Any]


@dataclasses.dataclass(frozen=True)
class Perceptron:
    """A fitted perceptron. It predicts `classes[1]` where `x @ w + b > 0`, else `classes[0]`.

    Attributes:
        w: The weights; None with a kernel, which has no explicit ones.
        b: The bias.
        updates: The number of mistakes that were corrected.
        epochs: The number of passes that were made.
        converged: Whether the last pass made no mistake.
        classes: The two labels, in increasing order.
        alpha: In the dual form, each row's updates times the learning rate.
        kernel: The kernel, if one was given.
        support: With a kernel, the rows of positive `alpha`, and their `alpha * y`.

    Examples:
        >>> from jmlp import perceptron
        >>> x, y = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
        >>> found = perceptron.fit(x, y)
        >>> found.updates, found.converged
        (7, True)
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
    """McCulloch and Pitts's neuron: 1 where `x @ w >= threshold`, else 0.

    Args:
        x: Inputs of shape `(..., features)`.
        w: The weights, `(features,)`.
        threshold: The weighted sum from which the unit fires.

    Returns:
        0 or 1 for each row.

    Examples:
        >>> from jmlp import perceptron
        >>> perceptron.threshold_unit([[0, 0], [0, 1], [1, 1]], [1, 1], 2).tolist()  # AND
        [0.0, 0.0, 1.0]

    References:
        McCulloch and Pitts, *A Logical Calculus of the Ideas Immanent in Nervous Activity*, 1943.
    """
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
    """Trains a perceptron by Rosenblatt's rule, until a pass over the rows makes no mistake.

    At each mistake it adds `learning_rate * y * (x, 1)` to `(w, b)`, where `y` is +1 for the
    greater of the two labels and -1 for the other.

    Args:
        x: Inputs of shape `(rows, features)`.
        y: A label for each row. There must be exactly two distinct ones, of any type.
        learning_rate: The positive factor of each update.
        w: The initial weights. By default, zeros.
        b: The initial bias.
        epochs: The most passes to make.
        key: A JAX random key, to shuffle the rows in each pass.

    Returns:
        A `Perceptron`. If the rows are not linearly separable, `converged` is False.

    Raises:
        ValueError: The shapes do not match, a value is not finite, or there are not two labels.

    Examples:
        >>> from jmlp import perceptron
        >>> x, y = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
        >>> found = perceptron.fit(x, y)
        >>> found.w.tolist(), found.b
        ([1.0, 1.0], -3.0)

    References:
        Rosenblatt, *The Perceptron: A Probabilistic Model for Information Storage and Organization
        in the Brain*, 1958.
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
    """Trains a perceptron in the dual form, which allows a kernel.

    The decision function is `sum_i(alpha[i] * y[i] * (kernel(x[i], x) + 1))`, and a mistake on row
    `i` adds `learning_rate` to `alpha[i]`.

    Args:
        x: Inputs of shape `(rows, features)`.
        y: A label for each row. There must be exactly two distinct ones, of any type.
        kernel: A function from two matrices of rows, `a` and `b`, to an array `(len(a), len(b))`.
            By default, `a @ b.T`.
        learning_rate: The positive size of each update.
        alpha: The initial coefficient of each row. By default, zeros.
        epochs: The most passes to make.
        key: A JAX random key, to shuffle the rows in each pass.

    Returns:
        A `Perceptron`, with its `alpha`.

    Raises:
        ValueError: There are over 20,000 rows, whose Gram matrix would be too large; the kernel's
            result has the wrong shape; or `fit` would refuse the data.

    Examples:
        >>> from jmlp import perceptron
        >>> x, y = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
        >>> perceptron.fit_dual(x, y).alpha.tolist()
        [2.0, 0.0, 5.0]

    References:
        Aizerman, Braverman and Rozonoer, *Theoretical Foundations of the Potential Function Method
        in Pattern Recognition Learning*, 1964.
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
    """Computes the decision function, `x @ w + b` or its kernel form, whose sign picks the label.

    Args:
        found: The result of `fit` or `fit_dual`.
        x: Inputs of shape `(..., features)`.

    Returns:
        One number for each row.

    Examples:
        >>> from jmlp import perceptron
        >>> x, y = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
        >>> perceptron.decision(perceptron.fit(x, y), x).tolist()
        [3.0, 4.0, -1.0]
    """
    if found.support is None:
        return _affine(found.w, found.b, x)
    rows, signed = found.support
    x = checks.as_array("x", x)
    checks.features("x", x.shape, rows.shape[1])
    flat = x.reshape(-1, rows.shape[1])
    sums = [_gram(found.kernel, flat[s], rows) @ signed for s in _spans(len(flat), len(rows))]
    return jnp.concatenate(sums).reshape(x.shape[:-1]) + found.b


def predict(found: Perceptron, x: Any) -> Any:
    """Predicts one of the two labels for each row.

    Args:
        found: The result of `fit` or `fit_dual`.
        x: Inputs of shape `(..., features)`.

    Returns:
        `classes[1]` where `decision` is positive, and `classes[0]` elsewhere.

    Raises:
        ValueError: `x` is not finite. Under `jit`, a row that holds NaN gets -1.

    Examples:
        >>> from jmlp import perceptron
        >>> x, y = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
        >>> perceptron.predict(perceptron.fit(x, y), [[0, 0], [5, 5]]).tolist()
        [-1, 1]
    """
    sums = decision(found, x)
    if isinstance(sums, jax.core.Tracer):
        return jnp.where(jnp.isnan(sums), -1, jnp.asarray(found.classes)[(sums > 0).astype(int)])
    checks.finite("x", checks.host_array("x", x))
    return found.classes[(np.asarray(sums) > 0).astype(int)]


def loss(w: Any, b: Any, x: Any, y: Any) -> Array:
    """Computes the perceptron criterion, `sum(max(0, -y * (x @ w + b)))`.

    Args:
        w: The weights, `(features,)`.
        b: The bias.
        x: Inputs of shape `(rows, features)`.
        y: Labels that are ±1, or 0 and 1.

    Returns:
        A scalar; NaN if a label has another value.

    Examples:
        >>> from jmlp import perceptron
        >>> x, y = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
        >>> print(perceptron.loss([1, 1], 0, x, y))
        2.0
    """
    margins = _margins(w, b, x, y)
    return jnp.sum(jnp.where(margins > 0, 0, -margins))  # a row on the boundary has a gradient


def margin(w: Any, b: Any, x: Any, y: Any) -> Array:
    """Computes the geometric margin, `min(y * (x @ w + b)) / |w|`.

    Args:
        w: The weights, `(features,)`.
        b: The bias.
        x: Inputs of shape `(rows, features)`.
        y: Labels that are ±1, or 0 and 1.

    Returns:
        The least distance of a row from the boundary; negative if any is on the wrong side.

    Examples:
        >>> from jmlp import perceptron
        >>> x, y = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
        >>> print(perceptron.margin([1, 0], -2, x, y))
        1.0
    """
    return jnp.min(_margins(w, b, x, y)) / jnp.sqrt(jnp.sum(jnp.square(jnp.asarray(w))))


def mistake_bound(w: Any, b: Any, x: Any, y: Any) -> Array:
    """Computes Novikoff's bound on the number of updates that `fit` makes from a zero start.

    The bound is `(radius / margin)**2`, with both taken over the extended rows `(x, 1)`. Any
    `(w, b)` that separates the rows gives one.

    Args:
        w: The weights, `(features,)`.
        b: The bias.
        x: Inputs of shape `(rows, features)`.
        y: Labels that are ±1, or 0 and 1.

    Returns:
        The bound; infinite if `(w, b)` does not separate the rows.

    Examples:
        >>> from jmlp import perceptron
        >>> x, y = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
        >>> print(perceptron.mistake_bound([1, 0], -2, x, y))
        130.0

    References:
        Novikoff, *On Convergence Proofs on Perceptrons*, 1962.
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
    """The last state, the updates, the passes, and whether the last pass made no mistake."""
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
