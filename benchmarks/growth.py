"""Fits a table that grows by one row, as active learning does: programs, time and memory."""

import argparse

import jax
import numpy as np

import jmlp
from benchmarks.timing import anonymous_bytes, timed
from jmlp import heads

MODEL = jmlp.mlp(10, [64, 64], heads.Mean())


def main(first: int, fits: int, epochs: int | None) -> None:
    rng, compiled = np.random.default_rng(0), []
    x = rng.normal(size=(first + fits, 10))
    y = np.tanh(x[:, 0] + x[:, 1] * x[:, 2]) + rng.normal(0, 0.1, len(x))
    key = jax.random.key(0)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event.endswith("backend_compile_duration"))
    )
    seconds, memory = [], []
    for rows in range(first, first + fits):
        seconds.append(timed(jmlp.fit, key, MODEL, x[:rows], y[:rows], epochs=epochs)[0])
        memory.append(anonymous_bytes() / 1e6)
    print(f"{fits} fits from {first} rows compiled {sum(compiled)} programs.")
    print(f"A fit took {np.mean(seconds):.3f} s on average; the first {seconds[0]:.2f} s.")
    print("MB after the first fit, half and all:", *(round(memory[i]) for i in (0, fits // 2, -1)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=20, help="rows at the start")
    parser.add_argument("--fits", type=int, default=1000)
    parser.add_argument("--epochs", type=int, help="by default, trial runs choose them")
    main(**vars(parser.parse_args()))
