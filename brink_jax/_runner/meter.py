"""Progress on standard error: a bar in a terminal, and elsewhere a line now and then."""

import sys
import threading
from typing import Any

from tqdm import tqdm

#: The seconds before the first sign of progress, and between two lines of a log.
DELAY, LOG_INTERVAL = 2.0, 10.0
_LINE = "{desc}: {n:,} of {total:,} after {elapsed}, with {remaining} left"


class _Bar(tqdm):
    monitor_interval = 0


# tqdm's own lock is one between processes, and slow to make.
_Bar.set_lock(threading.RLock())


class _Lines:
    """A stream that keeps each state of a bar as a line, in place of drawing over it."""

    def write(self, text: str) -> None:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass


def progress(total: int, label: str, *, initial: int = 0, show: bool = True) -> tqdm:
    """Shows how far the work is, and the time left, if it takes a while."""
    log = {"file": _Lines(), "mininterval": LOG_INTERVAL, "bar_format": _LINE, "position": 0}
    form: dict[str, Any] = {"mininterval": 1} if sys.stderr.isatty() else log
    return _Bar(
        total=total,
        desc=label,
        initial=initial,
        delay=DELAY,
        miniters=0,
        smoothing=0,
        leave=False,
        disable=not show,
        **form,
    )
