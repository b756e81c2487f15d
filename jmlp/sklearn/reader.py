"""An estimator's side of reading `X`: the choice of encoder, and scikit-learn's conventions."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from jmlp.sklearn import sparse, tables
from jmlp.sklearn.encoding import TableEncoder
from jmlp.sklearn.parameters import Parameters
from jmlp.sklearn.sparse import SparseEncoder


class TableReader(Parameters):
    """Learns `encoder_`, `n_features_in_` and `feature_names_in_`, and reads later tables."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return self._is_fitted

    def describe_columns(self) -> pd.DataFrame:
        """How each column is read.

        Returns:
            A frame with a row for each column. Its `kind` is number, date, duration, category,
            text or unused, and its `details` give the unit, the levels, the words or the reason.

        Examples:
            >>> from jmlp.sklearn import MLPRegressor
            >>> X = [{"load": f"{n}.5 kg", "site": "Oslo", "note": None} for n in range(9)]
            >>> MLPRegressor(4, n_members=1).fit(X, range(9)).describe_columns()
                    kind        details
            load  number  numbers in kg
            site  unused       constant
            note  unused          empty
        """
        self._check_fitted()
        return self.encoder_.describe()

    @property
    def _is_fitted(self) -> bool:
        return hasattr(self, "params_")

    def _check_fitted(self) -> None:
        if not self._is_fitted:  # `check_is_fitted` takes a tenth of one row's prediction
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _learn_columns(self, X: Any, more_to_come: bool) -> None:
        self.__dict__.pop("feature_names_in_", None)
        self.encoder_: TableEncoder | SparseEncoder
        if sparse.is_wide(X):
            self.encoder_, self.n_features_in_ = SparseEncoder.learn(X), X.shape[1]
        else:
            table, categorical = tables.as_table(X), tables.declared_categories(X)
            self.encoder_ = TableEncoder.learn(
                table, categorical, embed=self._has_ramps, more_to_come=more_to_come
            )
            self.n_features_in_ = len(table.columns)
            if table.names and all(isinstance(name, str) for name in table.names):
                self.feature_names_in_ = np.array(table.names, object)

    def _encode_columns(self, X: Any) -> Any:
        if isinstance(self.encoder_, SparseEncoder):
            X = sparse.as_csr(X)
            self._check_width(X.shape[1])
            return self.encoder_.transform(X)
        table, named = tables.as_table(X), hasattr(self, "feature_names_in_")
        if named and table.names is None:
            warnings.warn(
                f"X does not have valid feature names, but {type(self).__name__} was fitted with "
                "feature names. Its columns are taken in the order of training.",
                stacklevel=4,
            )
        if not self.encoder_.matches_by_name(table, strictly=named):
            self._check_width(len(table.columns))
            table = table._replace(names=None)
        return self.encoder_.transform(table)

    def _check_width(self, count: int) -> None:
        if count != self.n_features_in_:
            raise ValueError(
                f"X has {count} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
