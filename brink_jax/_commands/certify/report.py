"""What `brink certify` found, as a summary, rows and report sections."""

import dataclasses
from typing import Any

import numpy as np

from ..._formats.data import Dataset
from ..._formats.data.feature_file import feature_names
from ..._results import COLOURS, Gallery, Histogram, Outcome, Section, Table, Tile, sweep_plot
from ..._results.changes import LISTED, by_input, changed_features
from . import ranges
from .goals import Goal, Label
from .regions import Ball
from .verdicts import Verdicts

_SHOWN = 24
_LABEL_MARGIN = "A lower bound on the label's logit less any other, anywhere in the region."
_TOLERANCE_MARGIN = "The tolerance, less a bound on how far an output moves in the region."


def describe(verdicts: Verdicts, data: Dataset, region: Ball, goal: Goal) -> Outcome:
    """The figures at the top are for the largest eps, and a sweep has them for each."""
    verified, falsified, broken = verdicts.verified, verdicts.falsified, verdicts.broken
    states = {"verified": verified, "falsified": falsified, "unknown": verdicts.unknown}
    sweep = [
        {"eps": float(eps)} | {name: int(state[:, level].sum()) for name, state in states.items()}
        for level, eps in enumerate(verdicts.eps)
    ]
    last, total, correct = sweep[-1], len(data), int(verdicts.correct.sum())
    is_label, margin = isinstance(goal, Label), verdicts.margin[:, -1]
    words = np.select(
        list(states.values()), list(states), "misclassified" if is_label else "undefined"
    )
    own = (
        _labels(goal, verdicts, data)
        if isinstance(goal, Label)
        else ranges.describe(goal, verdicts, data.input_names, words[:, -1])
    )
    headline = (
        f"{region.title(last['eps'])}, {last['verified']:,} of {total:,} inputs are verified, "
        f"{last['falsified']:,} falsified and {last['unknown']:,} unknown{own.headline}"
    )
    columns: dict[str, Any] = {"index": np.arange(total)}
    columns |= {} if data.names is None else {"name": data.names}
    columns |= {**own.columns, "verdict": words[:, -1], "margin": margin}
    strengths = region.strengths(broken.points)
    arrays = {
        "verified": verified[:, -1],
        "margin": margin,
        "falsified": falsified[:, -1],
        "eps": verdicts.eps,
        "sweep_verified": verified,
        "sweep_margin": verdicts.margin,
        "sweep_falsified": falsified,
        "counterexample": broken.inputs,
        "counterexample_index": broken.index,
        "counterexample_eps": verdicts.eps[broken.level],
        **own.arrays,
        **{f"counterexample_{kind}": strength for kind, strength in strengths.items()},
    }
    sections: list[Section] = []
    if len(sweep) > 1:
        columns |= {
            f"verdict_at_{eps!r}": words[:, i] for i, eps in enumerate(verdicts.eps.tolist())
        }
        table = Table("Each eps", list(last), [list(row.values()) for row in sweep])
        counts = {name: state.sum(0) for name, state in states.items()}
        sections += [sweep_plot(verdicts.eps, **counts, total=total, has_labels=is_label), table]
    sections += own.sections
    if np.isfinite(margin).any():
        note = _LABEL_MARGIN if is_label else _TOLERANCE_MARGIN
        sections.append(_margin_plot(margin, states, note))

    found = _Found(verdicts, data, goal, strengths, region.uses_eps)
    if strengths or data.x.ndim != 4:
        done = [found.done(row) for row in range(len(broken.index))]
        columns["change"] = by_input(total, broken.index, done)
        columns |= {kind: by_input(total, broken.index, each) for kind, each in strengths.items()}
    sections += found.galleries() if data.x.ndim == 4 else found.tables()
    summary = {"total": total, "correct": correct, **last, **own.summary, "sweep": sweep}
    return Outcome(headline, summary, columns, arrays, sections)


def _labels(goal: Label, verdicts: Verdicts, data: Dataset) -> Outcome:
    """The part that is particular to a classifier. Its headline ends the sentence."""
    return Outcome(
        f"; the model misclassifies {np.sum(~goal.correct):,}.",
        {},
        {"label": goal.targets, "predicted": goal.predicted},
        {
            "counterexample_label": verdicts.broken.answers,
            "counterexample_original": data.x[verdicts.broken.index],
            "counterexample_true_label": goal.targets[verdicts.broken.index],
        },
    )


