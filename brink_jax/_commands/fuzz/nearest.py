"""`--shrink` for a table: each row's nearest flip, and a proof that none is nearer."""

import contextlib
import functools
from typing import NamedTuple

import jax
import numpy as np

from hdc_jax import Fuzzer, FuzzResult, Nearest, Status

from ..._models.answers import as_it_runs, firm_labels, violations
from ..._models.classifier import Classifier
from ..._models.levels import Subject
from ..._runner import Runner

_SEARCHED = (Status.FOUND, Status.NOT_FOUND, Status.TIED, Status.UNTESTED)
#: A sweep tries every column of every row, so the rows of one have so many cells at most.
_CELLS = 2**24
_CHECKED = 16


class Flips(NamedTuple):
    """For each row: its finding's largest move, and whether nothing nearer flips, by a proof."""

    size: np.ndarray
    is_proved: np.ndarray


def applies(subject: Subject, fuzzer: Fuzzer) -> bool:
    """Whether the inputs are a table's rows. An HDC model has nothing finer than its levels."""
    is_table = subject.features is not None and subject.inputs.ndim == 2 and not subject.has_symbols
    return is_table and all(
        isinstance(m, Classifier | None) for m in (subject.model, fuzzer.against)
    )


def nearest(
    runner: Runner, subject: Subject, fuzzer: Fuzzer, result: FuzzResult, spent: np.ndarray
) -> tuple[FuzzResult, Flips]:
    """The result with its findings reduced. `spent` has each row's queries, and is added to."""
    assert subject.features is not None
    xs, before = subject.inputs, np.asarray(result.label_before)
    search, limit = Nearest(subject.features, xs), fuzzer.max_queries or np.inf

    def flips(index: np.ndarray, rows: np.ndarray) -> np.ndarray:
        asked = np.bincount(index, minlength=len(xs))
        is_hit = (spent + asked <= limit)[index]
        np.add.at(spent, index[is_hit], 1)
        is_hit[is_hit] = _answers(runner, subject, fuzzer, before, index[is_hit], rows[is_hit])[0]
        return is_hit

    index, rows = np.flatnonzero(result.found), np.array(result.adversarial)
    rows[index] = search.reduced(flips, index, rows[index])
    index, alone = np.flatnonzero(np.isin(result.status, _SEARCHED)), xs.copy()
    for some in np.array_split(index, len(index) * xs.shape[1] ** 2 // _CELLS + 1):
        alone[some] = search.alone(flips, some)[some]
    sizes = runner.map(
        Nearest.measured, fuzzer, (np.tile(xs, (2, 1)), np.vstack([rows, alone])), label="measuring"
    )
    own, new = (jax.tree.map(lambda a, i=i: np.split(a, 2)[i], sizes) for i in range(2))
    is_nearer = ~result.found | (own["l0"] > 1) | (search.sizes(alone) <= search.sizes(rows))
    is_nearer &= new["is_inside"] & (new["l0"] > 0)

    found, result = result.found | is_nearer, jax.tree.map(np.copy, result)
    index, rows = np.flatnonzero(found), np.where(is_nearer[:, None], alone, rows)
    _, after, other = _answers(runner, subject, fuzzer, before, index, rows[index])
    fields = {name: np.where(is_nearer, new[name], own[name])[index] for name in own}
    fields |= {"adversarial": rows[index], "label_after": after, "other_label": other}
    for name, values in (fields | {"found": True, "status": Status.FOUND}).items():
        if name != "is_inside":
            getattr(result, name)[index] = values
    index = index[result.l0[index] == 1]
    is_proved = np.zeros(len(xs), bool)
    if index.size and _can_be_proved(subject, fuzzer, np.vstack([xs[index], rows[index]])):
        is_proved = _proved(subject.model, search, before, index, rows[index])
    return result, Flips(search.sizes(rows), is_proved)


def _answers(
    runner: Runner,
    subject: Subject,
    fuzzer: Fuzzer,
    before: np.ndarray,
    index: np.ndarray,
    rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By the models' own runtimes: which rows are findings, and the two models' labels."""
    if (asked := subject.asked) is not None:
        own, outputs = map(asked.reference, subject.outputs[index]), subject.model.outputs_of(rows)
        after = violations(asked, outputs, own)
        return (after == 1) & (violations(asked, outputs, subject.wanted[index]) != 0), after, after
    after, is_hit = firm_labels(runner, subject.model, rows, least=1)
    if fuzzer.against is not None:
        other, is_firm = firm_labels(runner, fuzzer.against, rows, least=1)
        return is_hit & is_firm & (after != other) & (np.minimum(after, other) >= 0), after, other
    is_hit &= (after != before[index]) & (after >= 0)
    is_hit &= True if subject.truth is None else after != subject.truth[index]
    return is_hit & (True if fuzzer.target is None else after == fuzzer.target), after, after


def _can_be_proved(subject: Subject, fuzzer: Fuzzer, rows: np.ndarray) -> bool:
    """Whether the question is of a label, and the model is in JAX as it really runs."""
    model = subject.model
    if subject.asked is not None or fuzzer.against is not None:
        return False
    batches = (
        np.resize(rows[i : i + _CHECKED], (_CHECKED, rows.shape[1]))
        for i in range(0, len(rows), _CHECKED)
    )
    return not model.is_black_box and all(as_it_runs(model, batch) is model for batch in batches)


def _proved(
    model: Classifier, search: Nearest, labels: np.ndarray, index: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    import zono_jax
    from zono_jax._questions import least_leads

    schema, is_proved = model.notes.schema, np.zeros(len(labels), bool)

    def holds(method: str, index: np.ndarray, *box: np.ndarray) -> np.ndarray:
        ends = [np.where(np.isnan(end), schema.stand_ins, end) if schema else end for end in box]
        is_safe = least_leads(model, ends[0], ends[1], labels[index], method) > model.tie_margin
        # The last whole numbers before a flip may lie within the bounds' allowance for rounding.
        is_point = ~is_safe & ~(box[0] < box[1]).any(1)
        is_safe[is_point] = model.labels(box[0][is_point]) == labels[index[is_point]]
        return is_safe

    # Intervals compile sooner, and along one column they are exact for a linear model.
    with contextlib.suppress(zono_jax.UnsupportedOperation):
        for method in ("interval", "deepz"):
            left = ~is_proved[index]
            is_proved |= search.proved(functools.partial(holds, method), index[left], rows[left])
    return is_proved
