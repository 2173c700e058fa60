"""Stages that Python drives, such as bounds in several programs, or a search with a time limit."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from . import journal
from .devices import DeviceGroup
from .fingerprint import our_code
from .ledger import Identity, Ledger, Round, in_turn
from .meter import ticking
from .rows import Batch, PyTree, to_host
from .runner import Runner


def in_chunks(
    runner: Runner,
    work: Callable[[PyTree, Callable[[str], None]], PyTree],
    batch: PyTree,
    group: DeviceGroup | None,
    *,
    label: str,
    like: PyTree,
    model: Any,
    x: Any,
    settings: Any,
) -> PyTree:
    """`work(chunk, tell)` for chunks of the group's size, which lie on its devices.

    The work compiles what it needs as it goes, and may `tell` the progress line what it is doing.
    Each example's result has the structure, shapes and dtypes of `like`. It may depend on the
    example, on `settings`, and on what `model` computes from inputs like `x`.

    Without a group, the work gets one example at a time on the host, and keeps its own time.
    """
    examples, like = Batch(batch), jax.tree.map(np.asarray, like)

    def identify() -> Identity:
        traced = jax.make_jaxpr(lambda x: model(x))(x)
        shapes = [(leaf.shape, leaf.dtype) for leaf in to_host(like)]
        return Identity.of(traced, examples.leaves, settings, shapes, our_code(), like=like)

    def results_of(index: np.ndarray, tell: Callable[[str], None]) -> PyTree:
        if group is None:
            result = work(examples.example(index[0]), tell)
            return jax.tree.map(lambda a, b: np.asarray(b, a.dtype)[None], like, result)
        chunk = examples.form.tree(jax.device_put(examples.chunk(index, group.size), group.split))
        with runner.timed():
            return jax.device_get(work(chunk, tell))

    def rounds(todo: np.ndarray) -> Iterator[Round]:
        with ticking(ledger.start()) as bar:
            tell = functools.partial(bar.set_postfix_str, refresh=False)
            yield from in_turn(todo, group.size if group else 1, lambda i: results_of(i, tell))

    ledger = Ledger(examples.count, label, journal.current(), identify, stopwatch=runner, show=True)
    return ledger.run(rounds)
