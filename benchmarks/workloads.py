"""What is timed: networks, their training settings, and data that they can learn."""

import itertools
from typing import NamedTuple

import numpy as np
import optax

LEARNING_RATE = 1e-3  # constant-rate Adam, for every contender


class Workload(NamedTuple):
    """A ReLU network, how it trains, and how many of it."""

    name: str
    sizes: tuple[int, ...]
    rows: int
    epochs: int
    batch: int
    dropout: float = 0.0
    members: int = 1
    peak_rate: float = 0.0  # if set, the rate follows the schedule of `fit` up to this

    @property
    def classifies(self) -> bool:
        return self.sizes[-1] > 2

    @property
    def steps(self) -> int:
        return self.members * self.epochs * (self.rows // self.batch)

    @property
    def products(self) -> list[int]:
        """Multiply-adds a row, in each layer."""
        return [a * b for a, b in itertools.pairwise(self.sizes)]

    @property
    def step_flops(self) -> int:
        """In a step's matrix products. The first layer needs no gradient for its input."""
        return 2 * self.batch * (3 * sum(self.products) - self.products[0])

    def schedule(self, constant):
        """The learning rate, for optax."""
        if not self.peak_rate:
            return constant
        return optax.warmup_cosine_decay_schedule(0, self.peak_rate, self.steps // 20, self.steps)

    def __str__(self) -> str:
        network = "-".join(map(str, self.sizes))
        many = f"{self.members} x " if self.members > 1 else ""
        dropout = f", dropout {self.dropout}" if self.dropout else ""
        return f"{many}{network}, {self.rows:,} rows x {self.epochs}, batch {self.batch}{dropout}"

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Standard normal inputs, and a smooth function of a few of them."""
        rng = np.random.default_rng(0)
        x = rng.standard_normal((self.rows, self.sizes[0]), np.float32)
        used = x[:, :16]
        z = used @ rng.standard_normal((used.shape[1], self.sizes[-1]), np.float32)
        if self.classifies:
            return x, z.argmax(axis=1).astype(np.int32)
        y = np.tanh(z / z.std(axis=0))
        return x, (y - y.mean(axis=0)) / y.std(axis=0)

    def weights(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each layer's weights and biases, for tasks in which all must give the same answer."""
        rng = np.random.default_rng(1)
        return [
            (np.float32(rng.normal(0, a**-0.5, (a, b))), np.float32(rng.normal(0, 0.1, b)))
            for a, b in itertools.pairwise(self.sizes)
        ]

    def error(self, outputs: np.ndarray, y: np.ndarray) -> float:
        """The error as a share of that of the best constant guess."""
        if self.classifies:
            wrong = np.mean(outputs.argmax(axis=-1) != y)
            return float(wrong / (1 - np.bincount(y).max() / len(y)))
        return float(np.mean((outputs.reshape(y.shape) - y) ** 2))


FIT = [
    Workload("tiny", (2, 16, 1), 1024, 100, 16),
    Workload("small", (8, 64, 64, 1), 8192, 10, 32),
    Workload("tabular", (32, 128, 128, 1), 32768, 5, 256, 0.1),
    Workload("large batch", (64, 256, 128, 1), 65536, 3, 1024, 0.2),
    Workload("image", (784, 300, 100, 10), 32768, 1, 128),
    Workload("wide", (1024, 1024, 1024, 10), 8192, 1, 512),
]
FIRST_FIT = Workload("first fit", (10, 64, 64, 1), 1024, 93, 32)  # about 3,000 steps
ENSEMBLES = [
    Workload("100 members", (8, 50, 2), 1000, 20, 100, members=100),
    Workload("32 members", (8, 64, 64, 1), 4096, 4, 32, members=32),
    Workload("8 members", (32, 128, 128, 1), 8192, 4, 256, members=8),
]
CALLS = [w._replace(rows=64 * w.batch, epochs=4) for w in (FIT[1], FIT[2], FIT[4])]
PREDICT = [
    Workload("one row", FIT[1].sizes, 1, 5000, 1),
    Workload("a million rows", FIT[1].sizes, 10**6, 1, 10**6),
]


def random_workloads(seed: int, count: int) -> list[Workload]:
    """Shapes that nothing was tuned to, each with a fraction of a second of work."""
    rng = np.random.default_rng(seed)

    def between(low: int, high: int) -> int:
        return round(float(np.exp(rng.uniform(np.log(low), np.log(high)))))

    drawn = []
    for index in range(count):
        hidden = [between(12, 400) for _ in range(rng.integers(1, 4))]
        sizes = (between(3, 200), *hidden, int(rng.choice([1, 1, 5])))
        batch, dropout = between(16, 512), float(rng.choice([0, 0.1]))
        shape = Workload(f"random {index + 1}", sizes, 64 * batch, 1, batch, dropout)
        drawn.append(shape._replace(epochs=int(np.clip(2e10 / 64 / shape.step_flops, 5, 50))))
    return drawn
