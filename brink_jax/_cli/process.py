"""The streams of a command, which may close under it."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import TextIO

from .._base.escapes import Escaping


class Stream(Escaping):
    """A standard stream whose failure stops no work. It keeps the `error`, and drops the rest."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self.error: OSError | None = None
        # Class names and signs such as × may not fit the terminal's encoding.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    def write(self, text: str) -> int:
        with self._guarded():
            super().write(text)
        return len(text)

    def flush(self) -> None:
        with self._guarded():
            self._stream.flush()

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
