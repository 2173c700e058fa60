"""Branch and bound for `brink certify --method complete`, on one input and eps at a time."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

import zono_jax

from ..._formats.data.pixels import as_floats
from ..._runner import Runner
from ..._runner.programs import prepared
from ..branching import Decider, Problem
from .question import Question


class Brancher:
    """Splits the region's box, and where a witness is not in the region, the region itself."""

    def __init__(self, runner: Runner, question: Question, timeout: float, seed: int) -> None:
        self._runner, self._question = runner, question
        self._timeout, self._seed, self._decider = timeout, seed, Decider(is_first=False)

    def decide(self, index: int, level: int) -> tuple[float, bool, np.ndarray]:
        """The proved margin or -inf, whether there is a counterexample, and its point."""
        question, decider = self._question, self._decider
        region, x, eps = question.region, as_floats(question.data.x[index]), question.eps[level]
        (center,), problems = problems_of(question, np.array([index]), level)
        waiting = [jax.tree.map(lambda array: array[0], problems)]
        reference = jnp.asarray(question.goal.references[index])
        f = question.goal.compared(region.over_points(question.model, jnp.asarray(x)), reference)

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
                waiting += [cut(problem, *box) for box in smaller]
            else:
                margin = -np.inf
        return -np.inf if waiting else margin, False, center


def problems_of(question: Question, index: np.ndarray, level: int) -> tuple[np.ndarray, Problem]:
    """The center of each input's region, and its box with the outputs to rule out."""
    region, eps, count = question.region, question.eps[level], len(index)

    def boxes(xs: jax.Array, radius: jax.Array) -> list[jax.Array]:
        centers = jax.vmap(region.center)(xs)
        ends = jax.vmap(lambda x: zono_jax.region(x, radius, clip=region.limits(x)))(centers)
        return [centers, *jax.tree.leaves(ends)]

    # Batches are padded to a power of 32, so that few sizes are compiled.
    padded = np.resize(index, 32 ** math.ceil(math.log2(count) / 5))
    arrays = as_floats(question.data.x[padded]), region.radius(eps)
    found = prepared(boxes, question.identity, *arrays)()(*arrays)
    centers, lower, upper, least, most = (np.asarray(each)[:count] for each in found)
    # An input on the end of a decimal range may lie beyond that end, rounded inward.
    inner = np.minimum(least, centers), np.maximum(most, centers)
    rounding = np.broadcast_to(question.data.rounding, question.data.x.shape[1:])
    exact = region.exact_ends(centers, eps, rounding)
    pairs = zip((lower, upper, *inner), exact * 2, strict=True)
    ends = [np.where(np.isnan(end), rounded, end.astype(np.float32)) for rounded, end in pairs]
    return centers, Problem(*ends + list(question.goal.unsafe(index)))


def cut(problem: Problem, lower: np.ndarray, upper: np.ndarray) -> Problem:
    """An end that a split has set is a float, so its outer and inner box agree there."""
    is_cut = (lower != problem.lower) | (upper != problem.upper)
    return dataclasses.replace(
        problem,
        lower=lower,
        upper=upper,
        inner_lower=np.where(is_cut, lower, problem.inner_lower),
        inner_upper=np.where(is_cut, upper, problem.inner_upper),
    )
