"""`brink fuzz`."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import hdc_jax
from hdc_jax import Fuzzer, FuzzResult, TextFuzzer

from ..._base.blame import refusals
from ..._base.errors import InputError
from ..._models.answers import RandomModel, as_it_runs
from ..._models.black_box import BlackBox
from ..._models.levels import Subject
from ..._models.pairing import chance_warnings, one_label_warning
from ..._models.probing import ignores_its_input
from ..._results import Outcome, share_gate
from ..._runner import Runner, input_keys
from . import natural, nearest, report, text
from .confirming import confirm, withdrawn
from .findings import Findings, median

_SHRINK_CHUNK = 128
#: With fewer inputs, one label for all says little.
_MANY = 10
_SYMBOL_DEFAULTS = {"strategy": "auto", "norm": "l0", "max_distance": 3.0}
_FAULTS = {
    "found": "a finding",
    "undefined": "the model gives NaN near it",
    "tied": "it all but fails",
    "untested": "not tested: no mutant was within the limit",
    "invalid": "not tested: its answers are unreliable",
}


def make_fuzzer(subject: Subject, **options: Any) -> Fuzzer | TextFuzzer:
    """A fuzzer whose options have been tried against the subject, with no prediction made."""
    if "swaps" in options and not subject.has_strings:
        raise InputError("--swaps is for texts, and a model that takes them as strings")
    if subject.has_symbols:
        options = _SYMBOL_DEFAULTS | options
        if options["norm"] != "l0":
            raise InputError("characters and tokens have no order, so the only --norm is l0")
    elif subject.has_region:
        options.setdefault("strategy", "auto")
        if not {"norm", "max_distance"} & set(options):  # The moves are the limit.
            options |= {"norm": "linf", "max_distance": math.inf}
    if "max_queries" in options and not subject.has_strings:
        # Only mutants inside the limit cost one.
        options.setdefault("max_iterations", 4 * options["max_queries"])
    norm, limit, target = (options.get(name) for name in ("norm", "max_distance", "target"))
    if limit is not None and not limit > 0:
        raise InputError(f"--max-distance must be positive, not {limit:g}")
    if norm in ("l0", "linf") and limit is not None and limit < math.inf and limit % 1:
        unit = "levels" if norm == "linf" else "changes" if subject.is_text else "pixels"
        raise InputError(f"--max-distance counts {unit} with --norm {norm}, so cannot be {limit:g}")
    if target is not None and not 0 <= target < subject.n_classes:
        raise InputError(f"--target {target}: the model's classes are 0 to {subject.n_classes - 1}")
    if subject.has_strings:
        return text.make_fuzzer(subject, options)
    with refusals():
        fuzzer = Fuzzer(features=subject.features, property=subject.asked, **options)
        result = jax.eval_shape(
            lambda both, example: _result(both, _step(both, _init(both, example))),
            (fuzzer, subject.model),
            (jax.random.key(0), subject.inputs[0]),
        )
    if natural.is_natural(result) and limit is None and norm is None:
        return dataclasses.replace(fuzzer, max_distance=math.inf)  # The strengths are the limit.
    return fuzzer


def run(
    subject: Subject,
    fuzzer: Fuzzer | TextFuzzer,
    *,
    seed: int = 0,
    shrink: bool = False,
    batch_size: int | None = None,
    fail_under: float | None = None,
) -> Outcome:
    """Fuzzes every input of the subject."""
    features = subject.features
    if features is not None and not np.any(features.low < features.high):
        raise InputError(
            "each feature has one value in the data, which does not show how far it may move; "
            "give more rows, or the moves with --features"
        )
    runner, total = Runner(), len(subject.inputs)
    keys, extra = input_keys(seed, total), dict[str, Any]()
    if isinstance(fuzzer, TextFuzzer):
        fuzzer = dataclasses.replace(fuzzer, shrink=shrink)
        result, spent = text.search(runner, subject, fuzzer, keys, batch_size)
        extra["shrinking_queries"] = int(spent.sum())
    elif shrink:
        result, states = _lanes(runner, subject, fuzzer, keys, batch_size, _result_and_state)
    else:
        result = search(runner, subject, fuzzer, keys, batch_size)
    searching, flips = runner.seconds, None
    if shrink and isinstance(fuzzer, Fuzzer):
        extra["median_l0_before_shrinking"] = median(result.l0[result.found])
        result, spent = _shrink(runner, subject, fuzzer, result, states)
        if nearest.applies(subject, fuzzer):
            result, flips = nearest.nearest(runner, subject, fuzzer, result, spent)
        extra["shrinking_queries"] = int(np.sum(spent - result.queries))
    try:
        result, warnings = confirm(runner, subject, result, fuzzer.against)
        found = Findings(subject, fuzzer, result, flips)
        headline, warnings = found.headline(), warnings + _warnings(found)
    except RandomModel as error:
        found = Findings(subject, fuzzer, withdrawn(subject, result, np.ones(total, bool)))
        headline, warnings = f"Nothing was tested, since {error}", []

    summary, faults = found.summary(searching) | extra, _faults(found)
    # An input that rightly has the target's label poses no question, so it counts neither way.
    counts = (found.statuses != "already_target") | (faults != "")
    summary["passed"] = int(np.sum(counts & (faults == "")))
    return Outcome(
        headline,
        summary | runner.timing | {"rules": subject.rules},
        columns=found.columns(),
        arrays=found.arrays(),
        sections=report.sections(found, summary),
        warnings=warnings,
        gate=share_gate(np.array(subject.data.input_names)[counts], faults[counts], fail_under),
    )


def search(
    runner: Runner,
    subject: Subject,
    fuzzer: Fuzzer | TextFuzzer,
    keys: jax.Array,
    batch_size: int | None = None,
) -> FuzzResult:
    """The result of each input, with finished lanes refilled."""
    if isinstance(fuzzer, TextFuzzer):
        return text.search(runner, subject, fuzzer, keys, batch_size)[0]
    return _lanes(runner, subject, fuzzer, keys, batch_size, _result)


def _lanes(
    runner: Runner,
    subject: Subject,
    fuzzer: Fuzzer,
    keys: jax.Array,
    batch_size: int | None,
    result: Callable[[Any, Any], Any],
) -> Any:
    both, count = _searched(subject, fuzzer), len(subject.inputs)
    is_hdc = isinstance(subject.model, hdc_jax.Model)
    # A long run needs wider steps, to pay for each call.
    predictions = max(128, min(count // (8 if is_hdc else 3), 512))
    predictions = predictions if jax.default_backend() == "cpu" else 8192
    if not is_hdc:
        # A lane that has ended still makes mutants, so large inputs get few lanes. Each call of a
        # black box has a price of its own, so that gets more.
        small = 3072 if isinstance(both[1], BlackBox) else 384
        predictions = max(predictions * small // max(subject.inputs[0].size, small), 4)
    lanes = max(predictions // fuzzer.width, 1)
    if jax.default_backend() == "cpu" and getattr(both[1], "digest", True):
        lanes = min(lanes, max(-(-count // 2), 8))  # So that two cores have lanes of their own.
    return runner.lanes(
        _init,
        _step,
        result,
        both,
        (keys, subject.inputs),
        lanes=batch_size or lanes,
        label="fuzzing",
    )


def _searched(subject: Subject, fuzzer: Fuzzer) -> tuple[Fuzzer, Any]:
    """The fuzzer and the model, as the compiled search takes them."""
    model, against = (as_it_runs(each, subject.data.x) for each in (subject.model, fuzzer.against))
    return dataclasses.replace(fuzzer, against=against), model


def _faults(found: Findings) -> np.ndarray:
    """Why each input does not pass, or "" if it does."""
    faults = np.array([_FAULTS.get(word, "") for word in found.statuses], object)
    if found.subject.truth is not None:
        return np.where(found.is_right, faults, "misclassified")
    if _looks_constant(found):
        return np.where(faults == "", "the model has one answer for all that it is given", faults)
    return faults


def _looks_constant(found: Findings) -> bool:
    """Whether nothing tells the model from one that ignores its input."""
    subject, result = found.subject, found.result
    if subject.truth is not None or len(result.found) < _MANY or result.found.any():
        return False
    if subject.asked is not None:
        return not np.ptp(subject.wanted.astype(np.float64), axis=0).any()
    label = int(result.label_before[0])
    is_hdc = isinstance(subject.model, hdc_jax.Model)
    return np.ptp(result.label_before) == 0 and (
        is_hdc or ignores_its_input(subject.model, subject.data.x[:_MANY], label)
    )


def _warnings(found: Findings) -> list[str]:
    """What to do about the inputs of which nothing was learnt."""
    subject, warnings = found.subject, [*found.subject.data.omissions, *found.subject.warnings]
    if untested := np.sum(found.statuses == "untested"):
        warnings.append(
            f"{untested:,} inputs were not tested, since no mutant of theirs was within the "
            "limit; try a larger --max-distance or --max-queries, or another --norm"
        )
    if subject.truth is None and subject.asked is None and len(subject.data) >= _MANY:
        first, *others = np.unique(found.result.label_before)
        if not others:
            warnings.append(one_label_warning(subject.data, first))
    if subject.truth is not None and subject.asked is None:
        warnings += chance_warnings(int(found.is_right.sum()), len(subject.data), subject.n_classes)
    return warnings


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
) -> tuple[FuzzResult, np.ndarray]:
    """The result with fewer changes, and each input's queries with those that this took."""
    index, spent = np.flatnonzero(result.found), np.array(result.queries, np.int64)
    if not index.size:
        return result, spent
    states = jax.tree.map(lambda leaf: leaf[index], states)
    small = runner.map(
        _shrunk, _searched(subject, fuzzer), states, chunk=_SHRINK_CHUNK, label="shrinking"
    )
    spent[index] = small.queries
    small = small._replace(iterations=result.iterations[index], queries=result.queries[index])
    result = jax.tree.map(np.copy, result)
    for whole, part in zip(jax.tree.leaves(result), jax.tree.leaves(small), strict=True):
        whole[index] = part
    return result, spent
