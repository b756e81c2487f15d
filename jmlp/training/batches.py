"""Which rows each step takes. Row counts are traced, so one program serves many sizes of data."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding

from jmlp import weights
from jmlp.description import Scalar
from jmlp.functional import mean_loss
from jmlp.programs import Static
from jmlp.randomness import Seed, branch, permute

DATA = "data"  # the name of x and y, beside those of the terms


class Examples(NamedTuple):
    """The arrays under `DATA`."""

    x: Any
    y: Any
    weight: Any = None


class Batch(NamedTuple):
    """The rows of one step. Only the first `size` count; the others repeat one of those."""

    arrays: Any  # `Examples`, or the arrays of a term
    size: Array | None = None  # None if all count

    def mean(self, values: Array, weight: Array | None = None) -> Array:
        """The mean of one value a row."""
        weight = weights.of_rows(weight)
        if self.size is None:
            return mean_loss(values, weight)
        counts = jnp.arange(len(values)) < self.size
        if weight is not None:
            return mean_loss(values, weight * counts)
        return jnp.sum(values * jnp.where(counts, 1 / self.size.astype(values.dtype), 0))

    @property
    def mean_weight(self) -> Array:
        """Of the data's rows, which must have sample weights."""
        return self.mean(weights.of_rows(self.arrays.weight))

    @property
    def rows(self) -> Scalar:
        return len(jax.tree.leaves(self.arrays)[0]) if self.size is None else self.size


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Dataset:
    """Some rows of arrays on the device, and how they are cut into batches."""

    count: Scalar
    batch_size: Scalar
    batches: Scalar  # in one pass; `Static` where loops must have a fixed length
    width: int = jax.tree.static()  # rows in a batch's arrays
    shuffle: bool = jax.tree.static(default=False)
    padded: bool = jax.tree.static(default=True)  # if not, a short batch has arrays of its own size
    short_batch: int = jax.tree.static(default=0)  # that size, or 0 if there is none
    arrays: Any = None
    index: Array | None = None  # its first `count` entries are the rows; None for the first
    first_batch: Scalar = np.int32(0)  # of the epoch, if these rows are one chunk of it


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Data:
    """All the rows of a run. An epoch is one pass over the longest training set."""

    train: dict[str, Dataset]
    validation: dict[str, Dataset]
    steps_per_epoch: Scalar
    most_steps: int = jax.tree.static()  # in one call of `train_batches`
    sharding: NamedSharding | None = jax.tree.static(default=None)  # of a batch's rows

    def filled(
        self, train: Mapping[str, Any], validation: Mapping[str, Any], fill: Callable[[Any], Any]
    ) -> "Data":
        """With `arrays, index = fill(entry)` for each set's entry."""

        def side(datasets: dict[str, Dataset], entries: Mapping[str, Any]) -> dict[str, Dataset]:
            return {
                name: dataclasses.replace(dataset, arrays=arrays, index=index)
                for name, dataset in datasets.items()
                for arrays, index in [fill(entries[name])]
            }

        return dataclasses.replace(
            self, train=side(self.train, train), validation=side(self.validation, validation)
        )


def next_power_of_two(count: int, least: int = 1) -> int:
    """The size that `count` rows are padded to, so that similar counts share a program."""
    return max(least, 1 << (count - 1).bit_length())


def like(counter: Scalar, count: Scalar) -> Scalar:
    """`count` as a loop's length, which is fixed if `counter` is."""
    return Static(count) if isinstance(counter, Static) else np.int32(count)


def layout(count: int, batch_size: int, *, padded: bool, even: bool, counted: bool) -> Dataset:
    """A `Dataset` of `count` rows, still without its arrays.

    `even` shares the rows out equally, where otherwise the last batch takes what is left. `counted`
    gives the loops a fixed length.
    """
    size = min(count, batch_size)
    batches = math.ceil(count / size)
    if even:
        size = math.ceil(count / batches)
    width = size
    if padded:
        # One batch of all rows is padded by at most a quarter, once it is large.
        whole = next_power_of_two(count, 32)
        whole = whole if whole <= 128 else math.ceil(8 * count / whole) * whole // 8
        width = min(batch_size, whole)
    return Dataset(
        np.int32(count),
        np.int32(size),
        Static(batches) if counted else np.int32(batches),
        width,
        padded=padded,
        short_batch=0 if padded else count % size,
    )


class Order(NamedTuple):
    """The row numbers of consecutive batches, `(batches, width)`, and each one's size."""

    rows: Array
    sizes: Array


def order(dataset: Dataset, seed: Seed, first: Scalar, length: int, steps: Scalar) -> Order:
    """`length` batches from batch `first` of an epoch of `steps`.

    A set that is too short for the epoch starts over, and then has only full batches.
    """
    count, size = jnp.asarray(dataset.count), dataset.batch_size
    starts = (first - dataset.first_batch + jnp.arange(length, dtype=np.int32)) * size
    sizes = jnp.where(dataset.batches < steps, size, jnp.clip(count - starts, 1, size))
    within = jnp.minimum(jnp.arange(dataset.width, dtype=np.int32)[None], sizes[:, None] - 1)
    positions = (starts % count)[:, None] + within
    positions = jnp.where(positions < count, positions, positions - count)
    if dataset.shuffle:
        positions = permute(branch(seed, dataset.first_batch), positions, count)
    return Order(positions if dataset.index is None else _take(dataset.index, positions), sizes)


def batch(
    dataset: Dataset, order: Order, number: Any, sharding: Any, *, last: bool = False
) -> Batch:
    """Batch `number` of the order. `last` says that it is the last of a pass."""
    rows = jax.lax.dynamic_index_in_dim(order.rows, number, keepdims=False)
    if last and dataset.short_batch:
        rows = rows[: dataset.short_batch]
    arrays = jax.tree.map(lambda array: _take(array, rows), dataset.arrays)
    if isinstance(arrays, Examples):
        arrays = arrays._replace(x=arrays.x.astype(float))  # pixels are stored as bytes
    if sharding is not None:
        arrays = jax.lax.with_sharding_constraint(arrays, sharding)
    return Batch(arrays, _take(order.sizes, number) if dataset.padded else None)


def _take(array: Any, rows: Any) -> Array:
    return jnp.asarray(array).at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
