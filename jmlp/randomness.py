"""Cheap, counter-based randomness for the training loop.

On a CPU, Threefry costs about as much as a small network's matrix products. XLA fuses an integer
hash with the operations around it. A *seed* is two uint32 words, and works in NumPy and in JAX.
"""

import enum
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmlp import checks

Seed = Any
_word = np.uint32
_GOLDEN = 0x9E3779B9
_SHUFFLE_ROUNDS = 24


class Stream(enum.IntEnum):
    """The uses of one key. Each is folded into the key, which gives independent streams."""

    INIT = 0
    DROPOUT = 1
    SHUFFLE = 2
    SPLIT = 3
    MEMBERS = 4
    BLOCKS = 5
    REPEATS = 6
    TRIALS = 7


def is_key(value: Any) -> bool:
    """Whether this is an array of new-style keys."""
    return isinstance(value, Array | jax.ShapeDtypeStruct) and jnp.issubdtype(
        value.dtype, jax.dtypes.prng_key
    )


def without_keys(value: Any) -> Any:
    """The integers inside an array of keys; any other value as it is."""
    return jax.random.key_data(value) if is_key(value) else value


def seed_of(key: Any) -> Seed:
    """The seed of a `jax.random.key` of any kind, or of an old-style `PRNGKey`."""
    words = without_keys(key)
    if getattr(words, "dtype", None) != np.uint32 or words.shape not in ((1,), (2,), (4,)):
        example = key if isinstance(key, int) else 0
        raise TypeError(f"key must be one JAX key, such as jax.random.key({example}); got {key!r}.")
    if words.shape == (1,):
        return words.repeat(2)
    return words if words.shape == (2,) else words[:2] + _mix(words[2:])


def key_of(seed: Seed) -> Array:
    """A key that `jax.random` takes."""
    key: Array = jax.random.wrap_key_data(seed, impl="threefry2x32")
    return key


def branch(seed: Seed, index: Any) -> Seed:
    """An independent seed for each index: the counterpart of `jax.random.fold_in`."""
    if checks.namespace(seed, index) is np:
        return _branch(seed, np.asarray(index, _word))
    return _traced_branch(seed, np.int32(index) if isinstance(index, int) else index)


def _branch(seed: Seed, index: Any) -> Seed:
    first = _mix(seed[:1] + _word(_GOLDEN) * (index.astype(_word)[None] + _word(1)))
    second = _mix(seed[1:] ^ first)
    return checks.namespace(seed).concatenate([_mix(first + second), second])


# Each layer and stream takes a branch. `jit` traces it once for all, which shortens a first call.
_traced_branch = jax.jit(_branch)


def skip(seed: Seed, branches: int) -> Seed:
    """The seed whose branch `i` is this one's branch `branches + i`."""
    return seed + np.array([_GOLDEN * branches % 2**32, 0], _word)


def subkey(key: Array | None, index: Any) -> Any:
    """`branch` for keys. None gives None."""
    return None if key is None else key_of(branch(seed_of(key), index))


def member_seed(seed: Seed, member: Any) -> Seed:
    """The seed of one member of an ensemble."""
    return branch(branch(seed, Stream.MEMBERS), member)


def bits(seed: Seed, shape: tuple[int, ...]) -> Any:
    """Distinct uint32 numbers. Each depends on the seed and its flat position alone."""
    positions = checks.namespace(seed).arange(math.prod(shape), dtype=_word).reshape(shape)
    return _hash(seed, positions)


def uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """float32 numbers in [0, 1), from `bits`."""
    return jnp.asarray((bits(seed_of(key), shape) >> 8).astype(np.int32), np.float32) * 2.0**-24


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Standard normal float32 numbers."""
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform(key, shape) - (1 - 2.0**-24))


def generator(seed: Seed, *path: int) -> np.random.Generator:
    """A NumPy generator for work on the host."""
    return np.random.default_rng([*map(int, seed), *path])


def permute(seed: Seed, positions: Array, count: Any) -> Array:
    """Where a random permutation of `range(count)` sends these positions. `count` may be traced.

    This is the swap-or-not shuffle (Hoang, Morris and Rogaway 2012): each round pairs all positions
    by a reflection, and a hashed coin for each pair decides whether it swaps. It needs no sort.
    """

    def swap(round_: Array, positions: Array) -> Array:
        first = 2 * round_.astype(_word)
        mirror = jax.lax.rem(_hash(seed, first), jnp.asarray(count, _word)).astype(np.int32)
        partners = mirror - positions + jnp.where(mirror < positions, count, 0)
        coins = _mix(jnp.maximum(positions, partners).astype(_word) ^ _hash(seed, first + 1))
        return jnp.where(coins >> 31 == 1, partners, positions).astype(np.int32)

    return jax.lax.fori_loop(0, _SHUFFLE_ROUNDS, swap, positions)  # type: ignore[no-any-return]


def _hash(seed: Seed, positions: Any) -> Any:
    return _mix((positions + seed[0]) * _word(_GOLDEN) ^ seed[1])


def _mix(word: Any) -> Any:
    """A bijection on uint32 with full avalanche: MurmurHash3's finalizer."""
    word = (word ^ (word >> 16)) * _word(0x85EBCA6B)
    word = (word ^ (word >> 13)) * _word(0xC2B2AE35)
    return word ^ (word >> 16)
