"""Plots of training runs and networks. They need Matplotlib, from the `plot` extra."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

try:
    import matplotlib.pyplot as plt
except ImportError as error:
    raise ImportError("jmlp.plot needs matplotlib: pip install matplotlib") from error
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap

from jmlp import checks, column_names, diagnostics, functional
from jmlp.checks import HostArray
from jmlp.description import Params
from jmlp.ensembles import AnyModel
from jmlp.model import brief
from jmlp.runtime.sweep import Study
from jmlp.training.result import Result

_GRID = 300
_COLUMN = 32  # neurons; more are folded into a grid, and their weights are not drawn


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _legend(ax: Axes, handles: Sequence[Any], labels: Sequence[Any], **style: Any) -> None:
    """A legend whose labels stay plain text, whatever dollars or underscores they hold."""
    legend = ax.legend(handles, ["label"] * len(handles), **style)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=str(label), parse_math=False, usetex=False)


def learning_curves(result: Result, metric: str = "loss", *, ax: Axes | None = None) -> Axes:
    """Draws the training and validation curves by epoch. A dot marks the best epoch.

    Args:
        result: The result of `jmlp.fit`.
        metric: A key of `result.history`, such as `"loss"` or `"accuracy"`.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: The history has no such metric.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> from jmlp import plot
        >>> model, x = jmlp.mlp(3, [8], jmlp.heads.Mean()), np.eye(3)
        >>> result = jmlp.fit(jax.random.key(0), model, x, x[0], epochs=5)
        >>> plot.learning_curves(result).get_ylabel()
        'loss'
    """
    checks.named("metric", metric, result.history)
    ax = _axes(ax)
    names = [name for name in (metric, f"val_{metric}") if name in result.history]
    for color, name in enumerate(names):
        curves = np.atleast_2d(result.history[name])
        style: dict[str, Any] = {"color": f"C{color}", "alpha": max(0.25, len(curves) ** -0.4)}
        lines = ax.plot(curves.T, marker="." if curves.shape[1] < 30 else None, **style)
        lines[0].set_label("validation" if name.startswith("val_") else "training")
        if name.startswith("val_") and curves.size:
            best = np.atleast_1d(result.best_epoch)
            ax.plot(best, curves[np.arange(len(best)), best], "o", color="black", markersize=4)
    values = np.concatenate([result.history[name].ravel() for name in names])
    if "loss" in metric and values.size and np.nanmin(values) > 0:
        ax.set_yscale("log" if np.nanmax(values) > 10 * np.nanmin(values) else "linear")
    ax.set(xlabel="epoch", ylabel=metric)
    ax.locator_params(axis="x", integer=True)
    ax.legend()
    return ax


def decision_boundary(
    params: Params, model: AnyModel, x: Any, y: Any, *, ax: Axes | None = None
) -> Axes:
    """Draws a classifier's decision regions over two features, with the rows on top.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(rows, 2)`.
        y: Their labels.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: The model is not a classifier of one label, or does not have two features.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> from jmlp import plot
        >>> model = jmlp.mlp(2, [8], jmlp.heads.Bernoulli())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> ax = plot.decision_boundary(params, model, np.eye(2), [0, 1])
    """
    if not model.head.labels or np.prod(model.head.target_shape) != 1:
        raise ValueError(f"decision_boundary needs a classifier of one label, not {model.head!r}.")
    y = model.head.read_targets(checks.host_array("y", y), np.shape(x)[:1]).astype(int)
    x = column_names.matched_to(params, x)
    return regions(lambda grid: functional.predict(params, model, grid), x, y, ax=ax)


def regions(predict: Callable[[Any], Any], x: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Draws the decision regions of any classifier of two features, with the rows on top.

    Args:
        predict: A function from an array `(rows, 2)` to a label for each row.
        x: Inputs of shape `(rows, 2)`.
        y: Their labels.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: `x` does not have two features.

    Examples:
        >>> from jmlp import plot
        >>> ax = plot.regions(lambda x: x[:, 0] > x[:, 1], [[1, 0], [0, 1]], [True, False])
    """
    x, y = checks.host_array("x", x).astype(float), np.ravel(y)
    if x.ndim != 2 or x.shape[1] != 2:
        raise ValueError(f"Regions can be drawn for two features only; x has shape {x.shape}.")
    ax = _axes(ax)
    border = 0.15 * np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1)
    across, up = np.linspace(x.min(axis=0) - border, x.max(axis=0) + border, _GRID).T
    found = np.ravel(predict(np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)))
    classes, codes = np.unique(np.concatenate([y, found]), return_inverse=True)
    colors = [f"C{code}" for code in range(len(classes))]
    extent = across[0], across[-1], up[0], up[-1]
    ax.imshow(
        codes[len(y) :].reshape(_GRID, _GRID), ListedColormap(colors), vmin=-0.5,
        vmax=len(classes) - 0.5, alpha=0.2, extent=extent, origin="lower", aspect="auto",
        interpolation="nearest",
    )  # fmt: skip
    dots = [
        ax.scatter(*x[y == label].T, color=color, edgecolor="white", linewidth=0.5)
        for label, color in zip(classes, colors, strict=True)
    ]
    _legend(ax, dots, list(classes), title="class")
    ax.set(xlabel="feature 0", ylabel="feature 1")
    return ax


