"""How long JAX has spent tracing and compiling, for work that does so as it goes."""

import threading
from contextvars import ContextVar
from typing import Any

import jax

#: When each span began and ended, and the sum up to its end. A thread's helpers share its list.
_SPANS: ContextVar[list[tuple[float, float, float]]] = ContextVar("spans")
_NOTING = threading.Lock()


def compile_seconds() -> float:
    """Since this thread first asked, while it or one of its helpers did so."""
    if _SPANS.get(None) is None:
        _SPANS.set([(0.0, 0.0, 0.0)])
    with _NOTING:
        return _SPANS.get()[-1][2]


def note_compiling(start_time: float, end_time: float) -> None:
    """The times are those of `time.time`."""
    if spans := _SPANS.get(None):
        with _NOTING:
            while spans[-1][0] >= start_time:  # which were parts of this one, or ran beside it
                spans.pop()
            _, reached, total = spans[-1]
            start = max(start_time, reached)
            spans.append((start, max(start, end_time), total + max(end_time - start, 0)))


def _note(event: str, start_time: float, end_time: float, **_: Any) -> None:
    if event.startswith("/jax/core/compile/"):
        note_compiling(start_time, end_time)


jax.monitoring.register_event_time_span_listener(_note)
