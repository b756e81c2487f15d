"""The warm time of every other feature, on a small input and on ten times a usual one."""

import argparse
import functools
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse
from sklearn import linear_model, neural_network

import jmlp
from benchmarks.contenders.ours import Jmlp
from benchmarks.report import table
from benchmarks.timing import best_times
from benchmarks.workloads import FIT
from jmlp import convert, diagnostics, heads, layers, perceptron
from jmlp.data.tables import checked_tables
from jmlp.sklearn import MLPRegressor
from jmlp.training.optimizers import OPTIMIZERS
from jmlp.training.options import Options
from jmlp.training.rows import Rows

KEY = jax.random.key(0)


class Size(NamedTuple):
    features: int
    width: int
    batch: int
    rows: int
    epochs: int


def sizes(seed: int) -> list[Size]:
    """A small shape and a large one, each within a third of a typical one."""
    rng = np.random.default_rng(seed)
    typical = np.array([Size(9, 32, 32, 1000, 30), Size(40, 128, 256, 300_000, 1)])
    drawn = np.rint(typical * rng.uniform(0.75, 1.33, typical.shape)).astype(int)
    return [Size(*row) for row in drawn.tolist()]


def data(features, rows):
    x = np.random.default_rng(0).standard_normal((rows, features), np.float32)
    return x, (x[:, 0] + x[:, 1] > 0).astype(np.float32)


def training(size: Size, _):
    """Each layer, head, optimizer and option in `fit`. The first is the one to compare with."""
    x, y = data(size.features, size.rows)
    width, dense = size.width, layers.Dense(size.width)
    with_codes = np.column_stack([x[:, 4:], np.floor(np.abs(x[:, :4]) * 1e4 % 100)])

    def fit(stack=(dense, dense), head=None, x=x, y=y, function=jmlp.fit, **options):
        model = jmlp.Model(size.features, stack, head or heads.Mean())
        options = {"epochs": size.epochs, "batch_size": size.batch} | options
        return functools.partial(function, KEY, model, x, y, **options)

    calls = {"two ReLU layers": fit()}
    for name in "tanh", "sigmoid", "gelu", "silu", "selu", "softplus", "prelu", "elu", "sin":
        calls[name] = fit([layers.Dense(width, name)] * 2)
    for layer in layers.Maxout(width), layers.RBF(width), layers.Residual([dense]):
        calls[type(layer).__name__] = fit([dense, layer])
    for layer in layers.Fourier(width - width % 2), layers.Sine(width):
        calls[type(layer).__name__] = fit([layer, dense])
    calls["Embedding"] = fit([layers.Embedding([100] * 4), dense, dense], x=with_codes)
    for layer in layers.Dropout(0.1), layers.LayerNorm():
        calls[type(layer).__name__] = fit([dense, layer, dense])
    for layer in layers.SmoothClip(), layers.FeatureScale(), layers.Piecewise(4):
        calls[type(layer).__name__] = fit([layer, dense, dense])
    quantile, mixture = heads.Quantile([0.1, 0.5, 0.9]), heads.Mixture(3)
    for head in quantile, heads.Gaussian(), mixture, heads.Bernoulli(), heads.Categorical(2):
        calls[type(head).__name__] = fit(head=head)
    for head in heads.Poisson(), heads.Gamma(), heads.StudentT():
        calls[type(head).__name__] = fit(head=head, y=y + 1)
    for name in (name for name, each in OPTIMIZERS.items() if each.rate and name != "adam"):
        calls[name] = fit(optimizer=name)
    calls["l2"] = fit(l2=1e-4)
    calls["sample_weight"] = fit(sample_weight=y + 1)
    calls["validation"] = fit(validation=0.1)
    calls["callback"] = fit(callback=lambda _: None)
    calls["own loss"] = fit(loss=jmlp.loss)
    calls["train"] = fit(function=jmlp.train)
    calls["devices"] = fit(devices=jax.devices())
    model = jmlp.Model(size.features, [dense, dense], heads.Mean())
    misfit = jmlp.Term(lambda params, x, y: jmlp.predict(params, model, x) - y, x, y)
    calls["a term"] = fit(x=None, y=None, terms={"misfit": misfit})
    narrow, few = [layers.Dense(16, "tanh")] * 2, slice(15_000)
    for name in "lbfgs", "bfgs", "lm":
        options = {"optimizer": name, "batch_size": None, "epochs": 5}
        calls[f"{name}: 5 steps, 2 x 16"] = fit(narrow, x=x[few], y=y[few], **options)
    return calls


