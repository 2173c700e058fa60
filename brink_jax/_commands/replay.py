"""`brink replay`: saved findings, counterexamples or boundary candidates, against a model."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import hdc_jax
import mimicry_jax
import spec_jax

from .._base.blame import blame
from .._base.errors import InputError
from .._formats.data import Dataset
from .._formats.data.pixels import as_floats
from .._formats.data.results import Arrays, checked_inputs, kept_labels, true_labels
from .._models.levels import check_repeatable, labels_of, paired, violations
from .._models.pairing import pair
from .._results import Gallery, Gate, Outcome, Section, Table, Tile, share_gate
from .._runner import Runner
from .fuzz.findings import median
from .fuzz.report import triptych

_FINDINGS = ("index", "original", "adversarial", "label_before", "label_after")
_CANDIDATES = ("image", "origin", "target", "probabilities")
_PICTURES = 24
#: How the findings' names end, with their type and their ranks.
_FORMS = {"_text": (np.str_, (1,)), "_features": (np.float32, (2, 3)), "": (np.uint8, (4,))}


def run(path: Path, arrays: Arrays, model: Any, *, fail_under: float | None = None) -> Outcome:
    """Replays the arrays that `read_results` gives, on a model from `open_models`."""
    if {"counterexample", "counterexample_index"} <= set(arrays):
        return _counterexamples(path, arrays, model, fail_under)
    for names, replay in ((_FINDINGS, _findings), (_CANDIDATES, _candidates)):
        if set(names) <= set(arrays):
            rows = {array.shape[:1] for name, array in arrays.items() if name != "classes"}
            if len(rows) > 1 or not arrays[names[0]].ndim:
                raise InputError(f"{path}: its arrays have different numbers of rows")
            return replay(path, arrays, model, fail_under)
    raise InputError(
        f"{path}: holds the results of neither brink fuzz nor brink boundary, certify or compare"
    )


def saved_property(
    path: Path, arrays: Arrays, given: spec_jax.Property | None
) -> spec_jax.Property | None:
    """What the findings broke, unless that was a label. One of the user's own has to be `given`."""
    if "property" not in arrays:
        if given is not None:
            raise InputError(f"{path}: its findings are about labels, so leave out the property")
        return None
    name = str(arrays["property"][0]) if arrays["property"].size else "SameTags"
    if given is None and "tolerance" in arrays:
        return spec_jax.Within(tuple(arrays["tolerance"].max(0, initial=0).tolist()))
    if given is None and name != "SameTags":
        raise InputError(f"{path}: its findings broke a {name}; pass that to brink_jax.replay")
    return given or spec_jax.SameTags()


def run_property(
    path: Path, arrays: Arrays, model: Any, asked: spec_jax.Property, fail_under: float | None
) -> Outcome:
    """A finding passes if it and its original meet what was asked of the fuzzed model."""
    original, adversarial, _ = _inputs(path, arrays)
    index, wanted = arrays["index"], arrays["reference"]
    tags = np.concatenate([wanted, wanted]) if isinstance(asked, spec_jax.SameTags) else None
    model, data = pair(
        model, Dataset(np.concatenate([original, adversarial]), tags), path, tags=True
    )
    check_repeatable(model, data.x[len(index) :])
    before, after = np.split(model.outputs_of(data.x), 2)
    if before.shape != arrays["output_before"].shape:
        raise InputError(f"{path}: the fuzzed model had another number of outputs")
    passed = (violations(asked, before, wanted) == 0) & (violations(asked, after, wanted) == 0)
    reproduced = violations(asked, after, [asked.reference(row) for row in before]) != 0
    passed &= ~reproduced
    headline = f"{reproduced.sum():,} of {len(index):,} findings still break the property."
    if moved := np.sum(~reproduced & ~passed):
        headline += f" For {moved:,} others, it has left the fuzzed model's answer."
    table = {"index": index, "reproduced": reproduced, "passed": passed}
    summary = {"total": len(index), "reproduced": reproduced.sum(), "passed": passed.sum()}
    return Outcome(
        headline,
        summary | Runner().timing | {"rules": model.rules},
        columns=table,
        arrays=table | {"output_before": before, "output_after": after},
        gate=_gate(index, passed, reproduced, fail_under),
    )


