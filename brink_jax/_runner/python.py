"""Resuming work that Python drives, such as a search under a time limit."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from . import journal
from .devices import Team
from .fingerprint import fingerprint
from .journal import Arrays, stage_name
from .ledger import Ledger
from .meter import ticking
from .rows import Batch, PyTree, to_host
from .runner import Runner, allocating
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

    def timed(index: np.ndarray) -> PyTree:
        chunk = examples.form.tree(jax.device_put(examples.chunk(index, team.size), team.split))
        start, compiling = time.perf_counter(), compile_seconds()
        results = jax.device_get(work(chunk, lambda task: bar.set_postfix_str(task, False)))
        compiling = compile_seconds() - compiling
        runner.compile_seconds += compiling
        runner.seconds += time.perf_counter() - start - compiling
        return results

    with allocating(label), ledger.working() as todo, ticking(ledger.start()) as bar:
        ledger.feed(todo, team.size, timed)
    return ledger.results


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

    with ledger.working() as todo:
        ledger.start()
        ledger.feed(todo, 1, as_row)
    return ledger.results


def _ledger(
    runner: Runner, examples: Batch, label: str, *, like: PyTree, model: Any, x: Any, settings: Any
) -> Ledger:
    def identify() -> tuple[str, PyTree]:
        traced = jax.make_jaxpr(lambda x: model(x))(x)
        shapes = [(leaf.shape, leaf.dtype) for leaf in to_host(like)]
        return fingerprint(traced, examples.leaves, settings, shapes), like

    return Ledger(examples.count, label, journal.current(), identify, stopwatch=runner, show=True)


def once(label: str, inputs: Any, work: Callable[[], Arrays]) -> Arrays:
    """What `work` returns, or what it returned to an interrupted run with the same `inputs`."""
    if (book := journal.current()) is None:
        return work()
    stage = stage_name(label, fingerprint(inputs))
    for arrays in book.read(stage, "result"):
        return arrays
    book.write(stage, "result", arrays := work())
    return arrays
