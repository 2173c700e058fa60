"""`brink compare`: which of two models is better, and where."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import hdc_jax
import zono_jax
from hdc_jax._radii import levels_within
from spec_jax import Ball, comparing

from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._models.answers import check_repeatable, firm_labels
from ..._models.classifier import Classifier
from ..._models.levels import Subject, subject_of
from ..._models.pairing import chance_warnings
from ..._results import Case, Gate, Outcome
from ..._runner import Runner
from ..certify.request import Request
from . import report, searches

_SIDES = ("OLD", "NEW")
_NO_REGION = (
    "Without --eps or --features nothing is proved. The findings are those of brink fuzz with its "
    "defaults, and only NaN at one counts toward a regression."
)


def run(
    models: Sequence[Any],
    data: Dataset,
    source: object,
    *,
    tolerance: comparing.Tolerance,
    fail_on_regression: bool = False,
    first: int | None = None,
    seed: int = 0,
    max_queries: int | None = None,
    **asked: Any,
) -> Outcome:
    """Compares two models from `open_models`. `asked` has the given fields of a `Request`."""
    runner, request = Runner(), _request(asked)
    subjects = [subject_of(model, data, source, first) for model in models]
    _check_alike(*subjects)
    for subject in subjects:
        check_repeatable(subject.model, subject.data.x)
    search: dict[str, Any] = {"seed": seed, "max_queries": max_queries}
    if request is None:
        evidence = searches.by_fuzzing(runner, subjects, source, None, **search)
        left_out = [_NO_REGION]
    else:
        request = dataclasses.replace(request, first=first, seed=seed)
        evidence, left_out = _evidence(runner, models, subjects, data, source, request, max_queries)
    subject, labels = subjects[0], subjects[0].data.y
    if labels is None and (evidence.predicted[0] < 0).all():
        raise InputError(f"{source}: it has no labels, and OLD returns NaN on all of it")
    comparison = comparing.weigh(evidence, labels, functools.partial(firm_labels, runner))

    measures = comparison.measures(labels is not None, request is not None)
    names = subject.data.class_name, subject.data.input_names
    counts = comparing.counts(measures, comparison.truth, *names, tolerance)
    verdict, worse = report.verdict(counts, tolerance), [c for c in counts if c.is_regression]
    is_empty = not (comparison.correct & comparison.is_tested).any()
    if is_empty and not worse:
        verdict = "Nothing shows that NEW is no worse: no input is both right and tested."
    cases = [Case("evidence", verdict)] if is_empty and not worse else []
    missed = verdict if fail_on_regression and (worse or is_empty) else ""
    outcome = report.describe(comparison, subject, counts, _title(request))

    gate = {
        "max_loss": tolerance.overall,
        "max_class_loss": tolerance.by_class,
        "regressed": bool(worse),
        "regressions": [report.record(count) for count in worse],
    }
    region: dict[str, Any] = {"eps": request.eps[0] if request and request.eps else None}
    region |= {} if request is None else {"norm": request.norm}
    rules = _rules(subjects) | evidence.rules
    rules |= {"labels": "OLD's, since the data has none"} if labels is None else {}
    return dataclasses.replace(
        outcome,
        headline="\n".join([verdict, outcome.headline, *left_out]),
        summary={**outcome.summary, **region, **gate, "not_done": left_out, **runner.timing}
        | {"rules": rules},
        warnings=list(
            dict.fromkeys([*data.omissions, *evidence.warnings, *_warnings(comparison, subject)])
        ),
        gate=Gate(cases + [report.case(count) for count in counts], missed),
    )


def _request(asked: dict[str, Any]) -> Request | None:
    if "eps" in asked or "features" in asked:
        return Request(**asked)
    for name in asked:
        raise InputError(f"--{name} needs a region: give --eps or --features")
    return None


def _check_alike(old: Subject, new: Subject) -> None:
    if old.n_classes != new.n_classes:
        raise InputError(f"OLD has {old.n_classes} classes, and NEW has {new.n_classes}")
    if not np.array_equal(old.data.x, new.data.x, equal_nan=old.data.has_missing):
        raise InputError("OLD and NEW take the inputs in different shapes or orders")
    named = {s.model.notes.classes for s in (old, new) if isinstance(s.model, Classifier)} - {None}
    if len(named) > 1 or (old.data.y is not None and (old.data.y != new.data.y).any()):
        raise InputError("OLD and NEW name other classes, or have them in another order")


def _evidence(
    runner: Runner,
    models: Sequence[Any],
    subjects: Sequence[Subject],
    data: Dataset,
    source: object,
    request: Request,
    max_queries: int | None,
) -> tuple[comparing.Evidence, list[str]]:
    """The strongest that the models allow in a region, and a sentence on what was left out."""
    if any(subject.has_symbols for subject in subjects) and request.features is None:
        raise InputError("characters and tokens have no order, so leave out --eps")
    are_hdc = [isinstance(model, hdc_jax.Model) for model in models]
    is_box = request.norm == "linf" and request.clip is None
    if any(are_hdc):
        if not is_box or request.method != Request.method:
            raise InputError("--norm, --method and --clip do not apply to an HDC model")
        if all(are_hdc) and request.features is None:
            return searches.of_hdc_models(runner, models, subjects, request, max_queries), []
        cause = f"only {_SIDES[are_hdc.index(True)]} is an HDC model"
        cause = "an HDC model has no proofs for --features" if all(are_hdc) else cause
    elif boxes := [side for side, s in zip(_SIDES, subjects, strict=True) if s.model.is_black_box]:
        cause = "both models are black boxes" if len(boxes) > 1 else f"{boxes[0]} is a black box"
    else:
        limit = max_queries if request.method == "fuzz" else None
        try:
            asked = dataclasses.replace(request, max_queries=limit)
            found = searches.of_networks(runner, subjects, data, source, asked)
        except InputError as error:
            if not isinstance(error.__cause__, zono_jax.UnsupportedOperation):
                raise
            cause = str(error).replace(": cannot", " cannot").partition(": ")[0]
        else:
            proves = found.is_stable is not None
            return found, [] if proves else [f"--method {request.method} proves nothing."]
    # The fuzzer's own search of a box is the stronger, but an image's has whole levels only.
    has_levels = not subjects[0].is_image or levels_within(max(request.eps or [0])) > 0
    if any(are_hdc) or (is_box and has_levels):
        found = searches.by_fuzzing(
            runner, subjects, source, request, seed=request.seed, max_queries=max_queries
        )
    else:
        asked = dataclasses.replace(request, method="fuzz", max_queries=max_queries)
        found = searches.of_networks(runner, subjects, data, source, asked)
    return found, [f"No proofs are compared, since {cause}. The findings are from fuzzing."]


def _title(request: Request | None) -> str:
    if request is None:
        return "By fuzzing"
    if request.features is not None:
        return "With the moves of --features"
    return Ball(None, request.norm).title(max(request.eps or [0]))


def _rules(subjects: Sequence[Subject]) -> dict[str, str]:
    """One rule for each topic, or the two models' where they differ."""
    old, new = (subject.rules for subject in subjects)
    rules = {}
    for topic in old | new:
        if old.get(topic) == new.get(topic):
            rules[topic] = old[topic]
        else:
            sides = zip(_SIDES, (old, new), strict=True)
            rules |= {f"{topic} of {side}": own[topic] for side, own in sides if topic in own}
    return rules


def _warnings(comparison: comparing.Comparison, subject: Subject) -> list[str]:
    """Ways in which a pass can mean little."""
    warnings, total = [], len(comparison.truth)
    for side, correct, predicted in zip(
        _SIDES, comparison.correct, comparison.predicted, strict=True
    ):
        if subject.data.y is not None:
            low = chance_warnings(int(correct.sum()), total, subject.n_classes)
            warnings += [f"{side}: {warning}" for warning in low]
        if undefined := np.sum(predicted < 0):
            warnings.append(f"{side} returns NaN on {undefined:,} inputs")
    if absent := np.setdiff1d(np.arange(subject.n_classes), comparison.truth).size:
        warnings.append(
            f"{absent:,} of the {subject.n_classes:,} classes have no input here, so a loss in "
            "those would go unseen"
        )
    return warnings
