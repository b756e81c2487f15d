import matplotlib.pyplot as plt
import numpy as np
import pytest

import jmlp
from jmlp import heads, plot
from tests.common import CLASSIFIER, KEY, LABELS, REGRESSOR, X, Y

AWKWARD = r"_costs $\oops{ and $5"


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()  # text that was taken for mathematics fails only here
    plt.close(figure)


def test_learning_curves_of_an_ensemble(ax):
    result = jmlp.fit(KEY, jmlp.ensemble(REGRESSOR, 2), X, Y, epochs=5, validation=0.25)
    assert plot.learning_curves(result, ax=ax) is ax
    drawn = [line.get_ydata() for line in ax.lines[:4]]
    np.testing.assert_array_equal(drawn, [*result.history["loss"], *result.history["val_loss"]])
    with pytest.raises(ValueError, match="Unknown metric"):
        plot.learning_curves(result, "accuracy")


def test_regions_follow_the_prediction_and_labels_stay_text(ax):
    def predict(x):
        return np.where(x[:, 0] > 0, "z", AWKWARD)

    image = plot.regions(predict, X[:, :2], predict(X), ax=ax).images[0].get_array()
    assert (image[:, 0] == 0).all() and (image[:, -1] == 1).all()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [AWKWARD, "z"]


def test_decision_boundary_of_an_ensemble(ax):
    model = jmlp.ensemble(jmlp.mlp(2, [4], heads.Categorical(3)), 2)
    plot.decision_boundary(jmlp.init(KEY, model), model, X[:, :2], LABELS, ax=ax)
    assert [len(dots.get_offsets()) for dots in ax.collections] == np.bincount(LABELS).tolist()


@pytest.mark.parametrize(
    ("features", "head", "parts"),
    [
        (1, heads.Gaussian(), 2),
        (1, heads.Quantile([0.2, 0.5, 0.8]), 2),
        (3, heads.Gaussian(1), 2),
        (3, heads.Mean(), 1),
    ],
)
def test_predictions_have_intervals_where_the_head_does(features, head, parts, ax):
    model = jmlp.mlp(features, [], head)
    plot.predictions(jmlp.init(KEY, model), model, X[:, :features], Y, ax=ax)
    assert len(ax.collections) == parts


def test_sizes_by_layer(ax):
    params = jmlp.init(KEY, REGRESSOR)
    plot.activations(params, REGRESSOR, X, label=AWKWARD, ax=ax)
    plot.gradients(params, REGRESSOR, X, Y, ax=ax)
    hidden = np.maximum(X @ params["layers"][0]["w"], 0)
    assert ax.lines[0].get_ydata() == pytest.approx([np.sqrt(np.mean(hidden**2))])
    assert len(ax.lines[1].get_ydata()) == 2


def test_the_brightest_output_is_the_prediction(ax):
    params = jmlp.init(KEY, CLASSIFIER)
    plot.network(params, CLASSIFIER, X[0], classes=[AWKWARD, "b", "c"], ax=ax)
    assert ax.collections[-1].get_array().argmax() == jmlp.predict(params, CLASSIFIER, X[0])
    assert [len(dots.get_offsets()) for dots in ax.collections[-3:]] == [3, 16, 3]


def test_sweep_names_settings_and_divergence(ax):
    ranking = [
        {"model": REGRESSOR, "score": 1, "score_std": 0},
        {"l2": AWKWARD, "score": np.nan, "score_std": np.nan},
    ]
    labels = plot.sweep(jmlp.Study([], ranking, None), ax=ax).get_yticklabels()
    assert [label.get_text() for label in labels] == [
        "model=[Dense(16, relu)]",
        f"l2={AWKWARD} (diverged)",
    ]
