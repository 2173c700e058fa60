"""What `brink certify` found, as a summary, rows and report sections."""

import dataclasses
from typing import Any

import numpy as np

import spec_jax
from spec_jax import Verdicts
from zono_jax._questions import Tolerance

from ..._formats.data.feature_file import feature_names
from ..._formats.data.for_model import column_arrays, first_columns
from ..._models.outputs import largest
from ..._results import Chart, Gallery, Outcome, Section, Table, Tile, histogram, sweep_plot
from ..._results.changes import LISTED, answer, by_class, by_input, changed_features
from ..saved_properties import property_arrays
from . import masks, ranges
from .groups import by_group
from .likely import Likely
from .question import Question

#: Where each verdict holds, `[inputs, eps]`, with the best first.
States = dict[str, np.ndarray]

_SHOWN = 24
_MARGINS = {
    spec_jax.SameLabel: "A lower bound on how far the label's logit leads, across the region.",
    spec_jax.SameTags: "A lower bound on how far each tag's score stays from its threshold.",
    spec_jax.SameMask: "A lower bound on how far the weakest pixel's label leads.",
    spec_jax.Within: "The tolerance, less a bound on how far an output moves in the region.",
}
_OWN_MARGIN = "A lower bound on the least of the property's margins, anywhere in the region."


def describe(verdicts: Verdicts, question: Question, likely: Likely | None = None) -> Outcome:
    """The figures at the top are for the largest eps, and a sweep has them for each."""
    data, region, goal = question.data, question.region, question.goal
    verified, falsified, broken = verdicts.verified, verdicts.falsified, verdicts.broken
    states = {"verified": verified, "falsified": falsified, "unknown": verdicts.unknown}
    if likely is not None:
        falsified = falsified & ~likely.where
        states = {"likely": likely.where, "falsified": falsified}
        states["unknown"] = verdicts.unknown & ~likely.where
    sweep = [
        {"eps": float(eps)} | {name: int(state[:, level].sum()) for name, state in states.items()}
        for level, eps in enumerate(verdicts.eps)
    ]
    last, total, correct = sweep[-1], len(data), int(verdicts.correct.sum())
    is_label, margin = goal.property.is_about_labels, verdicts.margin[:, -1]
    words = np.select(
        list(states.values()), list(states), "misclassified" if is_label else "undefined"
    )
    if isinstance(goal, Tolerance):
        own = ranges.describe(goal, verdicts, data.input_names, words[:, -1])
    else:
        own = _PARTS.get(type(goal.property), _own_property)(verdicts, question, states)
    title, best = region.title(last["eps"]), next(iter(states))
    if question.named is not None:
        title = f"Asked whether {question.named.claim}"
        own = own if likely else by_group(own, question, states)
    if likely is not None:
        title, own = (
            title if question.named else likely.title,
            own.joined(likely.part, f"{own.headline}\n{likely.part.headline}"),
        )
    headline = (
        f"{title}, {last[best]:,} of {total:,} inputs are {best}, "
        f"{last['falsified']:,} falsified and {last['unknown']:,} unknown{own.headline}"
    )
    columns = {**first_columns(data), **own.columns, "verdict": words[:, -1], "margin": margin}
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
        "counterexample_original": data.x[broken.index],
        **own.arrays,
        **_broken_property(verdicts, question),
        **column_arrays(data),
        **{f"counterexample_{kind}": strength for kind, strength in strengths.items()},
    }
    if likely is not None:
        arrays |= {"likely": likely.where[:, -1], "sweep_likely": likely.where}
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
        note = _MARGINS.get(type(goal.property), _OWN_MARGIN)
        sections.append(_margin_plot(margin, states, f"An input right of 0 is proved. {note}"))

    found = _Found(verdicts, question)
    done = [found.done(row) for row in range(len(broken.index))]
    if strengths or any(done) or not data.is_image:
        columns["change"] = by_input(total, broken.index, done)
        columns |= {kind: by_input(total, broken.index, each) for kind, each in strengths.items()}
    sections += found.galleries() if data.is_image else found.tables()
    summary = {
        "total": total,
        "correct": correct,
        "verified": 0,
        **last,
        **own.summary,
        "sweep": sweep,
    }
    return Outcome(headline, summary, columns, arrays, sections)


