"""Progress on standard error: a bar in a terminal, and elsewhere a line now and then."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

#: The seconds before the first sign of progress, and between two lines of a log.
DELAY, LOG_INTERVAL = 2.0, 10.0
_LINE = "{desc}: {n:,} of {total:,} after {elapsed}, with {remaining} left{postfix}"


class _Bar(tqdm):
    monitor_interval = 0

    def display(self, *args: Any, **options: Any) -> Any:
        self.mininterval = 1 if sys.stderr.isatty() else LOG_INTERVAL
        return super().display(*args, **options)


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
    log = {"file": _Lines(), "bar_format": _LINE, "position": 0}
    form: dict[str, Any] = {} if sys.stderr.isatty() else log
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


@contextlib.contextmanager
def ticking(bar: tqdm) -> Iterator[tqdm]:
    """Keeps the bar up to date while one step takes long."""
    done = threading.Event()

    def tick() -> None:
        while not done.wait(0.5):
            bar.update(0)

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield bar
    finally:
        done.set()
        thread.join()


@contextlib.contextmanager
def waiting(task: str, *, show: bool = True) -> Iterator[None]:
    """Names work that has no steps to count, if it takes a while."""
    with progress(1, task, show=show) as bar:
        bar.bar_format = "{desc}: {elapsed}"
        with ticking(bar):
            yield
