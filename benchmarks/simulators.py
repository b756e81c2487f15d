"""Test functions for surrogates, from the formulas that Surjanovic and Bingham collect."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Simulator(NamedTuple):
    function: Callable
    ranges: list[tuple[float, float]]

    def draw(self, rng, rows: int, noise: float = 0.0):
        """Uniform random rows and their targets, with noise as a share of their deviation."""
        x = rng.uniform(*np.transpose(self.ranges), (rows, len(self.ranges)))
        y = self.function(*x.T)
        return x, y + rng.normal(0, noise * y.std(), rows)


def borehole(rw, r, tu, hu, tl, hl, length, kw):
    ratio = np.log(r / rw)
    return (
        2
        * np.pi
        * tu
        * (hu - hl)
        / (ratio * (1 + 2 * length * tu / (ratio * rw**2 * kw) + tu / tl))
    )


def piston(mass, area, v0, k, p0, ta, t0):
    a = p0 * area + 19.62 * mass - k * v0 / area
    volume = area / (2 * k) * (np.sqrt(a**2 + 4 * k * p0 * v0 / t0 * ta) - a)
    return 2 * np.pi * np.sqrt(mass / (k + area**2 * p0 * v0 / t0 * ta / volume**2))


def ishigami(a, b, c):
    return np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a)


def otl(rb1, rb2, rf, rc1, rc2, beta):
    gain = beta * (rc2 + 9)
    return ((12 * rb2 / (rb1 + rb2) + 0.74) * gain + 11.35 * rf + 0.74 * rf * gain / rc1) / (
        gain + rf
    )


def wing_weight(sw, wfw, a, sweep, q, taper, tc, nz, wdg, wp):
    cos = np.cos(np.radians(sweep))
    shape = (a / cos**2) ** 0.6 * q**0.006 * taper**0.04 * (100 * tc / cos) ** -0.3
    return 0.036 * sw**0.758 * wfw**0.0035 * shape * (nz * wdg) ** 0.49 + sw * wp


def friedman(a, b, c, d, e):
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def robot_arm(*inputs):
    angles, lengths = np.cumsum(inputs[:4], axis=0), inputs[4:]
    return np.abs(np.sum(lengths * np.exp(1j * angles), axis=0))


def franke(a, b):
    a, b = 9 * a, 9 * b
    first = np.exp(-((a - 2) ** 2 + (b - 2) ** 2) / 4) + np.exp(-((a + 1) ** 2) / 49 - (b + 1) / 10)
    second = np.exp(-((a - 7) ** 2 + (b - 3) ** 2) / 4)
    return 0.75 * first + 0.5 * second - 0.2 * np.exp(-((a - 4) ** 2) - (b - 7) ** 2)


# fmt: off
TUNED = {  # the defaults of optimizer="lm" were chosen on these
    "borehole": Simulator(borehole, [
        (0.05, 0.15), (100, 50_000), (63_070, 115_600), (990, 1110), (63.1, 116), (700, 820),
        (1120, 1680), (9855, 12_045),
    ]),
    "piston": Simulator(piston, [
        (30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000), (90_000, 110_000), (290, 296),
        (340, 360),
    ]),
    "Ishigami": Simulator(ishigami, [(-np.pi, np.pi)] * 3),
    "OTL": Simulator(otl, [(50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300)]),
}
OTHERS = {
    "wing weight": Simulator(wing_weight, [
        (150, 200), (220, 300), (6, 10), (-10, 10), (16, 45), (0.5, 1), (0.08, 0.18), (2.5, 6),
        (1700, 2500), (0.025, 0.08),
    ]),
    "Friedman": Simulator(friedman, [(0, 1)] * 5),
    "robot arm": Simulator(robot_arm, [(0, 2 * np.pi)] * 4 + [(0, 1)] * 4),
    "Franke": Simulator(franke, [(0, 1)] * 2),
}
# fmt: on
