"""`--everywhere`: the shares of a whole domain in which a property of columns holds, and fails."""

import os
from time import monotonic

import numpy as np

from zono_jax._questions import breaking_pairs, survey_of

from ..._formats.data.feature_file import feature_names
from ..._results import Outcome, Table
from ..._results.changes import changed_features, value_of
from ..._runner import Runner
from ..._runner.meter import progress, ticking
from .named import Named
from .question import Question
from .report import effect_of

_SHOWN, _CHECKED = 12, 64


def survey(runner: Runner, question: Question, named: Named, timeout: float, seed: int) -> Outcome:
    """The seconds include compiling. The outcome's headline is a sentence of its own."""
    domain, start = named.domain, monotonic()
    assert domain is not None
    rng, sides = np.random.default_rng(seed), np.zeros(len(domain.lower), int)
    question.classifier.check_import(domain.rows(domain.sample(rng, _CHECKED)))
    sides[domain.side_of] = named.directions if named.monotone else named.is_named
    search = survey_of(question, domain, sides, question.classifier.tie_margin, os.cpu_count() or 1)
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
    pairs, outputs = breaking_pairs(question, domain, state, sides, rng)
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


def _percent(share: float) -> str:
    """Rounded down, so that only the whole is 100%."""
    return f"{np.floor(round(share * 1e6, 4)) / 1e4:g}%"
