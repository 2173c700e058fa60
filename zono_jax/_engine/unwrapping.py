"""The arrays inside a `vmap`. JAX shows them only to a primitive's rules, so this is one."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

Axes = tuple[int | None, ...]
Run = Callable[[Sequence[Any], Axes | None], tuple[list[Any], list[int | None]]]

_CALL = core.Primitive("on_arrays")
_CALL.multiple_results = True
_CALL.def_impl(lambda *leaves, run: run(leaves, None)[0])
batching.primitive_batchers[_CALL] = lambda leaves, axes, *, run: run(leaves, tuple(axes))
# Under `grad` and `jit` it does nothing.
ad.primitive_jvps[_CALL] = lambda leaves, tangents, *, run: ([], [])
_CALL.def_abstract_eval(lambda *leaves, run: [])
mlir.register_lowering(_CALL, lambda context, *leaves, run: [])


def on_arrays(run: Run, leaves: Sequence[Any]) -> list[Any]:
    """The results of `run(batches, axes)` if a `vmap` traces the leaves, or `run(leaves, None)`.

    `run` gives its results and their axes. If anything else traces the leaves, it is not called,
    and there are no results.
    """
    return _CALL.bind(*leaves, run=run)  # type: ignore[no-any-return]


def has_tracers(leaves: Sequence[Any]) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in leaves)


def batch_axes(leaves: Sequence[Any]) -> Axes:
    """For each leaf, its axis in the innermost `vmap` that traces any."""
    return _unwrapped(leaves)[1] or (None,) * len(leaves)


def are_concrete(leaves: Sequence[Any]) -> bool:
    """Whether they are arrays, or under `vmap` batches of them."""
    while has_tracers(leaves):
        leaves, axes = _unwrapped([x for x in leaves if isinstance(x, jax.core.Tracer)])
        if axes is None:
            return False
    return True


def _unwrapped(leaves: Sequence[Any]) -> tuple[Sequence[Any], Axes | None]:
    seen: tuple[Sequence[Any], Axes | None] = leaves, None

    def note(arrays: Sequence[Any], axes: Axes | None) -> tuple[list[Any], list[int | None]]:
        nonlocal seen
        seen = arrays, axes
        return [], []

    on_arrays(note, leaves)
    return seen