def _broken_property(verdicts: Verdicts, question: Question) -> dict[str, np.ndarray]:
    """What `brink replay` needs to ask the same of another model, unless that is a label."""
    asked, broken = question.goal.property, verdicts.broken
    if type(asked) is spec_jax.SameLabel:
        return {}
    arrays = property_arrays(asked, question.goal.references[broken.index], broken.outputs)
    arrays["output"] = broken.outputs
    return {f"counterexample_{name}": array for name, array in arrays.items()}


def _labels(verdicts: Verdicts, question: Question, states: States) -> Outcome:
    """The part that is particular to a classifier. Its headline ends the sentence."""
    goal, broken = question.goal, verdicts.broken
    best = next(iter(states))
    counted = {"inputs": np.ones_like(goal.correct), best: states[best][:, -1]}
    counted |= {"falsified": states["falsified"][:, -1], "misclassified": ~goal.correct}
    table = by_class(goal.references, question.data.class_name, counted)
    rows = sorted(table.rows, key=lambda row: row[2] / row[1])[:_SHOWN]
    note = f"Those with the smallest share {best} come first."
    return Outcome(
        f"; the model misclassifies {np.sum(~goal.correct):,}.",
        {},
        {"label": goal.references, "predicted": largest(goal.outputs)},
        {
            "counterexample_label": largest(broken.outputs),
            "counterexample_true_label": goal.references[broken.index],
        },
        [Table("Each class", table.header, rows, note)] if len(rows) > 1 else [],
    )


def _tags(verdicts: Verdicts, question: Question, states: States) -> Outcome:
    """Likewise for a model of tags. A column lists those that are on."""
    goal, broken = question.goal, verdicts.broken

    def listed(rows: np.ndarray) -> list[str]:
        return [" ".join(question.data.class_name(i) for i in np.flatnonzero(row)) for row in rows]

    wrong = np.sum(~goal.correct)
    return Outcome(
        f", for all of their {goal.references.shape[1]} tags; the model misclassifies {wrong:,}.",
        {},
        {"tags": listed(goal.references), "predicted": listed(goal.outputs > 0)},
        {"tags": goal.references, "counterexample_tags": broken.outputs > 0},
    )


def _pixels(verdicts: Verdicts, question: Question, states: States) -> Outcome:
    """Likewise for a segmentation."""
    assert isinstance(question.goal, masks.Mask)
    return masks.describe(question.goal, verdicts, question.data, proves="verified" in states)


def _own_property(verdicts: Verdicts, question: Question, states: States) -> Outcome:
    """Likewise for a property of the user's."""
    goal = question.goal
    headline = f", for {type(goal.property).__name__}."
    if left := np.sum(~goal.correct):
        headline += f" At {left:,} there is nothing to prove."
    return Outcome(headline, {}, {}, {"output": goal.outputs})


def _scores(verdicts: Verdicts, question: Question, states: States) -> Outcome:
    """Likewise for a monotone score."""
    return dataclasses.replace(_own_property(verdicts, question, states), headline=".")


_PARTS = {
    spec_jax.Monotone: _scores,
    spec_jax.SameLabel: _labels,
    spec_jax.SameTags: _tags,
    spec_jax.SameMask: _pixels,
}


def effect_of(question: Question, *outputs: np.ndarray) -> str:
    """Each one's label, or its monotone score."""
    if isinstance(question.goal.property, spec_jax.Monotone):
        return " → ".join(f"{spec_jax.Monotone().score(y):.7g}" for y in outputs)
    return " → ".join(answer(logits, question.data.class_name) for logits in outputs)


