"""The confirmed results of a fuzzing run, as a headline, a summary, rows and arrays."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from jax import Array

import spec_jax
from hdc_jax import Fuzzer, FuzzResult, TextFuzzer

from ..._formats.data.for_model import column_arrays, first_columns
from ..._models.levels import Subject
from ..saved_properties import property_arrays
from . import features, natural
from .confirming import has_witness, statuses
from .nearest import Flips

_VULNERABLE = 12
_LIMITS = {
    "l0": "at most {limit:g} {entries}",
    "l1": "normalised L1 < {limit:g}",
    "l2": "normalised L2 < {limit:g}",
    "linf": "±{limit:g} levels",
}
#: The headline's sentence for each status that is neither a finding nor a pass.
_OTHERS = {
    "corrected": "For {:,} of those a change gave the right answer, which is no finding.",
    "undefined": "Near {:,} more the model gives NaN.",
    "tied": "Near {:,} more it fails by less than rounding could undo.",
    "untested": "{:,} could not be tested within the limit.",
    "invalid": "For {:,} the model's answers are NaN or unreliable.",
}


def mean(values: np.ndarray | Array) -> float:
    """The mean, or NaN of nothing."""
    return float(np.mean(values, dtype=np.float64)) if len(values) else math.nan


def median(values: np.ndarray | Array) -> float:
    """The median, or NaN of nothing."""
    return float(np.median(values)) if len(values) else math.nan


@dataclasses.dataclass(frozen=True, eq=False)
class Findings:
    """`result` has a row for each input of the subject."""

    subject: Subject
    fuzzer: Fuzzer | TextFuzzer
    result: FuzzResult
    #: For a table with `--shrink`.
    flips: Flips | None = None

    @functools.cached_property
    def statuses(self) -> np.ndarray:
        return statuses(self.result)

    @functools.cached_property
    def is_right(self) -> np.ndarray:
        """Where the model has the input itself right, as far as the data shows."""
        return self.subject.is_right(np.asarray(self.result.label_before))

    @functools.cached_property
    def outputs_after(self) -> np.ndarray:
        """For a property, the model's outputs at each finding, or else at the input."""
        outputs, index = self.subject.outputs.copy(), np.flatnonzero(has_witness(self.result))
        outputs[index] = self.subject.model.outputs_of(self.result.adversarial[index])
        return outputs

    @functools.cached_property
    def most_vulnerable(self) -> list[int]:
        """By the size of the change, with those that the model had right first."""
        size = self.result.l0 if self.subject.has_strings else self.result.l2
        sizes = [size] if self.flips is None else [self.flips.size, self.result.l0]
        order = np.lexsort((*sizes, ~self.is_right))
        return order[self.result.found[order]][:_VULNERABLE].tolist()

    @property
    def is_nearest(self) -> np.ndarray:
        """The findings for which it is proved that nothing nearer flips."""
        return np.asarray(self.result.found) & (self.flips is not None and self.flips.is_proved)

    def headline(self) -> str:
        subject, result = self.subject, self.result
        what = "natural change" if natural.is_natural(result) else "mutation"
        counted = f"{result.found.sum():,} of {len(result.found):,} inputs"
        sentences = [f"Found a {what} that {self._goal()} for {counted}{self._limits()}."]
        if proved := self.is_nearest.sum():
            sentences.append(f"For {proved:,} it is proved that nothing nearer flips.")
        if subject.truth is not None and (wrong := np.sum(~self.is_right)):
            sentences.append(f"The model gets {wrong:,} of the inputs wrong to begin with.")
        counts = {word: np.sum(self.statuses == word) for word in _OTHERS}
        sentences += [_OTHERS[word].format(count) for word, count in counts.items() if count]
        if "cropped" in subject.rules.get("shape", ""):
            sentences.append("The photos were cropped to the model's size.")
        return " ".join(sentences)

    def summary(self, seconds: float) -> dict[str, Any]:
        """The figures of the paper's Table II, over all inputs and in each class."""
        subject, result, found = self.subject, self.result, int(self.result.found.sum())
        summary = self._figures(np.ones_like(result.found))
        summary |= {word: int(np.sum(self.statuses == word)) for word in _OTHERS}
        if subject.truth is not None:
            summary["correct"] = int(self.is_right.sum())
        if self.flips is not None:
            summary["nearest_proved"] = int(self.is_nearest.sum())
        if natural.is_natural(result):
            summary["per_change"] = natural.figures(result, self.is_right)
        if subject.asked is None:
            summary["per_class"] = {
                subject.data.class_name(label): self._figures(result.label_before == label)
                for label in np.unique(result.label_before)
            }
        return summary | {
            "queries": int(result.queries.sum(dtype=np.int64)),
            "median_queries": median(result.queries[result.found]),
            "median_l0": median(result.l0[result.found]),
            "seconds_per_1000_findings": 1000 * seconds / found if found else math.nan,
            "most_vulnerable": self.most_vulnerable,
        }

    def columns(self) -> dict[str, Any]:
        """A row for each input."""
        subject, result = self.subject, self.result
        table = first_columns(subject.data)
        if subject.asked is None and subject.truth is not None:
            table["true_label"] = subject.truth
        table |= {"status": self.statuses.tolist(), "found": result.found}
        if subject.asked is None:
            table |= {"label_before": result.label_before, "label_after": result.label_after}
        else:
            place, before, after = self.furthest_output()
            table |= {"output": place, "output_before": before, "output_after": after}
        if self.fuzzer.against is not None:
            table["other_label"] = result.other_label
        names = ["iterations", "queries", "l0"]
        names += [] if subject.has_strings else ["l1", "l2", "linf"]
        table |= {name: getattr(result, name) for name in names}
        if natural.is_natural(result):
            table |= natural.columns(result)
        elif not subject.is_image:
            rows = enumerate(np.asarray(result.adversarial))
            table["change"] = [str(features.changes(subject, i, x, None)) for i, x in rows]
        if subject.is_text:
            pairs = zip(result.adversarial, has_witness(result), strict=True)
            table["adversarial_text"] = [subject.text_of(x) if has else "" for x, has in pairs]
        if self.flips is not None:
            table |= {"move": self.flips.size * result.found, "nearest_proved": self.is_nearest}
        return table

    def arrays(self) -> dict[str, np.ndarray]:
        """A row for each finding, and for each input at which the model gives NaN."""
        subject, result, asked = self.subject, self.result, self.subject.asked
        index = np.flatnonzero(has_witness(result))
        arrays: dict[str, Any] = {"index": index, "original": subject.inputs[index]}
        for name in ("adversarial", "label_before", "label_after"):
            arrays[name] = getattr(result, name)[index]
        if asked is not None:
            arrays["output_before"] = subject.outputs[index]
            arrays["output_after"] = self.outputs_after[index]
            arrays |= property_arrays(asked, subject.wanted[index], arrays["output_after"])
        elif subject.truth is not None:
            arrays["true_label"] = subject.truth[index]
        if self.fuzzer.target is not None:
            arrays["target"] = np.full(len(index), self.fuzzer.target, np.int32)
        if self.fuzzer.against is not None:
            arrays["other_label"] = result.other_label[index]
        if natural.is_natural(result):
            arrays["change"] = np.array([natural.describe(result, int(i)) for i in index], str)
        for name in ("original", "adversarial"):
            inputs = arrays[name]
            if subject.is_text:
                arrays[f"{name}_text"] = np.array([subject.text_of(x) for x in inputs], str)
            elif not subject.is_image:
                arrays[f"{name}_features"] = inputs.astype(np.float32)
            if subject.features is not None:
                arrays[name] = subject.quantised(inputs)
        return arrays | column_arrays(subject.data)

    def furthest_output(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each input, the output that tells most of its finding, and that output's values."""
        before, after, asked = self.subject.outputs, self.outputs_after, self.subject.asked
        with np.errstate(all="ignore"):
            moved = np.abs(after - before) / np.asarray(getattr(asked, "tolerance", 1))
        if isinstance(asked, spec_jax.SameTags):
            moved = (before > 0) != (after > 0)
        place, rows = moved.argmax(1), np.arange(len(before))
        return place, before[rows, place], after[rows, place]

    def _goal(self) -> str:
        asked, target = self.subject.asked, self.fuzzer.target
        if isinstance(asked, spec_jax.Within):
            return "moves an output beyond the tolerance"
        if isinstance(asked, spec_jax.SameTags):
            return "changes a tag"
        if asked is not None:
            return "breaks the property"
        if target is not None:
            return f"changes the label to {self.subject.data.class_name(int(np.asarray(target)))}"
        if self.fuzzer.against is not None:
            return "makes the two models disagree"
        return "changes the label"

    def _limits(self) -> str:
        subject, fuzzer = self.subject, self.fuzzer
        entries = "changed pixels" if subject.is_image else "changed features"
        if subject.has_symbols:
            entries = "typos" if subject.is_text else "changed tokens"
        if isinstance(fuzzer, TextFuzzer) and fuzzer.kinds != ("typos",):
            entries = "changes"
        limits = ["the moves of --features"] if subject.has_region else []
        if fuzzer.max_distance != math.inf:
            norm = fuzzer.norm if isinstance(fuzzer, Fuzzer) else "l0"
            limits.append(_LIMITS[norm].format(limit=fuzzer.max_distance, entries=entries))
        if fuzzer.max_queries is not None:
            limits.append(f"{fuzzer.max_queries} queries")
        return f", within {' and '.join(limits)}" if limits else ""

    def _figures(self, among: np.ndarray) -> dict[str, Any]:
        found, names = among & self.result.found, ("iterations", "l1", "l2")
        means = {f"mean_{name}": mean(getattr(self.result, name)[found]) for name in names}
        return {"total": int(among.sum()), "found": int(found.sum()), **means}
