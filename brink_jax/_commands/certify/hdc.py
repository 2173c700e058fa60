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
from ..fuzz.report import triptych
from ..fuzz.work import confirm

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
    proved_radius, attacked_radius = (None, None) if eps is None else _radii(subject, eps)

    def certify(model: hdc_jax.Model, x: jax.Array) -> hdc_jax.Certificate:
        return hdc_jax.certify(model, x, linf=proved_radius, l0=l0)

    try:
        jax.eval_shape(certify, subject.model, subject.levels[0])
    except ValueError as error:
        raise InputError(str(error)) from error
    proof = runner.map(certify, subject.model, subject.levels, chunk=_CHUNK, label="certifying")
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
        sections += [Table("Counterexamples", ["input", "features that changed"], rows)] * bool(
            rows
        )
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
        low, high = (subject.floats(np.full((1, *rows.shape[1:]), end)) for end in (0, -1))
        reach = np.float32(eps) * (high - low)
        floats = np.clip(floats, np.nextafter(rows - reach, rows), np.nextafter(rows + reach, rows))
    floats = np.where(levels == subject.levels[index], rows, floats)
    holds = labels_of(runner, subject.model, floats) != labels[index]
    return index[holds], floats[holds]


def _radii(subject: Subject, eps: float) -> tuple[int, int]:
    """The levels that a change of `eps` can reach once quantised, and those that lie within it."""
    levels = min(eps, 1) * (subject.grid.shape[1] - 1)
    # A pixel lies on its level, and a feature anywhere up to half a level from it.
    # The factor only undoes the rounding in a product such as 2 / 255 * 255.
    beyond = math.ceil(levels * (1 - 1e-15))
    reach = math.floor(levels + 0.5 + _TYPED) if subject.is_image else beyond
    return reach, math.floor(levels + _TYPED)


def _region(subject: Subject, radius: int | None, l0: int | None) -> str:
    size = "any change" if radius is None else f"changes of ±{radius} level{'s' * (radius != 1)}"
    unit = "pixel" if subject.is_image else "feature"
    if subject.has_symbols:
        unit = "character" if subject.is_text else "symbol"
    return size if l0 is None else f"{size} to {l0} {unit}{'s' * (l0 != 1)}"


def _by_class(subject: Subject, predicted: np.ndarray, verdict: np.ndarray) -> Table:
    labels = predicted if subject.data.y is None else subject.data.y
    rows = [
        [subject.class_name(c), *(np.sum(verdict[labels == c] == name) for name in _VERDICTS)]
        for c in np.unique(labels)
    ]
    return Table("By class", ["class", *_VERDICTS], rows)
