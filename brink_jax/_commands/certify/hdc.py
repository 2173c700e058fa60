"""`brink certify` for an HDC model: each input ends as proved, broken or open."""

import math
from typing import Any

import jax
import numpy as np

import hdc_jax

from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._formats.data.feature_file import feature_names
from ..._models.levels import Subject, labels_of, subject_of
from ..._models.pairing import chance_warnings
from ..._results import Gallery, Outcome, Section, Table, share_gate
from ..._results.changes import LISTED, by_input, changed_features
from ..._runner import Runner, input_keys
from ..fuzz.confirming import confirm
from ..fuzz.report import triptych

_CHUNK = 128
_PICTURES = 24
_VERDICTS = ["misclassified", "verified", "falsified", "unknown"]
# A decimal such as 0.00784314 means two levels, and neither a little more nor a little less.
_TYPED = 1e-4


def run(
    model: hdc_jax.Model,
    data: Dataset,
    source: object,
    *,
    eps: float | None,
    l0: int | None = None,
    seed: int = 0,
    fail_under: float | None = None,
) -> Outcome:
    """Certifies each input of `data`, which `source` names, and attacks those left unproved."""
    if eps is None and l0 is None:
        raise InputError("an HDC model is certified for --eps, for --l0, or for both")
    if not (eps is None or 0 <= eps < math.inf) or (l0 or 0) < 0:
        raise InputError("--eps and --l0 cannot be negative")
    subject, runner = subject_of(model, data, source), Runner()
    data = subject.data
    if eps is not None and subject.has_symbols:
        raise InputError("symbols have no order, so give --l0 alone: how many may be replaced")
    proved_radius, attacked_radius = (None, None) if eps is None else _radii(model, subject, eps)
    radii = np.full(len(data), proved_radius or 0, np.int32)
    if eps is not None and not subject.is_image:
        radii = np.maximum(radii, _levels_reached(subject, eps))

    def certify(model: hdc_jax.Model, each: tuple[Any, Any]) -> hdc_jax.Certificate:
        return hdc_jax.certify(model, each[0], linf=None if eps is None else each[1], l0=l0)

    try:
        jax.eval_shape(certify, subject.model, (subject.levels[0], radii[0]))
    except ValueError as error:
        raise InputError(str(error)) from error
    proof = runner.map(
        certify, subject.model, (subject.levels, radii), chunk=_CHUNK, label="certifying"
    )
    total = len(proof.label)
    correct = np.ones(total, bool) if data.y is None else proof.label == data.y
    verified, falsified = proof.verified & correct, np.zeros(total, bool)

    index, witnesses, tiles = np.flatnonzero(correct & ~verified), data.x[:0], []
    if index.size and attacked_radius != 0 and l0 != 0:
        attack = runner.map(
            lambda m, each: hdc_jax.falsify(each[0], m, each[1], linf=attacked_radius, l0=l0),
            subject.model,
            (input_keys(seed, total)[index], subject.levels[index]),
            chunk=_CHUNK,
            label="attacking",
        )
        attack, _ = confirm(runner, subject.take(index), attack)
        index, witnesses = index[attack.found], np.asarray(attack.adversarial[attack.found])
        if subject.is_text:
            witnesses = np.array([subject.model.to_text(x) for x in witnesses], str)
        elif not (subject.is_image or subject.has_symbols):
            index, witnesses = _in_own_units(runner, subject, proof.label, index, witnesses, eps)
        falsified[index] = True
        shown = zip(index[:_PICTURES], witnesses, attack.label_after[attack.found], strict=False)
        for i, witness, label in shown if subject.is_image else ():
            caption = f"#{i}: {subject.class_name(proof.label[i])} → {subject.class_name(label)}"
            tiles.append(triptych(subject.levels[i], witness, caption))

    verdict = np.select([~correct, verified, falsified], _VERDICTS[:3], _VERDICTS[3])
    counts = {name: int(np.sum(verdict == name)) for name in _VERDICTS[1:]}
    margin = np.where(correct, proof.margin, -np.inf)
    columns: dict[str, Any] = {"index": np.arange(total)}
    columns |= {k: v for k, v in (("name", data.names), ("label", data.y)) if v is not None}
    columns |= {"predicted": proof.label, "verdict": verdict, "margin": margin}
    sections: list[Section] = [_by_class(subject, proof.label, verdict)]
    if not (subject.is_image or subject.is_text):
        index, names = np.flatnonzero(falsified), feature_names(data)
        pairs = list(zip(data.x[index], witnesses, strict=False))
        columns["change"] = by_input(total, index, [changed_features(names, *p) for p in pairs])
        rows = [
            [f"#{i}", changed_features(names, *pair, LISTED)]
            for i, pair in zip(index[:_PICTURES], pairs, strict=False)
        ]
        if rows:
            sections.append(Table("Counterexamples", ["input", "features that changed"], rows))
    if tiles:
        sections.append(Gallery("Counterexamples", tiles, "Original, difference and result."))
    return Outcome(
        f"Proved {counts['verified']:,} and broke {counts['falsified']:,} of the "
        f"{correct.sum():,} {'' if data.y is None else 'correctly classified '}inputs, for "
        f"{_region(subject, proved_radius, l0)}; {counts['unknown']:,} remain open.",
        {"total": total, "correct": int(correct.sum()), **counts}
        | {"eps": eps, "linf": proved_radius, "l0": l0, **runner.timing, "rules": subject.rules},
        columns=columns,
        arrays={
            "verified": verified,
            "falsified": falsified,
            "margin": margin,
            "counterexample_index": np.flatnonzero(falsified),
            "counterexample": witnesses,
            "counterexample_original": data.x[falsified],
            "counterexample_true_label": proof.label[falsified],
        },
        sections=sections,
        warnings=chance_warnings(int(correct.sum()), total, subject.n_classes),
        gate=share_gate(data.input_names, np.where(verified, "", verdict), fail_under),
    )


