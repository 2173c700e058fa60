"""What the evidence says of each input, once each model has been run on all that was found."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from spec_jax.comparing._evidence import Evidence, Points, joined
from spec_jax.comparing._regression import Measure

AGREEMENTS = ("differs", "differs nearby", "proved", "unknown")


@dataclasses.dataclass(frozen=True)
class Comparison:
    """A pair, or a first axis of two, is the old model's and then the new one's.

    Attributes:
        inputs: In the form of the points.
        truth: The data's labels, or without any the old model's.
        predicted: The models' labels.
        is_stable: Where a model's own label is proved to stay. None if no proof was tried.
        is_tested: Where a search for its faults was made, and can be trusted.
        is_defined: Where it gave NaN at no point that was tried.
        findings: For each model, a point that it gets wrong near an input that it gets right.
        finding_labels: Its labels for those.
        splits: Inputs on which the two disagree, or else a point near one.
        split_labels: Their labels for those.
    """

    inputs: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    is_stable: np.ndarray | None
    is_tested: np.ndarray
    is_defined: np.ndarray
    findings: list[Points]
    finding_labels: list[np.ndarray]
    splits: Points
    split_labels: np.ndarray

    @property
    def correct(self) -> np.ndarray:
        """Where each model has the right label."""
        return (self.predicted == self.truth) & (self.predicted >= 0)

    @property
    def verified(self) -> np.ndarray:
        """Where that is proved to stay."""
        return self.correct & (False if self.is_stable is None else self.is_stable)

    @property
    def falsified(self) -> np.ndarray:
        """Where it has a finding."""
        return np.stack([self._has(points) for points in self.findings])

    @property
    def unbroken(self) -> np.ndarray:
        """Where it is right, was tested, and has no finding."""
        return self.correct & self.is_tested & ~self.falsified

    @property
    def mended(self) -> np.ndarray:
        """Where the old model has a finding, and the new one is unbroken."""
        return self.falsified[0] & self.unbroken[1]

    @property
    def new_findings(self) -> np.ndarray:
        """Where the new model has a finding, and the old one is unbroken."""
        return self.falsified[1] & self.unbroken[0]

    @property
    def agreement(self) -> np.ndarray:
        """One of `AGREEMENTS` for each input."""
        is_same, has_split = self.predicted[0] == self.predicted[1], self._has(self.splits)
        proved = is_same & (False if self.is_stable is None else self.is_stable.all(0))
        if (proved & has_split).any() or (self.verified & self.falsified).any():
            raise AssertionError("an input is both verified and falsified")
        return np.select([~is_same, has_split, proved], AGREEMENTS[:3], AGREEMENTS[3])

    def measures(self, has_labels: bool, has_region: bool) -> dict[str, Measure]:
        """Those by which the new model is held to the old."""
        measures = {"correct" if has_labels else "labelled as by OLD": Measure(self.correct)}
        if self.is_stable is not None:
            measures["verified"] = Measure(self.verified)
        if has_region:
            measures["unbroken"] = Measure(self.unbroken, is_lucky=~self.verified[0])
        if not self.is_defined.all():
            measures["free of NaN"] = Measure(self.is_defined)
        return measures

    def _has(self, points: Points) -> np.ndarray:
        return np.isin(np.arange(len(self.truth)), points.index)


def weigh(
    evidence: Evidence, labels: np.ndarray | None, firm_labels: Callable[[Any, np.ndarray], Any]
) -> Comparison:
    """A point counts against each model that gets it wrong, whichever search found it.

    `firm_labels(model, inputs)` gives its labels, and which are beyond the reach of rounding.
    """
    predicted, searches = evidence.predicted, [*evidence.own, *evidence.others]
    truth = predicted[0] if labels is None else labels
    pool = joined(searches)
    finder = np.repeat(np.arange(len(searches)), [len(points.index) for points in searches])
    answers = [firm_labels(model, pool.inputs) for model in evidence.models]
    answered, is_firm = map(np.stack, zip(*answers, strict=True))

    findings, finding_labels, is_defined = [], [], predicted >= 0
    for side, own in enumerate(predicted[:, pool.index]):
        is_wrong = (own == truth[pool.index]) & (own >= 0) & (answered[side] != own)
        rows = _one_each(pool, is_wrong & (is_firm[side] | (finder == side)))
        is_defined[side, pool.index[answered[side] < 0]] = False
        findings.append(pool.take(rows))
        finding_labels.append(answered[side, rows])

    differs = predicted[0] != predicted[1]
    rows = _one_each(pool, (answered[0] != answered[1]) & is_firm.all(0) & ~differs[pool.index])
    splits = joined([Points(np.flatnonzero(differs), evidence.inputs[differs]), pool.take(rows)])
    split_labels = np.concatenate([predicted[:, differs], answered[:, rows]], 1)
    is_tested = np.broadcast_to(evidence.is_tested, predicted.shape)
    return Comparison(
        evidence.inputs,
        truth,
        predicted,
        evidence.is_stable,
        is_tested,
        is_defined,
        findings,
        finding_labels,
        splits,
        split_labels,
    )


def _one_each(points: Points, wanted: np.ndarray) -> np.ndarray:
    """The first wanted row of each input."""
    rows = np.flatnonzero(wanted)
    return rows[np.unique(points.index[rows], return_index=True)[1]]
