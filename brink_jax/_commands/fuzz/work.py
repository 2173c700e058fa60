"""`brink fuzz`."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import hdc_jax
from hdc_jax import Fuzzer, FuzzResult, Status

from ..._base.errors import InputError
from ..._formats.store import package_of
from ..._models.classifier import Classifier
from ..._models.levels import Subject, labels_of
from ..._models.pairing import chance_warnings
from ..._models.predicting import has_lost, scores_of
from ..._results import Outcome, share_gate
from ..._runner import Runner, input_keys
from . import natural, report

_SHRINK_CHUNK = 128
#: With fewer inputs, one label for all says little.
_MANY = 10
_SYMBOL_DEFAULTS = {"strategy": "auto", "norm": "l0", "max_distance": 3.0}


def make_fuzzer(subject: Subject, **options: Any) -> Fuzzer:
    """A fuzzer whose options have been tried against the subject, with no prediction made."""
    if subject.has_symbols:
        options = _SYMBOL_DEFAULTS | options
        if options["norm"] != "l0":
            raise InputError("characters and tokens have no order, so the only --norm is l0")
    if "max_queries" in options:  # Only mutants inside the limit cost one.
        options.setdefault("max_iterations", 4 * options["max_queries"])
    norm, limit, target = (options.get(name) for name in ("norm", "max_distance", "target"))
    if limit is not None and not limit > 0:
        raise InputError(f"--max-distance must be positive, not {limit:g}")
    if norm in ("l0", "linf") and limit is not None and limit % 1:
        unit = "pixels" if norm == "l0" else "levels"
        raise InputError(f"--max-distance counts {unit} with --norm {norm}, so cannot be {limit:g}")
    if target is not None and not 0 <= target < subject.n_classes:
        raise InputError(f"--target {target}: the model's classes are 0 to {subject.n_classes - 1}")
    try:
        fuzzer = Fuzzer(features=subject.features, **options)
        result = jax.eval_shape(
            lambda both, example: _result(both, _step(both, _init(both, example))),
            (fuzzer, subject.model),
            (jax.random.key(0), subject.inputs[0]),
        )
    except ValueError as error:
        raise InputError(str(error)) from error
    if natural.is_natural(result) and limit is None and norm is None:
        return dataclasses.replace(fuzzer, max_distance=math.inf)  # The strengths are the limit.
    return fuzzer


def run(
    subject: Subject,
    fuzzer: Fuzzer,
    *,
    seed: int = 0,
    shrink: bool = False,
    batch_size: int | None = None,
    fail_under: float | None = None,
) -> Outcome:
    """Fuzzes every input of the subject."""
    runner, total = Runner(), len(subject.inputs)
    keys, extra = input_keys(seed, total), dict[str, Any]()
    if shrink:
        result, states = _lanes(runner, subject, fuzzer, keys, batch_size, _result_and_state)
    else:
        result = search(runner, subject, fuzzer, keys, batch_size)
    searching = runner.seconds
    if shrink:
        extra["median_l0_before_shrinking"] = report.median(result.l0[result.found])
        result, extra["shrinking_queries"] = _shrink(runner, subject, fuzzer, result, states)
    result, warnings = confirm(runner, subject, result)
    warnings += [*subject.warnings, *_doubts(subject, result)]

    summary = report.summary(subject, result, searching) | extra
    passed = np.isin(result.status, (Status.NOT_FOUND, Status.ALREADY_TARGET))
    faults = np.where(result.found, "a finding", "not tested: its labels are unreliable")
    if subject.data.y is not None:
        correct = result.label_before == subject.data.y
        summary["correct"], passed = int(correct.sum()), passed & correct
        faults = np.where(correct, faults, "misclassified")
        warnings += chance_warnings(summary["correct"], total, subject.n_classes)
    summary["passed"] = int(passed.sum())
    return Outcome(
        report.headline(subject, fuzzer, result),
        summary | runner.timing | {"rules": subject.rules},
        columns=report.columns(subject, fuzzer, result),
        arrays=_arrays(subject, fuzzer, result),
        sections=report.sections(subject, fuzzer, result, summary),
        warnings=warnings,
        gate=share_gate(subject.data.input_names, np.where(passed, "", faults), fail_under),
    )


def search(
    runner: Runner, subject: Subject, fuzzer: Fuzzer, keys: jax.Array, batch_size: int | None = None
) -> FuzzResult:
    """The result of each input, with finished lanes refilled."""
    return _lanes(runner, subject, fuzzer, keys, batch_size, _result)


def confirm(runner: Runner, subject: Subject, result: FuzzResult) -> tuple[FuzzResult, list[str]]:
    """Predicts each finding and its original afresh, and withdraws any whose labels differ."""
    warnings = []
    if invalid := int(np.sum(result.status == Status.INVALID)):
        warnings.append(f"{invalid} inputs were not fuzzed, since their logits are not finite")
    model, index = subject.model, np.flatnonzero(result.found)
    inputs = np.concatenate([subject.inputs[index], result.adversarial[index]])
    saved = np.stack([result.label_before[index], result.label_after[index]])
    is_tied = np.zeros(len(index), bool)
    if isinstance(model, Classifier) and model.head is not None and index.size:
        logits = scores_of(runner, model, inputs)
        labels = np.where(np.isnan(logits).any(1), -1, logits.argmax(1))
        # Each of the two must have left the other's label, however the dropped head rounds.
        is_apart = has_lost(model, logits, saved[::-1].ravel()).reshape(2, -1).all(0)
        is_tied = (saved[0] != saved[1]) & ~is_apart
    else:
        labels = labels_of(runner, model, inputs)
    is_lost = (labels.reshape(2, -1) != saved).any(0)
    if is_lost.any() and isinstance(model, hdc_jax.Model):
        first = index[is_lost][0]
        raise RuntimeError(f"the finding for input {first} does not replay on an exact model")
    for which, cause in (
        (is_lost, "the model's labels did not repeat"),
        (is_tied & ~is_lost, "the model's last operator may round their two labels to a tie"),
    ):
        if which.any():
            warnings.append(f"{which.sum()} findings were withdrawn: {cause}")
            result = _withdraw(subject, result, index[which])
    return result, warnings


def _lanes(
    runner: Runner,
    subject: Subject,
    fuzzer: Fuzzer,
    keys: jax.Array,
    batch_size: int | None,
    result: Callable[[Any, Any], Any],
) -> Any:
    predictions = 128 if jax.default_backend() == "cpu" else 8192
    if isinstance(subject.model, hdc_jax.Model):
        # Its steps are so quick that a long run needs wider ones, to pay for each call.
        predictions = max(predictions, min(len(subject.inputs) // 8, 512))
    else:
        # A lane that has ended still makes mutants, so large inputs get few lanes.
        predictions = max(predictions * 384 // max(subject.inputs[0].size, 384), 4)
    return runner.lanes(
        _init,
        _step,
        result,
        (fuzzer, _quickened(subject.model)),
        (keys, subject.inputs),
        lanes=batch_size or max(predictions // fuzzer.width, 1),
        label="fuzzing",
    )


def _quickened(model: Any) -> Any:
    """An ONNX network with its kernels kept in a CPU's order, and not put into it at each step."""
    if jax.default_backend() != "cpu" or package_of(getattr(model, "model", None)) != "brink_jax":
        return model
    if model.is_black_box:
        return model
    return jax.tree_util.Partial(_in_onnx_order, _transposed(model, (2, 3, 1, 0)))


