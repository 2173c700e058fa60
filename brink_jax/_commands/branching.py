"""`zono_jax`'s schedule against a clock, for `brink verify` and `certify --method complete`."""

import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

import zono_jax
from zono_jax._schedule import (
    Accept,
    Decision,
    Host,
    OutOfTime,
    Problem,
    Program,
    Schedule,
    Traced,
)

from .._runner.fingerprint import structure_of
from .._runner.meter import waiting
from .._runner.programs import keeping_stages, prepared

_POLL = 0.001


class Decider:
    """Decides one instance after another, and keeps its programs for later ones and later runs.

    With `is_first`, nothing has been tried on the instances, so the cheap ways come first.
    """

    def __init__(self, *, is_first: bool = True) -> None:
        self._clock = Clock()
        self._schedule = Schedule(self._clock, is_first=is_first)

    @property
    def compile_seconds(self) -> float:
        return self._clock.compile_seconds

    def prepare(self, f: Any, problems: Sequence[Problem]) -> None:
        """Compiles what `decide` may need, and analyses nothing."""
        self._clock.start(math.inf)
        with keeping_stages(self._clock.compiling):
            self._schedule.prepare(f, problems)

    def decide(
        self,
        f: Any,
        problems: Sequence[Problem],
        *,
        timeout: float,
        seed: int = 0,
        accept: Accept | None = None,
    ) -> Decision:
        """Whether some problem has an unsafe output. `timeout` leaves compilation out."""
        # A step that outlasted the last instance's clock is not charged to this one.
        self._schedule.drain()
        clock = self._clock
        clock.start(timeout)
        with keeping_stages(clock.compiling), zono_jax.watching(lambda *_: clock.check()):
            decision = self._schedule.decide(f, problems, seed=seed, accept=accept)
        return dataclasses.replace(decision, seconds=clock.seconds)


class Clock(Host):
    """It stands still while programs compile."""

    def __init__(self) -> None:
        self.compile_seconds = 0.0
        self._lock, self._compilers, self._stopped = threading.Lock(), 0, 0.0
        self.start(math.inf)

    def start(self, timeout: float) -> None:
        self._timeout, self._start = timeout, time.perf_counter() - self.compile_seconds

    @property
    def seconds(self) -> float:
        with self._lock:
            now = self._stopped if self._compilers else time.perf_counter()
            return now - self.compile_seconds - self._start

    def share_of_time_spent(self) -> float:
        return self.seconds / self._timeout

    def check(self) -> None:
        if self.seconds > self._timeout:
            raise OutOfTime

    def wait(self, arrays: Any) -> None:
        """Polls, since a step cannot be interrupted, and one on a large network takes seconds."""
        self.check()
        while not all(x.is_ready() for x in jax.tree.leaves(arrays)):
            time.sleep(_POLL)
            self.check()

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """Time in which several threads compile counts once."""
        self._count_compilers(1)
        try:
            yield
        finally:
            self._count_compilers(-1)

    def _count_compilers(self, more: int) -> None:
        with self._lock:
            now = time.perf_counter()
            self.compile_seconds += now - self._stopped if self._compilers else 0
            self._compilers, self._stopped = self._compilers + more, now

    def showing(self, task: str) -> contextlib.AbstractContextManager[None]:
        return waiting(task)

    def identity(self, model: Traced) -> str:
        return structure_of(model.jaxpr)

    def compiled(self, programs: Sequence[Program]) -> list[Any]:
        """Each program compiles while the next is traced."""
        with self.compiling(), waiting("compiling branch and bound"), _threads() as pool:
            started = [
                pool.submit(prepared(f, identity, *args, donated=donated, options=options))
                for f, identity, args, donated, options in programs
            ]
            return [future.result() for future in started]

    def side_by_side(self, jobs: Sequence[Callable[[], None]]) -> None:
        def run(job: Callable[[], None]) -> None:
            with keeping_stages(self.compiling):
                job()

        with _threads() as pool:
            list(pool.map(run, jobs))


@contextlib.contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    """Compiling cannot be interrupted, but waiting for another thread to do it can."""
    pool = ThreadPoolExecutor()
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
