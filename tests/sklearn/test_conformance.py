import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from jmlp.sklearn import MLPClassifier, MLPRegressor

SMALL = {"hidden_layer_sizes": (16,), "n_members": 1, "learning_rate_init": 0.02}
MINI_BATCHES = "A repeated row falls into other mini-batches than a weighted one."


@pytest.mark.slow
@parametrize_with_checks(
    [MLPClassifier(**SMALL), MLPRegressor(**SMALL)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": MINI_BATCHES,
        "check_sample_weight_equivalence_on_sparse_data": MINI_BATCHES,
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