def predictions(
    params: Params, model: AnyModel, x: Any, y: Any, *, level: float = 0.9, target: int = 0,
    ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """Draws a regressor's predictions, with intervals if its head has them.

    With one feature they are drawn along it, and with more against the true values.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(rows, features)`.
        y: The targets of those rows.
        level: The probability of the intervals. A `Quantile` head shows its outer quantiles.
        target: Which of several targets to draw.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: The model is a classifier.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> from jmlp import plot
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> plot.predictions(params, model, np.ones((5, 3)), np.arange(5)).get_xlabel()
        'true value'
    """
    head = model.head
    if head.labels:
        raise ValueError(f"predictions needs a regression head, not {head!r}.")
    x = checks.host_array("x", column_names.matched_to(params, x))

    def pick(values: Any) -> HostArray:
        return np.asarray(values[..., target] if head.target_shape else values)

    truth = pick(head.read_targets(checks.host_array("y", y), x.shape[:1]))
    curve = model.features == 1
    inputs = np.linspace(x.min(), x.max(), _GRID)[:, None] if curve else x
    centre = pick(functional.predict(params, model, inputs))
    interval = []
    if centre.ndim == 2:  # quantiles: the middle one, between the outermost
        centre, interval = centre[:, centre.shape[1] // 2], [centre[:, 0], centre[:, -1]]
        span = "outer quantiles"
    elif head.defines("quantile"):
        interval = [pick(end) for end in functional.predict_interval(params, model, inputs, level)]
        span = f"{100 * level:g}% interval"
    ax = _axes(ax)
    if curve:
        ax.scatter(x[:, 0], truth, s=6, color="0.55", label="data")
        ax.plot(inputs[:, 0], centre, color="C0", label="prediction")
        if interval:
            ax.fill_between(inputs[:, 0], *interval, color="C0", alpha=0.2, linewidth=0, label=span)  # type: ignore[arg-type]
        ax.set(xlabel="x", ylabel="y")
    else:
        if interval:
            ax.vlines(truth, interval[0], interval[1], color="C0", alpha=0.25, label=span)
        ax.scatter(truth, centre, s=8, color="C0", label="prediction")
        ax.axline((truth.mean(), truth.mean()), slope=1, color="0.4", linewidth=1)
        ax.set(xlabel="true value", ylabel="prediction")
    ax.legend()
    return ax


def activations(
    params: Params, model: AnyModel, x: Any, *, member: int = 0, label: str | None = None,
    ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """Draws the root mean square of each layer's activations.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(rows, features)`.
        member: Which member of an ensemble to use.
        label: The line's name in the legend, to compare several networks on the same axes.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> from jmlp import plot
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> ax = plot.activations(params, model, np.ones((5, 3)), label="at the start")
    """
    layers = diagnostics.trace(params, model, x, member=member).layers
    return _by_layer(
        {layer.name: layer.activations for layer in layers[:-1]}, "activation", label, ax
    )


def gradients(
    params: Params, model: AnyModel, x: Any, y: Any, *, member: int = 0, label: str | None = None,
    ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """Draws the root mean square of the loss's gradient for each layer's params.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: Inputs of shape `(rows, features)`.
        y: The targets of those rows.
        member: Which member of an ensemble to use.
        label: The line's name in the legend, to compare several networks on the same axes.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> from jmlp import plot
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> ax = plot.gradients(params, model, np.ones((5, 3)), np.zeros(5))
    """
    layers = diagnostics.trace(params, model, x, y, member=member).layers
    values = {layer.name: layer.gradients for layer in layers if layer.gradients}
    return _by_layer(values, "gradient", label, ax)


def _by_layer(values: dict[str, Any], what: str, label: str | None, ax: Axes | None) -> Axes:
    ax = _axes(ax)
    flat = [np.concatenate([np.ravel(a) for a in jax.tree.leaves(v)]) for v in values.values()]
    sizes = [np.sqrt(np.mean(np.square(each, dtype=float))) for each in flat]
    ax.plot(sizes, marker="o", markersize=4, gid=label)
    every = 1 + len(values) // 12
    ax.set_xticks(range(0, len(values), every), list(values)[::every], rotation=45, ha="right")
    ax.set(
        xlabel="layer",
        ylabel=f"{what} (root mean square)",
        yscale="log" if any(sizes) else "linear",
    )
    if named := [line for line in ax.lines if line.get_gid() is not None]:
        _legend(ax, named, [line.get_gid() for line in named])
    return ax


def network(
    params: Params, model: AnyModel, x: Any, *, member: int = 0, layers: int | None = None,
    classes: Sequence[Any] | None = None, ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """Draws the network, with each unit coloured by its activation for one row.

    Layers of over 32 units are drawn as grids. Between narrower ones, positive weights are drawn
    in red and negative ones in blue.

    Args:
        params: The model's params, from `init`, `fit` or `load`.
        model: A model or an ensemble.
        x: One row of inputs.
        member: Which member of an ensemble to use.
        layers: How many layers after the input to colour, for animation. By default, all.
        classes: Names for the outputs.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> from jmlp import plot
        >>> model = jmlp.mlp(3, [8], jmlp.heads.Mean())
        >>> params = jmlp.init(jax.random.key(0), model)
        >>> ax = plot.network(params, model, np.ones(3))
    """
    row = checks.host_array("x", column_names.matched_to(params, x)).reshape(-1)
    traced = diagnostics.trace(params, model, row[None], member=member).layers
    own = {"layers": params["layers"], "head": params["head"]}
    own = jax.tree.map(lambda leaf: leaf[member], own) if model.member_axes else own
    # Layers without weights, such as dropout, would only repeat the column before them.
    shown = [i for i, layer in enumerate(model.member.layers) if layer.has_params]
    flat = len(traced) == len(model.member.layers) + 1
    columns = [
        row,
        *(
            np.asarray(t.activations[0])
            for i, t in enumerate(traced[:-1])
            if i in shown or not flat
        ),
    ]
    columns.append(np.asarray(traced[-1].activations[0]))
    weights = [each.get("w") for each in [*own["layers"], own["head"]]] if flat else []

    ax = _axes(ax)
    places = [_neuron_places(len(values), index) for index, values in enumerate(columns)]
    for (left, right), w in zip(itertools.pairwise(places), weights, strict=False):
        if np.shape(w) == (len(left), len(right)) and max(len(left), len(right)) <= _COLUMN:
            strength = np.ravel(w) / (np.abs(w).max() or 1)
            colors = plt.get_cmap("coolwarm")(0.5 + strength / 2, alpha=0.7)
            links = list(itertools.product(left, right))
            ax.add_collection(
                LineCollection(links, colors=colors, linewidths=0.3 + 1.5 * np.abs(strength))
            )
    for index, (values, place) in enumerate(zip(columns, places, strict=True)):
        lit = layers is None or index <= layers
        glow = lit * np.abs(values) / (np.abs(values).max() or 1)
        count = len(values)
        size = min(300, 2400 / count) if count <= _COLUMN else min(40, 12000 / count)
        style: dict[str, Any] = {"cmap": "inferno", "vmin": 0, "vmax": 1.1, "linewidths": 0}
        ax.scatter(place[:, 0], place[:, 1], s=size, c=glow, zorder=2, **style)
    if model.head.labels or classes is not None:
        for name, (across, up) in zip(
            range(len(places[-1])) if classes is None else classes, places[-1], strict=False
        ):
            ax.text(across + 0.13, up, str(name), va="center", parse_math=False, usetex=False)
    ax.set_xticks(range(len(columns)), [str(len(values)) for values in columns])
    ax.set(
        xlim=(-0.5, len(columns) - 0.5),
        ylim=(-0.55, 0.55),
        yticks=[],
        xlabel="units",
        frame_on=False,
    )
    return ax


def _neuron_places(count: int, column: int) -> HostArray:
    """Centres, `(count, 2)`: one column, or a grid that is square if `count` is, as for images."""
    wide = 1 if count <= _COLUMN else int(np.ceil(np.sqrt(count)))
    down, across = np.divmod(np.arange(count), wide)
    pitch = min(0.3, 1 / count) if wide == 1 else min(0.045, 0.8 / wide)
    return np.stack(
        [column + (across - across.max() / 2) * pitch, (down.max() / 2 - down) * pitch], 1
    )


def sweep(study: Study, *, most: int = 30, ax: Axes | None = None) -> Axes:
    """Draws the best settings of a sweep, with the mean and standard deviation of their scores.

    Args:
        study: The result of `jmlp.sweep`.
        most: How many settings to draw.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jax, jmlp, numpy as np
        >>> from jmlp import plot
        >>> model, x = jmlp.mlp(3, [8], jmlp.heads.Mean()), np.eye(6, 3)
        >>> grid = {"learning_rate": [0.001, 0.01]}
        >>> study = jmlp.sweep(jax.random.key(0), model, x, x[:, 0], grid, folds=2, epochs=5)
        >>> len(plot.sweep(study).get_yticks())
        2
    """
    ax = _axes(ax)
    ranking = study.ranking[: checks.whole("most", most)]
    scores, spreads = ([row[name] for row in ranking] for name in ("score", "score_std"))
    ax.errorbar(scores, range(len(ranking)), xerr=spreads, fmt="o", capsize=3)
    labels = [
        ", ".join(
            f"{name}={_short(value)}" for name, value in row.items() if not name.startswith("score")
        )
        + (" (diverged)" if np.isnan(row["score"]) else "")
        for row in ranking
    ]
    ax.set_yticks(range(len(ranking)), labels, parse_math=False, usetex=False)
    ax.set(xlabel="held-out score (lower is better)", ylim=(len(ranking) - 0.5, -0.5))
    ax.grid(axis="y", alpha=0.3)
    return ax


def _short(value: Any) -> str:
    if isinstance(value, AnyModel):
        layers = ", ".join(map(_short, value.member.layers))
        return "".join(f"{size} x " for size in value.member_axes) + f"[{layers}]"
    text = brief(value)
    return text if len(text) <= 40 else text[:37] + "..."
