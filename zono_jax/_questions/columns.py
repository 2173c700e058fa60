"""Questions about some columns of a table: slopes at each row, and the shares of a domain."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

import spec_jax
from spec_jax import Domain, Verdicts
from zono_jax._columns.shares import ignoring, rising
from zono_jax._columns.slopes import Slopes
from zono_jax._columns.survey import Survey, SurveyState
from zono_jax._questions.goals import Goal
from zono_jax._questions.question import Question

_AT_ONCE = 64
_SHARES_OF_THE_WAY = np.geomspace(2.0**-16, 1, 48)
#: So many pairs are tried, half of them where bounds found counterexamples, and so many are kept.
_TRIED, _KEPT = 2**13, 1000


class Rising(NamedTuple):
    """Where a score is to rise. Each array has an entry for each feature.

    Attributes:
        directions: 1 where a feature may only rise, -1 where it may only fall, and otherwise 0.
        stand_ins: As for `spec_jax.Rows`.
    """

    monotone: spec_jax.Monotone
    directions: np.ndarray
    low: np.ndarray
    high: np.ndarray
    is_whole: np.ndarray
    stand_ins: np.ndarray | None


def follow_slopes(
    question: Question, verdicts: Verdicts, ways: Rising, jit: Callable[..., Any] = jax.jit
) -> Verdicts:
    """For a monotone score, whose two runs differ by less than bounds on either could show."""
    if not (index := np.flatnonzero(verdicts.unknown[:, 0])).size:
        return verdicts
    slopes = Slopes(lambda x: ways.monotone.score(question.model(x)), ways.directions)
    xs = question.inputs(index)
    lower = np.where(ways.directions < 0, np.float32(ways.low), xs)
    upper = np.where(ways.directions > 0, np.float32(ways.high), xs)
    ends = np.where(ways.directions < 0, lower, upper)
    verdicts = verdicts.with_counterexamples(_falls(question, index, ends, ways.is_whole))
    if ways.stand_ins is not None:
        lower, upper = np.where(np.isnan(xs), np.float32(ways.stand_ins), [lower, upper])
    proves = jit(jax.vmap(slopes.proves))
    chunks = np.resize(np.arange(len(index)), (-(-len(index) // _AT_ONCE), _AT_ONCE))
    is_proved = np.concatenate([proves(lower[at], upper[at]) for at in chunks])[: len(index)]
    margin, goal = verdicts.margin.copy(), question.goal
    for i in index[is_proved & verdicts.unknown[index, 0]]:
        margin[i] = goal.least_margins(i, goal.outputs[i, None])
    return verdicts.with_margins(margin)


def _falls(
    question: Question, index: np.ndarray, ends: np.ndarray, is_whole: np.ndarray
) -> spec_jax.Counterexamples:
    """Runs the model on the way from each row to its end, at moves of every scale.

    Slopes do not see a fall that rounding makes, and one that replays has to win over them.
    """
    goal, xs = question.goal, question.inputs(index)
    fell, broken = np.zeros(len(index), bool), xs.copy()
    for share in _SHARES_OF_THE_WAY:
        moves = share * (np.float64(ends) - xs)
        rows = (xs + np.where(is_whole, np.rint(moves), moves)).astype(np.float32)
        outputs = question.outputs_of(rows)
        with np.errstate(all="ignore"):
            falls = goal.property.margins(outputs, goal.references[index])[0] < 0
        broken[falls], fell = rows[falls], fell | falls
    if not fell.any():
        return question.untried().broken
    return question.judge(index[fell], 0, np.stack(list(map(question.region.center, broken[fell]))))


def survey_of(
    question: Question, domain: Domain, sides: np.ndarray, tie_margin: float, threads: int
) -> Survey:
    """`sides` says for each side of the domain whether it is asked about, and which way."""
    asked, model = question.goal.property, question.model
    if isinstance(asked, spec_jax.Monotone):
        shares = rising(lambda point: asked.score(model(domain.rows(point))), domain, sides)
        return Survey(domain, shares, np.ones(len(sides), bool), threads)
    shares = ignoring(lambda point: model(domain.rows(point)), domain, sides != 0, tie_margin)
    return Survey(domain, shares, sides == 0, threads)


def breaking_pairs(
    question: Question, domain: Domain, state: SurveyState, sides: np.ndarray, rng: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Rows `[pairs, 2, features]` at which the model's own runtime fails, and its outputs."""
    first, broken = domain.sample(rng, _TRIED), state.broken
    if len(broken.lower):
        boxes = broken.at(rng.integers(len(broken.lower), size=_TRIED // 2))
        first[::2] = domain.sample(rng, _TRIED // 2, (boxes.lower, boxes.upper))
    is_onward = isinstance(question.goal.property, spec_jax.Monotone)
    second = domain.moved(rng, first, sides, is_onward=is_onward)
    pairs = np.unique(domain.rows(np.stack([first, second], 1)), axis=0)
    before, after = (question.outputs_of(pairs[:, i]) for i in range(2))
    goal = Goal(question.goal.property, before, None)
    fails = goal.correct & goal.is_violated(np.arange(len(pairs)), after)
    kept = rng.permutation(np.flatnonzero(fails))[:_KEPT]
    return pairs[kept], np.stack([before, after], 1)[kept]
