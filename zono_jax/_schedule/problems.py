"""What is to be decided, and the answer."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np

Accept = Callable[[int, np.ndarray, np.ndarray], bool]
"""Whether an input and its output are a witness for the problem of this index."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """One box, with the outputs that are unsafe for it. All arrays have one dtype."""

    lower: np.ndarray
    upper: np.ndarray
    """The box rounded outward, which a proof covers."""
    inner_lower: np.ndarray
    inner_upper: np.ndarray
    """The box rounded inward, where a witness is sought."""
    coefficients: np.ndarray
    limits: np.ndarray
    """An output is unsafe if, in some clause, `coefficients @ y <= limits` for every atom."""


@dataclass(frozen=True)
class Decision:
    """The answer for a union of problems."""

    verdict: str
    """One of "verified", "falsified", "unknown" and "timeout"."""
    witness: np.ndarray | None = None
    output: np.ndarray | None = None
    problem: int | None = None
    """Which of the problems the witness is for."""
    subproblems: int = 0
    seconds: float = 0.0
    margin: float = -np.inf
    """If verified, by how much every output misses the unsafe ones at least."""
    nearest: np.ndarray | None = None
    """The input that came nearest to an unsafe output, if any was tried."""
    stuck_at: float | None = None
    """If an input is safe by less than its allowance for rounding, by how much it is."""


def by_shape(problems: Sequence[Problem]) -> list[list[int]]:
    """The indices of those that can share their programs."""
    groups = defaultdict(list)
    for index, problem in enumerate(problems):
        groups[problem.coefficients.shape].append(index)
    return list(groups.values())


def elsewhere(problem: Problem) -> Problem:
    """One of the same shapes, from which nothing can be learnt about this one."""
    x = np.random.default_rng(0).uniform(size=problem.lower.shape).astype(problem.lower.dtype)
    return replace(problem, lower=x, upper=x + 0.005)
