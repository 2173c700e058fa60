"""`brink replay`: saved findings, counterexamples or boundary candidates, against a model."""

from collections import Counter
from pathlib import Path
from typing import Any

import jax
import numpy as np

import hdc_jax
import mimicry_jax

from .._base.blame import blame
from .._base.errors import InputError
from .._formats.data import Dataset
from .._formats.data.pixels import as_floats
from .._formats.data.results import Arrays, checked_inputs, kept_labels, true_labels
from .._models.levels import labels_of, paired
from .._results import Gallery, Gate, Outcome, Section, Table, Tile, share_gate
from .._runner import Runner
from .fuzz.report import median, triptych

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
            if len({array.shape[:1] for array in arrays.values()}) > 1 or not arrays[names[0]].ndim:
                raise InputError(f"{path}: its arrays have different numbers of rows")
            return replay(path, arrays, model, fail_under)
    raise InputError(
        f"{path}: holds the results of neither brink fuzz nor brink boundary, certify or compare"
    )


def _findings(path: Path, arrays: Arrays, model: Any, fail_under: float | None) -> Outcome:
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
    runner, truth = Runner(), true_labels(path, arrays)
    arrays = arrays if truth is None else arrays | {"true_label": truth}
    model, data, rules = paired(model, Dataset(np.concatenate([original, adversarial])), path)
    _check_labels(path, arrays, model.n_classes)
    before, after = np.split(labels_of(runner, model, data.x), 2)
    if (np.minimum(before, after) < 0).any():
        raise InputError(f"{path}: the model returns NaN on these inputs")

    if "other_label" in arrays:
        reproduced, goal = after != arrays["other_label"], "split it from the second model"
    elif "target" in arrays:
        reproduced, goal = (after != before) & (after == arrays["target"]), "reach their target"
    else:
        reproduced, goal = after != before, "change the model's label"
    index, total = arrays["index"], len(after)
    tiles = [
        triptych(original[i], adversarial[i], f"#{index[i]}: {before[i]} → {after[i]}")
        for i in np.flatnonzero(reproduced)[: 0 if suffix else _PICTURES]
    ]
    summary = {
        "total": total,
        "reproduced": int(reproduced.sum()),
        "same_label": int(np.sum(after == arrays["label_after"])),
    }
    headline = f"{reproduced.sum():,} of {total:,} findings still {goal}."
    sections: list[Section] = [Gallery("Findings that reproduce", tiles)] if tiles else []
    table = {"index": index, "reproduced": reproduced, "label_before": before, "label_after": after}
    passed, warnings = ~reproduced, []
    if truth is not None:
        right, was_right = before == truth, arrays["label_before"] == truth
        passed &= right & (after == truth)
        table["true_label"] = truth
        summary |= {"correct": int(right.sum()), "regressed": int(np.sum(was_right & ~right))}
        sections.insert(0, _by_class(truth, was_right, right, reproduced, passed))
        if wrong := np.sum(~reproduced & ~passed):
            headline += f" For {wrong:,} others, it gets the original or the finding wrong."
        if summary["regressed"]:
            warnings.append(
                f"the model gets {summary['regressed']} originals wrong that the fuzzed model got "
                f"right: {_classes(truth[was_right & ~right])}"
            )
    elif (moved := before != arrays["label_before"]).any():
        warnings.append(
            f"the model labels {moved.sum()} originals otherwise than the fuzzed model did "
            f"({_classes(arrays['label_before'][moved])}), and the findings have no true labels "
            "to show which is right"
        )
    table["passed"] = passed
    return Outcome(
        headline,
        summary | {"passed": int(passed.sum())} | runner.timing | {"rules": rules},
        columns=table | {f"saved_{name}": arrays[name] for name in _FINDINGS[3:]},
        arrays=table,
        sections=sections,
        warnings=warnings,
        gate=_gate(index, passed, reproduced, fail_under),
    )


