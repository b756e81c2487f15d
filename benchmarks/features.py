"""The warm time of every other feature, on a small and a large input."""

import argparse
import functools
import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np

import jmlp
from benchmarks.contenders.ours import Jmlp
from benchmarks.report import table
from benchmarks.timing import best_times
from benchmarks.workloads import FIT
from jmlp import diagnostics, heads, layers, perceptron
from jmlp.data.tables import checked_tables
from jmlp.training.optimizers import OPTIMIZERS
from jmlp.training.options import Options
from jmlp.training.rows import Rows

KEY = jax.random.key(0)
SIZES = {"small": (8, 32, 32, 4096), "large": (64, 256, 512, 16384)}  # features, width, batch, rows


def data(features, rows):
    x = np.random.default_rng(0).standard_normal((rows, features), np.float32)
    return x, (x[:, 0] + x[:, 1] > 0).astype(np.float32)


def training(features, width, batch, rows):
    """Each layer, head, optimizer and option in `fit`, against two plain ReLU layers."""
    x, y = data(features, rows)
    dense = layers.Dense(width)
    with_codes = np.column_stack([x[:, 4:], np.floor(np.abs(x[:, :4]) * 1e4 % 100)])

    def fit(stack=(dense, dense), head=None, x=x, y=y, function=jmlp.fit, **options):
        model = jmlp.Model(features, stack, head or heads.Mean())
        options = {"epochs": 4, "batch_size": batch} | options
        return functools.partial(function, KEY, model, x, y, **options)

    calls = {"two ReLU layers": fit()}
    for name in "tanh", "sigmoid", "gelu", "silu", "selu", "softplus", "prelu", "elu", "sin":
        calls[name] = fit([layers.Dense(width, name)] * 2)
    for layer in layers.Maxout(width), layers.RBF(width), layers.Residual([dense]):
        calls[type(layer).__name__] = fit([dense, layer])
    for layer in layers.Fourier(width), layers.Sine(width):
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
    calls["lbfgs, full batch"] = fit(optimizer="lbfgs", batch_size=None)
    calls["l2"] = fit(l2=1e-4)
    calls["sample_weight"] = fit(sample_weight=y + 1)
    calls["validation"] = fit(validation=0.1)
    calls["callback"] = fit(callback=lambda _: None)
    calls["own loss"] = fit(loss=jmlp.loss)
    calls["train"] = fit(function=jmlp.train)
    calls["devices"] = fit(devices=jax.devices())
    model = jmlp.Model(features, [dense, dense], heads.Mean())
    misfit = jmlp.Term(lambda params, x, y: jmlp.predict(params, model, x) - y, x, y)
    calls["a term"] = fit(x=None, y=None, terms={"misfit": misfit})
    narrow = [layers.Dense(min(width, 32) // 2, "tanh")] * 2
    for name in "lm", "bfgs":
        calls[f"{name}, 4 steps of 2 x 16"] = fit(narrow, optimizer=name, batch_size=None)
    return calls


def using(features, width, _, rows, path):
    """What is done with a fitted model."""
    x, y = data(features, rows)
    model = jmlp.mlp(features, [width, width], heads.Mixture(3))
    params, few = jmlp.init(KEY, model), (x[:64], y[:64])
    jmlp.save(path, params, model)

    def objective(params):
        return jmlp.loss(params, model, *few)

    return {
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
    }


def print_times(make_calls) -> None:
    columns = []
    for size in SIZES.values():
        calls = make_calls(*size)
        columns.append(dict(zip(calls, best_times(*calls.values(), rounds=3), strict=True)))
    rows = [[name, *(f"{times[name] * 1e3:.2f}" for times in columns)] for name in columns[0]]
    print(table(["Call", *(f"{name}, ms" for name in SIZES)], rows), end="\n\n", flush=True)


def print_perceptrons() -> None:
    """Labels are noisy, so neither converges and both make every pass."""
    from sklearn.linear_model import Perceptron

    rows = []
    for count, features, epochs in (200, 2, 1000), (10_000, 20, 50), (20_000, 784, 10):
        x, y = data(features, count)
        y[::10] = 1 - y[::10]
        peer = Perceptron(max_iter=epochs, tol=None, shuffle=False)
        ours = functools.partial(perceptron.fit, x, y, epochs=epochs)
        with warnings.catch_warnings(action="ignore"):
            times = best_times(ours, functools.partial(peer.fit, x, y))
        rows.append(
            [f"{count:,} x {features}, {epochs} passes", *(f"{t * 1e3:.1f}" for t in times)]
        )
    print(table(["Perceptron", "jmlp, ms", "scikit-learn, ms"], rows), end="\n\n")


def print_input_checks() -> None:
    rows = []
    for w in FIT:
        ours, (x, y) = Jmlp(w._replace(epochs=10)), w.data()

        def prepare(model=ours.model, x=x, y=y):
            tables = checked_tables(model, x, y, Options())
            return Rows(tables.train["data"]).scaling(model, only_targets=True)

        checks, whole = best_times(prepare, functools.partial(ours.fit, x, y, 0), rounds=2)
        rows.append([w.name, f"{checks * 1e3:.2f}", f"{checks / whole:.1%}"])
    print(table(["Input checks and scaling", "ms", "Share of ten epochs"], rows), end="\n\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        parts = {
            "training": lambda: print_times(training),
            "using": lambda: print_times(functools.partial(using, path=Path(scratch) / "model")),
            "perceptron": print_perceptrons,
            "checks": print_input_checks,
        }
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
        for part in parser.parse_args().parts:
            parts[part]()
