"""The paper's analyses of a fuzzing run: Table II, classes, vulnerable inputs and pictures."""

import functools
import math
from collections import Counter
from typing import Any

import numpy as np
from jax import Array

from hdc_jax import Fuzzer, FuzzResult

from ..._models.levels import Subject
from ..._results import Gallery, Plot, Section, Table, Tile, new_plot
from ..._results.changes import LISTED
from . import features, natural
from .confirming import statuses

_VULNERABLE = 12
_PICTURES = 24
_MOST_BARS = 40
_LIMITS = {
    "l0": "at most {:g} changed pixels",
    "l1": "normalised L1 < {:g}",
    "l2": "normalised L2 < {:g}",
    "linf": "±{:g} levels",
}
#: The headline's sentence for each status that is neither a finding nor a pass.
_OTHERS = {
    "corrected": "For {:,} of those a change gave the right label, which is no finding.",
    "undefined": "Near {:,} more the model gives NaN.",
    "tied": "Near {:,} more the label changes by less than rounding could undo.",
    "untested": "{:,} could not be tested within the limit.",
    "invalid": "For {:,} the model's labels are NaN or unreliable.",
}
_LONGEST_TICK = 14
_DIFFERENCE = "Original, difference and result. Red is brighter and blue darker, at full contrast."


def mean(values: np.ndarray | Array) -> float:
    """The mean, or NaN of nothing."""
    return float(np.mean(values, dtype=np.float64)) if len(values) else math.nan


def median(values: np.ndarray | Array) -> float:
    """The median, or NaN of nothing."""
    return float(np.median(values)) if len(values) else math.nan


def headline(subject: Subject, fuzzer: Fuzzer, result: FuzzResult) -> str:
    """The answer in a sentence."""
    goal = "changes the label"
    if fuzzer.target is not None:
        goal = f"changes the label to {subject.class_name(int(np.asarray(fuzzer.target)))}"
    if fuzzer.against is not None:
        goal = "makes the two models disagree"
    what = "natural change" if natural.is_natural(result) else "mutation"
    limits = ["the moves of --features"] if subject.has_region else []
    if fuzzer.max_distance != math.inf:
        limit = _LIMITS[fuzzer.norm].format(fuzzer.max_distance)
        limits.append(limit.replace("changed pixels", entries(subject)))
    if fuzzer.max_queries is not None:
        limits.append(f"{fuzzer.max_queries} queries")
    within = f", within {' and '.join(limits)}" if limits else ""
    found, total = result.found.sum(), len(result.found)
    sentences = [f"Found a {what} that {goal} for {found:,} of {total:,} inputs{within}."]
    if subject.data.y is not None and (wrong := np.sum(result.label_before != subject.data.y)):
        sentences.append(f"The model gets {wrong:,} of the inputs wrong to begin with.")
    counts = Counter(statuses(result))
    sentences += [text.format(counts[word]) for word, text in _OTHERS.items() if counts[word]]
    return " ".join(sentences)


def entries(subject: Subject) -> str:
    """What L0 counts."""
    if subject.has_symbols:
        return "typos" if subject.is_text else "changed tokens"
    return "changed pixels" if subject.is_image else "changed features"


def summary(subject: Subject, result: FuzzResult, seconds: float) -> dict[str, Any]:
    """Table II's figures, the same for each class, and the most vulnerable inputs."""
    found = int(result.found.sum())
    kinds = {"per_change": natural.figures(subject, result)} if natural.is_natural(result) else {}
    return (
        _figures(result, np.ones_like(result.found))
        | {word: int(np.sum(statuses(result) == word)) for word in _OTHERS}
        | kinds
        | {
            "queries": int(result.queries.sum(dtype=np.int64)),
            "median_queries": median(result.queries[result.found]),
            "median_l0": median(result.l0[result.found]),
            "seconds_per_1000_findings": 1000 * seconds / found if found else math.nan,
            "per_class": {
                subject.class_name(label): _figures(result, result.label_before == label)
                for label in np.unique(result.label_before)
            },
            "most_vulnerable": _most_vulnerable(subject, result).tolist(),
        }
    )


def columns(subject: Subject, fuzzer: Fuzzer, result: FuzzResult) -> dict[str, Any]:
    """A row for each input."""
    table: dict[str, Any] = {"index": np.arange(len(result.found))}
    for name, values in (("name", subject.data.names), ("true_label", subject.data.y)):
        if values is not None:
            table[name] = values
    table["status"] = statuses(result).tolist()
    names = ["found", "label_before", "label_after"]
    if fuzzer.against is not None:
        names.append("other_label")
    names += ["iterations", "queries", "l0", "l1", "l2", "linf"]
    table |= {name: getattr(result, name) for name in names}
    if natural.is_natural(result):
        table |= natural.columns(result)
    elif not subject.is_image:
        table["change"] = [_done(subject, result, i, None) for i in table["index"]]
    return table


