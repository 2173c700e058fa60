"""Time limits on code that does not watch the clock itself."""

import contextlib
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_LONGEST = 1e8
#: Python drops an exception that is raised inside a finaliser, so the alarm repeats.
_REPEAT = 0.1


class _Expired(BaseException):
    """No `except Exception` on the way may swallow it."""


def within(seconds: float, work: Callable[[], T]) -> T | None:
    """What `work` returns, or None if it was stopped after `seconds`.

    That takes an alarm signal. On Windows and off the main thread, `work` runs to its end.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if seconds == math.inf or not (is_main and hasattr(signal, "setitimer")):
        return work()
    if seconds <= 0:
        return None
    armed, rang = True, False

    def ring(*_: Any) -> None:
        nonlocal rang
        if armed:
            rang = True
            raise _Expired

    def unless_ours(dropped: Any) -> None:
        if dropped.exc_type is not _Expired:
            report(dropped)

    previous = signal.signal(signal.SIGALRM, ring)
    report, sys.unraisablehook = sys.unraisablehook, unless_ours
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, min(max(seconds, 1e-6), _LONGEST), _REPEAT)
            return work()
        finally:
            armed = False
    except (_Expired, Exception):
        # An import or a callback turns the alarm into an error of its own.
        if not rang:
            raise
        return None
    finally:
        armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        sys.unraisablehook = report


@contextlib.contextmanager
def last_words(seconds: float, text: str) -> Iterator[None]:
    """If the block lasts for `seconds`, prints the text and ends the process.

    An alarm waits for a call into a library to return, and this thread does not.
    """
    first, output = threading.Lock(), sys.stdout

    def end() -> None:
        if first.acquire(blocking=False):
            print(text, file=output, flush=True)
            os._exit(0)

    timer = threading.Timer(min(seconds, _LONGEST), end)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        first.acquire()
        timer.cancel()
