"""Times jmlp beside its peers, on whatever device JAX finds."""

import argparse
import importlib.util
import json
import os
import sys
from pathlib import Path

from benchmarks import contenders, machine, race, report
from benchmarks.contenders import CONTENDERS, OURS
from benchmarks.tasks import TASKS
from benchmarks.workloads import random_workloads


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--peers", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--workloads", nargs="+", metavar="NAME", help="only these")
    parser.add_argument("--random", type=int, metavar="SEED", help="also fit five random shapes")
    parser.add_argument("--rounds", type=int, default=7, help="warm runs; the best one counts")
    parser.add_argument("--out", type=Path, default=Path("results"), help="for the JSON and plot")
    options = parser.parse_args()
    os.environ["KERAS_BACKEND"] = "jax"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders share the device

    names = list(dict.fromkeys([OURS, *options.peers]))
    if skipped := [name for name in names if not contenders.available(name)]:
        print(f"Skipped, as they do not import: {', '.join(skipped)}")
    names = [name for name in names if name not in skipped]
    context = race.processes(names)
    about = machine.describe() | {"import_s": machine.import_seconds(), "skipped": skipped}
    print(json.dumps(about, indent=2))

    rows = []
    for task in options.tasks:
        workloads = TASKS[task][1]
        if task == "fit" and options.random is not None:
            workloads = workloads + random_workloads(options.random, 5)
        for w in workloads:
            if options.workloads is None or w.name in options.workloads:
                found = race.race(context, names, task, w, options.rounds)
                print(report.race_table(found, about["matmul_gflops"]), flush=True)
                rows += found
    print(report.summary(rows))

    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "speed.json").write_text(json.dumps(about | {"rows": rows}, indent=1))
    if importlib.util.find_spec("matplotlib"):
        title = f"{about['device']}, {about['processor']}, jax {about['versions']['jax']}"
        report.plot(rows, title, options.out / "speed.png")
    if not all(row["valid"] for row in rows):
        sys.exit("A contender marked FAILED did not do its work, so its time means nothing.")


if __name__ == "__main__":
    main()
