"""`brink certify` for an HDC model: each input ends as proved, broken or open."""

from typing import Any, NamedTuple

import jax
import numpy as np

import hdc_jax
from hdc_jax._radii import Quantised, levels_within, pixel_levels_reached

from ..._base.blame import refusals
from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._formats.data.for_model import first_columns
from ..._models.answers import labels_of
from ..._models.levels import Subject, subject_of
from ..._models.pairing import chance_warnings
from ..._results import Gallery, Outcome, Section, Table, share_gate
from ..._results.changes import by_class, by_input
from ..._runner import Runner, input_keys
from ..fuzz.features import changes
from ..fuzz.report import triptych

_CHUNK = 128
_PICTURES = 24
_VERDICTS = ["misclassified", "verified", "falsified", "unknown"]


class Verdicts(NamedTuple):
    """What is known of each input.

    Attributes:
        label: The model's.
        margin: The proved bound on its lead; -inf where the label is wrong.
        radius: The levels that were proved, for `eps`.
        broken: The inputs that have a counterexample.
        witnesses: Those counterexamples: pixels, symbols or features.
        witness_labels: The model's label for each.
    """

    label: np.ndarray
    margin: np.ndarray
    radius: int | None
    broken: np.ndarray
    witnesses: np.ndarray
    witness_labels: np.ndarray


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
    subject, runner = subject_of(model, data, source), Runner()
    found, data = decide(runner, model, subject, eps, l0, seed), subject.data
    total, correct, verified = len(data), subject.is_right(found.label), found.margin > 0
    falsified = np.isin(np.arange(total), found.broken)
    verdict = np.select([~correct, verified, falsified], _VERDICTS[:3], _VERDICTS[3])
    counts = {name: int(np.sum(verdict == name)) for name in _VERDICTS[1:]}
    columns = first_columns(data) | ({} if data.y is None else {"label": data.y})
    columns |= {"predicted": found.label, "verdict": verdict, "margin": found.margin}
    if not subject.is_image:
        pairs = zip(found.broken, found.witnesses, strict=True)
        done = [changes(subject, i, witness, None) for i, witness in pairs]
        columns["change"] = by_input(total, found.broken, done)
    labels = found.label if data.y is None else data.y
    table = by_class(labels, data.class_name, {word: verdict == word for word in _VERDICTS})
    witnesses = found.witnesses
    if subject.is_text:
        witnesses = np.array([subject.model.to_text(x) for x in witnesses], str)
    return Outcome(
        f"Proved {counts['verified']:,} and broke {counts['falsified']:,} of the "
        f"{correct.sum():,} {'' if data.y is None else 'correctly classified '}inputs, for "
        f"{_region(subject, found.radius, l0)}; {counts['unknown']:,} remain open.",
        {"total": total, "correct": int(correct.sum()), **counts}
        | {"eps": eps, "linf": found.radius, "l0": l0, **runner.timing, "rules": subject.rules},
        columns=columns,
        arrays={
            "verified": verified,
            "falsified": falsified,
            "margin": found.margin,
            "counterexample_index": found.broken,
            "counterexample": witnesses,
            "counterexample_original": data.x[falsified],
            "counterexample_true_label": found.label[falsified],
        },
        sections=[table, *_counterexamples(subject, found)],
        warnings=chance_warnings(int(correct.sum()), total, subject.n_classes),
        gate=share_gate(data.input_names, np.where(verified, "", verdict), fail_under),
    )


