"""What the features of a fuzzing run may become, and which of them a finding changed."""

import dataclasses
import difflib
from pathlib import Path
from typing import Any

import numpy as np

import hdc_jax

from ..._base.errors import InputError
from ..._formats.data.feature_file import feature_names, read_feature_file
from ..._models.levels import Subject
from ..._results import Table

_LISTED = 6
_CONTEXT = 5
_MOST_ROWS = 30


def with_features(subject: Subject, path: Path | None = None, eps: float | None = None) -> Subject:
    """The subject, with what all its data and the file of `--features` say of each feature.

    With `eps`, a feature that the file leaves open is real and moves that far, as in a proof.
    """
    data = subject.all_data
    table = None if path is None else read_feature_file(path, data)
    if isinstance(subject.model, hdc_jax.Model) and subject.model.takes_symbols:
        if path is not None:
            raise InputError("--features does not apply to an HDC model of symbols")
        return subject
    if data.x.dtype.kind != "f":
        return subject
    shape, options = data.x.shape[1:], dict[str, Any]()
    span = "256 for each feature, over its range in the data"
    if isinstance(subject.model, hdc_jax.Model):
        low, high = (subject.floats(np.full((1, *shape), end))[0] for end in (0, -1))
        options = {"low": low, "high": high, "levels": subject.model.levels}
        span = f"{subject.model.levels} for each feature, over the range of the model's quantiser"
    if table is not None:
        options["kinds"] = table.kinds
        for name in ("move", "low", "high"):
            given = getattr(table, name).reshape(shape)
            options[name] = np.where(np.isnan(given), options.get(name, np.nan), given)
        span += f", or as {path} gives it"
    if eps is not None:
        options["kinds"] = [
            kind or "real" for kind in options.get("kinds", [None] * data.x[0].size)
        ]
        move = options.get("move", np.full(shape, np.nan))
        is_open = np.isnan(move) & (np.reshape(options["kinds"], shape) != "category")
        options["move"] = np.where(is_open, eps, move)
    if subject.has_symbols:
        options["kinds"], span = "token", "a token may become any other that the data holds"
    try:
        features = hdc_jax.Features.from_data(data.x, **options)
    except ValueError as error:
        raise InputError(f"{path or 'the features'}: {error}") from error

    names, kinds = np.array(feature_names(data)), np.array(features.kinds)
    is_constant = np.asarray(features.low == features.high)
    is_fixed = is_constant | np.asarray(features.move == 0)
    groups = {kind: ~is_fixed & (kinds == kind) for kind in ("real", "whole", "category")}
    told = [f"{kind}: {_some(names[which])}" for kind, which in groups.items() if which.any()]
    told += [f"fixed: {_some(names[is_fixed])}"] * bool(is_fixed.any())
    warnings = []
    if (guessed := is_constant & np.asarray(features.move > 0)).any():
        warnings.append(
            f"features with one value in the data were held fixed ({_some(names[guessed])}); "
            "give their range with --features"
        )
    rules = subject.rules | {"levels": span, "features": "; ".join(told)}
    return dataclasses.replace(subject, features=features, rules=rules, warnings=warnings)


def changes(subject: Subject, i: int, finding: np.ndarray) -> str:
    """The features of input `i` that a finding changed, with their old and new values."""
    if subject.is_text:
        return _typos(str(subject.data.x[i]), subject.model.to_text(finding))
    names, old, new = feature_names(subject.data), subject.data.x[i].ravel(), finding.ravel()
    changed = np.flatnonzero(old != new)
    told = [f"{names[j]} {old[j]:.7g} → {new[j]:.7g}" for j in changed[:_LISTED]]
    return "; ".join(told + [f"and {len(changed) - _LISTED} more"] * (len(changed) > _LISTED))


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


def _some(names: np.ndarray) -> str:
    return ", ".join(names[:_LISTED]) + f" and {len(names) - _LISTED:,} more" * (
        len(names) > _LISTED
    )