def _inputs(path: Path, arrays: Arrays) -> tuple[np.ndarray, np.ndarray, str]:
    """The originals and the findings of `brink fuzz`, and how their names end."""
    suffix = next(suffix for suffix in _FORMS if f"adversarial{suffix}" in arrays)
    original, adversarial = (arrays.get(name + suffix) for name in ("original", "adversarial"))
    dtype, ranks = _FORMS[suffix]
    if (
        original is None
        or adversarial is None
        or original.shape != adversarial.shape
        or any(a.dtype.type != dtype or a.ndim not in ranks for a in (original, adversarial))
        or (dtype == np.float32 and not np.isfinite([original, adversarial]).all())
    ):
        raise InputError(
            f"{path}: its findings are not uint8 NHWC images, float32 features or text"
        )
    return original, adversarial, suffix


def _findings(path: Path, arrays: Arrays, model: Any, fail_under: float | None) -> Outcome:
    original, adversarial, suffix = _inputs(path, arrays)
    runner, truth = Runner(), true_labels(path, arrays)
    arrays = arrays if truth is None else arrays | {"true_label": truth}
    before, after, rules, name = _labels(runner, model, original, adversarial, path, arrays)
    # Without true labels, the fuzzed model's label for the original is the one to keep.
    wanted = arrays["label_before"] if truth is None else truth
    is_kept = (before == wanted) & (after == wanted)
    if "other_label" in arrays:
        other, goal = arrays["other_label"], "split it from the second model"
        reproduced = (after != other) & (other >= 0)
        if truth is None:  # Where the two split on the original itself, either may be right.
            is_original = (original == adversarial).all(tuple(range(1, original.ndim)))
            is_kept = (before == wanted) | is_original
    else:
        reproduced, goal = after != before, "change the model's label"
        if "target" in arrays:
            reproduced, goal = reproduced & (after == arrays["target"]), "reach their target"
        if truth is not None:  # A corrected answer is no break.
            reproduced &= after != truth
    reproduced |= after < 0
    passed = is_kept & ~reproduced & (before >= 0)

    index, total = arrays["index"], len(after)
    summary = {
        "total": total,
        "reproduced": int(reproduced.sum()),
        "same_label": int(np.sum(after == arrays["label_after"])),
        "passed": int(passed.sum()),
    }
    headline = f"{reproduced.sum():,} of {total:,} findings still {goal}."
    if wrong := np.sum(~reproduced & ~passed):
        headline += f" For {wrong:,} others, it gets the original or the finding wrong."
    table = {"index": index, "reproduced": reproduced, "label_before": before, "label_after": after}
    sections: list[Section] = []
    right, was_right, warnings = before == wanted, arrays["label_before"] == wanted, []
    if truth is not None:
        table["true_label"] = truth
        summary |= {"correct": int(right.sum()), "regressed": int(np.sum(was_right & ~right))}
        sections.append(_by_class(truth, name, was_right, right, reproduced, passed))
    if (lost := was_right & ~right).any():
        warnings.append(
            f"the model labels {lost.sum()} originals otherwise than the fuzzed model did "
            f"({_classes(wanted[lost], name)}), "
            + ("which had them right" if truth is not None else "and there are no true labels")
        )
    tiles = [
        triptych(original[i], adversarial[i], f"#{index[i]}: {name(before[i])} → {name(after[i])}")
        for i in np.flatnonzero(reproduced)[: 0 if suffix else _PICTURES]
    ]
    if tiles:
        sections.append(Gallery("Findings that reproduce", tiles))
    table["passed"] = passed
    return Outcome(
        headline,
        summary | runner.timing | {"rules": rules},
        columns=table | {f"saved_{name}": arrays[name] for name in _FINDINGS[3:]},
        arrays=table,
        sections=sections,
        warnings=warnings,
        gate=_gate(index, passed, reproduced, fail_under),
    )


