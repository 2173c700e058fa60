"""Compiles the stages of an analysis side by side, where a keeper lacks them.

Which stages there are follows from shapes alone. So a rehearsal, in which none runs and each gives
ones, meets them all and hands them to other threads. Its results are thrown away.
"""

import contextvars
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NoReturn, TypeVar

import jax
import numpy as np

from spec_jax.threads import cores
from zono_jax._engine.keeping import Built, Keeper, current_keeper, keeping

Result = TypeVar("Result")

_ONE_AT_A_TIME = threading.Lock()


def rehearsed(work: Callable[[], Result]) -> Result:
    """`work()`, which starts again after a rehearsal if it meets a stage that is not kept."""
    if (keeper := current_keeper()) is None:
        return work()
    try:
        with keeping(lambda key, _: keeper(key, _refuse)):
            return work()
    except _NotKept:
        pass
    with _ONE_AT_A_TIME:
        rehearsal = _Rehearsal(keeper, ThreadPoolExecutor(cores()))
        try:
            with keeping(rehearsal):
                work()
            for job in rehearsal.jobs:
                job.result()
        finally:
            rehearsal.pool.shutdown(cancel_futures=True)
    return work()


def is_rehearsal() -> bool:
    return isinstance(current_keeper(), _Rehearsal)


class _NotKept(Exception):
    """Its argument is the name that the keeper wants for the program."""


def _refuse(title: str) -> NoReturn:
    raise _NotKept(title)


class _Rehearsal:
    def __init__(self, keeper: Keeper, pool: ThreadPoolExecutor) -> None:
        self.pool, self._keeper = pool, keeper
        self.jobs: list[Future[Built]] = []
        self._results: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable, build: Any) -> Built:
        if key not in self._results:
            try:
                program, _ = self._keeper(key, _refuse)
            except _NotKept as missing:
                program = build.lowered(*missing.args)
                job = partial(self._keeper, key, lambda _: build.compiled(program))
                self.jobs.append(self.pool.submit(contextvars.copy_context().run, job))
            self._results[key] = program.out_info
        results = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), self._results[key])
        return (lambda *_: results), None
