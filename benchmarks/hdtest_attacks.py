"""The fuzzer's searches on a CIFAR-10 ResNet-20: how many images each breaks, and how soon.

    python benchmarks/hdtest_attacks.py [STRATEGY:NORM:LIMIT[:labels] ...] [--first N]
    python benchmarks/hdtest_attacks.py --speed

With `labels` the search sees the model's label alone. `--speed` sets the queries a second of
`brink fuzz` beside those of a plain forward pass, at its best batch size.
"""

import argparse
import dataclasses
import time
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


def attack(subject: Subject, run: str, queries: int) -> tuple[Any, float]:
    """The results of one search, and its seconds."""
    strategy, norm, limit, *labels = run.split(":")
    if labels:
        subject = dataclasses.replace(subject, model=jax.tree_util.Partial(label, subject.model))
    options = {"strategy": strategy, "norm": norm, "max_distance": float(limit)}
    fuzzer, runner = (
        fuzz.make_fuzzer(subject, max_queries=queries, **options),
        Runner(progress=False),
    )
    return fuzz.search(runner, subject, fuzzer, input_keys(0, len(subject.data))), runner.seconds


def speed(subject: Subject) -> None:
    """Prints both rates."""
    forward, rates = jax.jit(jax.vmap(lambda model, x: model(x), (None, 0))), {}
    for size in (8, 32, 128):
        xs, repeats = jnp.asarray(np.resize(subject.levels, (size, 32, 32, 3)) / 255), 1024 // size
        forward(subject.model, xs).block_until_ready()
        start = time.perf_counter()
        for _ in range(repeats):
            forward(subject.model, xs).block_until_ready()
        rates[size] = size * repeats / (time.perf_counter() - start)
    best = max(rates.values())
    print(
        "Forward pass:", ", ".join(f"{r:.0f} a second in batches of {n}" for n, r in rates.items())
    )
    for run, queries in (("auto:linf:4", 300), ("gauss:linf:8", 50)):
        result, seconds = attack(subject, run, queries)
        rate = result.queries.sum() / seconds
        print(f"{run}: {rate:.0f} queries a second, {rate / best:.0%} of the forward pass")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=RUNS)
    parser.add_argument("--first", type=int, default=100)
    parser.add_argument("--max-queries", type=int, default=MARKS[-1])
    parser.add_argument("--speed", action="store_true")
    args = parser.parse_args()
    subject, marks = resnet(args.first), [mark for mark in MARKS if mark <= args.max_queries]
    if args.speed:
        return speed(subject)
    print("| Search |", *(f"{mark:,} queries |" for mark in marks), "Median |")
    for run in args.runs:
        result, _ = attack(subject, run, args.max_queries)
        spent = np.where(result.found, result.queries, np.inf)
        counts = (f"{np.sum(spent <= mark)} |" for mark in marks)
        print(f"| `{run}` |", *counts, f"{np.median(spent):g} |", flush=True)


if __name__ == "__main__":
    main()