def _counterexamples(path: Path, arrays: Arrays, model: Any, fail_under: float | None) -> Outcome:
    if "counterexample_output" in arrays:
        raise InputError(f"{path}: its counterexamples are a regressor's, and have no labels")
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
    model, data, rules = paired(model, Dataset(np.concatenate([original, found])), path)
    _check_labels(path, {"true_label": truth}, model.n_classes)
    before, after = np.split(labels_of(runner, model, data.x), 2)
    if (np.minimum(before, after) < 0).any():
        raise InputError(f"{path}: the model returns NaN on these inputs")

    reproduced = after != truth
    passed = ~reproduced & (before == truth)
    headline = f"The model still gets {reproduced.sum():,} of {len(index):,} counterexamples wrong."
    if wrong := np.sum(~reproduced & ~passed):
        headline += f" For {wrong:,} others, it gets the original wrong."
    tiles = [
        Tile([found[i]], f"#{index[i]}: {truth[i]} → {after[i]}")
        for i in np.flatnonzero(reproduced)[: _PICTURES * (found.ndim == 4)]
    ]
    counted = np.ones_like(passed), reproduced, passed
    rows = [[c, *(each[truth == c].sum() for each in counted)] for c in np.unique(truth)]
    sections: list[Section] = [Table("By class", ["class", "found", "reproduced", "passed"], rows)]
    table = {"index": index, "reproduced": reproduced, "passed": passed}
    table |= {"true_label": truth, "label_after": after}
    summary = {"total": len(index), "reproduced": reproduced.sum(), "passed": passed.sum()}
    return Outcome(
        headline,
        summary | runner.timing | {"rules": rules},
        columns=table,
        arrays=table,
        sections=sections + [Gallery("Counterexamples that reproduce", tiles)] * bool(tiles),
        gate=_gate(index, passed, reproduced, fail_under),
    )


def _as_pixels(images: np.ndarray) -> np.ndarray:
    return images if images.dtype == np.uint8 else np.rint(255 * images).astype(np.uint8)


def _by_class(truth: np.ndarray, *counted: np.ndarray) -> Table:
    header = ["originals right when fuzzed", "originals right now", "reproduced", "passed"]
    rows = [
        [c, np.sum(truth == c), *(a[truth == c].sum() for a in counted)] for c in np.unique(truth)
    ]
    note = "A finding passes if the model gets both it and its original right."
    return Table("By true class", ["class", "findings", *header], rows, note)


def _classes(labels: np.ndarray) -> str:
    """The commonest of these labels, with their counts."""
    counts = Counter(labels.tolist())
    told = [f"{count} of class {label}" for label, count in counts.most_common(3)]
    return ", ".join(told + ["…"] * (len(counts) > 3))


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
    if index.size:
        classifier = hdc_jax.as_classifier(model) if isinstance(model, hdc_jax.Model) else model
        batch = (np.broadcast_to(images, data.x.shape).astype(np.float32), origin, target)
        probabilities, distance = runner.map(
            _judge, classifier, batch, chunk=256, label="replaying"
        )
    if np.isnan(distance).any():
        raise InputError(f"{path}: the model returns NaN on these inputs")

    top = np.argsort(-probabilities, axis=1, kind="stable")[:, :2]
    reproduced = (np.sort(top, axis=1) == np.sort(np.stack([origin, target], 1), axis=1)).all(1)
    # A candidate lies between two classes, so a third is wrong.
    passed = ~reproduced & ((top[:, 0] == origin) | (top[:, 0] == target))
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
        labels = arrays[name]
        if labels.ndim != 1 or not np.isin(labels, np.arange(n_classes)).all():
            raise InputError(f"{path}: {name} does not lie in the model's {n_classes} classes")


def _gate(
    index: np.ndarray, passed: np.ndarray, reproduced: np.ndarray, fail_under: float | None
) -> Gate:
    faults = np.select([passed, reproduced], ["", "reproduced"], "misclassified")
    return share_gate((f"#{i}" for i in index), faults, fail_under)
