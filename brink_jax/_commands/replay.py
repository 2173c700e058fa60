"""`brink replay`: saved findings, counterexamples or boundary candidates, against a model."""

import dataclasses
from collections import Counter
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
from .._formats.data.results import Arrays, checked_inputs, kept_labels, saved_rows, true_labels
from .._models.answers import check_repeatable, labels_of, violations
from .._models.levels import paired
from .._models.opening import open_classifier
from .._models.pairing import check_classes, pair
from .._results import Gallery, Outcome, Section, Table, Tile, share_gate
from .._runner import Runner
from .fuzz.findings import median
from .fuzz.report import triptych

_FINDINGS = ("index", "original", "adversarial", "label_before", "label_after")
_CANDIDATES = ("image", "origin", "target", "probabilities")
_OF_PROPERTY = ("index", "reference", "output")
_OF_ALL_ROWS = ("classes", "features", "texts")
_PICTURES = 24
#: How the findings' names end, with their type and their ranks.
_FORMS = {"_text": (np.str_, (1,)), "_features": (np.float32, (2, 3, 5)), "": (np.uint8, (4,))}


def run(path: Path, arrays: Arrays, model: Any, *, fail_under: float | None = None) -> Outcome:
    """Replays the arrays that `read_results` gives, on a model from `open_models`."""
    check_classes(model, np.ravel(arrays.get("classes", [])).tolist(), path)
    if {"counterexample", "counterexample_index"} <= set(arrays):
        return _labelled(path, model, *_counterexamples(path, arrays, model), fail_under)
    for names, replay in ((_FINDINGS, _findings), (_CANDIDATES, _candidates)):
        if set(names) <= set(arrays):
            rows = {array.shape[:1] for name, array in arrays.items() if name not in _OF_ALL_ROWS}
            if len(rows) > 1 or not arrays[names[0]].ndim:
                raise InputError(f"{path}: its arrays have different numbers of rows")
            return replay(path, arrays, model, fail_under)
    raise InputError(
        f"{path}: holds the results of neither brink fuzz nor brink boundary, certify or compare"
    )


def run_property(
    path: Path, arrays: Arrays, model: Any, asked: spec_jax.Property, fail_under: float | None
) -> Outcome:
    """A finding passes if it and its original meet what was asked of the tested model."""
    if "counterexample" in arrays:
        original, adversarial = _proof_inputs(path, arrays, model)
        index, wanted, outputs = (arrays[f"counterexample_{name}"] for name in _OF_PROPERTY)
    else:
        original, adversarial = _inputs(path, arrays)
        index, wanted, outputs = arrays["index"], arrays["reference"], arrays["output_after"]
    tags = np.concatenate([wanted, wanted]) if isinstance(asked, spec_jax.SameTags) else None
    data = dataclasses.replace(_both(path, arrays, original, adversarial), y=tags)
    model, data = pair(model, data, path, tags=True)
    check_repeatable(model, data.x[len(index) :])
    before, after = np.split(model.outputs_of(data.x), 2)
    if before.shape != outputs.shape:
        raise InputError(f"{path}: the tested model had another number of outputs")
    if isinstance(asked, spec_jax.Monotone):
        wanted = before  # A score may lie anywhere, as long as it does not fall.
    passed = (violations(asked, before, wanted) == 0) & (violations(asked, after, wanted) == 0)
    reproduced = violations(asked, after, [asked.reference(row) for row in before]) != 0
    passed &= ~reproduced
    table = {"index": index, "reproduced": reproduced, "passed": passed}
    goal = "findings still break the property"
    outcome = _outcome(goal, table, Runner().timing, model.rules, fail_under)
    return dataclasses.replace(
        outcome, arrays=table | {"output_before": before, "output_after": after}
    )


