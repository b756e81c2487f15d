"""scikit-learn estimators: a raw table in, an ensemble of jmlp networks behind it."""

try:
    from jmlp.sklearn.classifier import MLPClassifier
    from jmlp.sklearn.regressor import MLPRegressor
except ModuleNotFoundError as error:
    raise ImportError(f"jmlp.sklearn needs scikit-learn, pandas and narwhals: {error}") from error

__all__ = ["MLPClassifier", "MLPRegressor"]