def _labels(
    runner: Runner, model: Any, original: np.ndarray, found: np.ndarray, path: Path, saved: Arrays
) -> tuple[np.ndarray, np.ndarray, dict[str, str], Callable[[int], str]]:
    """The model's labels for both kinds of input, with -1 for NaN; its rules; and their names."""
    model, data, rules = paired(model, Dataset(np.concatenate([original, found])), path)
    _check_labels(path, saved, model.n_classes)
    check_repeatable(model, data.x[len(original) :])
    before, after = np.split(labels_of(runner, model, data.x), 2)
    names = dict(enumerate(saved.get("classes", data.classes or ()))) | {-1: "NaN"}
    return before, after, rules, lambda label: str(names.get(label, label))


def _counterexamples(path: Path, arrays: Arrays, model: Any, fail_under: float | None) -> Outcome:
    if {"counterexample_output", "counterexample_tags"} & set(arrays):
        raise InputError(
            f"{path}: its counterexamples are a regressor's, or about tags or a property, and have "
            "no labels. Those of brink fuzz replay."
        )
    index, truth = arrays["counterexample_index"], kept_labels(path, arrays)
    if truth is None:
        raise InputError(f"{path}: its labels are in results.csv, so give the whole folder")
    with blame(path):
        found = checked_inputs(arrays["counterexample"])
        original = checked_inputs(arrays.get("counterexample_original", found))
    if original.shape != found.shape or not index.shape == truth.shape == found.shape[:1]:
        raise InputError(f"{path}: its arrays have different numbers of rows")
    if found.ndim == 4:
        # An HDC model takes levels, and a network the very floats that were found.
        form = _as_pixels if isinstance(model, hdc_jax.Model) else as_floats
        original, found = form(original), form(found)
    runner = Runner()
    before, after, rules, name = _labels(
        runner, model, original, found, path, {"true_label": truth}
    )
    reproduced = after != truth
    passed = ~reproduced & (before == truth)
    headline = f"The model still gets {reproduced.sum():,} of {len(index):,} counterexamples wrong."
    if wrong := np.sum(~reproduced & ~passed):
        headline += f" For {wrong:,} others, it gets the original wrong."
    tiles = [
        Tile([found[i]], f"#{index[i]}: {name(truth[i])} → {name(after[i])}")
        for i in np.flatnonzero(reproduced)[: _PICTURES if found.ndim == 4 else 0]
    ]
    counted = np.ones_like(passed), reproduced, passed
    rows = [[name(c), *(each[truth == c].sum() for each in counted)] for c in np.unique(truth)]
    sections: list[Section] = [Table("By class", ["class", "found", "reproduced", "passed"], rows)]
    if tiles:
        sections.append(Gallery("Counterexamples that reproduce", tiles))
    table = {"index": index, "reproduced": reproduced, "passed": passed}
    table |= {"true_label": truth, "label_after": after}
    summary = {"total": len(index), "reproduced": reproduced.sum(), "passed": passed.sum()}
    return Outcome(
        headline,
        summary | runner.timing | {"rules": rules},
        columns=table,
        arrays=table,
        sections=sections,
        gate=_gate(index, passed, reproduced, fail_under),
    )


def _as_pixels(images: np.ndarray) -> np.ndarray:
    return images if images.dtype == np.uint8 else np.rint(255 * images).astype(np.uint8)


def _by_class(truth: np.ndarray, name: Callable[[int], str], *counted: np.ndarray) -> Table:
    header = ["originals right when fuzzed", "originals right now", "reproduced", "passed"]
    rows = [
        [name(c), np.sum(truth == c), *(a[truth == c].sum() for a in counted)]
        for c in np.unique(truth)
    ]
    note = "A finding passes if the model gets both it and its original right."
    return Table("By true class", ["class", "findings", *header], rows, note)


