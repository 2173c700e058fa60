"""What a search reported, once the model's own runtime and the true labels have had their say."""

from typing import Any

import jax
import numpy as np

import hdc_jax
from hdc_jax import FuzzResult, Status

from ..._models.answers import check_repeatable, labels_of, violations
from ..._models.levels import Subject
from ..._runner import Runner
from . import natural


def confirm(
    runner: Runner, subject: Subject, result: FuzzResult, against: Any = None
) -> tuple[FuzzResult, list[str]]:
    """The result with only the findings that replay and are no correction, and warnings.

    Raises:
        RandomModel: A model answers the same input in different ways.
    """
    model, index = subject.model, np.flatnonzero(has_witness(result))
    witnesses = np.asarray(result.adversarial)[index]
    for each in (model, against):
        check_repeatable(each, witnesses if index.size else subject.inputs)
    before, after, is_right_after = _labels(runner, subject, index, witnesses)
    saved = np.asarray(result.label_after)[index]
    is_lost = (before != result.label_before) & (result.status != Status.INVALID)
    if against is None:
        is_lost[index] |= after != saved
    else:
        other = labels_of(runner, against, witnesses)
        is_same = (after == saved) & (other == result.other_label[index])
        is_lost[index] |= ~np.where(saved < 0, np.minimum(after, other) < 0, is_same)
    if is_lost.any() and isinstance(model, hdc_jax.Model) and against is None:
        raise RuntimeError(f"the result for input {is_lost.argmax()} does not replay")

    warnings = []
    if is_lost.any():
        warnings.append(
            f"the results for {is_lost.sum():,} inputs were withdrawn: the model's own runtime "
            "gave other labels, as it may where two scores all but tie"
        )
    result = withdrawn(subject, result, is_lost)
    result.label_before[is_lost] = result.label_after[is_lost] = before[is_lost]
    if against is None:
        result.found[index[is_right_after]] = False
    return result, warnings


def _labels(
    runner: Runner, subject: Subject, index: np.ndarray, witnesses: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labels of all inputs, those of the witnesses for `index`, and which of these are true."""
    asked, truth = subject.asked, subject.truth
    if asked is None:
        labels = labels_of(runner, subject.model, np.concatenate([subject.inputs, witnesses]))
        before, after = np.split(labels, [len(subject.inputs)])
        return before, after, np.zeros(len(index), bool) if truth is None else after == truth[index]
    own = np.stack([asked.reference(row) for row in subject.outputs])
    outputs = subject.model.outputs_of(witnesses)
    before, after = violations(asked, subject.outputs, own), violations(asked, outputs, own[index])
    return before, after, violations(asked, outputs, subject.wanted[index]) == 0


def withdrawn(subject: Subject, result: FuzzResult, which: np.ndarray) -> FuzzResult:
    """The result, with nothing claimed of these inputs."""
    result = jax.tree.map(np.copy, result)
    for field in (result.found, result.l0, result.l1, result.l2, result.linf):
        field[which] = 0
    result.status[which] = Status.INVALID
    if natural.is_natural(result):
        natural.withdraw(result, which)
    result.adversarial[which] = subject.inputs[which]
    result.label_after[which] = result.label_before[which]
    return result


def has_witness(result: FuzzResult) -> np.ndarray:
    """Where `adversarial` shows a fault: a finding, or an input at which the model gives NaN."""
    return np.asarray(result.found | (result.status == Status.UNDEFINED))


def statuses(result: FuzzResult) -> np.ndarray:
    """Each confirmed status as a word. A finding that has the true label is "corrected"."""
    words = np.array([Status(code).name.lower() for code in result.status], object)
    return np.where((result.status == Status.FOUND) & ~result.found, "corrected", words)
