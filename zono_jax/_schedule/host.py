"""What the schedule asks of its caller: programs, and the time."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax

from zono_jax._engine.stages import compiler_options
from zono_jax._schedule.traced import Traced


class OutOfTime(Exception):
    """A host raises it to end a search, in `wait` or between two stages of an analysis."""


class Program(NamedTuple):
    """A function to compile. Besides the types of `args`, it depends on `identity` alone."""

    function: Callable[..., Any]
    identity: Any
    args: tuple[Any, ...]
    donated: tuple[int, ...] = ()
    options: dict[str, Any] | None = None
    """For XLA on a CPU, besides those of every search."""


class Host:
    """This one has no clock, shows nothing, and compiles each program afresh."""

    def identity(self, model: Traced) -> Hashable:
        """Equal for two models only if they are equal but for their weights."""
        return model

    def compiled(self, programs: Sequence[Program]) -> list[Any]:
        """A `jax.stages.Compiled` for each."""
        return [
            jax.jit(program.function, donate_argnums=program.donated)
            .lower(*program.args)
            .compile(compiler_options("repeated" if program.options else "large") or None)
            for program in programs
        ]

    def compiling(self) -> contextlib.AbstractContextManager[Any]:
        """Around tracing that a later search would not repeat."""
        return contextlib.nullcontext()

    def showing(self, task: str) -> contextlib.AbstractContextManager[Any]:
        """Around work that may take long."""
        return contextlib.nullcontext()

    def side_by_side(self, jobs: Sequence[Callable[[], None]]) -> None:
        """Does them all, at once if it can."""
        for job in jobs:
            job()

    def wait(self, arrays: Any) -> None:
        """Returns when they have been computed, or raises `OutOfTime`."""
        jax.block_until_ready(arrays)

    def share_of_time_spent(self) -> float:
        return 0.0