def _classes(labels: np.ndarray, name: Callable[[int], str]) -> str:
    """The commonest of these labels, with their counts."""
    counts = Counter(labels.tolist())
    told = [f"{count} of class {name(label)}" for label, count in counts.most_common(3)]
    return ", ".join([*told, "…"] if len(counts) > 3 else told)


def _candidates(path: Path, arrays: Arrays, model: Any, fail_under: float | None) -> Outcome:
    index = np.flatnonzero(arrays.get("found", np.ones(len(arrays["origin"]))))
    arrays = {name: arrays[name][index] for name in _CANDIDATES}
    images, origin, target = arrays["image"], arrays["origin"], arrays["target"]
    if images.ndim != 4 or images.dtype.kind != "f" or not ((images >= 0) & (images <= 1)).all():
        raise InputError(f"{path}: its candidates are not NHWC images in [0, 1]")
    runner = Runner()
    model, data, rules = paired(model, Dataset(_as_pixels(images)), path)
    _check_labels(path, arrays, model.n_classes)
    probabilities, distance = np.zeros((0, model.n_classes), np.float32), np.zeros(0, np.float32)
    labels = origin
    if index.size:
        classifier = hdc_jax.as_classifier(model) if isinstance(model, hdc_jax.Model) else model
        batch = (np.broadcast_to(images, data.x.shape).astype(np.float32), origin, target)
        check_repeatable(model, batch[0])
        labels = labels_of(runner, model, data.x if classifier is not model else batch[0])
        probabilities, distance = runner.map(
            _judge, classifier, batch, chunk=256, label="replaying"
        )

    top = np.argsort(-probabilities, axis=1, kind="stable")[:, :2]
    reproduced = (np.sort(top, axis=1) == np.sort(np.stack([origin, target], 1), axis=1)).all(1)
    # A candidate lies between two classes, so a third is wrong.
    reproduced &= ~np.isnan(distance)
    passed = ~reproduced & ~np.isnan(distance) & ((labels == origin) | (labels == target))
    tiles = [
        Tile(
            [images[i]],
            f"#{index[i]}: " + " or ".join(f"{c} ({probabilities[i, c]:.0%})" for c in top[i]),
        )
        for i in range(min(len(index), _PICTURES))
    ]
    summary = {
        "total": len(index),
        "reproduced": int(reproduced.sum()),
        "passed": int(passed.sum()),
        "median_boundary_distance": median(distance),
    }
    table = {"index": index, "reproduced": reproduced, "distance": distance}
    return Outcome(
        f"For {reproduced.sum():,} of {len(index):,} candidates, the origin and the target are "
        "still the two likeliest classes.",
        summary | runner.timing | {"rules": rules},
        columns=table | {"origin": origin, "target": target},
        arrays=table | {"probabilities": probabilities},
        sections=[Gallery("Candidates, as this model sees them", tiles)] if tiles else [],
        gate=_gate(index, passed, reproduced, fail_under),
    )


def _judge(classifier: Any, candidate: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
    image, origin, target = candidate
    with jax.default_matmul_precision("highest"):
        probabilities = jax.nn.softmax(classifier(image))
    return probabilities, mimicry_jax.boundary_distance(probabilities, origin, target)


def _check_labels(path: Path, arrays: Arrays, n_classes: int) -> None:
    names = {"label_before", "label_after", "other_label", "true_label", "origin", "target"}
    for name in names & set(arrays):
        # -1 stands for NaN at a finding.
        labels, least = arrays[name], -1 if name in ("label_after", "other_label") else 0
        if labels.ndim != 1 or not np.isin(labels, np.arange(least, n_classes)).all():
            raise InputError(f"{path}: {name} does not lie in the model's {n_classes} classes")


def _gate(
    index: np.ndarray, passed: np.ndarray, reproduced: np.ndarray, fail_under: float | None
) -> Gate:
    faults = np.select([passed, reproduced], ["", "reproduced"], "misclassified")
    return share_gate((f"#{i}" for i in index), faults, fail_under)
