"""Decides a region of few points by running the model's own runtime on each."""

import numpy as np

from spec_jax import Verdicts
from zono_jax._questions.goals import Tolerance
from zono_jax._questions.question import Question


def listed(
    question: Question, verdicts: Verdicts, index: np.ndarray, level: int, most: int
) -> Verdicts:
    """Each of these inputs whose region has at `most` so many points, at one eps."""
    region, goal, eps = question.region, question.goal, verdicts.eps[level]
    xs = dict(zip(index.tolist(), question.inputs(index), strict=True))
    every = {i: region.points(np.asarray(region.center(x)), eps, most) for i, x in xs.items()}
    points = {i: each for i, each in every.items() if each is not None}
    if not points:
        return verdicts
    inputs = np.stack([y for i in points for y in map(region.around(xs[i]), points[i])])
    ends = np.cumsum([len(each) for each in points.values()])
    outputs = np.split(question.outputs_of(inputs), ends[:-1])

    margin, worst = verdicts.margin.copy(), {}
    for i, ys in zip(points, outputs, strict=True):
        leads, fails = goal.least_margins(i, ys), goal.is_violated(np.full(len(ys), i), ys)
        if fails.any():
            worst[i] = points[i][fails][leads[fails].argmin()]
        elif isinstance(goal, Tolerance):
            wanted = np.zeros(margin.shape, bool)
            wanted[i, level], goal.ranges.at_rest[i] = True, goal.outputs[i]
            margin[wanted] = goal.margins(wanted, np.stack([ys.min(0), ys.max(0)])[None])
        else:  # A label that wins a tie stays, with no lead.
            margin[i, level] = max(leads.min(), np.finfo(np.float32).tiny)
    verdicts, broken = verdicts.with_margins(margin), np.array(list(worst), int)
    if not worst:
        return verdicts
    found = question.judge(broken, level, np.stack(list(worst.values())))
    return verdicts.with_counterexamples(found)
