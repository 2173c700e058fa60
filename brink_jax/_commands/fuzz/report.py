"""The page of a fuzzing run: the findings, and what they cost."""

import functools
from typing import Any

import numpy as np

import spec_jax
from hdc_jax import FuzzResult

from ..._models.classifier import Classifier
from ..._results import COLOURS, Axis, Chart, Gallery, Section, Table, Tile
from ..._results.changes import answer
from ..._results.charts import share_within
from . import features, natural
from .findings import Findings

_PICTURES = 24
_TEXTS = 100
_DIFFERENCE = "Original, difference and result. Red is brighter and blue darker, at full contrast."


def sections(found: Findings, summary: dict[str, Any]) -> list[Section]:
    """The body of the report."""
    subject, result, vulnerable = found.subject, found.result, found.most_vulnerable
    parts: list[Section] = []
    if natural.is_natural(result):
        parts += natural.sections(subject, result, functools.partial(_caption, found))
    elif vulnerable and subject.is_image:
        tiles = [_tile(found, i) for i in vulnerable]
        note = f"Those with the smallest changes. {_DIFFERENCE}"
        parts.append(Gallery("The most vulnerable inputs", tiles, note))
        if others := np.setdiff1d(np.flatnonzero(result.found), vulnerable)[:_PICTURES].tolist():
            tiles = [_tile(found, i) for i in others]
            parts.append(Gallery("Other findings", tiles, "The first in the data's order."))
    elif vulnerable:
        parts.append(_listed(found, "The most vulnerable inputs", vulnerable))
        index = np.flatnonzero(result.found)
        if subject.is_text and (others := np.setdiff1d(index, vulnerable)[:_TEXTS].tolist()):
            parts.append(_listed(found, "Other findings", others))
        if subject.features is not None:
            parts.append(features.by_feature(subject, index, np.asarray(result.adversarial)[index]))
    if undefined := np.flatnonzero(found.statuses == "undefined")[:_PICTURES].tolist():
        title = "Where the model gives NaN"
        if subject.is_image:
            parts.append(Gallery(title, [_tile(found, i) for i in undefined], _DIFFERENCE))
        else:
            parts.append(_listed(found, title, undefined))
    if vulnerable:
        parts.append(_query_plot(result))
    if "per_class" in summary:
        parts.append(_by_class(summary["per_class"], has_sizes=not subject.has_strings))
    return parts


def triptych(original: np.ndarray, adversarial: np.ndarray, caption: str) -> Tile:
    """An HWC image, its change in red and blue, and the result."""
    change = adversarial.astype(np.float32) - original
    change = np.take_along_axis(change, np.abs(change).argmax(axis=2, keepdims=True), 2)[..., 0]
    change /= np.abs(change).max() or 1
    up, down = np.maximum(change, 0), np.maximum(-change, 0)
    return Tile([original, np.stack([1 - down, 1 - up - down, 1 - up], 2), adversarial], caption)


def _effect(found: Findings, i: int) -> str:
    """What the finding for input `i` does to the model's answer."""
    subject, result, name = found.subject, found.result, found.subject.data.class_name
    if subject.asked is not None:
        place, old, new = (each[i] for each in found.furthest_output())
        if isinstance(subject.asked, spec_jax.SameTags) and np.isfinite(new):
            return f"tag {name(place)} turns {'on' if new > 0 else 'off'}"
        values = f"{old:.6g} → {new:.6g}"
        return values if subject.n_classes == 1 else f"output {place}: {values}"
    labels = result.label_before[i], result.label_after[i]
    before, after = map(name, labels)
    model, against = subject.model, found.fuzzer.against
    # An HDC model's cosines, and a score beside a threshold, are no probabilities.
    if isinstance(model, Classifier) and model.reading.threshold is None and min(labels) >= 0:
        logits = model.outputs_of(np.stack([subject.inputs[i], result.adversarial[i]]))
        before, after = (answer(row, name) for row in logits)
    effect = f"{before} → {after}"
    if against is not None:
        effect = f"{after} against {name(result.other_label[i])}"
    if subject.truth is None or (against is None and found.is_right[i]):
        return effect
    return f"{effect}, but is {name(subject.truth[i])}"


def _caption(found: Findings, i: int) -> str:
    return f"{found.subject.data.input_names[i]}: {_effect(found, i)}"


def _tile(found: Findings, i: int) -> Tile:
    result = found.result
    caption = f"{_caption(found, i)}; {result.l0[i]:,} pixels by up to {result.linf[i]} levels"
    return triptych(found.subject.levels[i], np.asarray(result.adversarial[i]), caption)


def _listed(found: Findings, title: str, index: list[int]) -> Table:
    subject, names = found.subject, found.subject.data.input_names
    changes = [features.changes(subject, i, np.asarray(found.result.adversarial[i])) for i in index]
    rows = [[names[i], _effect(found, i), done] for i, done in zip(index, changes, strict=True)]
    header = ["input", "the model's answer", "what changed"]
    if found.flips is None or not found.result.found[index].all():
        return Table(title, header, rows)
    for row, i in zip(rows, index, strict=True):
        row += [f"{found.flips.size[i]:.1%}", "proved" if found.is_nearest[i] else "not proved"]
    note = "Fewest columns first, and then by the largest move, as a share of its column's range."
    return Table(title, [*header, "move", "nothing nearer flips"], rows, note)


def _by_class(per_class: dict[str, dict[str, Any]], *, has_sizes: bool) -> Table:
    titles = {"total": "inputs", "found": "broken", "mean_iterations": "mean iterations"}
    note = "Means are over the findings."
    if has_sizes:
        titles["mean_l2"] = "mean size of the change"
        note += " A size is the normalised L2 distance."
    rows = [[name, *(row[key] for key in titles)] for name, row in per_class.items()]
    return Table("By class", ["the model's label", *titles.values()], rows, note)


def _query_plot(result: FuzzResult) -> Chart:
    queries = Axis("queries", 1, max(int(result.queries.max()), 10), is_log=True)
    broken = result.queries[result.found]
    steps = share_within(broken, len(result.found), queries, COLOURS["falsified"])
    note = "An input counts once its search has ended. Its own prediction is the first query."
    return Chart("Inputs broken against queries", queries, Axis("% broken", 0, 100), [steps], note)