def _in_onnx_order(model: Any, x: jax.Array) -> jax.Array:
    return _transposed(model, (3, 2, 0, 1))(x)  # XLA cancels this against its own transposition.


def _transposed(model: Any, axes: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda leaf: leaf.transpose(axes) if np.ndim(leaf) == 4 else leaf, model)


def _doubts(subject: Subject, result: FuzzResult) -> list[str]:
    """Warnings for the ways in which few findings can mean little."""
    warnings, labels = [], np.unique(result.label_before)
    untried = (result.status == Status.NOT_FOUND) & (result.queries == 1) & (result.iterations > 0)
    if untried.any():
        warnings.append(
            f"{untried.sum()} inputs were not tested, since no mutant of theirs was within the "
            "limit; try a larger --max-distance, or another --norm"
        )
    if subject.data.y is None and len(labels) == 1 and len(result.found) >= _MANY:
        warnings.append(
            f"the model gives every input the label {subject.class_name(labels[0])}, and the "
            "data has no labels to show whether that is right"
        )
    return warnings


def _withdraw(subject: Subject, result: FuzzResult, index: np.ndarray) -> FuzzResult:
    result = jax.tree.map(np.copy, result)
    for field in (result.found, result.l0, result.l1, result.l2, result.linf):
        field[index] = 0
    result.status[index] = Status.INVALID
    if natural.is_natural(result):
        natural.withdraw(result, index)
    result.adversarial[index] = subject.inputs[index]
    result.label_after[index] = result.label_before[index]
    return result


