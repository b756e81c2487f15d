"""Reading users' arguments, with errors that name the argument, the bad value and the remedy."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
HostArray = NDArray[Any]


def float_dtype() -> np.dtype[Any]:
    """float32, or float64 under `jax_enable_x64`."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def namespace(*arrays: Any) -> Any:
    """`jax.numpy` if any of these is a JAX array, and else `numpy`."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def flag(name: str, value: Any) -> bool:
    """`value` as True or False."""
    if not isinstance(value, bool | np.bool_ | numbers.Integral) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def whole(name: str, value: Any, least: int = 1) -> int:
    """`value` as an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}.")
    return int(value)


def number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, closed: bool = False
) -> Any:
    """`value` as a float in (low, high), or in [low, high) if `closed`. Tracers pass unchecked."""
    if isinstance(value, jax.core.Tracer):
        return value
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not (low < value < high or (closed and value == low)):
        raise ValueError(f"{name} must be in {'[' if closed else '('}{low}, {high}), got {value}.")
    return float(value)


def named(kind: str, name: Any, known: Mapping[str, T]) -> T:
    """The entry of `known` called `name`."""
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"Unknown {kind} {name!r}. Known: {', '.join(known)}.")
    return known[name]


def cell(index: Any) -> str:
    """An array index in words."""
    row, *columns = (int(i) for i in np.ravel(index)) if np.size(index) else (0,)
    return f"row {row}" + (f", column {', '.join(map(str, columns))}" if columns else "")


def host_array(name: str, value: Any) -> HostArray:
    """Any array, list, frame or CPU tensor of real numbers as a NumPy array; a view if possible."""
    if np.ma.is_masked(value):
        where = cell(np.argwhere(np.ma.getmaskarray(value))[0])
        raise ValueError(f"{name} is masked at {where}. Fill or drop the masked values.")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from None
    if array.dtype.kind in "biuf":
        return array
    if jnp.issubdtype(array.dtype, np.floating):  # bfloat16 and the 8-bit floats
        return array.astype(np.float32)
    if array.ndim == 0:
        raise TypeError(f"{name} must be a dense array of numbers, got {type(value).__name__}.")
    # Frames with columns of several types arrive as objects.
    if array.dtype.kind == "O" and all(map(_is_real, set(map(type, array.flat)))):
        return array.astype(np.float64)
    for index, item in np.ndenumerate(array):
        if array.dtype.kind != "O" or not _is_real(type(item)):
            raise ValueError(
                f"{name} must hold real numbers, but {cell(index)} is {item!r}. Encode it, or use "
                "the estimators in jmlp.sklearn, which take text, dates and missing values."
            )
    return np.empty(array.shape)


def _is_real(kind: type) -> bool:
    return issubclass(kind, numbers.Number | np.bool_) and not issubclass(kind, complex)


def as_array(name: str, value: Any) -> Any:
    """`value` ready for `jit`.

    Host data is cast to floats here, as JAX would overflow large integers. It is copied, as JAX may
    read it after the call has returned.
    """
    if type(value) is np.ndarray and value.dtype.kind == "f":  # a fast path for the usual case
        return value.astype(float_dtype())
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, list | tuple) and any(
        isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)
    ):
        return jnp.asarray(value)
    return host_array(name, value).astype(float_dtype())


def finite(name: str, array: HostArray) -> HostArray:
    """`array`, if it holds no NaN or infinity."""
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0])
        raise ValueError(f"{name} is {array[index]} at {cell(index)}, but must be finite.")
    return array


def matrix(name: str, shape: tuple[int, ...], count: int) -> None:
    """Checks that an array of this shape is `(rows, count)`, and not empty."""
    if not math.prod(shape):
        raise ValueError(f"{name} has no rows, or no columns: its shape is {shape}.")
    features(name, shape, count)
    if len(shape) != 2:
        raise ValueError(
            f"{name} has shape {shape}, but training needs (rows, features). "
            f"Use {name}.reshape(-1, {count})."
        )


def features(name: str, shape: tuple[int, ...], count: int) -> None:
    """Checks that an array of this shape is `(..., count)`."""
    if shape[-1:] == (count,):
        return
    fits = shape and count in (math.prod(shape[1:]), math.prod(shape))
    remedy = f" Use {name}.reshape(-1, {count})." if fits else ""
    raise ValueError(
        f"{name} has shape {shape}, but the model takes {count} features on the last axis.{remedy}"
    )
