"""Work on several cores. XLA runs one program at a time for each thread that calls it."""

import contextvars
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax

Item = TypeVar("Item")
Result = TypeVar("Result")

# More would wait for Python's lock. XLA also spreads each large operation over all cores.
_MOST_THREADS = 8
_IS_SHARED = contextvars.ContextVar("is_shared", default=False)


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def side_by_side(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in this thread and some helpers. No item may hold a tracer."""
    helpers = min(cores(), _MOST_THREADS, len(items)) - 1
    if helpers < 1 or _IS_SHARED.get():
        return list(map(function, items))
    results: list[Any] = [None] * len(items)
    waiting, has_ended = iter(range(len(items))), threading.Event()
    ours = settings()

    def work() -> None:
        # A `with` block changes JAX's settings for one thread, and that one then has to do it all.
        if settings() != ours:
            return
        _IS_SHARED.set(True)
        try:
            while not has_ended.is_set() and (index := next(waiting, None)) is not None:
                results[index] = function(items[index])
        finally:
            has_ended.set()

    with ThreadPoolExecutor(helpers) as pool:
        others = [pool.submit(contextvars.copy_context().run, work) for _ in range(helpers)]
        contextvars.copy_context().run(work)
        for other in others:
            other.result()
    return results


def settings() -> tuple[Any, ...]:
    """JAX's, as this thread sees them."""
    return jax.config.values, jax.sharding.get_abstract_mesh()
