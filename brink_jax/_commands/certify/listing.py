"""Decides a region of few points by running the model's own runtime on each."""

import numpy as np

from spec_jax import Verdicts

from ..._formats.data.pixels import as_floats
from ..._runner.meter import progress
from .goals import Tolerance
from .question import Question

_AT_ONCE = 64


def listed(question: Question, verdicts: Verdicts, most: int) -> Verdicts:
    """Each open pair of an input and an eps whose region has at most so many points."""
    for level, eps in enumerate(verdicts.eps):
        if question.region.fewest_points(eps) > most:
            continue
        index = np.flatnonzero(verdicts.unknown[:, level])
        with progress(len(index), "trying every point") as bar:
            for part in np.split(index, range(_AT_ONCE, len(index), _AT_ONCE)):
                verdicts = _listed(question, verdicts, part, level, most)
                bar.update(len(part))
    return verdicts


def _listed(
    question: Question, verdicts: Verdicts, index: np.ndarray, level: int, most: int
) -> Verdicts:
    region, goal, eps = question.region, question.goal, verdicts.eps[level]
    xs = dict(zip(index.tolist(), as_floats(question.data.x[index]), strict=True))
    every = {i: region.points(np.asarray(region.center(x)), eps, most) for i, x in xs.items()}
    points = {i: each for i, each in every.items() if each is not None}
    if not points:
        return verdicts
    inputs = np.stack([y for i in points for y in map(region.around(xs[i]), points[i])])
    ends = np.cumsum([len(each) for each in points.values()])
    outputs = np.split(question.classifier.outputs_of(question.as_taken(inputs)), ends[:-1])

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
    found = question.judge(broken, np.full_like(broken, level), np.stack(list(worst.values())))
    return verdicts.with_counterexamples(found)
