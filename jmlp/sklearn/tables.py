"""A user's table, in any container, as NumPy columns that are found by name."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from jmlp.checks import HostArray

_FEW_ROWS = 32  # up to this many, one array of objects is made sooner than an array a column


class Table(NamedTuple):
    """The columns of a frame, an array or a list of rows."""

    names: Sequence[Any] | None
    columns: Sequence[HostArray] | HostArray  # an array's columns are its transpose

    @property
    def rows(self) -> int:
        return len(self.columns[0])


def as_table(X: Any) -> Table:
    """Reads a frame, a list of dicts, a dict of columns or of cells, an array or a list of rows."""
    if sparse.issparse(X):
        X = X.toarray()
    if isinstance(X, Mapping):
        X = pd.DataFrame(X) if any(map(np.ndim, X.values())) else [X]
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        names = list({name: None for row in X for name in row})
        columns = [_objects([row.get(name) for row in X]) for name in names]
    elif isinstance(X, pd.DataFrame):
        names, columns = X.columns.tolist(), _of_pandas(X)
    elif nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(X, eager_only=True)
        names, columns = frame.columns, list(map(_of_narwhals, frame.iter_columns()))
    else:
        return Table(None, _matrix(X).T)
    if not columns or not len(columns[0]):
        raise ValueError("X has no rows or no columns.")
    return Table(names, columns)


def declared_categories(X: Any) -> set[Any]:
    """The names of the columns whose type says that they hold categories."""
    if isinstance(X, pd.DataFrame):
        return {name for name, dtype in X.dtypes.items() if dtype == "category"}
    if nw.dependencies.is_into_dataframe(X):
        schema = nw.from_native(X, eager_only=True).schema
        return {name for name, dtype in schema.items() if dtype in (nw.Categorical, nw.Enum)}
    return set()


def positions(names: Sequence[Any]) -> dict[str, int | None]:
    """Each name's place, as a file would spell the name. A repeated name has None."""
    found: dict[str, int | None] = {}
    for place, name in enumerate(map(spelled, names)):
        found[name] = None if name in found else place
    return found


def spelled(name: Any) -> str:
    """A column's name as text, without the padding or byte order mark that files add."""
    return str(name).strip("\ufeff \t")


def _objects(values: list[Any]) -> HostArray:
    return np.fromiter(values, object, len(values))


def _of_pandas(frame: pd.DataFrame) -> list[HostArray]:
    # The quickest way to one row. Unless it gives objects, it has cast the cells to one type.
    if len(frame) == 1 and (row := frame.iloc[0]).dtype == object:
        return list(row.to_numpy()[:, None])
    if len(frame) <= _FEW_ROWS:
        return list(frame.to_numpy(object).T)
    return [_of_series(column) for _, column in frame.items()]


def _of_series(column: pd.Series) -> HostArray:
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_convert(None)
    # Nullable integers would become floats, which round long codes.
    values: HostArray = column.to_numpy(None if isinstance(column.dtype, np.dtype) else object)
    return values


def _of_narwhals(column: nw.Series[Any]) -> HostArray:
    if column.dtype.is_float() or (column.dtype.is_integer() and not column.null_count()):
        return column.to_numpy()
    return _objects(column.to_list())


def _matrix(X: Any) -> HostArray:
    if np.ma.isMaskedArray(X):
        X = np.where(X.mask, np.array(None), X.data)
    if type(X) is np.ndarray and X.ndim == 2 and X.size:  # `check_array` outlasts one prediction
        return X
    dtype = object if isinstance(X, list | tuple) else None
    matrix: HostArray = check_array(X, dtype=dtype, ensure_all_finite=False, input_name="X")
    return matrix
