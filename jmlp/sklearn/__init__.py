"""scikit-learn estimators: a raw table in, an ensemble of jmlp networks behind it."""

try:
    from jmlp.sklearn.estimators import MLPClassifier, MLPRegressor
except ModuleNotFoundError as error:
    raise ImportError(f"jmlp.sklearn needs scikit-learn and pandas: {error}") from error

__all__ = ["MLPClassifier", "MLPRegressor"]
