"""Error against seconds on smooth simulators, compiling included, beside a Gaussian process."""

import argparse
import functools
import itertools
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator, NullLocator
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.neural_network import MLPRegressor

import jmlp
from benchmarks.report import panels, table
from benchmarks.simulators import OTHERS, TUNED
from benchmarks.timing import fresh_processes, timed
from jmlp import heads

HIDDEN, SEEDS = [24, 24], range(10, 13)
CASES = {"1,500 exact rows": (1500, 0), "200 exact rows": (200, 0), "300 noisy rows": (300, 0.05)}


def ours(optimizer, seed, x, y):
    model = jmlp.mlp(x.shape[1], HIDDEN, heads.Mean(), activation="silu")
    params = jmlp.fit(jax.random.key(seed), model, x, y, optimizer=optimizer, progress=False).params
    return functools.partial(jmlp.predict, jax.block_until_ready(params), model)


def gaussian_process(seed, x, y):
    """A length for each input, and learned noise."""
    smooth = kernels.ConstantKernel() * kernels.RBF(np.ones(x.shape[1]))
    return (
        GaussianProcessRegressor(smooth + kernels.WhiteKernel(1e-2, (1e-12, 1))).fit(x, y).predict
    )


def sklearn_lbfgs(seed, x, y):
    options = {"solver": "lbfgs", "alpha": 0, "tol": 0, "max_iter": 3000, "random_state": seed}
    return MLPRegressor(hidden_layer_sizes=HIDDEN, activation="tanh", **options).fit(x, y).predict


def optimistix_lm(seed, x, y):
    """100 steps in float64, on jmlp's network from jmlp's start."""
    import optimistix

    jax.config.update("jax_enable_x64", True)
    model = jmlp.mlp(x.shape[1], HIDDEN, heads.Mean(), activation="silu")
    found = optimistix.least_squares(
        lambda params, rows: jmlp.forward(params, model, rows[0])[:, 0] - rows[1],
        optimistix.LevenbergMarquardt(1e-14, 1e-14),
        jmlp.init(jax.random.key(seed), model),
        (jnp.asarray(x), jnp.asarray(y)),
        max_steps=100,
        throw=False,
    )
    return functools.partial(jmlp.predict, jax.block_until_ready(found.value), model)


METHODS = {
    "lm": functools.partial(ours, "lm"),
    "adam": functools.partial(ours, "adam"),
    "Gaussian process": gaussian_process,
    "scikit-learn L-BFGS": sklearn_lbfgs,
    "optimistix LM": optimistix_lm,
}


FIRST_FOUR_ONLY = "scikit-learn L-BFGS", "optimistix LM"  # they take long


def measure(case, name, method, seed):
    """The seconds to fit, and the test RMSE over the targets' deviation."""
    warnings.simplefilter("ignore")  # of the peers' limits on steps
    rng, simulator = np.random.default_rng(seed), (TUNED | OTHERS)[name]
    (x, y), (x_test, y_test) = simulator.draw(rng, *CASES[case]), simulator.draw(rng, 10_000)
    x, x_test = ((each - x.mean(axis=0)) / x.std(axis=0) for each in (x, x_test))
    y, y_test = ((each - y.mean()) / y.std() for each in (y, y_test))
    seconds, predict = timed(METHODS[method], seed, x, y)
    return seconds, float(np.sqrt(np.mean((predict(x_test) - y_test) ** 2)) / y_test.std())


def race(case: str, methods: list[str]) -> pd.DataFrame:
    """The median seconds and error of each method on each simulator."""
    runs = list(itertools.product(TUNED | OTHERS, methods, SEEDS))
    runs = [run for run in runs if run[0] in TUNED or run[1] not in FIRST_FOUR_ONLY]
    with fresh_processes("pandas", "sklearn.gaussian_process", "sklearn.neural_network") as pool:
        found = [(*run, *pool.submit(measure, case, *run).result()) for run in runs]
    found = pd.DataFrame(found, columns=["simulator", "method", "seed", "seconds", "error"])
    return found.groupby(["simulator", "method"], sort=False)[["seconds", "error"]].median()


def summary(medians: pd.DataFrame) -> str:
    rows, methods = [], medians.index.unique("method")
    for title, names in ("tuned on", TUNED), ("others", OTHERS):
        own = medians[medians.index.get_level_values("simulator").isin(names)]
        means = np.exp(np.log(own).groupby("method", sort=False).mean())
        lines = {name: own.xs(name) for name in names} | {f"geometric mean, {title}": means}
        for label, line in lines.items():
            cells = {method: f"{e:.1e}, {s:.1f} s" for method, s, e in line.itertuples()}
            rows.append([label, *(cells.get(method, "") for method in methods)])
    return table(["Simulator", *methods], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--out", type=Path, default=Path("results"), help="for the plot")
    options = parser.parse_args()
    with panels(options.cases, "RMSE over the deviation", options.out / "surrogates.png") as axes:
        for case, ax in axes:
            medians = race(case, options.methods)
            print(case, summary(medians), sep="\n", end="\n\n", flush=True)
            for method, own in medians.loc[list(TUNED)].groupby("method", sort=False):
                ax.loglog(own.seconds, own.error, "o", label=method)
            ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
            ax.xaxis.set_major_formatter("{x:g}")


if __name__ == "__main__":
    main()
