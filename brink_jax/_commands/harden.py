"""`brink harden`: the paper's defence (Section V-D), and a fresh attack on its result."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

import hdc_jax

from .._data import Dataset
from .._errors import InputError
from .._models.levels import Subject, fitted, labels_of, subject_of
from .._results import Outcome
from .._runner import Runner, input_keys
from .._store import save_model
from . import fuzz
from .fuzz_report import mean
from .train_hdc import accuracy, check_test_data, learn


def run(
    model: hdc_jax.Model,
    subject: Subject,
    fuzzer: hdc_jax.Fuzzer,
    out: Path,
    *,
    epochs: int,
    seed: int = 0,
    test: tuple[Dataset, str] | None = None,
) -> Outcome:
    """Stores `model`, retrained on half of the findings for a subject that was made from it."""
    if test is not None:
        check_test_data(model, subject.data, *test)
    runner, total = Runner(), len(subject.levels)
    keys = input_keys(seed, 2 * total)
    first, _ = fuzz.confirm(runner, subject, fuzz.search(runner, subject, fuzzer, keys[:total]))
    if first.found.sum() < 2:
        raise InputError(
            f"the fuzzer broke {first.found.sum()} of {total} inputs, and two halves need at least "
            "2; give more inputs, a larger --max-distance or another --strategy"
        )
    taught, rest = _halves(np.asarray(first.found), seed)
    taught, held_out = taught[first.found[taught]], rest[first.found[rest]]
    labels = first.label_before if subject.data.y is None else subject.data.y
    hardened = learn(
        runner, model, subject, np.asarray(first.adversarial[taught]), labels[taught], epochs=epochs
    )

    before = subject.take(rest)
    after = dataclasses.replace(before, model=fitted(hardened, before.data, out))
    inputs = np.concatenate([subject.inputs[held_out], first.adversarial[held_out]])
    fresh = fuzz.search(runner, after, fuzzer, keys[total + rest])
    summary: dict[str, Any] = {
        "total": total,
        "found": int(first.found.sum()),
        "retrained": len(taught),
        "held_out": len(held_out),
        "attack_rate_before": mean(first.label_before[held_out] != first.label_after[held_out]),
        "attack_rate_after": mean(
            np.not_equal(*np.split(labels_of(runner, after.model, inputs), 2))
        ),
        "fresh_rate_before": mean(first.found[rest]),
        "fresh_rate_after": mean(fresh.found),
        "fresh_iterations_before": mean(first.iterations[held_out]),
        "fresh_iterations_after": mean(fresh.iterations[fresh.found]),
    }
    if test is not None:
        before, after = (subject_of(each, *test) for each in (model, hardened))
    warnings = []
    for name, each in (("accuracy_before", before), ("accuracy_after", after)):
        summary[name] = None if each.data.y is None else accuracy(runner, each)
    if before.data.y is None:
        warnings.append("clean accuracy is not measured, since there are no labels; pass --test")
    save_model(out, hardened)
    return Outcome(
        f"After retraining, {summary['attack_rate_after']:.1%} of the {len(held_out):,} held-out "
        f"findings still change the label, and fresh fuzzing breaks "
        f"{summary['fresh_rate_after']:.1%} of the inputs that were held out.",
        summary | runner.timing | {"rules": subject.rules},
        warnings=warnings,
    )


def _halves(found: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Random halves of the inputs, each with half of the findings, so that their rates agree."""
    order = np.random.default_rng(seed).permutation(len(found))
    order = order[np.argsort(~found[order], kind="stable")]
    return np.sort(order[1::2]), np.sort(order[::2])
