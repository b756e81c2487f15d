"""Where the pickles of jmlp 0.1.0 look for the estimators."""

from jmlp.sklearn.classifier import MLPClassifier
from jmlp.sklearn.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
