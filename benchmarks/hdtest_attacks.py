"""The fuzzer's searches on a CIFAR-10 ResNet-20: how many images each breaks, and how soon.

    python benchmarks/hdtest_attacks.py [STRATEGY:NORM:LIMIT[:labels] ...] [--first N]

With `labels` the search sees the model's label alone.
"""

import argparse
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from hdtest_accuracy import SHARED

import brink_jax
from brink_jax._commands.fuzz import work as fuzz
from brink_jax._models.levels import Subject, subject_of
from brink_jax._runner import Runner, input_keys

RUNS = [
    *(f"{name}:linf:{limit}" for limit in (8, 4) for name in ("auto", "square")),
    *("auto:l2:0.02", "square:l2:0.02", "auto:l0:5", "sparse:l0:5", "auto:linf:8:labels"),
]
MARKS = (30, 100, 300, 1000)


def resnet(first: int) -> Subject:
    """The network, on its first test images."""
    path = SHARED.parent / "models" / "cifar10_resnet20.onnx"
    model = brink_jax.load_classifier(path, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
    return subject_of(model, brink_jax.load_dataset(SHARED / "cifar10_test_1000.npz"), path, first)


def label(model: Any, x: jax.Array) -> jax.Array:
    """What a model says when it keeps its scores to itself."""
    return jnp.argmax(model(x))


def attack(subject: Subject, run: str, queries: int) -> Any:
    """The results of one search."""
    strategy, norm, limit, *labels = run.split(":")
    options = {"strategy": strategy, "norm": norm, "max_distance": float(limit)}
    fuzzer = fuzz.make_fuzzer(subject, max_queries=queries, **options)
    if labels:
        subject = dataclasses.replace(subject, model=jax.tree_util.Partial(label, subject.model))
    runner = Runner(progress=False)
    return fuzz.search(runner, subject, fuzzer, input_keys(0, len(subject.data)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=RUNS)
    parser.add_argument("--first", type=int, default=100)
    parser.add_argument("--max-queries", type=int, default=MARKS[-1])
    args = parser.parse_args()
    subject, marks = resnet(args.first), [mark for mark in MARKS if mark <= args.max_queries]
    print("| Search |", *(f"{mark:,} queries |" for mark in marks), "Median |")
    for run in args.runs:
        result = attack(subject, run, args.max_queries)
        spent = np.where(result.found, result.queries, np.inf)
        counts = (f"{np.sum(spent <= mark)} |" for mark in marks)
        print(f"| `{run}` |", *counts, f"{np.median(spent):g} |", flush=True)


if __name__ == "__main__":
    main()
