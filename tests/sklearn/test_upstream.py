"""The tests of scikit-learn's own MLP, from where they are installed, with the import changed."""

import dataclasses
import importlib.util
from unittest import mock

import pytest
import sklearn.neural_network

import jmlp.sklearn

PRIVATE = "it uses private attributes"
DIFFERENCES = {
    "test_fit": PRIVATE,
    "test_gradient": PRIVATE,
    "test_learning_rate_warmstart": PRIVATE,
    "test_adaptive_learning_rate": PRIVATE,
    "test_n_iter_no_change": PRIVATE,
    "test_n_iter_no_change_inf": PRIVATE,
    "test_alpha": "calibration rescales the last layer",
    "test_lbfgs_classification_maxfun": "on two classes it converges within max_fun",
    "test_partial_fit_regression": "fit and partial_fit agree to float32's rounding, not to 1e-7",
    "test_mlp_loading_from_joblib_partial_fit": "dropout keeps the fit from reaching 1e-4",
    "test_nonfinite_params": "values beyond float32 are refused before training",
    "test_early_stopping_stratified": "no rows are held out of so few",
    "test_minimum_input_sample_size": "no rows are held out of so few",
    "test_preserve_feature_names": "a classifier needs two classes",
    "test_mlp_diverging_loss": "a run that diverges raises",
    "test_mlp_param_dtypes": "weights and predictions are float64",
}


def like_scikit_learns(estimator):
    @dataclasses.dataclass(eq=False, repr=False)
    class OneMember(estimator):
        hidden_layer_sizes: object = (100,)
        n_members: int = dataclasses.field(default=1, kw_only=True)

    OneMember.__name__ = OneMember.__qualname__ = estimator.__name__
    return OneMember


MLPClassifier = like_scikit_learns(jmlp.sklearn.MLPClassifier)
MLPRegressor = like_scikit_learns(jmlp.sklearn.MLPRegressor)
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def global_random_seed():
    return 42  # scikit-learn's default


spec = importlib.util.find_spec("sklearn.neural_network.tests.test_mlp")
upstream = importlib.util.module_from_spec(spec)
with mock.patch.multiple(
    sklearn.neural_network, MLPClassifier=MLPClassifier, MLPRegressor=MLPRegressor
):
    spec.loader.exec_module(upstream)
globals().update(
    (name, pytest.mark.xfail(name in DIFFERENCES, reason=DIFFERENCES.get(name, ""))(function))
    for name, function in vars(upstream).items()
    if name.startswith("test_")
)
