"""What the gallery says of its quick examples."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import onnxruntime
import pytest
from matplotlib.backend_bases import MouseButton, MouseEvent

import jmlp
from examples import (
    backpropagation,
    bayesian_optimization,
    digits,
    draw_digit,
    error_bars,
    fine_tuning,
    initialization,
    inverse_problem,
    own_head,
    perceptron,
    photograph,
    poisson,
    regularization,
    slopes,
    surrogate,
    what_heads_learn,
    xor,
)
from examples.cpp import pendulum
from tests.common import KEY


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_the_demo():
    assert digits.main() > 0.97


def test_gates_and_novikoffs_bound():
    gates, counts = perceptron.main()
    np.testing.assert_equal(
        jax.device_get(gates), {"AND": [0, 0, 0, 1], "OR": [0, 1, 1, 1], "NOT": [1, 0]}
    )
    assert all(updates <= bound < np.inf for bound, updates in counts)


def test_xor():
    found = xor.main()
    np.testing.assert_allclose(found.pop("linear"), 0.5, atol=1e-3)
    np.testing.assert_array_equal(found["by hand"], xor.Y)
    np.testing.assert_allclose(list(found.values()), [xor.Y] * 3, atol=0.02)


def test_a_step_of_backpropagation():
    nodes, stepped, result = backpropagation.main()
    hidden = 1 / (1 + np.exp([-0.44, 0.42]))
    start = backpropagation.START["head"]["w"]
    chances = np.exp(hidden @ start) / np.exp(hidden @ start).sum()
    assert nodes[-1][1] == pytest.approx(-np.log(chances[1]), rel=1e-5)
    expected = start - 0.5 * np.outer(hidden, chances - [0, 1])
    np.testing.assert_allclose(stepped["head"]["w"], expected, atol=1e-6)
    assert result.stopped == "target_loss"


@pytest.mark.slow
def test_what_heads_learn():
    offsets, gap, between = what_heads_learn.main()
    assert offsets == pytest.approx({"Mean": 1, "Median": np.log(2)}, abs=0.05)
    assert gap < 0.1 and np.abs(between).max() < 0.2


def test_squared_error_stalls_on_a_saturated_sigmoid():
    accuracy = own_head.main()
    assert accuracy["squared error"] < 0.6 and accuracy["cross-entropy"] > 0.95


def test_the_regularizers_beat_the_baseline():
    losses = regularization.main()
    assert losses.pop("baseline") > 1.2 * max(losses.values())


def test_conformal_intervals_cover():
    assert error_bars.main()["conformal"] == pytest.approx(0.9, abs=0.025)


@pytest.mark.slow
def test_initial_weights():
    losses, moved, spread = initialization.main()
    assert losses["he_normal"][-1] < losses["xavier_normal"][-1] / 5
    assert moved > 0.002 and spread < 1e-5


@pytest.mark.slow
def test_the_poisson_problem():
    assert poisson.main() < 1e-5


@pytest.mark.slow
def test_levenberg_marquardt_beats_adam_on_a_smooth_function():
    errors = surrogate.main()
    assert errors["lm"] < errors["adam"] / 100


@pytest.mark.slow
def test_the_exported_pendulum_follows_the_exact_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pendulum.main()
    session = onnxruntime.InferenceSession("pendulum.onnx")
    angle = pendulum.simulate(lambda *row: session.run(None, {"x": np.float32([row])})[0].item())
    assert angle == pytest.approx(pendulum.simulate(pendulum.acceleration), abs=1e-3)


def test_the_damping_is_recovered():
    assert inverse_problem.main() == pytest.approx(inverse_problem.DAMPING, rel=0.05)


@pytest.mark.slow
def test_slopes_improve_a_surrogate():
    errors = slopes.main()
    assert errors["values and slopes"] < errors["values"] / 2


@pytest.mark.slow
def test_an_ensemble_beats_random_search():
    guided, blind = bayesian_optimization.main()
    assert guided < blind / 5


@pytest.mark.slow
def test_fine_tuning_beats_a_fresh_start():
    errors = fine_tuning.main()
    assert errors["fine-tuned"] < 0.6 * errors["from scratch"]


@pytest.mark.slow
def test_sines_fit_a_small_photograph():
    assert photograph.main(shrink=8) > 35


def test_the_mouse_draws_and_the_layers_light_up_in_turn():
    pad = draw_digit.Pad(jmlp.init(KEY, draw_digit.MODEL), np.zeros((28, 28)))
    canvas = pad.figure.canvas
    canvas.draw()

    def mouse(action, point, button=MouseButton.LEFT):
        name = f"{action}_event"
        pixel = pad.paper.transData.transform(point)
        canvas.callbacks.process(name, MouseEvent(name, canvas, *pixel, button))

    mouse("button_press", (10, 5))
    mouse("motion_notify", (10, 22))
    mouse("button_release", (10, 22))
    assert pad.ink[5:23, 10].min() > 200 and not pad.ink[:, 14:].any()
    for lit in range(1, 5):
        pad.light_next()
        assert sum(dots.get_array().any() for dots in pad.network.collections) == lit
    mouse("button_press", (3, 3), MouseButton.RIGHT)
    assert not pad.ink.any()
