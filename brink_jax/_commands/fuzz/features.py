"""What the features of a fuzzing run may become, and which of them a finding changed."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

import hdc_jax
import spec_jax

from ..._base.blame import refusals
from ..._base.errors import InputError
from ..._formats.data.feature_file import feature_names
from ..._models.classifier import schema_of
from ..._models.levels import Subject
from ..._results import Table
from ..._results.changes import LISTED, changed_features, changed_words
from ..columns import all_numbers, by_kind, read_columns, some

_MOST_ROWS = 30
_ONE_HOT_ROWS = 10


def with_features(subject: Subject, path: Path | None = None, eps: float | None = None) -> Subject:
    """The subject, with what its features may become.

    With a file or `eps`, that is the region of `brink certify`. Otherwise all the data shows it.
    """
    data = subject.all_data
    if subject.is_text or (isinstance(subject.model, hdc_jax.Model) and subject.has_symbols):
        if path is not None:
            raise InputError("--features does not apply to text, or to an HDC model of symbols")
        return subject
    if path is None and data.x.dtype.kind != "f":
        return subject
    if path is not None or eps is not None:
        return _in_region(subject, path, eps)
    options, span = _from_data(subject)
    with refusals("the features: "):
        features = hdc_jax.Features.from_data(data.x, **options)
    names, may_move = np.array(feature_names(data)), np.asarray(features.move > 0)
    moves, warnings = may_move & np.asarray(features.low < features.high), []
    if moves.any() and (held := names[may_move & ~moves]).size:
        warnings.append(
            f"features with one value in the data were held fixed ({some(held)}); give their "
            "range with --features"
        )
    rules = {"levels": span, "features": by_kind(names, np.array(features.kinds), moves)}
    rules = subject.rules | rules
    return dataclasses.replace(subject, features=features, rules=rules, warnings=warnings)


def _in_region(subject: Subject, path: Path | None, eps: float | None) -> Subject:
    # The file counts a signal's entries in the data's own order of axes.
    data, rules = subject.all_data, {"levels": "256 for each feature, over its moves"}
    own, warnings = data.swapped() if subject.is_swapped else data, list[str]()
    order = np.arange(data.x[0].size).reshape(data.x.shape[1:])
    places = (order.T if subject.is_swapped else order).ravel()
    schema = schema_of(subject.model)
    if path is None:
        region = all_numbers(data, schema, None, "linf")
    else:
        columns = read_columns(path, own, None if eps is None else [eps], schema=schema)
        region, rules["features"], warnings = columns.region("linf"), columns.rule, columns.warnings
        region = dataclasses.replace(region, moving=places[region.moving])
    features = hdc_jax.Features.from_region(data.x, region, eps or 0)
    rules = subject.rules | rules
    return dataclasses.replace(
        subject, features=features, has_region=True, rules=rules, warnings=warnings
    )


def _from_data(subject: Subject) -> tuple[dict[str, Any], str]:
    """The options of `Features.from_data` that the model settles, and what a level then is."""
    if not isinstance(subject.model, hdc_jax.Model):
        if subject.has_symbols:
            return _tokens(subject), "a token may become any other that the data holds"
        options = _encoded(subject) or _tokens(subject)
        return options, "256 for each feature, over its range in the data"
    shape, levels = subject.data.x.shape[1:], subject.model.levels
    low, high = (subject.floats(np.full((1, *shape), end))[0] for end in (0, -1))
    span = f"{levels} for each feature, over the range of the model's quantiser"
    return {"low": low, "high": high, "levels": levels}, span


def _encoded(subject: Subject) -> dict[str, Any]:
    """The options for a pipeline that encodes its categories, whose other columns are amounts."""
    data, schema = subject.all_data, schema_of(subject.model)
    if schema is None or not schema.is_category.any():
        return {}
    kinds = np.where((data.x % 1 > 0).any(0), "real", "whole").astype(object)
    may_be_one_hot = ~schema.is_category & data.x.any(0) & (len(data) >= _ONE_HOT_ROWS)
    groups = spec_jax.one_hot_groups(data.x, may_be_one_hot)
    kinds[[*np.flatnonzero(schema.is_category), *(i for group in groups for i in group)]] = (
        "category"
    )
    choices = {i: np.arange(len(texts)) for i, texts in data.texts.items()}
    return {"kinds": kinds.tolist(), "choices": choices, "groups": groups}


def _tokens(subject: Subject) -> dict[str, Any]:
    """The options by which an input's tokens share their values, and their mask stays."""
    xs, roles = subject.all_data.x, subject.model.notes.roles
    each = np.repeat([role for role, _ in roles], [size for _, size in roles]).tolist()
    if "token" not in each:
        return {}
    rows, choices, start = xs.reshape(len(xs), -1), dict[int, np.ndarray](), 0
    for role, size in roles:
        if role == "token":
            values = np.unique(rows[:, start : start + size])
            choices |= dict.fromkeys(range(start, start + size), values)
        start += size
    return {
        "kinds": [{"token": "category", "mask": "whole"}.get(role) for role in each],
        "move": np.where(np.equal(each, "mask"), 0, np.nan).reshape(xs.shape[1:]),
        "choices": choices,
        "groups": [] if subject.has_symbols else None,
    }


def changes(subject: Subject, i: int, finding: np.ndarray, most: int | None = LISTED) -> str:
    """The features of input `i` that a finding changed, with their old and new values."""
    if subject.is_text:
        return changed_words(str(subject.data.x[i]), subject.text_of(finding))
    data = subject.data
    return changed_features(feature_names(data), data.x[i], finding, most, data.texts)


def by_feature(subject: Subject, index: np.ndarray, findings: np.ndarray) -> Table:
    """How often the findings for the inputs `index` changed each feature, and how far."""
    moves = np.abs(findings.astype(np.float64) - subject.data.x[index]).reshape(len(index), -1).T
    names, counts = feature_names(subject.data), np.sum(moves > 0, axis=1)
    order = np.argsort(-counts, kind="stable")[: min(_MOST_ROWS, np.count_nonzero(counts))]
    medians = ["" if j in subject.data.texts else np.median(moves[j][moves[j] > 0]) for j in order]
    rows = [[names[j], counts[j], median] for j, median in zip(order, medians, strict=True)]
    note = "With --shrink, a finding keeps only the changes that it needs."
    return Table(
        "Features that changed most often", ["feature", "findings", "median change"], rows, note
    )