def using(size: Size, path: Path):
    """What is done with a fitted model."""
    x, y = data(size.features, size.rows)
    model = jmlp.mlp(size.features, [size.width] * 2, heads.Mixture(3))
    params, few = jmlp.init(KEY, model), (x[:64], y[:64])
    jmlp.save(path, params, model)

    def objective(params):
        return jmlp.loss(params, model, *few)

    calls = {
        "predict": lambda: jmlp.predict(params, model, x),
        "log_prob": lambda: jmlp.log_prob(params, model, x, y),
        "predict_interval": lambda: jmlp.predict_interval(params, model, x),
        "sample": lambda: jmlp.sample(KEY, params, model, x),
        "trace": lambda: diagnostics.trace(params, model, x, y),
        "unit_health": lambda: diagnostics.unit_health(params, model, x),
        "input_jacobian": lambda: diagnostics.input_jacobian(params, model, x),
        "Hessian product": lambda: diagnostics.hessian_vector_product(params, model, x, y, params),
        "64 gradients": lambda: diagnostics.per_example_gradients(params, model, *few),
        "anneal, 100 steps": lambda: jmlp.anneal(KEY, objective, params, steps=100),
        "save": lambda: jmlp.save(path, params, model),
        "load": lambda: jmlp.load(path)[0],
        "to_onnx": lambda: convert.to_onnx(params, model),
    }
    for head in heads.Poisson(), heads.Gamma(), heads.StudentT():
        other = jmlp.mlp(size.features, [size.width] * 2, head)
        interval = functools.partial(
            jmlp.predict_interval, jmlp.init(KEY, other), other, x[:30_000]
        )
        calls[f"predict_interval, {type(head).__name__}"] = interval
    return calls


def estimators(size: Size, path: Path):
    """One network without dropout, each call beside scikit-learn's."""
    x, y = data(size.features, size.rows)
    rows = min(size.rows, 30_000)
    words = sparse.random_array((rows, 500 * size.features), density=0.1 / size.features, rng=0)
    words = words.tocsr().astype(np.float32)
    shared = {"hidden_layer_sizes": size.width, "batch_size": size.batch, "max_iter": size.epochs}
    kinds = {
        "": functools.partial(MLPRegressor, n_members=1, dropout=0, early_stopping=False),
        ", scikit-learn": functools.partial(neural_network.MLPRegressor, n_iter_no_change=np.inf),
    }
    calls = {}
    for suffix, kind in kinds.items():
        on_words = kind(**shared).fit(words, y[:rows])
        calls |= {
            f"fit{suffix}": functools.partial(kind(**shared).fit, x, y),
            f"partial_fit{suffix}": functools.partial(kind(**shared).partial_fit, x, y),
            f"sparse fit{suffix}": functools.partial(kind(**shared).fit, words, y[:rows]),
            f"sparse predict{suffix}": functools.partial(on_words.predict, words),
        }
    fitted = MLPRegressor(size.width, max_iter=1).fit(x[:rows], y[:rows])
    fitted.save(path)
    calls = dict(sorted(calls.items()))
    return calls | {"save": lambda: fitted.save(path), "load": lambda: MLPRegressor.load(path)}


def print_times(make_calls, options) -> None:
    """Each call takes turns with the first one alone, since jmlp keeps only so many programs."""
    columns = []
    for size in sizes(options.seed):
        with tempfile.TemporaryDirectory() as scratch:
            calls = make_calls(size, Path(scratch) / "model")
            first = next(iter(calls.values()))
            chosen = [name for name in calls if not options.only or name in options.only]
            columns.append({name: best_times(calls[name], first, rounds=2) for name in chosen})
    rows = [
        [
            name,
            *(f"{own * 1e3:.1f} ({own / first:.2f})" for own, first in (c[name] for c in columns)),
        ]
        for name in columns[0]
    ]
    print(table(["ms (and over the first row's)", "Small", "Large"], rows), end="\n\n", flush=True)


def print_perceptrons(_) -> None:
    """Labels are noisy, so neither converges and both make every pass."""
    rows = []
    for count, features, epochs in (200, 2, 1000), (10_000, 20, 50), (20_000, 784, 10):
        x, y = data(features, count)
        y[::10] = 1 - y[::10]
        peer = linear_model.Perceptron(max_iter=epochs, tol=None, shuffle=False)
        ours = functools.partial(perceptron.fit, x, y, epochs=epochs)
        times = best_times(ours, functools.partial(peer.fit, x, y))
        rows.append(
            [f"{count:,} x {features}, {epochs} passes", *(f"{t * 1e3:.1f}" for t in times)]
        )
    print(table(["Perceptron", "jmlp, ms", "scikit-learn, ms"], rows), end="\n\n")


def print_input_checks(_) -> None:
    rows = []
    for w in FIT:
        ours, (x, y) = Jmlp(w), w.data()

        def prepare(model=ours.model, x=x, y=y):
            tables = checked_tables(model, x, y, Options())
            return Rows(tables.train["data"]).scaling(model, only_targets=True)

        checks, whole = best_times(prepare, functools.partial(ours.fit, x, y, 0), rounds=2)
        rows.append([w.name, f"{checks * 1e3:.2f}", f"{checks / whole:.1%}"])
    print(table(["Input checks and scaling", "ms", "Share of the fit"], rows), end="\n\n")


def main() -> None:
    parts = {f.__name__: functools.partial(print_times, f) for f in (training, using, estimators)}
    parts |= {"perceptron": print_perceptrons, "checks": print_input_checks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--only", nargs="+", metavar="CALL", help="only these rows")
    parser.add_argument("--seed", type=int, default=0, help="for the shapes")
    options = parser.parse_args()
    print(*sizes(options.seed), sep="\n", end="\n\n")
    with warnings.catch_warnings(action="ignore"):  # of fits that have not converged
        for part in options.parts:
            parts[part](options)


if __name__ == "__main__":
    main()
