"""What `brink compare` found, as a summary, rows and report sections."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spec_jax.comparing import AGREEMENTS, Comparison, Count, Points, Tolerance

from ..._formats.data.for_model import column_arrays, first_columns
from ..._models.levels import Subject
from ..._results import Case, Gallery, Outcome, Section, Table, Tile
from ..._results.changes import by_input
from ..fuzz import features

_SHOWN, _NAMED = 18, 5
_SIDES = ("old", "new")
_MEASURES = {
    "verified": "Verified: right, and proved to stay so in the region.",
    "free of NaN": "Free of NaN: at the input, and at each point that a search found.",
    "unbroken": "Unbroken: right, also at each point that a search of either model found.",
}


def describe(found: Comparison, subject: Subject, counts: Sequence[Count], title: str) -> Outcome:
    """`title` names the region, as a sentence begins."""
    total, agreement, has_proofs = len(found.truth), found.agreement, found.is_stable is not None
    differs, nearby, proved, unknown = (int(np.sum(agreement == word)) for word in AGREEMENTS)
    summary: dict[str, Any] = {"total": total, **_sides("correct", found.correct.sum(1))}
    if has_proofs:
        old, new = found.verified
        summary |= _sides("verified", found.verified.sum(1))
        summary |= {"proofs_gained": np.sum(new & ~old), "proofs_lost": np.sum(old & ~new)}
    summary |= _sides("falsified", found.falsified.sum(1))
    summary |= {"findings_mended": found.mended.sum(), "findings_new": found.new_findings.sum()}
    summary |= {"disagree": differs, "disagree_nearby": nearby}
    summary |= {"agreement_proved": proved, "agreement_unknown": unknown}
    summary["per_class"] = [record(count) for count in counts if count.class_name is not None]

    lines = [f"They disagree on {differs:,} of {total:,} inputs."]
    if subject.data.y is not None:
        lines[0] += " OLD gets {:,} right, and NEW {:,}.".format(*found.correct.sum(1))
    proofs = "{proofs_gained:,} proofs gained and {proofs_lost:,} lost; " if has_proofs else ""
    changes = f"{proofs}{{findings_mended:,}} findings mended and {{findings_new:,}} new"
    lines.append(f"{title}: {changes.format_map(summary)}. They disagree near {nearby:,} more")
    lines[1] += f", and are proved to agree all around {proved:,}." if has_proofs else "."

    verdicts = np.select(
        [~found.correct, found.verified, found.falsified],
        ["misclassified", "verified", "falsified"],
        "unknown",
    )
    columns = {**first_columns(subject.data), "label": found.truth}
    columns |= _sides("predicted", found.predicted)
    columns |= {**_sides("verdict", verdicts), "agreement": agreement}
    if not subject.is_image:
        done = [
            features.changes(subject, i, point, None)
            for i, point in zip(*found.splits, strict=True)
        ]
        columns["change"] = by_input(total, found.splits.index, done)

    findings = found.findings[1]
    arrays = {
        **_sides("predicted", found.predicted),
        **_sides("verified", found.verified),
        **_sides("falsified", found.falsified),
        "agreement_proved": agreement == "proved",
        "disagreement": _saved(subject, found.splits.inputs),
        "disagreement_index": found.splits.index,
        **{f"disagreement_{k}": v for k, v in _sides("label", found.split_labels).items()},
        "counterexample": _saved(subject, findings.inputs),
        "counterexample_index": findings.index,
        "counterexample_label": found.finding_labels[1],
        "counterexample_original": subject.data.x[findings.index],
        "counterexample_true_label": found.truth[findings.index],
        **column_arrays(subject.data),
    }
    sections = [_by_class(counts), *_examples(found, subject)]
    return Outcome("\n".join(lines), summary, columns, arrays, sections)


def verdict(found: Sequence[Count], tolerance: Tolerance) -> str:
    """A sentence, with the worst loss of each measure that has one."""
    worse = [count for count in found if count.is_regression]
    if not worse:
        gains = [(c.new - c.old) / c.total for c in found if c.class_name is None]
        state = "better, and nowhere worse" if max(gains) > tolerance.overall else "no worse"
        sentence = f"NEW is {state}, within a tolerance of {tolerance}."
        if unclear := [count for count in found if count.is_chance]:
            count = min(unclear, key=lambda count: (count.new - count.old) / count.total)
            sentence += f" The search's luck can explain that {count}; more inputs would tell."
        return sentence
    worst: dict[str, Count] = {}
    for count in sorted(worse, key=lambda count: (count.new - count.old) / count.total):
        worst.setdefault(count.measure, count)
    told = [str(worst[measure]) for measure in dict.fromkeys(count.measure for count in worse)]
    if rest := len(worse) - len(told):
        told.append(f"{rest:,} other {'counts' if rest > 1 else 'count'} fell too")
    return f"NEW is worse, beyond a tolerance of {tolerance}: {'; '.join(told)}."


def case(count: Count) -> Case:
    """For JUnit XML, with some of the inputs that were lost."""
    if count.new >= count.old:
        return Case(count.name)
    lost = ", ".join(count.lost[:_NAMED]) + (", …" if len(count.lost) > _NAMED else "")
    return Case(count.name, f"{count}; lost: {lost}", not count.is_regression)


def record(count: Count) -> dict[str, Any]:
    """For a summary."""
    numbers = {"total": count.total, "old": count.old, "new": count.new}
    return {"measure": count.measure, "class": count.class_name, **numbers}


def _sides(name: str, values: np.ndarray) -> dict[str, Any]:
    return {f"{side}_{name}": value for side, value in zip(_SIDES, values, strict=True)}


def _saved(subject: Subject, inputs: np.ndarray) -> np.ndarray:
    if subject.is_text:
        return np.array([subject.text_of(x) for x in inputs], str)
    return inputs if inputs.dtype == np.uint8 and subject.is_image else inputs.astype(np.float32)


def _by_class(counts: Sequence[Count]) -> Table:
    measures = list(dict.fromkeys(count.measure for count in counts))
    rows: dict[str | None, list[Any]] = {}
    for count in counts:
        name = "all inputs" if count.class_name is None else count.class_name
        cell = f"{count.old:,} → {count.new:,}"
        if count.is_regression or count.is_chance:
            cell += " ▼ worse" if count.is_regression else " (may be luck)"
        rows.setdefault(count.class_name, [name, count.total]).append(cell)
    notes = ["OLD → NEW.", *(_MEASURES[name] for name in measures if name in _MEASURES)]
    return Table("By class", ["class", "inputs", *measures], list(rows.values()), " ".join(notes))


def _examples(found: Comparison, subject: Subject) -> list[Section]:
    name = subject.data.class_name
    splits, agreement = found.splits, found.agreement[found.splits.index]
    said = [f"OLD\xa0{name(old)}, NEW\xa0{name(new)}" for old, new in found.split_labels.T]
    if subject.data.y is not None:
        said = [
            f"is\xa0{name(found.truth[i])}; {s}" for i, s in zip(splits.index, said, strict=True)
        ]
    is_input, is_lost = agreement == "differs", found.correct[0, splits.index]
    is_gained = found.correct[1, splits.index]
    groups = [
        ("Inputs that NEW has lost", splits, said, is_input & is_lost, False),
        ("Inputs that NEW has gained", splits, said, is_input & is_gained, False),
        ("Other disagreements", splits, said, is_input & ~is_lost & ~is_gained, False),
    ]
    for title, side, wanted in (
        ("New findings", 1, found.new_findings),
        ("Mended findings", 0, found.mended),
    ):
        points = found.findings[side]
        pairs = zip(found.truth[points.index], found.finding_labels[side], strict=True)
        effects = [f"{name(before)} → {name(after)}" for before, after in pairs]
        groups.append((title, points, effects, wanted[points.index], True))
    groups.append(("Disagreements near an input", splits, said, ~is_input, True))
    return [_section(subject, *group) for group in groups if group[3].any()]


def _section(
    subject: Subject,
    title: str,
    points: Points,
    labels: Sequence[str],
    wanted: np.ndarray,
    is_changed: bool,
) -> Section:
    data, names, rows = subject.data, subject.data.input_names, np.flatnonzero(wanted)
    note = f"The first {_SHOWN} of {len(rows):,}." if len(rows) > _SHOWN else ""
    shown = [(points.index[row], points.inputs[row], labels[row]) for row in rows[:_SHOWN]]
    if subject.is_image and is_changed:
        tiles = [Tile([data.x[i], point], f"{names[i]}: {label}") for i, point, label in shown]
        return Gallery(title, tiles, f"An input, and what was found near it. {note}")
    if subject.is_image:
        return Gallery(title, [Tile([data.x[i]], f"{names[i]}: {s}") for i, _, s in shown], note)
    if is_changed:
        cells = [[names[i], label, features.changes(subject, i, x)] for i, x, label in shown]
        return Table(title, ["input", "labels", "what changed"], cells, note)
    return Table(title, ["input", "labels"], [[names[i], label] for i, _, label in shown], note)
