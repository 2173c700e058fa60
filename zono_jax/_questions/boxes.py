"""Complete searches of each region's box: branch and bound, and splits at the thresholds of trees.

Where a witness in the box is not in the region, the region itself is split, and its parts are
searched afresh.
"""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from spec_jax import Verdicts
from zono_jax._floats.regions import region as box_of
from zono_jax._questions.goals import Tolerance
from zono_jax._questions.question import Question
from zono_jax._schedule.forests import Splitter
from zono_jax._schedule.host import Host, Program
from zono_jax._schedule.problems import Decision, Problem
from zono_jax._schedule.traced import Traced

#: An input of trees is left open after so many parts, which take a fraction of a second.
_MOST_PARTS = 2**13

Decided = tuple[Any, Any, np.ndarray]
"""For an input or a batch: the proved margin or -inf, whether it is broken, and at which point."""


def by_level(
    question: Question, verdicts: Verdicts, decided: Callable[[np.ndarray, int], Decided]
) -> Verdicts:
    """From the smallest eps up, `decided(index, level)` gets the inputs that are open."""
    for level in range(len(verdicts.eps)):
        if (index := np.flatnonzero(verdicts.unknown[:, level])).size:
            margin = verdicts.margin.copy()
            margin[index, level], found, points = decided(index, level)
            broken = question.judge(index[found], level, points[found])
            verdicts = verdicts.with_margins(margin).with_counterexamples(broken)
    if isinstance(question.goal, Tolerance):
        question.goal.ranges.narrow_to(verdicts.margin)
    return verdicts


def branched(
    question: Question,
    host: Host,
    decide: Callable[..., Decision],
    index: int,
    level: int,
    timeout: float,
) -> Decided:
    """For one input. `decide(f, problems, timeout, accept)` is a `Schedule`'s, with a clock."""
    region, goal, eps = question.region, question.goal, question.eps[level]
    (center,), problems = _problems(question, host, np.array([index]), level)
    waiting = [jax.tree.map(operator.itemgetter(0), problems)]
    over_points = region.over_points(question.model, jnp.asarray(question.inputs(index)))
    f = goal.compared(over_points, jnp.asarray(goal.references[index]))

    def accept(_: int, point: np.ndarray, y: np.ndarray) -> bool:
        if not region.contains(point, center, eps):
            return True  # The region is split there.
        return bool(question.judge(np.array([index]), level, point[None]).index.size)

    margin = np.inf
    while waiting and timeout > 0:
        problem = waiting.pop()
        decision = decide(f, [problem], timeout=timeout, accept=accept)
        timeout -= decision.seconds
        if decision.witness is None:
            margin = min(margin, decision.margin)
        elif region.contains(decision.witness, center, eps):
            return -np.inf, True, decision.witness
        elif smaller := region.split((problem.lower, problem.upper), decision.witness):
            waiting += [_cut(problem, *box) for box in smaller]
        else:
            margin = -np.inf
    return -np.inf if waiting else margin, False, center


def splitter_for(question: Question, host: Host) -> Splitter | None:
    """For the model as a function of a point, its input and the reference, if it has trees."""
    region, goal, x = question.region, question.goal, question.inputs(0)

    def compared(point: Any, x: Any, reference: Any) -> Any:
        return goal.compared(region.over_points(question.model, x), reference)(point)

    model = Traced(compared, np.asarray(region.center(x)), x, goal.references[0])
    return Splitter(host, model, region.norm) if Splitter.suits(model) else None


def split_trees(
    question: Question, host: Host, splitter: Splitter, index: np.ndarray, level: int
) -> Decided:
    """For many inputs at once."""
    region, eps, xs = question.region, question.eps[level], question.inputs(index)
    radius, (centers, problems) = region.radius(eps), _problems(question, host, index, level)
    margin, found = np.full(len(index), np.inf, np.float32), np.zeros(len(index), bool)
    points, parts, rows = centers.copy(), np.zeros(len(index)), np.arange(len(index))
    smaller: dict[int, list[Problem]] = {}

    def accepts(tried: np.ndarray, witnesses: np.ndarray) -> np.ndarray:
        own = rows[tried]
        is_inside = np.array([region.contains(*pair, eps) for pair in zip(witnesses, centers[own])])  # noqa: B905
        for place, witness in zip(tried[~is_inside], witnesses[~is_inside], strict=True):
            problem = jax.tree.map(operator.itemgetter(place), problems)
            if boxes := region.split((problem.lower, problem.upper), witness):
                smaller[place] = [_cut(problem, *box) for box in boxes]
        inputs = index[own[is_inside]]
        broken = question.judge(inputs, level, witnesses[is_inside])
        places = np.searchsorted(index, broken.index)
        found[places], points[places] = True, broken.points
        return found[own] | np.isin(tried, list(smaller))

    while True:
        context = xs[rows], question.goal.references[index[rows]]
        search = splitter.search(problems, centers[rows], context, accepts, _MOST_PARTS, radius)
        for _ in search.rounds():
            pass
        np.add.at(parts, rows, search.parts)
        goes_on = [i for i in smaller if not found[rows[i]] and parts[rows[i]] < _MOST_PARTS]
        np.minimum.at(margin, np.delete(rows, goes_on), np.delete(search.margin, goes_on))
        if not goes_on:
            return margin, found, points
        rows = np.repeat(rows[goes_on], [len(smaller[i]) for i in goes_on])
        problems = jax.tree.map(lambda *x: np.stack(x), *(x for i in goes_on for x in smaller[i]))
        smaller.clear()


def _problems(
    question: Question, host: Host, index: np.ndarray, level: int
) -> tuple[np.ndarray, Problem]:
    """The center of each input's region, and its box with the outputs to rule out."""
    region, eps, count = question.region, question.eps[level], len(index)

    def boxes(xs: jax.Array, radius: jax.Array) -> list[jax.Array]:
        centers = jax.vmap(region.center)(xs)
        ends = jax.vmap(lambda x: box_of(x, radius, clip=region.limits(x)))(centers)
        return [centers, *jax.tree.leaves(ends)]

    # Batches are padded to a power of 32, so that few sizes are compiled.
    padded = np.resize(index, 32 ** math.ceil(math.log2(count) / 5))
    arrays = question.inputs(padded), region.radius(eps)
    found = host.compiled([Program(boxes, question.identity, arrays)])[0](*arrays)
    centers, lower, upper, least, most = (np.asarray(each)[:count] for each in found)
    # An input on the end of a decimal range may lie beyond that end, rounded inward.
    inner = np.minimum(least, centers), np.maximum(most, centers)
    rounding = np.broadcast_to(question.rounding, arrays[0].shape[1:])
    exact = region.exact_ends(centers, eps, rounding)
    pairs = zip((lower, upper, *inner), exact * 2, strict=True)
    ends = [np.where(np.isnan(end), usual, end.astype(np.float32)) for usual, end in pairs]
    return centers, Problem(*ends + list(question.goal.unsafe(index)))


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
