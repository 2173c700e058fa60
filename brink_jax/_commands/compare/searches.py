"""What `brink certify` and `brink fuzz` find about each of two models, on the same inputs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import hdc_jax
import spec_jax
from hdc_jax._radii import levels_within
from spec_jax.comparing import Evidence, Points, joined, segment_starts

from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._formats.data.pixels import as_floats
from ..._models.answers import labels_of
from ..._models.levels import Subject, second_model
from ..._runner import Runner, input_keys
from ..certify import hdc
from ..certify.question import ask
from ..certify.request import Request
from ..certify.work import decide
from ..fuzz import work as fuzz
from ..fuzz.confirming import confirm, has_witness
from ..fuzz.features import with_features

_QUERIES = 1000
_OF_THE_REGION = ("clip", "features", "rounding", "levels")


def of_networks(
    runner: Runner, subjects: Sequence[Subject], data: Dataset, source: object, request: Request
) -> Evidence:
    """Decides each network's own labels. `data` is all of it, as it was read."""
    models, unlabelled = [subject.model for subject in subjects], dataclasses.replace(data, y=None)
    questions = [ask(model, unlabelled, source, request) for model in models]
    verdicts = [decide(runner, question, request) for question in questions]
    question, proves = questions[0], request.method not in ("attack", "fuzz")
    found = Evidence(
        models,
        as_floats(subjects[0].data.x),
        np.stack([each.goal.references for each in questions]),
        [Points(each.broken.index, question.as_taken(each.broken.inputs)) for each in verdicts],
        is_stable=np.stack([each.verified[:, 0] for each in verdicts]) if proves else None,
        rules={name: rule for name, rule in question.rules.items() if name in _OF_THE_REGION},
        warnings=question.warnings,
    )

    index, ends = joined(found.own)
    if not index.size:
        return found
    own = question.as_taken  # which swaps the axes back too
    starts = own(segment_starts(question.region, own(found.inputs[index]), own(ends)))
    segments = starts, ends, np.maximum(found.predicted[0, index], 0)
    points = runner.map(_between, tuple(models), segments, chunk=32, label="comparing")
    return dataclasses.replace(found, others=[Points(index, points)])


def _between(models: Sequence[Any], segment: tuple[Any, ...]) -> Any:
    return spec_jax.between(models, *segment)


def of_hdc_models(
    runner: Runner,
    given: Sequence[Any],
    subjects: Sequence[Subject],
    request: Request,
    max_queries: int | None,
) -> Evidence:
    """Certifies each HDC model for its own labels, and fuzzes images for a disagreement."""
    models, subject, (eps,) = [each.model for each in subjects], subjects[0], request.eps or [0]
    first, second = (each.grid for each in subjects)
    if not subject.is_image and not np.array_equal(first[:, [0, -1]], second[:, [0, -1]]):
        raise InputError(
            "the two HDC models quantise over other ranges, so one --eps would be two regions; "
            "give the moves with --features, or leave out --eps"
        )
    unlabelled = dataclasses.replace(subject.data, y=None)
    verdicts = [
        hdc.decide(
            runner, model, dataclasses.replace(each, data=unlabelled), eps, None, request.seed
        )
        for model, each in zip(given, subjects, strict=True)
    ]
    others = []
    if subject.is_image and (levels := levels_within(eps)):
        options = _within(levels, max_queries) | {"against": models[1]}
        others.append(_fuzzed(runner, subject, request.seed, options)[0])
    return Evidence(
        models,
        subject.data.x,
        np.stack([each.label for each in verdicts]),
        [Points(each.broken, each.witnesses) for each in verdicts],
        others,
        is_stable=np.stack([each.margin > 0 for each in verdicts]),
    )


def by_fuzzing(
    runner: Runner,
    subjects: Sequence[Subject],
    source: object,
    request: Request | None,
    *,
    seed: int,
    max_queries: int | None,
) -> Evidence:
    """Fuzzes each model, and the two against each other: in the region, if there is one."""
    eps = request.eps[0] if request is not None and request.eps else None
    old = with_features(subjects[0], None if request is None else request.features, eps)
    new = dataclasses.replace(old, model=second_model(old, subjects[1].model, source))
    models, inputs = [old.model, new.model], old.inputs
    predicted = np.stack([labels_of(runner, model, inputs) for model in models])
    rules = {name: rule for name, rule in old.rules.items() if name in _OF_THE_REGION}
    options: dict[str, Any] = {} if max_queries is None else {"max_queries": max_queries}
    if request is not None:
        if eps == 0 and request.features is None:  # The region is the input alone.
            none = Points(np.zeros(0, int), inputs[:0])
            return Evidence(models, inputs, predicted, [none, none], rules=rules)
        levels = levels_within(eps or 0) if old.features is None else old.features.levels
        if not levels:
            raise InputError("an HDC model is fuzzed on 8-bit images, so --eps is 1/255 at least")
        options = _within(levels, max_queries)
    runs = [
        _fuzzed(runner, subject, seed, options | more)
        for subject, more in ((old, {}), (new, {}), (old, {"against": new.model}))
    ]
    *own, others = (points for points, _, _ in runs)
    return Evidence(
        models,
        inputs,
        predicted,
        own,
        [others],
        is_tested=request is None or np.stack([is_tested for _, is_tested, _ in runs[:2]]),
        rules=rules,
        warnings=[*old.warnings, *(warning for _, _, each in runs for warning in each)],
    )


def _within(levels: int, max_queries: int | None) -> dict[str, Any]:
    limits = {"max_distance": float(levels), "max_queries": max_queries or _QUERIES}
    return {"strategy": "auto", "norm": "linf", **limits}


def _fuzzed(
    runner: Runner, subject: Subject, seed: int, options: dict[str, Any]
) -> tuple[Points, np.ndarray, list[str]]:
    """The points that were found, which inputs were tested, and warnings."""
    fuzzer = fuzz.make_fuzzer(subject, **options)
    result = fuzz.search(runner, subject, fuzzer, input_keys(seed, len(subject.inputs)))
    result, warnings = confirm(runner, subject, result, fuzzer.against)
    index = np.flatnonzero(has_witness(result))
    is_tested = ~np.isin(result.status, (hdc_jax.Status.UNTESTED, hdc_jax.Status.INVALID))
    return Points(index, np.asarray(result.adversarial)[index]), is_tested, warnings
