"""Rough sizes of a job, by which it is scheduled."""

from typing import Any

from jmlp import checks, memory
from jmlp.model import count, param_shapes
from jmlp.training.jobs import Job

_STEP_FLOPS = 4e6  # the fixed cost of a step
_UNKNOWN_COST = 10  # times the usual, for a user's objective and again for a line search


def parameters(job: Job) -> int:
    return count(param_shapes(job.setup.objective.model))


def batch_rows(job: Job) -> int:
    return sum(dataset.width for dataset in job.layout.train.values())


def step_flops(job: Job) -> float:
    """The arithmetic of one step, or as much as would take as long."""
    size, rows, setup = parameters(job), batch_rows(job), job.setup
    flops = 6 * size * (rows + 8) + _STEP_FLOPS
    flops *= _UNKNOWN_COST ** (setup.objective.is_open + setup.full_batch)
    if setup.optimizer == "lm":
        flops += 4 * size * rows * min(size, rows)
    return float(flops)


def footprint(job: Job) -> int:
    """The bytes that training takes: params, optimizer, gradients and a batch."""
    size, rows, setup = parameters(job), batch_rows(job), job.setup
    if setup.optimizer == "lm":  # its matrices are float64, and it takes many rows in blocks
        return 4 * 8 * size * min(size, rows)
    copies = 30 if setup.full_batch else 8
    if setup.optimizer == "bfgs":
        copies = 3 * size
    cells = copies * size + 3 * rows * sum(setup.objective.model.widths)
    return cells * checks.float_dtype().itemsize


def require_memory(job: Job, members: int, devices: Any) -> None:
    """Raises unless one job fits beside the states of the other members."""
    size = parameters(job)
    states = 4 * (members - 1) * size * checks.float_dtype().itemsize
    networks = f"{members:,} networks of " if members > 1 else ""
    what = f"Training {networks}{size:,} parameters on {batch_rows(job):,} rows a step"
    memory.require(footprint(job) + states, what, devices)
