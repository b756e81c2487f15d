"""Training on a 4 GB memmap, and predicting ten million rows. It needs 4 GB of disk and of RAM."""

import argparse
import tempfile
from pathlib import Path

import jax
import numpy as np

import jmlp
from benchmarks.timing import best_times, timed, watch_memory
from jmlp import heads

ROWS, FEATURES = 16_000_000, 64
MODEL = jmlp.mlp(FEATURES, [64, 64], heads.Mean())


def write(folder: Path):
    rng = np.random.default_rng(0)
    block = rng.standard_normal((ROWS // 64, FEATURES), np.float32)
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (ROWS, FEATURES))
    for index, part in enumerate(np.split(x, 64)):
        part[:] = np.roll(block, index, axis=1)
    x.flush()
    return np.load(folder / "x.npy", mmap_mode="r"), np.tanh(x[:, 0] + x[:, 1])


def train(x, y):
    return jmlp.fit(jax.random.key(0), MODEL, x, y, epochs=1, batch_size=256, progress=False)


def main(folder: Path) -> None:
    x, y = write(folder)
    with watch_memory() as memory:
        result = train(x, y)
    print(
        f"A memmap of {x.nbytes / 1e9:.1f} GB trains to a loss of {result.history['loss'][0]:.4f}"
    )
    print(f"Peak anonymous memory of the process: {memory['peak'] / 1e6:.0f} MB")

    rows = x[:10_000_000]
    jmlp.predict(result.params, MODEL, rows[:100_000])
    with watch_memory() as memory:
        took, output = timed(jmlp.predict, result.params, MODEL, rows)
    print(
        f"predict on {len(rows):,} rows: {took:.1f} s, and {memory['growth'] / 1e6:.0f} MB for an "
        f"output of {output.nbytes / 1e6:.0f} MB"
    )

    loaded, tenth = np.array(x), slice(ROWS // 10)
    on_disk, in_memory, smaller = best_times(
        lambda: train(x, y), lambda: train(loaded, y), lambda: train(x[tenth], y[tenth]), rounds=1
    )
    print(f"Memmap {on_disk:.1f} s, in memory {in_memory:.1f} s: {in_memory / on_disk:.0%} speed")
    print(
        f"A tenth of the rows takes {smaller:.2f} s, so all take {on_disk / smaller:.1f} times that"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", type=Path, help="a folder on the disk to measure")
    with tempfile.TemporaryDirectory(dir=parser.parse_args().scratch) as scratch:
        main(Path(scratch))
