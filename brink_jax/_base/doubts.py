"""Guesses that could change a verdict, on their way to the headline."""

import contextlib
import contextvars
import warnings
from collections.abc import Iterator
from typing import NamedTuple


class Doubt(NamedTuple):
    """`taken` is a sentence for the headline. The warning adds the `advice`."""

    taken: str
    advice: str

    def __str__(self) -> str:
        return f"{self.taken} {self.advice}"


_NOTED: contextvars.ContextVar[list[Doubt] | None] = contextvars.ContextVar("doubts", default=None)


def doubt(taken: str, advice: str) -> None:
    """Tells the running command of a guess. Outside a command it is a Python warning."""
    noted, new = _NOTED.get(), Doubt(taken, advice)
    if noted is None:
        warnings.warn(str(new), stacklevel=2)
    elif new not in noted:
        noted.append(new)


@contextlib.contextmanager
def noting_doubts() -> Iterator[list[Doubt]]:
    """A list that gets each guess that is made inside."""
    noted: list[Doubt] = []
    token = _NOTED.set(noted)
    try:
        yield noted
    finally:
        _NOTED.reset(token)
