"""Whether it is the allowance for rounding that holds a proof up.

A trial bounds the nearest input by itself, with programs that are at hand. No box is smaller, so if
that proves nothing, the problem is *stuck*: no search in this dtype can prove it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zono_jax._schedule.host import Host
from zono_jax._schedule.problems import Problem
from zono_jax._schedule.programs import Programs, Progress, Start, Sweep, start_of, starts_of
from zono_jax._schedule.traced import Traced
from zono_jax._schedule.whole_box import margin_by

#: An input is worth a trial if it is safe by less than this share of its outputs, or of 1.
_NEAR = 0.01


def is_near(progress: Progress) -> Any:
    """Whether the best input is safe, but only just. It takes lanes too."""
    sizes = np.abs(progress.output).reshape(*progress.excess.shape, -1).max(-1, initial=1)
    return (progress.excess > 0) & (progress.excess < _NEAR * sizes)


def point_of(problem: Problem, x: np.ndarray, y: np.ndarray) -> Problem:
    """For this one input. Each clause keeps the atom that `y` misses most, so none needs tuning."""
    rows, limits = problem.coefficients, problem.limits
    with np.errstate(all="ignore"):
        best = (rows @ y.ravel().astype(np.float64) - limits).argmax(1, keepdims=True)
    atoms = np.arange(len(limits))[:, None], np.broadcast_to(best, limits.shape)
    return Problem(x, x, x, x, rows[atoms], limits[atoms])


def fails_bounds(host: Host, model: Traced, point: Problem) -> bool:
    return -np.inf < margin_by(host, model, point, "deepz") <= 0


def fails_search(host: Host, model: Traced, programs: Programs, point: Problem) -> bool:
    # A search of neurons has a root for each clause.
    steps = 1 + len(point.limits) // programs.verifier.lanes
    return not _after(steps, host, model, programs, start_of(0, point)).verified


def fail_sweep(host: Host, model: Traced, sweep: Sweep, points: Sequence[Problem]) -> np.ndarray:
    return ~_after(1, host, model, sweep, starts_of(0, points)).verified


def _after(steps: int, host: Host, model: Traced, programs: Programs, start: Start) -> Progress:
    state = programs.init(model, start)
    for _ in range(steps):
        host.wait(state := programs.step(model, state))
    return programs.progress(model, state)
