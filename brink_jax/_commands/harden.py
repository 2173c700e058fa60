"""`brink harden`: the paper's defence (Section V-D), or a stronger one, and a fresh attack."""

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

import hdc_jax

from .._base.errors import InputError
from .._formats.data import Dataset
from .._formats.store import save_model
from .._models.answers import labels_of
from .._models.levels import Subject, fitted, subject_of
from .._models.pairing import check_held_out
from .._results import Outcome
from .._runner import Runner, input_keys, once
from .._runner.rows import to_host
from .fuzz import work as fuzz
from .fuzz.confirming import confirm, has_witness
from .fuzz.findings import mean
from .train.hdc import check_test_data, learn

if TYPE_CHECKING:
    from .train.fine_tuning import FineTuner

_EPS = 8 / 255


@dataclasses.dataclass(frozen=True)
class Rounds:
    """How often to fuzz and retrain, and the region, in levels and entries, to train for."""

    count: int
    linf: int | None
    l0: int | None

    @staticmethod
    def checked(
        subject: Subject, count: int, eps: tuple[float, ...] | None, l0: int | None, epochs: int
    ) -> "Rounds | None":
        """The rounds that the flags ask for, if any."""
        if not count:
            if eps is not None or l0 is not None:
                raise InputError("--eps and --l0 give the region of --rounds, so give that too")
            return None
        if epochs:
            raise InputError("--epochs belongs to the paper's defence, and --rounds replaces that")
        if subject.has_symbols:
            if eps is not None:
                raise InputError("symbols have no order, so give --l0 alone")
            return Rounds(count, None, 1 if l0 is None else l0)
        if eps is None and l0 is not None:
            return Rounds(count, None, l0)
        if eps is not None and (len(eps) > 1 or not 0 <= eps[0] <= 1):
            raise InputError("--eps is one share of the range, from 0 to 1, such as 8/255")
        return Rounds(count, round((eps or [_EPS])[0] * (subject.model.levels - 1)), l0)


def run(
    model: Any,
    subject: Subject,
    fuzzer: hdc_jax.Fuzzer,
    out: Path,
    *,
    epochs: int,
    seed: int = 0,
    test: tuple[Dataset, str] | None = None,
    rounds: Rounds | None = None,
    mending: "FineTuner | None" = None,
) -> Outcome:
    """Stores `model`, retrained on half of the findings for a subject that was made from it.

    It is an HDC model, or else a classifier, which needs its `mending`.
    """
    if test is not None and mending is None:
        check_test_data(model, subject.data, *test)
    elif test is not None:
        check_held_out(subject.data, *test)
        subject_of(model, *test)
    runner, total = Runner(), len(subject.levels)
    keys = input_keys(seed, 2 * total)
    first = _confirmed(runner, subject, fuzzer, keys[:total])
    if first.found.sum() < 2:
        raise InputError(
            f"the fuzzer changed {first.found.sum()} of {total} labels, and two halves "
            "need 2; give more inputs, a larger --max-distance or another --strategy"
        )
    half, rest = _halves(np.asarray(first.found), seed)
    taught, held_out = half[first.found[half]], rest[first.found[rest]]
    labels = np.asarray(first.label_before if subject.data.y is None else subject.data.y)
    findings, retrained = _or_inputs(subject, first), len(taught)
    hardened: Any
    if mending is not None:
        attack = functools.partial(_findings, runner, fuzzer, seed)
        hardened, retrained = mending.retrain(
            runner, subject.take(half), findings[half], labels[half], attack
        )
    elif rounds is None:
        hardened = learn(runner, model, subject, findings[taught], labels[taught], epochs=epochs)
    else:
        learnt, retrained = _in_rounds(
            runner, subject.take(half), fuzzer, findings[half], labels[half], rounds, seed
        )
        hardened = dataclasses.replace(
            learnt, encoder=model.encoder, grid=model.grid, edges=model.edges, shape=model.shape
        )

    before = subject.take(rest)
    after = dataclasses.replace(
        before, model=hardened if mending else fitted(hardened, subject.data, out)
    )
    inputs = np.concatenate([subject.inputs[held_out], findings[held_out]])
    original, changed = np.split(labels_of(runner, after.model, inputs), 2)
    fresh = _confirmed(runner, after, fuzzer, keys[total + rest])
    summary: dict[str, Any] = {
        "total": total,
        "found": int(first.found.sum()),
        "retrained": retrained,
        "held_out": len(held_out),
        "attack_rate_before": mean(first.label_before[held_out] != first.label_after[held_out]),
        "attack_rate_after": mean((changed != original) | (changed < 0)),
        "fresh_rate_before": mean(has_witness(first)[rest]),
        "fresh_rate_after": mean(has_witness(fresh)),
        "fresh_iterations_before": mean(first.iterations[held_out]),
        "fresh_iterations_after": mean(fresh.iterations[fresh.found]),
        "fresh_queries_before": mean(first.queries[rest]),
        "fresh_queries_after": mean(fresh.queries),
    }
    if test is not None:
        before, after = (subject_of(each, *test) for each in (model, hardened))
    warnings = []
    for name, each in (("accuracy_before", before), ("accuracy_after", after)):
        summary[name] = None if each.data.y is None else _accuracy(runner, each)
    if before.data.y is None:
        warnings.append("clean accuracy is not measured, since there are no labels; pass --test")
    (mending.save if mending else save_model)(out, hardened)
    return Outcome(
        f"After retraining, {summary['attack_rate_after']:.1%} of the {len(held_out):,} held-out "
        f"findings still change the label, and fresh fuzzing changes it for "
        f"{summary['fresh_rate_after']:.1%} of the inputs that were held out. It spends "
        f"{summary['fresh_queries_after']:,.0f} queries on each, against "
        f"{summary['fresh_queries_before']:,.0f} before.",
        summary | runner.timing | {"rules": subject.rules},
        warnings=warnings,
    )


