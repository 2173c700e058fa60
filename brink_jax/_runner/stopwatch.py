"""How long JAX has spent tracing and compiling, for work that does so as it goes."""

import functools
import threading
from typing import Any

import jax

_SPANS: list[tuple[float, float]] = []


def compile_seconds() -> float:
    """In the main thread, since the first call."""
    _listen()
    return sum(end - start for start, end in _SPANS)


@functools.cache
def _listen() -> None:
    jax.monitoring.register_event_time_span_listener(_note)


def _note(event: str, start_time: float, end_time: float, **_: Any) -> None:
    if (
        event.startswith("/jax/core/compile/")
        and threading.current_thread() is threading.main_thread()
    ):
        while _SPANS and _SPANS[-1][0] >= start_time:  # which were parts of this one
            _SPANS.pop()
        _SPANS.append((start_time, end_time))
