"""Throughput of hdc_jax under plain `jit(vmap(...))`, on MNIST at 10,000 dimensions.

python benchmarks/hdtest_speed.py
"""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
from hdtest_accuracy import SHARED, idx_splits

import hdc_jax

COUNT = 4096


def timed(function: Callable[..., Any], *args: Any) -> tuple[Any, float, float]:
    """The result, the seconds of compiling, and those of the faster of two runs."""
    start = time.perf_counter()
    compiled = jax.jit(function).lower(*args).compile()
    marks = [time.perf_counter()]
    for _ in range(2):
        result = jax.block_until_ready(compiled(*args))
        marks.append(time.perf_counter())
    return result, marks[0] - start, min(marks[1] - marks[0], marks[2] - marks[1])


def main() -> None:
    train, test = idx_splits(SHARED / "mnist", "mnist")
    key, xs = jax.random.key(0), test.x[:COUNT]
    model, compiling, seconds = timed(
        hdc_jax.fit, hdc_jax.init(key, (28, 28), 10), train.x, train.y
    )
    print("| Work | A second | Seconds of compiling |\n|---|---|---|")
    print(f"| `fit`, one pass | {len(train) / seconds:,.0f} | {compiling:.1f} |")
    certify = functools.partial(hdc_jax.certify, linf=2)
    for name, function in (
        ("encode", hdc_jax.encode),
        ("predict", hdc_jax.predict),
        ("certify", certify),
    ):
        _, compiling, seconds = timed(jax.vmap(function, (None, 0)), model, xs)
        print(f"| `{name}` | {COUNT / seconds:,.0f} | {compiling:.1f} |")
    keys = jax.random.split(key, COUNT)
    result, compiling, seconds = timed(jax.vmap(hdc_jax.fuzz, (0, None, 0)), keys, model, xs)
    print(f"| `fuzz`, findings | {int(result.found.sum()) / seconds:,.0f} | {compiling:.1f} |")


if __name__ == "__main__":
    main()