def _inputs(path: Path, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """The originals and the findings of `brink fuzz`."""
    suffix = next(suffix for suffix in _FORMS if f"adversarial{suffix}" in arrays)
    original, adversarial = (arrays.get(name + suffix) for name in ("original", "adversarial"))
    dtype, ranks = _FORMS[suffix]
    if (
        original is None
        or adversarial is None
        or original.shape != adversarial.shape
        or any(a.dtype.type != dtype or a.ndim not in ranks for a in (original, adversarial))
        or (dtype == np.float32 and np.isinf([original, adversarial]).any())
    ):
        raise InputError(
            f"{path}: its findings are not uint8 NHWC images, float32 features or text"
        )
    return original, adversarial


def _both(path: Path, arrays: Arrays, original: np.ndarray, found: np.ndarray) -> Dataset:
    with blame(path):
        return saved_rows(np.concatenate([original, found]), arrays)


def _findings(path: Path, arrays: Arrays, model: Any, fail_under: float | None) -> Outcome:
    inputs, truth = _inputs(path, arrays), true_labels(path, arrays)
    saved = arrays if truth is None else arrays | {"true_label": truth}
    return _labelled(path, model, *inputs, saved, fail_under)


def _counterexamples(
    path: Path, arrays: Arrays, model: Any
) -> tuple[np.ndarray, np.ndarray, Arrays]:
    """The originals and the counterexamples of a proof, and the rest as the fuzzer saves it."""
    if {"counterexample_output", "counterexample_tags"} & set(arrays):
        raise InputError(
            f"{path}: its counterexamples are not about labels, and it lacks their originals; run "
            "brink certify again"
        )
    index, truth = arrays["counterexample_index"], kept_labels(path, arrays)
    if truth is None:
        raise InputError(f"{path}: its labels are in results.csv, so give the whole folder")
    original, found = _proof_inputs(path, arrays, model)
    if truth.shape != index.shape:
        raise InputError(f"{path}: its arrays have different numbers of rows")
    saved = {name: arrays[name] for name in ("features", "texts") if name in arrays}
    return original, found, saved | {"index": index, "true_label": truth, "label_before": truth}


def _proof_inputs(path: Path, arrays: Arrays, model: Any) -> tuple[np.ndarray, np.ndarray]:
    """The originals and the counterexamples of `brink certify` or `compare`."""
    with blame(path):
        found = checked_inputs(arrays["counterexample"])
        original = checked_inputs(arrays.get("counterexample_original", found))
    if original.shape != found.shape or arrays["counterexample_index"].shape != found.shape[:1]:
        raise InputError(f"{path}: its arrays have different numbers of rows")
    if found.ndim != 4:
        return original, found
    # An HDC model takes levels, and a network the very floats that were found.
    form = _as_pixels if isinstance(model, hdc_jax.Model) else as_floats
    return form(original), form(found)


def _labelled(
    path: Path,
    model: Any,
    original: np.ndarray,
    found: np.ndarray,
    saved: Arrays,
    fail_under: float | None,
) -> Outcome:
    """Findings, or without a `label_after` the counterexamples of a proof."""
    runner, index = Runner(), saved["index"]
    model, data, rules = paired(model, _both(path, saved, original, found), path)
    _check_labels(path, saved, model.n_classes)
    check_repeatable(model, data.x[len(index) :])
    before, after = np.split(labels_of(runner, model, data.x), 2)
    # Without true labels, the fuzzed model's label for the original is the one to keep.
    wanted, has_truth = saved.get("true_label", saved["label_before"]), "true_label" in saved
    right, was_right = before == wanted, saved["label_before"] == wanted
    reproduced, goal = _reproduced(saved, before, after)
    passed = ~reproduced & right & (after == wanted)
    if "other_label" in saved and not has_truth:
        # Where the two models split on the original itself, either may be right.
        is_original = ((original == found) | (original != original)).all(
            tuple(range(1, found.ndim))
        )
        passed = ~reproduced & (right | is_original)

    table = {"index": index, "reproduced": reproduced, "label_before": before, "label_after": after}
    lost, figures, warnings = was_right & ~right, {}, []
    if has_truth:
        table["true_label"] = wanted
        figures = {"correct": right.sum(), "regressed": lost.sum()}
    if "label_after" in saved:
        figures["same_label"] = np.sum(after == saved["label_after"])
        table |= {f"saved_{name}": saved[name] for name in ("label_before", "label_after")}
    classes = dict(enumerate(saved.get("classes", data.classes or ()))) | {-1: "NaN"}
    was, now, name = ([str(classes.get(c, c)) for c in each] for each in (before, after, wanted))
    if lost.any():
        commonest = Counter(np.array(name)[lost]).most_common(3)
        among = ", ".join(f"{count} of class {label}" for label, count in commonest)
        said = f"gets {lost.sum()} originals wrong that the tested model had right"
        if not has_truth:
            said = f"labels {lost.sum()} originals otherwise, and there are no true labels"
        warnings.append(f"the model {said}; among them {among}")
    counted = np.stack([np.ones_like(right), was_right, right, reproduced, passed], 1)
    rows = [[classes.get(c, c), *counted[wanted == c].sum(0)] for c in np.unique(wanted)]
    header = ["class", "findings", "originals right then", "right now", "reproduced", "passed"]
    note = "A finding passes if the model gets both it and its original right."
    sections: list[Section] = [Table("By class", header, rows, note)]
    if found.ndim == 4 and reproduced.any():
        tiles = [
            triptych(original[i], found[i], f"#{index[i]}: {was[i]} → {now[i]}")
            for i in np.flatnonzero(reproduced)[:_PICTURES]
        ]
        sections.append(Gallery("Those that reproduce", tiles, "Original, difference and result."))
    outcome = _outcome(goal, table | {"passed": passed}, figures | runner.timing, rules, fail_under)
    return dataclasses.replace(outcome, sections=sections, warnings=warnings)


def _reproduced(saved: Arrays, before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, str]:
    """Which still meet their goal or give NaN, and that goal in words."""
    is_nan = after < 0
    if "label_after" not in saved:
        return after != saved["true_label"], "counterexamples still get a wrong label"
    if "other_label" in saved:
        splits = (after != saved["other_label"]) & (saved["other_label"] >= 0)
        return splits | is_nan, "findings still split it from the second model"
    # A corrected answer is no break.
    changes = (after != before) & (after != saved.get("true_label", -1))
    if "target" in saved:
        return (changes & (after == saved["target"])) | is_nan, "findings still reach their target"
    return changes | is_nan, "findings still change the model's label"


def _outcome(
    goal: str,
    table: Arrays,
    figures: dict[str, Any],
    rules: dict[str, str],
    fail_under: float | None,
) -> Outcome:
    """From a table with `index`, `reproduced` and `passed`."""
    index, reproduced, passed = table["index"], table["reproduced"], table["passed"]
    headline = f"{reproduced.sum():,} of {len(index):,} {goal}."
    if others := np.sum(~reproduced & ~passed):
        headline += f" For {others:,} others, the model gets it or its original wrong."
    counts = {"total": len(index), "reproduced": reproduced.sum(), "passed": passed.sum()}
    faults = np.select([passed, reproduced], ["", "reproduced"], "misclassified")
    gate = share_gate((f"#{i}" for i in index), faults, fail_under)
    return Outcome(headline, counts | figures | {"rules": rules}, table, table, gate=gate)


def _as_pixels(images: np.ndarray) -> np.ndarray:
    return images if images.dtype == np.uint8 else np.rint(255 * images).astype(np.uint8)


def _candidates(path: Path, arrays: Arrays, model: Any, fail_under: float | None) -> Outcome:
    index = np.flatnonzero(arrays.get("found", np.ones(len(arrays["origin"]))))
    arrays = {name: arrays[name][index] for name in _CANDIDATES}
    images, origin, target = arrays["image"], arrays["origin"], arrays["target"]
    if images.ndim != 4 or images.dtype.kind != "f" or not ((images >= 0) & (images <= 1)).all():
        raise InputError(f"{path}: its candidates are not NHWC images in [0, 1]")
    runner = Runner()
    model, data, rules = paired(model, Dataset(_as_pixels(images)), path)
    _check_labels(path, arrays, model.n_classes)
    xs = np.broadcast_to(images, data.x.shape).astype(np.float32)
    classifier = open_classifier(model)
    check_repeatable(classifier, xs)
    logits = classifier.outputs_of(xs)
    shares = jax.nn.softmax(logits)
    distance = np.asarray(jax.vmap(mimicry_jax.boundary_distance)(shares, origin, target))
    probabilities = np.asarray(shares)
    top, is_defined = np.argsort(-logits, axis=1, kind="stable")[:, :2], ~np.isnan(distance)
    is_either = is_defined[:, None] & ((top == origin[:, None]) | (top == target[:, None]))
    # A candidate lies between two classes, so a third is wrong.
    reproduced, passed = is_either.all(1), is_either[:, 0] & ~is_either[:, 1]
    names = data.classes or range(model.n_classes)
    tiles = [
        Tile(
            [images[i]],
            f"#{index[i]}: "
            + " or ".join(f"{names[c]} ({probabilities[i, c]:.0%})" for c in top[i]),
        )
        for i in range(min(len(index), _PICTURES))
    ]
    table = {"index": index, "reproduced": reproduced, "passed": passed, "distance": distance}
    table |= {"origin": origin, "target": target}
    figures = {"median_boundary_distance": median(distance), **runner.timing}
    goal = "candidates still have their origin and target as the two likeliest classes"
    return dataclasses.replace(
        _outcome(goal, table, figures, rules, fail_under),
        arrays=table | {"probabilities": probabilities},
        sections=[Gallery("Candidates, as this model sees them", tiles)] if tiles else [],
    )


def _check_labels(path: Path, arrays: Arrays, n_classes: int) -> None:
    names = {"label_before", "label_after", "other_label", "true_label", "origin", "target"}
    for name in names & set(arrays):
        # -1 stands for NaN at a finding.
        labels, least = arrays[name], -1 if name in ("label_after", "other_label") else 0
        if labels.ndim != 1 or not np.isin(labels, np.arange(least, n_classes)).all():
            raise InputError(f"{path}: {name} does not lie in the model's {n_classes} classes")
