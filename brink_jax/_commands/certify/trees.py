"""Decides a model that has trees in it, for many inputs at once."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import zono_jax
from zono_jax._schedule import Problem, Splitter, Traced

from ..._formats.data.pixels import as_floats
from ..._runner import Runner
from ..branching import Clock
from .branching import cut, problems_of
from .missing import filled_in
from .question import Question

#: An input is left open after so many parts, which take a fraction of a second.
_MOST_PARTS = 2**13


def splitter_for(question: Question) -> Splitter | None:
    """For the model as a function of a point, its input and the reference, if it has trees."""
    region, goal, x = question.region, question.goal, as_floats(question.data.x[0])

    def compared(point: Any, x: Any, reference: Any) -> Any:
        return goal.compared(region.over_points(question.model, x), reference)(point)

    model = Traced(compared, np.asarray(region.center(x)), x, goal.references[0])
    return Splitter(Clock(), model, region.norm) if Splitter.suits(model) else None


def at_rest(runner: Runner, question: Question) -> np.ndarray:
    """Bounds on the outputs at each input itself. Any box around it may reach past a threshold."""

    def bounded(model: Any, x: jax.Array) -> jax.Array:
        return jnp.stack(zono_jax.bounds(model, x, x, method="interval"))

    xs = filled_in(question.region, as_floats(question.data.x))
    return np.asarray(runner.map(bounded, question.model, xs, chunk=16, label="bounding trees"))


def split_trees(
    splitter: Splitter, question: Question, index: np.ndarray, level: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each input: the proved margin or -inf, whether there is a counterexample, and its point.

    Where a witness is not in the region, the region is split, and its parts are searched afresh.
    """
    region, eps, xs = question.region, question.eps[level], as_floats(question.data.x[index])
    radius, (centers, problems) = region.radius(eps), problems_of(question, index, level)
    margin, found = np.full(len(index), np.inf, np.float32), np.zeros(len(index), bool)
    points, parts, rows = centers.copy(), np.zeros(len(index)), np.arange(len(index))
    smaller: dict[int, list[Problem]] = {}

    def accepts(tried: np.ndarray, witnesses: np.ndarray) -> np.ndarray:
        own = rows[tried]
        is_inside = np.array([region.contains(*pair, eps) for pair in zip(witnesses, centers[own])])  # noqa: B905
        for place, witness in zip(tried[~is_inside], witnesses[~is_inside], strict=True):
            problem = jax.tree.map(operator.itemgetter(place), problems)
            if boxes := region.split((problem.lower, problem.upper), witness):
                smaller[place] = [cut(problem, *box) for box in boxes]
        inputs = index[own[is_inside]]
        broken = question.judge(inputs, np.full_like(inputs, level), witnesses[is_inside])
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
