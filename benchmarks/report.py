"""Results as Markdown tables and a plot."""

import contextlib
import itertools
from pathlib import Path

from benchmarks.contenders import CONTENDERS, OURS


def table(header: list[str], rows: list[list]) -> str:
    """Markdown whose columns also line up in a terminal."""
    cells = [[str(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def race_table(rows: list[dict], matmul_gflops: float) -> str:
    """All that was measured in one race."""
    header = ["Contender", "µs a step", "Warm s", "First s", "Peak MB", "Matmul rate", "Error"]
    body = [
        [
            row["contender"],
            f"{row['us_per_step']:,.1f}",
            f"{row['warm_s']:.3f}",
            f"{row['first_s']:.2f}",
            f"{row['peak_mb']:.0f}",
            f"{row['gflops'] / matmul_gflops:.0%}",
            f"{row['error']:.2g}" + ("" if row["valid"] else " FAILED"),
        ]
        for row in rows
    ]
    return (
        f"{rows[0]['task']}, {rows[0]['workload']}: {rows[0]['shape']}\n\n{table(header, body)}\n"
    )


def _races(rows: list[dict]):
    """Each race's label, jmlp's row and the peers' rows."""
    for label, group in itertools.groupby(rows, lambda row: f"{row['task']}, {row['workload']}"):
        by_name = {row["contender"]: row for row in group}
        ours = by_name.pop(OURS)
        if by_name:
            yield label, ours, list(by_name.values())


def summary(rows: list[dict]) -> str:
    """jmlp against the fastest peer of each race."""
    body = []
    for label, ours, peers in _races(rows):
        best = min(peers, key=lambda row: row["warm_s"])
        times = (f"{row['us_per_step']:,.1f}" for row in (ours, best))
        ratios = (f"{best[time] / ours[time]:.2f}" for time in ("warm_s", "first_s"))
        body.append([label, *times, best["contender"], *ratios])
    return table(["Race", "jmlp µs", "Peer µs", "Fastest peer", "Speed-up", "First call"], body)


@contextlib.contextmanager
def panels(titles: list[str], ylabel: str, path: Path):
    """Yields each title with its axes, of an error against seconds, and then saves the figure."""
    from matplotlib.figure import Figure

    figure = Figure((1 + 3.6 * len(titles), 4), layout="constrained")
    axes = figure.subplots(1, len(titles), squeeze=False)[0]
    yield zip(titles, axes, strict=True)
    for title, ax in zip(titles, axes, strict=True):
        ax.set(title=title, xlabel="seconds, compiling included", ylabel=ylabel)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def plot(rows: list[dict], title: str, path: Path) -> None:
    """Each peer's warm time as a multiple of jmlp's."""
    from matplotlib.figure import Figure

    races = list(_races(rows))
    figure = Figure((8, 1.6 + 0.24 * len(races)), layout="constrained")
    ax = figure.subplots()
    for index, (name, marker) in enumerate(zip(CONTENDERS, "+hosD^vPX*", strict=True)):
        points = [
            (peer["warm_s"] / ours["warm_s"], line)
            for line, (_, ours, peers) in enumerate(races)
            for peer in peers
            if peer["contender"] == name
        ]
        if points:
            ax.scatter(*zip(*points, strict=True), marker=marker, color=f"C{index - 1}", label=name)
    ax.axvline(1, color="black")
    ax.set_yticks(range(len(races)), [label for label, *_ in races])
    ax.set(xscale="log", ylim=(len(races) - 0.4, -0.6), title=title)
    ax.set_xlabel("warm time, as a multiple of jmlp's (right of the line, jmlp is faster)")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=100)
