"""The arrays inside a `vmap`. JAX shows them only to a primitive's rules, so this is one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core
from jax.interpreters import ad, batching, mlir

Axes = tuple[int | None, ...]
Run = Callable[[Sequence[Any], Axes | None], tuple[list[Any], list[int | None]]]

_ZERO = np.zeros((), np.float32)
_CALL = core.Primitive("on_arrays")
_CALL.multiple_results = True
_CALL.def_impl(lambda *leaves, run: run(leaves, None)[0])
batching.primitive_batchers[_CALL] = lambda leaves, axes, *, run: run(leaves, tuple(axes))
# Under `grad` and `jit` it does nothing.
ad.primitive_jvps[_CALL] = lambda leaves, tangents, *, run: ([], [])
_CALL.def_abstract_eval(lambda *leaves, run: [])
mlir.register_lowering(_CALL, lambda context, *leaves, run: [])


@dataclass(frozen=True)
class Batch:
    """Stands for each of the arrays along a first axis, as a tracer of `vmap` does, but cheaply.

    Only a stage can compute with it.
    """

    arrays: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.arrays.shape[1:])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        return self.arrays.dtype

    def __len__(self) -> int:
        return self.shape[0]


def on_arrays(run: Run, leaves: Sequence[Any]) -> list[Any]:
    """The results of `run(batches, axes)` if a `vmap` traces the leaves, or `run(leaves, None)`.

    `run` gives its results and their axes. If anything else traces the leaves, it is not called,
    and there are no results.
    """
    return _CALL.bind(*leaves, run=run)  # type: ignore[no-any-return]


def is_staged() -> bool:
    """Whether each program runs when it is called: so under `vmap` or `grad`, but not `jit`."""
    # Naming a value is the cheapest operation there is, and only a trace records it.
    return not isinstance(checkpoint_name(_ZERO, "brink"), jax.core.Tracer)


def has_tracers(leaves: Sequence[Any]) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in leaves)


def are_on_one_cpu(leaves: Sequence[Any]) -> bool:
    """Whether they are plain arrays that the host can read without a copy."""
    if has_tracers(leaves) or jax.default_backend() != "cpu":
        return False
    devices = {device for x in leaves if isinstance(x, jax.Array) for device in x.devices()}
    return devices <= {jax.local_devices()[0]} and jax.sharding.get_abstract_mesh().empty


def batch_axes(leaves: Sequence[Any]) -> Axes:
    """For each leaf, its axis in the innermost `vmap` that traces any."""
    return _unwrapped(leaves)[1] or (None,) * len(leaves)


def lanes_on_one_cpu(leaves: Sequence[Any]) -> int:
    """The size of the one `vmap` that traces such arrays, or 0."""
    arrays, axes = _unwrapped(leaves)
    if axes is None or not are_on_one_cpu(arrays):
        return 0
    return next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)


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