def decide(
    runner: Runner,
    model: hdc_jax.Model,
    subject: Subject,
    eps: float | None,
    l0: int | None,
    seed: int,
) -> Verdicts:
    """`model` is the user's own, from which the subject was made."""
    if eps is None and l0 is None:
        raise InputError("an HDC model is certified for --eps, for --l0, or for both")
    if eps is not None and subject.has_symbols:
        raise InputError("symbols have no order, so give --l0 alone: how many may be replaced")
    # A model of 256 levels rounds an image to 8 bits itself, just as the reader did.
    rounding = float(np.max(subject.data.rounding)) if subject.is_image else 0.0
    rounds = np.array_equal(model.grid, subject.grid)
    if l0 is not None and 255 * rounding > 1e-3 and not rounds:
        raise InputError("the images' values are not 8-bit levels, which --l0 needs")
    rows, proved, attacked = Quantised(subject.data.x, subject.levels, subject.grid), None, None
    radii = np.zeros(len(subject.data), np.int32)
    if eps is not None:
        attacked = levels_within(max(eps - rounding, 0), subject.grid.shape[1])
        if subject.is_image:
            radii[:] = proved = pixel_levels_reached(eps + rounding, rounds=rounds)
        else:
            radii[:], proved = rows.reached(eps, subject.quantised), rows.least_reached(eps)

    def certify(model: hdc_jax.Model, each: tuple[Any, Any]) -> hdc_jax.Certificate:
        # Inputs that share a radius share its tables, and go through the encoder together.
        radius = each[1] if np.ptp(radii) else radii[0]
        return hdc_jax.certify(model, each[0], linf=None if eps is None else radius, l0=l0)

    def falsify(model: hdc_jax.Model, each: tuple[Any, Any]) -> hdc_jax.FuzzResult:
        return hdc_jax.falsify(each[0], model, each[1], linf=attacked, l0=l0)

    model, levels = subject.model, subject.levels
    with refusals():
        jax.eval_shape(certify, model, (levels[0], radii[0]))
    proof = runner.map(certify, model, (levels, radii), chunk=_CHUNK, label="certifying")
    correct = subject.is_right(proof.label)
    known = proof.label, np.where(correct, proof.margin, -np.inf), proved
    index = np.flatnonzero(correct & ~proof.verified)
    if not index.size or attacked == 0 or l0 == 0:
        none = levels if subject.is_text else subject.data.x
        return Verdicts(*known, index[:0], none[:0], proof.label[:0])
    keys = input_keys(seed, len(levels))[index]
    attack = runner.map(falsify, model, (keys, levels[index]), chunk=_CHUNK, label="attacking")
    index, witnesses = index[attack.found], np.asarray(attack.adversarial[attack.found])
    if not (subject.is_image or subject.has_symbols):
        witnesses = rows.floats(index, witnesses, eps)
    labels = labels_of(runner, model, witnesses)
    holds = labels != proof.label[index]
    return Verdicts(*known, index[holds], witnesses[holds], labels[holds])


def _counterexamples(subject: Subject, found: Verdicts) -> list[Section]:
    shown = list(zip(found.broken[:_PICTURES], found.witnesses, found.witness_labels, strict=False))
    names, name = subject.data.input_names, subject.data.class_name
    effects = {i: f"{name(found.label[i])} → {name(label)}" for i, _, label in shown}
    if not shown:
        return []
    if subject.is_image:
        tiles = [triptych(subject.levels[i], x, f"{names[i]}: {effects[i]}") for i, x, _ in shown]
        return [Gallery("Counterexamples", tiles, "Original, difference and result.")]
    rows = [[names[i], effects[i], changes(subject, i, x)] for i, x, _ in shown]
    return [Table("Counterexamples", ["input", "label", "what changed"], rows)]


def _region(subject: Subject, radius: int | None, l0: int | None) -> str:
    if subject.has_symbols:
        unit = "character" if subject.is_text else "symbol"
        return f"replacing {_counted(l0 or 0, unit)} by any other, with none inserted or deleted"
    size = "any change" if radius is None else f"changes of ±{_counted(radius, 'level')}"
    unit = "pixel" if subject.is_image else "feature"
    return size if l0 is None else f"{size} to {_counted(l0, unit)}"


def _counted(count: int, unit: str) -> str:
    return f"{count} {unit}" if count == 1 else f"{count} {unit}s"
