"""What the features of a fuzzing run may become, and which of them a finding changed."""

import dataclasses
import difflib
from pathlib import Path
from typing import Any

import numpy as np

import hdc_jax

from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._formats.data.feature_file import feature_names
from ..._models.levels import Subject
from ..._results import Table
from ..._results.changes import LISTED, changed_features
from ..columns import by_kind, read_columns, some

_CONTEXT = 5
_MOST_ROWS = 30


def with_features(subject: Subject, path: Path | None = None, eps: float | None = None) -> Subject:
    """The subject, with what its features may become.

    With a file or `eps`, that is the region of `brink certify`. Otherwise all the data shows it.
    """
    data = subject.all_data
    if isinstance(subject.model, hdc_jax.Model) and subject.model.takes_symbols:
        if path is not None:
            raise InputError("--features does not apply to an HDC model of symbols")
        return subject
    if path is None and data.x.dtype.kind != "f":
        return subject
    if path is not None:
        options, rule, warnings = _from_file(subject, path, eps)
        span = f"256 for each feature, over its moves in {path}"
    elif eps is not None:
        options, rule, warnings = _reachable(data, eps, -np.inf, np.inf) | {"kinds": "real"}, "", []
        span = "256 for each feature, over the moves of --eps"
    else:
        (options, span), rule, warnings = _from_data(subject), "", []
    try:
        features = hdc_jax.Features.from_data(data.x, **options)
    except ValueError as error:
        raise InputError(f"{path or 'the features'}: {error}") from error

    names, may_move = np.array(feature_names(data)), np.asarray(features.move > 0)
    moves = may_move & np.asarray(features.low < features.high)
    if moves.any() and (may_move & ~moves).any():
        warnings.append(
            f"features with one value in the data were held fixed ({some(names[may_move & ~moves])}"
            "); give their range with --features"
        )
    rule = rule or by_kind(names, np.array(features.kinds), moves)
    return dataclasses.replace(
        subject,
        features=features,
        has_region=path is not None or eps is not None,
        rules=subject.rules | {"levels": span, "features": rule},
        warnings=warnings,
    )


def _from_data(subject: Subject) -> tuple[dict[str, Any], str]:
    """The options of `Features.from_data` that the model settles, and what a level then is."""
    if not isinstance(subject.model, hdc_jax.Model):
        if subject.has_symbols:
            return _tokens(subject), "a token may become any other that the data holds"
        return _tokens(subject), "256 for each feature, over its range in the data"
    shape, levels = subject.data.x.shape[1:], subject.model.levels
    low, high = (subject.floats(np.full((1, *shape), end))[0] for end in (0, -1))
    span = f"{levels} for each feature, over the range of the model's quantiser"
    return {"low": low, "high": high, "levels": levels}, span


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


def _from_file(
    subject: Subject, path: Path, eps: float | None
) -> tuple[dict[str, Any], str, list[str]]:
    """The options of `Features.from_data`, a rule and warnings."""
    data = subject.all_data
    # The file counts a signal's entries in the data's own order of axes.
    own = dataclasses.replace(data, x=data.x.swapaxes(1, 2)) if subject.is_swapped else data
    columns = read_columns(path, own, None if eps is None else [eps])
    order = np.arange(own.x[0].size).reshape(own.x.shape[1:])
    order = order.T if subject.is_swapped else order
    move = np.where(np.isnan(columns.move), eps or 0, columns.move)
    options = _reachable(data, move[order], columns.low[order], columns.high[order])
    place = np.argsort(order.ravel())
    options |= {
        "kinds": columns.kinds[order].ravel().tolist(),
        "choices": {place[i[0]]: values for i, values in columns.categories if len(i) == 1},
        "groups": [group.tolist() for group, _ in columns.categories if len(group) > 1],
    }
    return options, columns.rule, columns.warnings


def _reachable(data: Dataset, move: Any, low: Any, high: Any) -> dict[str, Any]:
    """A finite range that holds every move of every row, and the move, all rounded inward."""
    move = np.asarray(move, np.float64)
    low, high = np.maximum(low, data.x.min(0) - move), np.minimum(high, data.x.max(0) + move)
    # A row's own value counts as within a range that it meets only once both are rounded.
    low, high = np.minimum(-_down(-low), data.x.min(0)), np.maximum(_down(high), data.x.max(0))
    return {"move": _down(move), "low": low, "high": high}


def _down(wide: np.ndarray) -> np.ndarray:
    narrow = np.clip(wide, -3e38, 3e38).astype(np.float32)
    return np.where(narrow > wide, np.nextafter(narrow, np.float32(-np.inf)), narrow)


def changes(subject: Subject, i: int, finding: np.ndarray, most: int | None = LISTED) -> str:
    """The features of input `i` that a finding changed, with their old and new values."""
    if subject.is_text:
        return _typos(str(subject.data.x[i]), subject.model.to_text(finding))
    return changed_features(feature_names(subject.data), subject.data.x[i], finding, most)


def by_feature(subject: Subject, index: np.ndarray, findings: np.ndarray) -> Table:
    """How often the findings for the inputs `index` changed each feature, and how far."""
    moves = np.abs(findings.astype(np.float64) - subject.data.x[index]).reshape(len(index), -1).T
    names, counts = feature_names(subject.data), np.count_nonzero(moves, axis=1)
    order = np.argsort(-counts, kind="stable")[: min(_MOST_ROWS, np.count_nonzero(counts))]
    rows = [[names[j], counts[j], np.median(moves[j][moves[j] > 0])] for j in order]
    note = "With --shrink, a finding keeps only the changes that it needs."
    return Table(
        "Features that changed most often", ["feature", "findings", "median change"], rows, note
    )


def _typos(old: str, new: str) -> str:
    """Each changed part of a text, with a little of what is around it."""
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
    parts = [(group[0], group[-1]) for group in matcher.get_grouped_opcodes(_CONTEXT)]
    return "; ".join(f"“{old[a[1] : z[2]]}” → “{new[a[3] : z[4]]}”" for a, z in parts)