def _init(both: tuple[Fuzzer, Any], example: tuple[jax.Array, jax.Array]) -> Any:
    return both[0].init(example[0], both[1], example[1])


def _step(both: tuple[Fuzzer, Any], state: Any) -> Any:
    return both[0].step(both[1], state)


def _result(both: tuple[Fuzzer, Any], state: Any) -> FuzzResult:
    return both[0].result(both[1], state)


def _result_and_state(both: tuple[Fuzzer, Any], state: Any) -> tuple[FuzzResult, Any]:
    return _result(both, state), state._replace(key=jax.random.key_data(state.key))


def _shrunk(both: tuple[Fuzzer, Any], state: Any) -> FuzzResult:
    state = state._replace(key=jax.random.wrap_key_data(state.key))
    return _result(both, both[0].shrink(both[1], state))


def _shrink(
    runner: Runner, subject: Subject, fuzzer: Fuzzer, result: FuzzResult, states: Any
) -> tuple[FuzzResult, int]:
    index = np.flatnonzero(result.found)
    if not index.size:
        return result, 0
    states = jax.tree.map(lambda leaf: leaf[index], states)
    small = runner.map(
        _shrunk, (fuzzer, _quickened(subject.model)), states, chunk=_SHRINK_CHUNK, label="shrinking"
    )
    spent = int(np.sum(small.queries - result.queries[index]))
    small = small._replace(iterations=result.iterations[index], queries=result.queries[index])
    result = jax.tree.map(np.copy, result)
    for whole, part in zip(jax.tree.leaves(result), jax.tree.leaves(small), strict=True):
        whole[index] = part
    return result, spent


def _arrays(subject: Subject, fuzzer: Fuzzer, result: FuzzResult) -> dict[str, np.ndarray]:
    index = np.flatnonzero(result.found)
    arrays: dict[str, Any] = {
        "index": index,
        "original": subject.inputs[index],
        "adversarial": result.adversarial[index],
        "label_before": result.label_before[index],
        "label_after": result.label_after[index],
    }
    if subject.data.y is not None:
        arrays["true_label"] = subject.data.y[index]
    if fuzzer.target is not None:
        arrays["target"] = np.full(len(index), fuzzer.target, np.int32)
    if fuzzer.against is not None:
        arrays["other_label"] = result.other_label[index]
    if natural.is_natural(result):
        arrays["change"] = np.array([natural.describe(result, int(i)) for i in index], str)
    if subject.is_text:
        for name in ("original", "adversarial"):
            arrays[f"{name}_text"] = np.array([subject.model.to_text(x) for x in arrays[name]], str)
    elif subject.features is None and subject.has_symbols:
        for name in ("original", "adversarial"):
            arrays[f"{name}_features"] = arrays[name].astype(np.float32)
    if subject.features is not None:
        for name in ("original", "adversarial"):
            arrays[f"{name}_features"], arrays[name] = arrays[name], subject.quantised(arrays[name])
    return arrays
