"""Branch and bound for `brink certify --method complete`, on one input and eps at a time."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import zono_jax

from ..._formats.data.pixels import as_floats
from ..._runner import Runner
from ..branching import Decider, Problem
from .question import Question


class Brancher:
    """Splits the region's box, and where a witness is not in the region, the region itself."""

    def __init__(self, runner: Runner, question: Question, timeout: float, seed: int) -> None:
        self._runner, self._question = runner, question
        self._timeout, self._seed, self._decider = timeout, seed, Decider(is_first=False)
        limits = question.region.limits
        self._boxes = runner.jit(lambda x, eps: zono_jax.region(x, eps, clip=limits(x)))

    def decide(self, index: int, level: int) -> tuple[float, bool, np.ndarray]:
        """The proved margin or -inf, whether there is a counterexample, and its point."""
        question, decider = self._question, self._decider
        region, x, eps = question.region, as_floats(question.data.x[index]), question.eps[level]
        center = np.asarray(region.center(x))
        f, unsafe = question.goal.unsafe(region.over_points(question.model, jnp.asarray(x)), index)
        parts = self._boxes(center, region.radius(eps)), unsafe
        problem = Problem(*map(np.asarray, jax.tree.leaves(parts)))
        # An input on the end of a decimal range may lie beyond that end, rounded inward.
        inner = np.minimum(problem.inner_lower, center), np.maximum(problem.inner_upper, center)
        waiting = [dataclasses.replace(problem, inner_lower=inner[0], inner_upper=inner[1])]

        def accept(_: int, point: np.ndarray, y: np.ndarray) -> bool:
            if not region.contains(point, center, eps):
                return True  # The region is split there.
            return bool(
                question.judge(np.array([index]), np.array([level]), point[None]).index.size
            )

        margin, left = np.inf, self._timeout
        while waiting and left > 0:
            problem, compiled = waiting.pop(), decider.compile_seconds
            decision = decider.decide(f, [problem], timeout=left, seed=self._seed, accept=accept)
            left -= decision.seconds
            self._runner.seconds += decision.seconds
            self._runner.compile_seconds += decider.compile_seconds - compiled
            if decision.witness is None:
                margin = min(margin, decision.margin)
            elif region.contains(decision.witness, center, eps):
                return -np.inf, True, decision.witness
            elif smaller := region.split((problem.lower, problem.upper), decision.witness):
                waiting += [_cut(problem, *box) for box in smaller]
            else:
                margin = -np.inf
        return -np.inf if waiting else margin, False, center


def _cut(problem: Problem, lower: np.ndarray, upper: np.ndarray) -> Problem:
    """An end that a split has set is a float, so its outer and inner box agree there."""
    is_cut = (lower != problem.lower) | (upper != problem.upper)
    return dataclasses.replace(
        problem,
        lower=lower,
        upper=upper,
        inner_lower=np.where(is_cut, lower, problem.inner_lower),
        inner_upper=np.where(is_cut, upper, problem.inner_upper),
    )