def _margin_plot(margin: np.ndarray, states: States, note: str) -> Chart:
    finite = np.isfinite(margin)
    # Loose bounds have a long tail, which would squeeze all the others into one bar.
    below = margin[finite & (margin < 0)]
    spread = max(float(margin[finite].max()), -float(np.median(below)) if below.size else 0, 1e-6)
    shown = np.maximum(margin, -3 * spread)
    width = (max(shown[finite].max(), 0) - min(shown[finite].min(), 0)) / 30 or 1
    ends = np.floor(shown[finite].min() / width), np.floor(shown[finite].max() / width) + 2
    edges = np.arange(*ends, dtype=float) * width
    inside = shown.clip(edges[0], edges[-1])
    counts = {name: np.histogram(inside[x[:, -1] & finite], edges)[0] for name, x in states.items()}
    if (shown > margin)[finite].any():
        note += " The first bar also holds those further left."
    return histogram("Margins", "proved margin", edges, counts, note)


@dataclasses.dataclass(frozen=True)
class _Found:
    """The counterexamples, for people."""

    verdicts: Verdicts
    question: Question

    def done(self, row: int, most: int | None = None) -> str:
        """What was done to the input of a counterexample."""
        data, broken = self.question.data, self.verdicts.broken
        if data.is_image:
            return self.question.region.describe(broken.points[row])
        old = data.x[broken.index[row]]
        return changed_features(feature_names(data), old, broken.inputs[row], most, data.texts)

    def galleries(self) -> list[Section]:
        question, broken = self.question, self.verdicts.broken
        data, goal, names = question.data, question.goal, question.data.input_names
        tiles = []
        for row, index in enumerate(broken.index[:_SHOWN]):
            at = f" at eps {self._eps(row):.4g}" if question.region.uses_eps else ""
            caption = f"{names[index]}: {self._effect(row)}{at}; {self.done(row)}"
            tiles.append(Tile((data.x[index], broken.inputs[row]), caption.removesuffix("; ")))
        margin, has_label = self.verdicts.margin[:, -1], type(goal.property) is spec_jax.SameLabel
        proved = []
        for i in np.argsort(margin)[np.sort(margin) > 0][:_SHOWN]:
            label = f"{question.data.class_name(goal.references[i])}, " if has_label else ""
            proved.append(Tile((data.x[i],), f"{names[i]}: {label}margin {margin[i]:.3g}"))
        galleries = [
            Gallery(
                "Counterexamples", tiles, "An input, and the one in its region that was found."
            ),
            Gallery("Verified", proved, "The inputs with the smallest proved margins."),
        ]
        return [gallery for gallery in galleries if gallery.tiles]

    def tables(self) -> list[Section]:
        names, index = self.question.data.input_names, self.verdicts.broken.index[:_SHOWN]
        if not index.size:
            return []
        rows = range(len(index))
        what = "label" if self.question.goal.property.is_about_labels else "output"
        columns: dict[str, list[Any]] = {"input": [names[i] for i in index]}
        if len(self.verdicts.eps) > 1:
            columns["eps"] = [self._eps(row) for row in rows]
        columns[what] = [self._effect(row) for row in rows]
        columns["features that changed"] = [self.done(row, LISTED) for row in rows]
        note = "results.csv has every counterexample, with all of its changes."
        cells = list(zip(*columns.values(), strict=True))
        return [Table("Counterexamples", list(columns), cells, note)]

    def _eps(self, row: int) -> float:
        return self.verdicts.eps[self.verdicts.broken.level[row]]

    def _effect(self, row: int) -> str:
        question, broken = self.question, self.verdicts.broken
        goal, index, after = question.goal, broken.index[row], broken.outputs[row]
        reference, before = goal.references[index], goal.outputs[index]
        if isinstance(goal.property, spec_jax.SameLabel | spec_jax.Monotone):
            return effect_of(question, before, after)
        if np.isnan(after).any():
            return "NaN"
        if isinstance(goal.property, spec_jax.SameMask):
            changed = np.sum(goal.property.reference(after) != reference)
            return f"{changed:,} of {reference.size:,} pixels change"
        if isinstance(goal.property, spec_jax.SameTags):
            turned = np.flatnonzero((after > 0) != reference)
            return ", ".join(
                f"{question.data.class_name(i)} {'off' if reference[i] else 'on'}" for i in turned
            )
        unit = goal.ranges.tolerance if isinstance(goal, Tolerance) else 1
        i = np.argmax(np.abs(after - before) / unit)
        which = f"output {i}: " if len(before) > 1 else ""
        return f"{which}{before[i]:.6g} → {after[i]:.6g}"
