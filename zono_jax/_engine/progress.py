"""Tells a caller how far an analysis is. Only one outside `jit` has anything to tell."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar

Watcher = Callable[[str, float], None]

_WATCHER: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
# About an hour on two CPU cores.
_MANY_OPERATIONS = 2e14


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Inside, each analysis that is not under `jit` calls `watcher(task, operations)` as it goes.

    Args:
        watcher: Its `task` says in words what is being compiled or bounded, and `operations` is a
            rough count for the whole analysis of one input. It may raise to stop the analysis.

    Example:
        >>> with watching(lambda task, operations: print(task)):
        ...     certify(model, x, label, 0.1)
    """
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)


def reporter(operations: float, lanes: int) -> Callable[[str], None]:
    """What an analysis tells its tasks to. If nobody watches a long one, that is a warning."""
    if (watcher := _WATCHER.get()) is not None:
        return lambda task: watcher(task, operations)
    if operations * lanes > _MANY_OPERATIONS:
        warnings.warn(
            f"this analysis takes about {operations * lanes:.0e} operations, which is hours on a "
            'CPU; method="interval" and attack are far quicker',
            stacklevel=2,
        )
    return silent


def silent(task: str) -> None:
    pass