def sections(
    subject: Subject, fuzzer: Fuzzer, result: FuzzResult, figures: dict[str, Any]
) -> list[Section]:
    """The body of the report."""
    header = ["inputs", "found", "mean iterations", "mean L1", "mean L2"]
    keys = ["total", "found", "mean_iterations", "mean_l1", "mean_l2"]
    per_class = figures["per_class"]
    parts: list[Section] = []
    vulnerable = figures["most_vulnerable"]
    if natural.is_natural(result):
        parts += natural.sections(
            subject, result, functools.partial(_caption, subject, fuzzer, result)
        )
    elif vulnerable and subject.is_image:
        tiles = [_tile(subject, fuzzer, result, i) for i in vulnerable]
        parts.append(Gallery("The most vulnerable inputs", tiles, f"By L2. {_DIFFERENCE}"))
        others = np.setdiff1d(np.flatnonzero(result.found), vulnerable)[:_PICTURES]
        if others.size:
            tiles = [_tile(subject, fuzzer, result, i) for i in others]
            parts.append(Gallery("Other findings", tiles, "The first in the data's order."))
    elif vulnerable:
        rows = [
            [
                i,
                _change(subject, fuzzer, result, i),
                result.l0[i],
                result.l2[i],
                _done(subject, result, i),
            ]
            for i in vulnerable
        ]
        titles = ["input", "labels", "L0", "L2", "change"]
        parts.append(Table("The most vulnerable inputs", titles, rows))
        index = np.flatnonzero(result.found)
        if subject.features is not None:
            findings = np.asarray(result.adversarial)[index]
            parts.append(features.by_feature(subject, index, findings))
    if vulnerable:
        parts.append(_query_plot(result))
    if vulnerable and len(per_class) <= _MOST_BARS:
        parts.append(_class_plot(per_class))
    rows = [[name, *(row[key] for key in keys)] for name, row in per_class.items()]
    rows.append(["all inputs", *(figures[key] for key in keys)])
    note = "An input's class is the model's label for it. Means are over the findings."
    return [*parts, Table("By class", ["class", *header], rows, note)]


def triptych(original: np.ndarray, adversarial: np.ndarray, caption: str) -> Tile:
    """An HWC image, its change in red and blue, and the result."""
    change = adversarial.astype(np.float32) - original
    change = np.take_along_axis(change, np.abs(change).argmax(axis=2, keepdims=True), 2)[..., 0]
    change /= np.abs(change).max() or 1
    up, down = np.maximum(change, 0), np.maximum(-change, 0)
    return Tile([original, np.stack([1 - down, 1 - up - down, 1 - up], 2), adversarial], caption)


def _figures(result: FuzzResult, among: np.ndarray) -> dict[str, Any]:
    found = among & result.found
    means = {f"mean_{n}": mean(getattr(result, n)[found]) for n in ("iterations", "l1", "l2")}
    return {"total": int(among.sum()), "found": int(found.sum()), **means}


def _most_vulnerable(subject: Subject, result: FuzzResult) -> np.ndarray:
    """By L2, with those that the model had right first."""
    order = np.lexsort((result.l2, ~subject.is_right(result.label_before)))
    return order[result.found[order]][:_VULNERABLE]


def _change(subject: Subject, fuzzer: Fuzzer, result: FuzzResult, i: int) -> str:
    before, after, other = (
        subject.class_name(int(labels[i]))
        for labels in (result.label_before, result.label_after, result.other_label)
    )
    change = f"{before} → {after}" if fuzzer.against is None else f"{after} against {other}"
    truth = subject.data.y
    if truth is None or (fuzzer.against is None and truth[i] == result.label_before[i]):
        return change
    return f"{change}, but is {subject.class_name(truth[i])}"


def _done(subject: Subject, result: FuzzResult, i: int, most: int | None = LISTED) -> str:
    """What was done to input `i`."""
    return features.changes(subject, i, np.asarray(result.adversarial[i]), most)


def _caption(subject: Subject, fuzzer: Fuzzer, result: FuzzResult, i: int) -> str:
    name = subject.data.names[i] if subject.data.names else f"#{i}"
    return f"{name}: {_change(subject, fuzzer, result, i)}"


def _tile(subject: Subject, fuzzer: Fuzzer, result: FuzzResult, i: int) -> Tile:
    caption = f"{_caption(subject, fuzzer, result, i)}, L2 {result.l2[i]:.2g}, {result.l0[i]} px"
    return triptych(subject.levels[i], np.asarray(result.adversarial[i]), caption)


def _query_plot(result: FuzzResult) -> Plot:
    figure, axes = new_plot(xlabel="queries", ylabel="% of inputs broken")
    spent, counts = np.unique(result.queries[result.found], return_counts=True)
    shares, end = 100 * np.cumsum(counts) / len(result.found), max(int(result.queries.max()), 10)
    axes.step(
        [1, *spent, end], [0, *shares, shares[-1]], where="post", color="#b3261e", clip_on=False
    )
    axes.set(xscale="log", xlim=(1, end), ylim=(0, 100))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.tick_params(which="minor", labelbottom=False)
    note = "An input counts once its search has ended. Its own prediction is the first query."
    return Plot("Inputs broken against queries", figure, note)


def _class_plot(per_class: dict[str, dict[str, Any]]) -> Plot:
    figure, axes = new_plot(xlabel="class", ylabel="mean iterations (bars)")
    places, rows = np.arange(len(per_class)), per_class.values()
    axes.bar(places, [row["mean_iterations"] for row in rows], color="#9db4cf")
    names = [f"{n[: _LONGEST_TICK - 1]}…" if len(n) > _LONGEST_TICK else n for n in per_class]
    axes.set_xticks(places, names, rotation=90 if max(map(len, names)) > 3 else 0)
    for label in axes.get_xticklabels():
        label.set_parse_math(False)
    distances = axes.twinx()
    distances.plot(places, [row["mean_l2"] for row in rows], "o", color="#b3261e", clip_on=False)
    distances.set(ylabel="mean L2 (dots)", ylim=(0, 1.1 * distances.get_ylim()[1]))
    distances.spines["top"].set_visible(False)
    return Plot("Effort and distance by class", figure)
