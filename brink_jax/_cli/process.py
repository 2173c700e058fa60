"""What surrounds a command: its signals, and streams that may close under it."""

import contextlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, TextIO

_RETRY = 0.05


class Stream:
    """A standard stream whose failure stops no work. It keeps the `error`, and drops the rest."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.error: OSError | None = None
        # Class names and signs such as × may not fit the terminal's encoding.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    def write(self, text: str) -> int:
        with self._guarded():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._guarded():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error
            # Python flushes the stream again as it ends, and would then exit with 120.
            with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def guarded_streams() -> Iterator[Stream]:
    """Guards both streams, and gives standard output's guard."""
    # One that was closed from the start is opened, or the next file would take its number.
    out, err = (Stream(s or open(os.devnull, "w")) for s in (sys.stdout, sys.stderr))  # noqa: SIM115
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):  # type: ignore[type-var]
        try:
            yield out
        finally:
            out.flush()
            err.flush()


@contextlib.contextmanager
def interruptions() -> Iterator[list[int]]:
    """Makes SIGTERM save the work as Ctrl-C does, and gives a list of the signals that came."""
    came: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield came
        return

    def interrupt(number: int, _: Any) -> None:
        came.append(number)
        raise KeyboardInterrupt

    def repeat_if_dropped(dropped: Any) -> None:
        # Python drops an exception that is raised inside a finaliser, such as JAX has.
        if came and dropped.exc_type is KeyboardInterrupt:
            threading.Timer(_RETRY, signal.raise_signal, came[-1:]).start()
        else:
            report(dropped)

    numbers = (signal.SIGINT, signal.SIGTERM)
    previous = {
        n: signal.signal(n, interrupt) for n in numbers if signal.getsignal(n) != signal.SIG_IGN
    }
    report, sys.unraisablehook = sys.unraisablehook, repeat_if_dropped
    try:
        yield came
    finally:
        sys.unraisablehook = report
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
