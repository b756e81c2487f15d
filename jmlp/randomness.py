"""Cheap, counter-based randomness for the training loop.

On a CPU, Threefry costs about as much as a small network's matrix products. An integer hash fuses
into its neighbours instead. A *seed* is two uint32 words, and works alike in NumPy and in JAX.
"""

import enum
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Seed = Any
_word = np.uint32


class Stream(enum.IntEnum):
    """The uses of one key. Each has a branch of its own, so one key can serve them all."""

    INIT = 0
    DROPOUT = 1
    SHUFFLE = 2
    SPLIT = 3
    MEMBERS = 4
    BLOCKS = 5
    REPEATS = 6


def is_key(value: Any) -> bool:
    """Whether this is an array of new-style keys."""
    return isinstance(value, Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def seed_of(key: Any) -> Seed:
    """The seed of a `jax.random.key` or of an old-style `PRNGKey`."""
    words = jax.random.key_data(key) if is_key(key) else key
    if getattr(words, "dtype", None) != np.uint32 or words.shape not in ((2,), (4,)):
        example = key if isinstance(key, int) else 0
        raise TypeError(f"key must be one JAX key, such as jax.random.key({example}); got {key!r}.")
    return words if words.shape == (2,) else words[:2] + _mix(words[2:])


def key_of(seed: Seed) -> Array:
    """A key that `jax.random` takes."""
    key: Array = jax.random.wrap_key_data(seed, impl="threefry2x32")
    return key


def branch(seed: Seed, index: Any) -> Seed:
    """An independent seed for each index: the counterpart of `jax.random.fold_in`."""
    xp = jnp if isinstance(seed, Array) or isinstance(index, Array) else np
    first = _mix(seed[:1] + _word(0x9E3779B9) * (xp.asarray(index, _word)[None] + _word(1)))
    second = _mix(seed[1:] ^ first)
    return xp.concatenate([_mix(first + second), second])


def subkey(key: Array | None, index: Any) -> Any:
    """`branch` for keys. No key stays no key."""
    return None if key is None else key_of(branch(seed_of(key), index))


def member_seed(seed: Seed, member: Any) -> Seed:
    """The seed of one member of an ensemble."""
    return branch(branch(seed, Stream.MEMBERS), member)


def uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """float32 numbers in [0, 1). Each depends on the key and its flat position alone."""
    seed = seed_of(key)
    bits = (jax.lax.iota(_word, math.prod(shape)).reshape(shape) + seed[0]) * _word(0x9E3779B9)
    bits = _mix(bits ^ seed[1])
    return jnp.asarray((bits >> 8).astype(np.int32), np.float32) * 2.0**-24


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Standard normal float32 numbers."""
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform(key, shape) - (1 - 2.0**-24))


def generator(seed: Seed, *path: int) -> np.random.Generator:
    """A NumPy generator for work on the host."""
    return np.random.default_rng([*map(int, seed), *path])


def shuffles(rows: Any, count: int, stream: np.random.PCG64, offset: int) -> Any:
    """`count` shuffles of row numbers. They use the stream from `offset` on, so runs resume."""
    origin = stream.state
    keys = stream.advance(offset).random_raw((count, len(rows)))
    stream.state = origin
    # Sorting random bits with the row number below them is vectorized, and beats `shuffle`.
    keys <<= np.uint64(32)
    keys |= rows.astype(np.uint64)
    keys.sort(axis=1)
    return keys.astype(np.int32)


def _mix(word: Any) -> Any:
    """A bijection on uint32 in which every bit moves every other (MurmurHash3's constants)."""
    word = (word ^ (word >> 16)) * _word(0x85EBCA6B)
    word = (word ^ (word >> 13)) * _word(0xC2B2AE35)
    return word ^ (word >> 16)
