"""Compiling in half the time, for work that is over before better code would pay."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax

_QUICK = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 2}
_IS_HASTY = contextvars.ContextVar("is_hasty", default=False)


def compiled_quickly(lowered: Any, options: dict[str, Any] | None = None) -> Any:
    """On a CPU, with XLA's older emitters and any further options."""
    if jax.default_backend() == "cpu":
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # from an XLA without these options
            return lowered.compile(_QUICK | (options or {}))
    return lowered.compile()


def compiled(lowered: Any) -> Any:
    """With XLA's defaults, unless `in_haste`."""
    return compiled_quickly(lowered) if _IS_HASTY.get() else lowered.compile()


@contextlib.contextmanager
def in_haste() -> Iterator[None]:
    """Inside, runners compile quickly."""
    token = _IS_HASTY.set(True)
    try:
        yield
    finally:
        _IS_HASTY.reset(token)
