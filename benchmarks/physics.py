"""Error against seconds on differential equations, in float64 and with compiling included."""

import argparse
import functools
import itertools
import time
from pathlib import Path

import jax
import numpy as np

import jmlp
from benchmarks import equations
from benchmarks.report import panels, table
from benchmarks.timing import fresh_processes

SEEDS = range(10, 13)
_SNAPSHOTS = 100  # of the params in a run; their errors are worked out afterwards


def ours(optimizer, name, seed, seconds):
    """The seconds and the error at points along the run."""
    jax.config.update("jax_enable_x64", True)
    problem, key = equations.PROBLEMS[name](np.random.default_rng(seed)), jax.random.key(seed)
    began, snapshots = time.perf_counter(), [(0, None)]

    def watch(result):
        now = time.perf_counter() - began
        if now - snapshots[-1][0] > seconds / _SNAPSHOTS:
            snapshots.append((now, result.params))
        return now > seconds

    params = jmlp.init(key, problem.model, problem.terms["pde"].arrays[0]) | {
        "extra": problem.extra
    }
    options = {"terms": problem.terms, "params": params, "optimizer": optimizer, "epochs": 10**6}
    result = jmlp.fit(key, problem.model, None, None, callback=watch, progress=False, **options)
    snapshots.append((time.perf_counter() - began, result.params))
    return [(now, problem.error(params)) for now, params in snapshots[1:]]


def pytorch(name, seed, seconds):
    """Burgers' equation on the same network and points: 1,000 steps of Adam, and then L-BFGS."""
    import torch

    torch.set_default_dtype(torch.float64), torch.manual_seed(seed)
    points = torch.tensor(equations.burgers_points(np.random.default_rng(seed)))
    grid, truth = map(torch.tensor, equations.burgers_truth())
    began, curve = time.perf_counter(), []
    sizes = itertools.pairwise([2, 20, 20, 20, 1])
    layers = [each for pair in sizes for each in (torch.nn.Linear(*pair), torch.nn.Tanh())]
    network, shift, scale = torch.nn.Sequential(*layers[:-1]), points.mean(0), points.std(0)

    def solution(points):
        t, x = points.T
        return -torch.sin(torch.pi * x) + t * (1 - x**2) * network((points - shift) / scale)[:, 0]

    def loss():
        network.zero_grad()
        inputs = points.clone().requires_grad_()
        u = solution(inputs)
        u_t, u_x = torch.autograd.grad(u.sum(), inputs, create_graph=True)[0].T
        u_xx = torch.autograd.grad(u_x.sum(), inputs, create_graph=True)[0][:, 1]
        value = torch.mean((u_t + u * u_x - equations.VISCOSITY * u_xx) ** 2)
        value.backward(inputs=list(network.parameters()))
        return value

    adam = torch.optim.Adam(network.parameters(), 3e-3)
    search = {"line_search_fn": "strong_wolfe", "tolerance_grad": 0, "tolerance_change": 0}
    lbfgs = torch.optim.LBFGS(network.parameters(), max_iter=50, history_size=50, **search)
    while time.perf_counter() - began < seconds:
        for optimizer in [adam] * 50 if len(curve) < 20 else [lbfgs]:
            optimizer.step(loss)
        with torch.no_grad():
            error = float(torch.linalg.norm(solution(grid) - truth) / torch.linalg.norm(truth))
        curve.append((time.perf_counter() - began, error))
    return curve


METHODS = {name: functools.partial(ours, name) for name in ("lm", "bfgs")}
METHODS["PyTorch"] = pytorch
RACES = {  # the seconds at which errors are reported, and the methods
    "Burgers": ((15, 30), ["lm", "bfgs", "PyTorch"]),
    "Burgers, larger": ((45, 75), ["lm"]),
    "Helmholtz": ((4, 8), ["lm", "bfgs"]),
    "heat, inverse": ((4, 8), ["lm", "bfgs"]),
}


def median_errors(curves, times):
    """At each time, the median of the runs' latest errors; NaN before they all have one."""
    latest = [
        np.append(np.nan, errors)[np.searchsorted(seconds, times, side="right")]
        for seconds, errors in map(np.transpose, curves)
    ]
    return np.median(latest, axis=0)


def race(name: str, ax) -> None:
    """Prints each method's errors on one problem, and draws its curve."""
    (marks, methods), rows = RACES[name], []
    for method in methods:
        with fresh_processes("benchmarks.equations") as pool:
            curves = [pool.submit(METHODS[method], name, s, marks[-1]).result() for s in SEEDS]
        rows.append([method, *(f"{error:.1e}" for error in median_errors(curves, marks))])
        times = np.linspace(0, marks[-1], 200)
        ax.semilogy(times, median_errors(curves, times), label=method)
    print(table([name, *(f"{each} s" for each in marks)], rows), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--out", type=Path, default=Path("results"), help="for the plot")
    options = parser.parse_args()
    with panels(options.problems, "relative error", options.out / "physics.png") as axes:
        for name, ax in axes:
            race(name, ax)


if __name__ == "__main__":
    main()
