"""Ctrl-C and SIGTERM, which save the work wherever they land.

A library may turn the `KeyboardInterrupt` into an error of its own, as NumPy and JAX's callbacks
do, or drop it. So the signal itself is remembered, and decides.
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .errors import InputError

_RETRY = 0.05
#: The signals that have come inside `interruptions`.
_came: list[int] = []
_saving = threading.Event()


@contextlib.contextmanager
def interruptions(numbers: Sequence[int] | None = None) -> Iterator[list[int]]:
    """Makes these signals interrupt, unless they are ignored, and gives a list of those that came.

    By default it is Ctrl-C, if the program has no handler of its own for that.
    """
    if numbers is None:
        is_usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        numbers = [signal.SIGINT] if is_usual else []
    numbers = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    if threading.current_thread() is not threading.main_thread() or not numbers:
        yield _came
        return

    def interrupt(number: int, _: Any) -> None:
        _came.append(number)
        if not _saving.is_set():
            raise KeyboardInterrupt

    def repeat_if_dropped(dropped: Any) -> None:
        # Python drops an exception that is raised inside a finaliser, such as JAX has.
        if _came and dropped.exc_type is KeyboardInterrupt:
            threading.Timer(_RETRY, signal.raise_signal, _came[-1:]).start()
        else:
            report(dropped)

    previous = {number: signal.signal(number, interrupt) for number in numbers}
    report, sys.unraisablehook = sys.unraisablehook, repeat_if_dropped
    try:
        yield _came
    finally:
        sys.unraisablehook = report
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        _came.clear()


def raise_if_interrupted() -> None:
    """For a signal that a library has swallowed. What was computed since then may be wrong."""
    if _came:
        raise KeyboardInterrupt


@contextlib.contextmanager
def saving(save: Callable[[], str | None]) -> Iterator[None]:
    """An interruption inside calls `save`, and leaves as a `KeyboardInterrupt` with its note.

    A second signal waits for the save.
    """
    try:
        yield
        raise_if_interrupted()
    except BaseException as error:
        if not (_came or isinstance(error, KeyboardInterrupt)):
            raise
        _saving.set()
        interruption = error if isinstance(error, KeyboardInterrupt) else KeyboardInterrupt()
        try:
            if note := save():
                interruption.add_note(note)
        except InputError as failure:
            interruption.add_note(f"The latest work could not be saved: {failure}")
        finally:
            _saving.clear()
        raise interruption from None