def _margin_plot(margin: np.ndarray, states: dict[str, np.ndarray], note: str) -> Histogram:
    finite = np.isfinite(margin)
    # Loose bounds have a long tail, which would squeeze all the others into one bar.
    below = margin[finite & (margin < 0)]
    spread = max(float(margin[finite].max()), -float(np.median(below)) if below.size else 0, 1e-6)
    shown = np.maximum(margin, -3 * spread)
    width = (max(shown[finite].max(), 0) - min(shown[finite].min(), 0)) / 30 or 1
    ends = np.floor(shown[finite].min() / width), np.floor(shown[finite].max() / width) + 2
    edges = np.arange(*ends) * width
    counts = {
        name: np.histogram(shown[state[:, -1] & finite].clip(edges[0], edges[-1]), edges)[
            0
        ].tolist()
        for name, state in states.items()
    }
    if (shown > margin)[finite].any():
        note += " The first bar also holds those further left."
    return Histogram("Margins", edges.tolist(), counts, COLOURS, "proved margin", "inputs", note)


@dataclasses.dataclass(frozen=True)
class _Found:
    """The counterexamples, for people."""

    verdicts: Verdicts
    data: Dataset
    goal: Goal
    strengths: dict[str, np.ndarray]
    uses_eps: bool

    def done(self, row: int, most: int | None = None) -> str:
        """What was done to the input of a counterexample."""
        if self.data.x.ndim == 4:
            told = [f"{kind} {100 * each[row]:+.3g}%" for kind, each in self.strengths.items()]
            return ", ".join(told).replace(" -", " −")
        broken = self.verdicts.broken
        old = self.data.x[broken.index[row]]
        return changed_features(feature_names(self.data), old, broken.inputs[row], most)

    def galleries(self) -> list[Section]:
        data, broken, names = self.data, self.verdicts.broken, self.data.input_names
        tiles = []
        for row, index in enumerate(broken.index[:_SHOWN]):
            at = f" at eps {self._eps(row):.4g}" * self.uses_eps
            caption = f"{names[index]}: {self._effect(row)}{at}; {self.done(row)}".removesuffix(
                "; "
            )
            tiles.append(Tile((data.x[index], broken.inputs[row]), caption))
        margin = self.verdicts.margin[:, -1]
        proved = []
        for i in np.argsort(margin)[np.sort(margin) > 0][:_SHOWN]:
            label = f"{self._class(self.goal.targets[i])}, " if isinstance(self.goal, Label) else ""
            proved.append(Tile((data.x[i],), f"{names[i]}: {label}margin {margin[i]:.3g}"))
        galleries = [
            Gallery(
                "Counterexamples", tiles, "An input, and the one in its region that was found."
            ),
            Gallery("Verified", proved, "The inputs with the smallest proved margins."),
        ]
        return [gallery for gallery in galleries if gallery.tiles]

    def tables(self) -> list[Section]:
        names, is_sweep = self.data.input_names, len(self.verdicts.eps) > 1
        rows = [
            [names[index], *[self._eps(row)] * is_sweep, self._effect(row), self.done(row, LISTED)]
            for row, index in enumerate(self.verdicts.broken.index[:_SHOWN])
        ]
        what = "label" if isinstance(self.goal, Label) else "output"
        header = ["input", *["eps"] * is_sweep, what, "features that changed"]
        note = "results.csv has every counterexample, with all of its changes."
        return [Table("Counterexamples", header, rows, note)] * bool(rows)

    def _eps(self, row: int) -> float:
        return self.verdicts.eps[self.verdicts.broken.level[row]]

    def _effect(self, row: int) -> str:
        broken = self.verdicts.broken
        before, after = self.goal.targets[broken.index[row]], broken.answers[row]
        if isinstance(self.goal, Label):
            return f"{self._class(before)} → {self._class(after)}"
        i = np.nanargmax(np.abs(after - before) / self.goal.tolerance)
        return f"output {i}: " * (len(before) > 1) + f"{before[i]:.6g} → {after[i]:.6g}"

    def _class(self, label: int) -> str:
        return str(label) if self.data.classes is None else self.data.classes[label]
