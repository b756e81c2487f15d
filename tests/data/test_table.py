import weakref

import chex
import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_digits

import jmlp
from jmlp import heads, host
from jmlp.runtime import streaming
from tests.common import (
    CLASSIFIER,
    KEY,
    LABELS,
    REGRESSOR,
    X,
    Y,
    assert_same_run,
    member,
    relative_error,
)

PIXELS = np.clip(128 + 60 * X, 0, 255).astype(np.uint8)


class Tensor:
    """Like a CPU tensor of PyTorch: it offers only `__array__`."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


def read_only(x):
    x = x.astype(np.float32)
    x.flags.writeable = False
    return x


def fit(x=X, y=Y, model=REGRESSOR, epochs=100, **options):
    return jmlp.fit(KEY, model, x, y, epochs=epochs, **options)


def with_cell(array, index, value):
    array = array.astype(object if isinstance(value, str) else float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    "form",
    [
        np.asarray, np.ndarray.tolist, np.asfortranarray, read_only, pd.DataFrame, pl.DataFrame,
        Tensor, jax.numpy.asarray, np.ma.asarray, lambda x: x.astype(np.int64),
        lambda x: x.astype(">f8"), lambda x: pd.DataFrame(x).astype({0: "Int64", 1: "float16"}),
    ],
)  # fmt: skip
def test_any_form_of_the_data_gives_the_same_result(form):
    expected, result = (
        fit(PIXELS.astype(np.float32), epochs=2),
        fit(form(PIXELS), list(Y), epochs=2),
    )
    chex.assert_trees_all_close(result.params, expected.params, atol=1e-6)
    predictions = [jmlp.predict(result.params, REGRESSOR, x) for x in (form(PIXELS), 1.0 * PIXELS)]
    np.testing.assert_allclose(*predictions, atol=1e-6)


def test_labels_in_any_form():
    for y in LABELS.astype(float), LABELS[:, None], np.eye(3, dtype=bool)[LABELS]:
        assert_same_run(
            *(fit(y=labels, model=CLASSIFIER, epochs=2, validation=0.25) for labels in (y, LABELS))
        )
    binary = jmlp.mlp(3, [], heads.Bernoulli())
    assert fit(X > 0, X[:, 0] > 0, binary).history["accuracy"][-1] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": with_cell(X, (7, 2), np.nan)}, "x is nan at row 7, column 2"),
        ({"x": with_cell(X, (7, 2), 1e300)}, "row 7, column 2, but must be a finite float32"),
        ({"x": with_cell(X, (7, 2), "n/a")}, "row 7, column 2 is 'n/a'"),
        ({"x": np.ma.masked_equal(with_cell(X, (7, 2), 9), 9)}, "masked at row 7, column 2"),
        ({"y": with_cell(Y, 9, -np.inf)}, "y is -inf at row 9"),
        ({"x": X[:0], "y": Y[:0]}, "no rows"),
        ({"y": Y[:-1]}, r"y has shape \(255,\), but x has 256 rows"),
        ({"y": None}, "y is None"),
        ({"x": X.reshape(256, 3, 1)}, r"x.reshape\(-1, 3\)"),
        ({"x": [[1, 2, 3], [1, 2]]}, "equal length"),
        ({"sample_weight": with_cell(Y**2, 4, -1)}, "sample_weight is -1.0 at row 4"),
        ({"sample_weight": with_cell(Y**2, 4, np.nan)}, "sample_weight is nan at row 4"),
        ({"sample_weight": 0 * Y}, "zero for every row"),
        ({"y": LABELS + 1, "model": CLASSIFIER}, "y is 3 at row .* from 0 to 2"),
    ],
)
def test_bad_data_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(**arguments)


@pytest.mark.parametrize(
    "times",
    [1.7e9 + np.arange(256), 1_700_000_000_000 + np.arange(256), 17 * 10**17 + np.arange(256)],
)
def test_what_float32_cannot_resolve_is_refused(times):
    x = PIXELS.astype(times.dtype)
    x[:, 1] = times
    with pytest.raises(ValueError, match=r"x, column 1, .* Subtract an offset"):
        fit(x)
    with pytest.raises(ValueError, match=r"y, column 0, .* Subtract an offset"):
        fit(y=times)


def test_large_integers_that_vary_enough_fit():
    x = (1.7e12 + 1e11 * X.astype(float)).astype(np.int64)
    expected = relative_error(fit().params, REGRESSOR, X, Y)
    assert relative_error(fit(x).params, REGRESSOR, x, Y) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_units_do_not_matter(unit):
    expected = relative_error(fit().params, REGRESSOR, X, Y)
    x, y = X * [unit, 1, 1], (Y + 1.0) * unit
    assert relative_error(fit(x, y).params, REGRESSOR, x, y) == pytest.approx(expected, rel=0.05)


def test_a_constant_column_stays_harmless():
    x = X.copy()
    x[:, 2] = 0.1
    params = fit(x).params
    before = relative_error(params, REGRESSOR, x, Y)
    x[:, 2] = 0.2
    assert relative_error(params, REGRESSOR, x, Y) < before + 0.05


@pytest.mark.parametrize("wild", [3e3, 1e6, -1e9])
def test_one_wild_cell_spoils_no_other_row(wild):
    spoiled, clean = (fit(x, epochs=400).params for x in (with_cell(X, (0, 0), wild), X))
    error = relative_error(spoiled, REGRESSOR, X[1:], Y[1:])
    assert error < 1.5 * relative_error(clean, REGRESSOR, X, Y)


def test_rare_pixels_do_as_well_as_a_fixed_range():
    x, y = load_digits(return_X_y=True)
    model = jmlp.mlp(64, [32], heads.Categorical(10))

    def loss(x, **options):
        return fit(x, y, model, epochs=30, validation=0.3, **options).history["val_loss"].min()

    assert loss(x) < 1.1 * loss(x / 16, standardize=False)
    scaling = fit(x, y, model, epochs=1, validation=0.3).params["scaling"]["x"]
    assert np.abs((x - scaling["shift"]) / scaling["scale"]).max() < 10


def test_integer_weights_equal_repeated_rows():
    counts = np.arange(256) % 3
    weighted = fit(epochs=10, batch_size=999, sample_weight=counts)
    repeated = fit(X.repeat(counts, 0), Y.repeat(counts), epochs=10, batch_size=999)
    chex.assert_trees_all_close(weighted.params, repeated.params, atol=1e-5)


class TestAboveTheResidentSize:
    @pytest.fixture(autouse=True)
    def small_limits(self, monkeypatch):
        monkeypatch.setattr(streaming, "RESIDENT_CELLS", 2**14)
        monkeypatch.setattr(streaming, "CHUNK_CELLS", 2**14)
        monkeypatch.setattr(streaming, "_BLOCKS", 64)

    def test_a_sorted_memmap_trains_as_in_memory(self, tmp_path, rng):
        x = rng.normal(size=(10_007, 3)).astype(np.float32)
        x = x[np.argsort(x[:, 0])]
        y = np.digitize(x[:, 0], [-0.5, 0.5])
        np.save(tmp_path / "x.npy", x)
        options = {"model": CLASSIFIER, "epochs": 20, "validation": 0.3}
        on_disk = fit(np.load(tmp_path / "x.npy", mmap_mode="r"), y, **options)
        assert_same_run(on_disk, fit(x, y, **options))
        assert np.mean(jmlp.predict(on_disk.params, CLASSIFIER, x) == y) > 0.97
        rows = on_disk.validation_rows
        expected = float(jmlp.loss(on_disk.params, CLASSIFIER, x[rows], y[rows]))
        assert on_disk.history["val_loss"].min() == pytest.approx(expected, rel=1e-4)

    def test_bagging_holds_no_more_chunks_than_one_network(self, rng, monkeypatch):
        loaded, alive, load = [], [], streaming.Loader.load

        def watched(*arguments):
            chunk = load(*arguments)
            loaded.append(weakref.ref(chunk.x))
            alive.append(sum(each() is not None for each in loaded))
            return chunk

        monkeypatch.setattr(streaming.Loader, "load", watched)
        monkeypatch.setattr(host, "cores", lambda: 2)
        x, model = rng.normal(size=(4000, 3)), jmlp.ensemble(REGRESSOR, 10)
        result = fit(x, x[:, 0], model, epochs=2, validation=0.1, bagging=True)
        assert max(alive) <= 6
        rows = result.validation_rows[7]
        expected = jmlp.loss(member(result.params, 7), REGRESSOR, x[rows], x[rows, 0])
        assert result.history["val_loss"][7].min() == pytest.approx(float(expected), rel=1e-4)

    def test_each_epoch_has_each_row_once_in_a_new_order(self):
        seen = []

        def loss(params, model, x, y, *, key):
            jax.debug.callback(lambda rows: seen.extend(rows.tolist()), y, ordered=True)
            return jmlp.forward(params, model, x).mean()

        fit(np.zeros((5003, 3)), np.arange(5003), epochs=2, batch_size=100, loss=loss)
        jax.effects_barrier()
        first, second = seen[:5003], seen[5003:]
        assert sorted(first) == sorted(second) == list(range(5003))
        assert len(set(first[:1000]) & set(second[:1000])) < 500


def test_a_centred_column_that_varies_in_one_row_only_is_accepted(rng):
    """The sample behind the scaling misses most such rows, and then shows only rounding noise."""
    x = np.eye(2000, 300)[rng.permutation(2000)] / 3 - 0.1
    model = jmlp.mlp(300, [], heads.Mean())
    scale = fit(x, x[:, 0], model, epochs=1).params["scaling"]["x"]["scale"]
    assert 0.1 < scale.min() <= scale.max() < 1
