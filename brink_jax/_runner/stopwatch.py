"""How long JAX has spent tracing and compiling, for work that does so as it goes."""

import threading
from typing import Any

import jax


class _Spans(threading.local):
    def __init__(self) -> None:
        self.totals = [(0.0, 0.0)]  # When each span began, and the sum up to its end.


_SPANS = _Spans()


def compile_seconds() -> float:
    """In this thread so far."""
    return _SPANS.totals[-1][1]


def _note(event: str, start_time: float, end_time: float, **_: Any) -> None:
    if event.startswith("/jax/core/compile/"):
        while _SPANS.totals[-1][0] >= start_time:  # which were parts of this one
            _SPANS.totals.pop()
        _SPANS.totals.append((start_time, compile_seconds() + end_time - start_time))


jax.monitoring.register_event_time_span_listener(_note)
