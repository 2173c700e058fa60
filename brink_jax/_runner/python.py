"""Resuming work that Python drives, such as a search under a time limit."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from . import journal
from .devices import Team
from .fingerprint import our_code
from .ledger import Identity, Ledger, Round, in_turn
from .meter import ticking
from .rows import Batch, PyTree, to_host
from .runner import Runner
from .stopwatch import compile_seconds


def in_chunks(
    runner: Runner,
    work: Callable[[PyTree, Callable[[str], None]], PyTree],
    batch: PyTree,
    team: Team,
    *,
    label: str,
    **identity: Any,
) -> PyTree:
    """`work(chunk, tell)` for chunks of the team's size, which lie on its devices.

    The work compiles what it needs as it goes, and may `tell` the progress line what it is doing.
    The rest is as for `one_by_one`.
    """
    examples = Batch(batch)
    ledger = _ledger(runner, examples, label, **identity)

    def timed(tell: Callable[[str], None], index: np.ndarray) -> PyTree:
        chunk = examples.form.tree(jax.device_put(examples.chunk(index, team.size), team.split))
        start, compiling = time.perf_counter(), compile_seconds()
        results = jax.device_get(work(chunk, tell))
        compiling = compile_seconds() - compiling
        runner.compile_seconds += compiling
        runner.seconds += time.perf_counter() - start - compiling
        return results

    def rounds(todo: np.ndarray) -> Iterator[Round]:
        with ticking(ledger.start()) as bar:
            tell = functools.partial(bar.set_postfix_str, refresh=False)
            yield from in_turn(todo, team.size, functools.partial(timed, tell))

    return ledger.run(rounds)


def one_by_one(
    runner: Runner,
    work: Callable[[PyTree], PyTree],
    batch: PyTree,
    *,
    like: PyTree,
    label: str,
    **identity: Any,
) -> PyTree:
    """`work(example)` for each example, shared between hosts and kept in the command's journal.

    Each result has the structure, shapes and dtypes of `like`. It may depend on the example, on
    `settings`, and on what `model` computes from inputs like `x`.
    """
    examples, like = Batch(batch), jax.tree.map(np.asarray, like)
    ledger = _ledger(runner, examples, label, like=like, **identity)

    def as_row(index: np.ndarray) -> PyTree:
        result = work(examples.example(index[0]))
        return jax.tree.map(lambda a, b: np.asarray(b, a.dtype)[None], like, result)

    def rounds(todo: np.ndarray) -> Iterator[Round]:
        ledger.start()
        return in_turn(todo, 1, as_row)

    return ledger.run(rounds)


def _ledger(
    runner: Runner, examples: Batch, label: str, *, like: PyTree, model: Any, x: Any, settings: Any
) -> Ledger:
    def identify() -> Identity:
        traced = jax.make_jaxpr(lambda x: model(x))(x)
        shapes = [(leaf.shape, leaf.dtype) for leaf in to_host(like)]
        return Identity.of(traced, examples.leaves, settings, shapes, our_code(), like=like)

    return Ledger(examples.count, label, journal.current(), identify, stopwatch=runner, show=True)