def _in_own_units(
    runner: Runner,
    subject: Subject,
    labels: np.ndarray,
    index: np.ndarray,
    levels: np.ndarray,
    eps: float | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The findings that hold as floats within `eps` of the user's own rows, and their inputs."""
    rows, floats = subject.data.x[index], subject.floats(levels)
    if eps is not None:
        reach = _reach(subject, eps).astype(np.float32)
        floats = np.clip(floats, np.nextafter(rows - reach, rows), np.nextafter(rows + reach, rows))
    floats = np.where(levels == subject.levels[index], rows, floats)
    holds = labels_of(runner, subject.model, floats) != labels[index]
    return index[holds], floats[holds]


def _reach(subject: Subject, eps: float) -> np.ndarray:
    """How far each feature moves, in its own units."""
    low, high = (subject.floats(np.full((1, *subject.data.x.shape[1:]), end)) for end in (0, -1))
    return eps * (high.astype(np.float64) - low)


def _levels_reached(subject: Subject, eps: float) -> np.ndarray:
    """For each row, by how many levels its features can move. Rounding at a half can add one."""
    rows, reach = subject.data.x, _reach(subject, min(eps, 2.0**20))
    with np.errstate(over="ignore"):
        ends = np.concatenate([rows - reach, rows + reach]).astype(np.float32)
    levels = subject.quantised(ends).astype(np.int32).reshape(2, len(rows), -1)
    return np.abs(levels - subject.levels.reshape(1, len(rows), -1)).max(axis=(0, 2))


def _radii(model: hdc_jax.Model, subject: Subject, eps: float) -> tuple[int, int]:
    """The levels that a change of `eps` can reach once quantised, and those that lie within it."""
    levels = min(eps, 1) * (subject.grid.shape[1] - 1)
    within = math.floor(levels + _TYPED)
    if not subject.is_image:
        # A feature lies anywhere up to half a level from its own. The factor only undoes the
        # rounding in a product such as 2 / 255 * 255.
        return math.ceil(levels * (1 - 1e-15)), within
    if np.array_equal(model.grid, subject.grid):  # The model itself rounds to the nearest pixel.
        return math.floor(levels + 0.5 + _TYPED), within
    return math.ceil(levels - _TYPED), within


def _region(subject: Subject, radius: int | None, l0: int | None) -> str:
    if subject.has_symbols:
        unit = "character" if subject.is_text else "symbol"
        return f"replacing {_counted(l0 or 0, unit)} by any other, with none inserted or deleted"
    size = "any change" if radius is None else f"changes of ±{_counted(radius, 'level')}"
    unit = "pixel" if subject.is_image else "feature"
    return size if l0 is None else f"{size} to {_counted(l0, unit)}"


def _counted(count: int, unit: str) -> str:
    return f"{count} {unit}" if count == 1 else f"{count} {unit}s"


def _by_class(subject: Subject, predicted: np.ndarray, verdict: np.ndarray) -> Table:
    labels = predicted if subject.data.y is None else subject.data.y
    rows = [
        [subject.class_name(c), *(np.sum(verdict[labels == c] == name) for name in _VERDICTS)]
        for c in np.unique(labels)
    ]
    return Table("By class", ["class", *_VERDICTS], rows)