def _accuracy(runner: Runner, subject: Subject) -> float:
    xs = subject.levels if isinstance(subject.model, hdc_jax.Model) else subject.data.x
    return float(np.mean(labels_of(runner, subject.model, xs) == subject.data.y))


def _in_rounds(
    runner: Runner,
    subject: Subject,
    fuzzer: hdc_jax.Fuzzer,
    findings: np.ndarray,
    labels: np.ndarray,
    rounds: Rounds,
    seed: int,
) -> tuple[hdc_jax.Model, int]:
    """The subject's model, trained on its inputs and on ever more findings, and their number."""
    seen, count = [subject.inputs, findings], len(labels)
    train = runner.jit(
        lambda key, model, xs, labels, findings: hdc_jax.harden(
            key, model, xs, labels, linf=rounds.linf, l0=rounds.l0, findings=findings
        )
    )
    for number in range(1, rounds.count + 1):
        if number > 1:
            seen.append(_findings(runner, fuzzer, seed, subject, number))
        # Each input has its finding of one round so far, so that all rounds share a program.
        ages = 1 + np.random.default_rng(number).integers(number, size=count)
        data = subject.inputs, labels, np.stack(seen)[ages, np.arange(count)]
        subject = _trained(train, _keys(seed, number)[0], subject, data, (rounds, seed, number))
    changed = np.stack(seen[1:]) != subject.inputs
    return subject.model, int(changed.reshape(rounds.count * count, -1).any(axis=1).sum())


def _keys(seed: int, number: int) -> jax.Array:
    """Those of a round's training, and of its fuzzing."""
    return jax.random.split(jax.random.fold_in(jax.random.key(seed), -number % 2**32))


def _findings(
    runner: Runner, fuzzer: hdc_jax.Fuzzer, seed: int, subject: Subject, number: int
) -> np.ndarray:
    """Of the round of that number: each input's finding, or else the input."""
    keys = jax.random.split(_keys(seed, number)[1], len(subject.inputs))
    return _or_inputs(subject, _confirmed(runner, subject, fuzzer, keys))


def _confirmed(
    runner: Runner, subject: Subject, fuzzer: hdc_jax.Fuzzer, keys: jax.Array
) -> hdc_jax.FuzzResult:
    """Every change of label. One that corrects the model still shows an input to learn from."""
    unlabelled = dataclasses.replace(subject, data=dataclasses.replace(subject.data, y=None))
    return confirm(runner, unlabelled, fuzz.search(runner, subject, fuzzer, keys))[0]


def _or_inputs(subject: Subject, result: hdc_jax.FuzzResult) -> np.ndarray:
    """Each input's finding, or else the input. One that gives NaN would spoil the training."""
    inputs = subject.inputs.copy()
    inputs[result.found] = result.adversarial[result.found]
    return inputs


def _trained(
    train: Any, key: jax.Array, subject: Subject, data: tuple[np.ndarray, ...], settings: Any
) -> Subject:
    """The subject after one round's training, which an interrupted run need not repeat."""

    def work() -> dict[str, np.ndarray]:
        model = train(key, subject.model, *data)
        return {name: np.asarray(getattr(model, name)) for name in ("accumulators", "prototypes")}

    classes: dict[str, Any] = once("hardening", (to_host(subject.model), data, settings), work)
    model = dataclasses.replace(subject.model, **classes, fidelity="exact")
    return dataclasses.replace(subject, model=model)


def _halves(found: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Random halves of the inputs, each with half of the findings, so that their rates agree."""
    order = np.random.default_rng(seed).permutation(len(found))
    order = order[np.argsort(~found[order], kind="stable")]
    return np.sort(order[1::2]), np.sort(order[::2])
