import tracemalloc

import jax
import numpy as np
import pytest
from scipy import sparse

import jmlp
from jmlp.sklearn import MLPClassifier
from jmlp.sklearn.sparse import by_row_number
from tests.sklearn.frames import classifier, regressor


def documents(rng, rows, words):
    """Counts of 10 random words and a telling one, with one empty row and one of all words."""
    y = rng.integers(2, size=rows)
    chosen = np.column_stack([rng.integers(2, words, size=(rows, 10)), y])
    x = sparse.csr_array((np.full(chosen.size, 3.0), chosen.ravel(), 11 * np.arange(rows + 1)))
    x.resize(rows, words)
    ends = sparse.csr_array(np.outer([0, 1], np.ones(words)))
    return sparse.vstack([ends, x[2:]], "csr"), y


def test_stored_rows_train_as_the_dense_matrix_does(rng):
    x, y = documents(rng, 70, 300)
    model, key = jmlp.ensemble(jmlp.mlp(300, [4], jmlp.heads.Mean()), 2), jax.random.key(0)
    options = {"params": jmlp.init(key, model), "epochs": 3, "batch_size": 16, "optimizer": "sgd"}
    expected = jmlp.fit(key, model, x.toarray(), y, **options).params
    with by_row_number(model, x) as (numbered, numbers):
        found = jmlp.fit(key, numbered, numbers, y, **options).params
    np.testing.assert_allclose(found["layers"][0]["w"], expected["layers"][0]["w"], atol=1e-5)


@pytest.mark.slow
def test_a_wide_matrix_is_learned_predicted_as_if_dense_and_saved(rng, tmp_path):
    (x, y), (x_test, y_test) = documents(rng, 600, 1000), documents(rng, 200, 1000)
    estimator = classifier(max_iter=8).fit(x.tocsc(), y, X_val=x_test, y_val=y_test)
    assert estimator.score(x_test, y_test) > 0.95
    dense = jmlp.predict_proba(estimator.params_, estimator.model_, estimator.encode(x).toarray())
    estimator.save(tmp_path / "model")
    loaded = MLPClassifier.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(x), dense, atol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["adamw", "lbfgs"])
def test_memory_follows_the_stored_values(solver, rng):
    x, y = documents(rng, 20_000, 50_000)  # 4 GB if dense, or if padded to the longest row
    tracemalloc.start()
    estimator = regressor(hidden_layer_sizes=4, n_members=1, max_iter=10, solver=solver).fit(x, y)
    score, (_, peak) = estimator.score(x[2:], y[2:]), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200e6
    assert score > 0.9
