"""Sparse matrices that are too wide to make dense. Time and memory follow the stored values.

The fitted model is an ordinary dense one. Training and prediction each replace its first product.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy import sparse
from sklearn.utils import check_array

import jmlp
from jmlp import layers
from jmlp.checks import HostArray
from jmlp.description import Params

_NARROW, _DENSE_ENOUGH = 256, 16  # columns, and cells for each stored value
_MOST_ROWS = 2**24  # float32 counts no further


def is_wide(X: Any) -> bool:
    """Whether `X` is sparse, and would take far more memory if it were dense."""
    if not sparse.issparse(X) or X.ndim != 2:
        return False
    return bool(X.shape[1] > _NARROW and X.shape[0] * X.shape[1] > _DENSE_ENOUGH * X.nnz)


@dataclasses.dataclass(eq=False, repr=False)
class SparseEncoder:
    """Divides each column that reaches beyond 1 by its largest value, which keeps the zeros."""

    factors: HostArray

    @classmethod
    def learn(cls, X: Any) -> "SparseEncoder":
        """The encoder of this matrix."""
        return cls(1 / np.maximum(abs(as_csr(X)).max(axis=0).toarray().ravel(), 1))

    def transform(self, x: Any) -> Any:
        """The scaled matrix, from what `as_csr` gives."""
        return sparse.csr_array((x.data * self.factors[x.indices], x.indices, x.indptr), x.shape)

    def describe(self) -> pd.DataFrame:
        """As `TableEncoder.describe`."""
        return pd.DataFrame({"kind": "number", "details": "sparse"}, range(len(self.factors)))


def as_csr(X: Any) -> Any:
    """Any matrix of finite numbers as a float32 CSR array."""
    return sparse.csr_array(check_array(X, accept_sparse="csr", dtype=np.float32, input_name="X"))


class _Store:
    """A CSR matrix, padded so that the folds of one matrix share a program. Hashed by identity."""

    def __init__(self, x: Any) -> None:
        lengths = np.diff(x.indptr)
        self.columns, self.longest_total = x.shape[1], np.cumsum(np.sort(lengths)[::-1])
        self.arrays = jax.device_put(
            [np.pad(a, (0, _rounded_up(len(a)) - len(a))) for a in (x.indptr, x.indices, x.data)]
        )


def _rounded_up(count: int) -> int:
    return 1 << int(count).bit_length()


class _DenseOnStoredRows(layers.Dense):
    """`Dense` on those rows of `store` whose numbers are its inputs."""

    store: Any = None
    has_own_code = True  # so that the matrix is an argument of the program, and not compiled in

    def initialize_first(self, key: Array, inputs: int) -> Params:
        return super().initialize_first(key, self.store.columns)

    def apply(self, params: Params, x: Array, key: Array | None) -> Array:
        (bounds, indices, values), rows = self.store.arrays, x[:, 0].astype(np.int32)
        lengths = bounds[rows + 1] - bounds[rows]
        # Room for the longest rows, so for any batch. Rows that only fill a batch come last in it.
        slots = jnp.arange(_rounded_up(self.store.longest_total[: len(rows)][-1]))
        ends = jnp.cumsum(lengths)
        owner = jnp.searchsorted(ends, slots, side="right")  # past the last row for an empty slot
        at = (bounds[rows + 1] - ends)[owner] + slots
        products = values[at][:, None] * params["w"][indices[at]]
        sums: Array = jax.ops.segment_sum(products, owner, len(rows), indices_are_sorted=True)
        return sums + params["b"]  # type: ignore[no-any-return]


@contextlib.contextmanager
def by_row_number(model: jmlp.Ensemble, x: Any) -> Iterator[tuple[jmlp.Ensemble, HostArray]]:
    """A model with the same params that takes the numbers of the rows of `x`, and those numbers."""
    if x.shape[0] > _MOST_ROWS:
        raise ValueError(f"A sparse X may have {_MOST_ROWS:,} rows. Use partial_fit on its parts.")
    (first, *rest), store = model.member.layers, _Store(x)
    member = jmlp.Model(1, [_DenseOnStoredRows(**first.settings(), store=store), *rest], model.head)
    try:
        yield jmlp.ensemble(member, model.size), np.arange(x.shape[0], dtype=np.float32)[:, None]
    finally:
        vars(store).clear()  # caches of programs keep the layer, which must not keep the matrix


def multiplied(params: Params, model: jmlp.Ensemble, x: Any) -> tuple[Params, jmlp.Ensemble, Any]:
    """Params, a model and dense rows that give the answers for `x`.

    The rows hold every member's first product side by side, and each member picks out its own.
    """
    first, *rest = params["layers"]
    products = np.hstack([x @ w for w in np.asarray(first["w"])])
    width = products.shape[1]
    picks = np.eye(width, dtype=products.dtype).reshape(width, model.size, -1).swapaxes(0, 1)
    narrow = jmlp.ensemble(dataclasses.replace(model.member, features=width), model.size)
    return params | {"layers": [first | {"w": picks}, *rest]}, narrow, products
