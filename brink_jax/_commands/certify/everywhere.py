"""`--everywhere`: the shares of a whole domain in which a property of columns holds, and fails."""

import os
from time import monotonic
from typing import Any

import numpy as np

from zono_jax._schedule import Survey, SurveyState, ignoring, rising

from ..._formats.data.feature_file import feature_names
from ..._results import Outcome, Table
from ..._results.changes import changed_features, value_of
from ..._runner import Runner
from ..._runner.meter import progress, ticking
from .goals import Goal
from .named import Named
from .question import Question
from .report import effect_of

#: So many pairs are tried, half of them where bounds found counterexamples, and so many are kept.
_TRIED, _KEPT, _SHOWN = 2**13, 1000, 12
_CHECKED = 64


def survey(runner: Runner, question: Question, named: Named, timeout: float, seed: int) -> Outcome:
    """The seconds include compiling. The outcome's headline is a sentence of its own."""
    domain, model, start = named.domain, question.model, monotonic()
    assert domain is not None
    rng, sides = np.random.default_rng(seed), np.zeros(len(domain.lower), int)
    question.classifier.check_import(domain.rows(domain.sample(rng, _CHECKED)))
    sides[domain.side_of] = named.directions if named.monotone else named.is_named

    def f(point: Any) -> Any:
        outputs = model(domain.rows(point))
        return named.monotone.score(outputs) if named.monotone else outputs

    threads = os.cpu_count() or 1
    if named.monotone:
        search = Survey(domain, rising(f, domain, sides), np.ones(len(sides), bool), threads)
    else:
        tie = question.classifier.tie_margin
        search = Survey(domain, ignoring(f, domain, sides != 0, tie), sides == 0, threads)
    with ticking(progress(int(timeout), "splitting the domain, in seconds")) as bar, bar:
        state, begun = search.init(), monotonic()
        while not state.done and (left := start + timeout - monotonic()) > 0:
            # A split makes two boxes, and a step is to take half of the time that is left at most.
            rate = state.bounded / max(monotonic() - begun, 1e-3)
            state = search.step(state, int(min(rate * left / 4, 2**20)))
            bar.n = min(int(monotonic() - start), bar.total)
    runner.compile_seconds += begun - start
    runner.seconds += monotonic() - begun

    verified, falsified = search.result(state)
    pairs, outputs = _pairs(question, named, state, sides, rng)
    headline = (
        f"That {named.claim} is verified in {_percent(verified)} of the whole domain, and "
        f"falsified in {_percent(falsified)}; {len(pairs):,} pairs of rows break it."
    )
    summary = {"share_verified": verified, "share_falsified": falsified}
    summary |= {"share_unknown": abs(round(1 - verified - falsified, 9))}
    shares = [[key.removeprefix("share_"), _percent(share)] for key, share in summary.items()]
    note = f"From bounds on {state.bounded:,} boxes. A longer --timeout leaves less unknown."
    sections = [Table("The whole domain", ["verdict", "share"], shares, note)]
    if len(pairs):
        names, texts = feature_names(question.data), question.data.texts
        rows = [
            [
                effect_of(question, *ys),
                changed_features(names, pair[0], pair[1], texts=texts),
                ", ".join(f"{n} {value_of(i, pair[0, i], texts)}" for i, n in enumerate(names)),
            ]
            for pair, ys in zip(pairs[:_SHOWN], outputs, strict=False)
        ]
        note = "The model's own runtime confirmed each. arrays.npz has them all, as pairs."
        sections.append(Table("Pairs of rows", ["effect", "change", "first row"], rows, note))
    summary |= {"pairs": len(pairs), "boxes": state.bounded}
    return Outcome(headline, summary, {}, {"pairs": pairs, "pair_outputs": outputs}, sections)


def _pairs(
    question: Question, named: Named, state: SurveyState, sides: np.ndarray, rng: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Rows `[pairs, 2, features]` at which the model's own runtime fails, and its outputs."""
    domain, broken = named.domain, state.broken
    assert domain is not None
    first = domain.sample(rng, _TRIED)
    if len(broken.lower):
        boxes = broken.at(rng.integers(len(broken.lower), size=_TRIED // 2))
        first[::2] = domain.sample(rng, _TRIED // 2, (boxes.lower, boxes.upper))
    second = domain.moved(rng, first, sides, is_onward=named.monotone is not None)
    pairs = np.unique(domain.rows(np.stack([first, second], 1)), axis=0)
    before, after = (question.classifier.outputs_of(pairs[:, i]) for i in range(2))
    goal = Goal(question.goal.property, before, None)
    fails = goal.correct & goal.is_violated(np.arange(len(pairs)), after)
    kept = rng.permutation(np.flatnonzero(fails))[:_KEPT]
    return pairs[kept], np.stack([before, after], 1)[kept]


def _percent(share: float) -> str:
    """Rounded down, so that only the whole is 100%."""
    return f"{np.floor(round(share * 1e6, 4)) / 1e4:g}%"
