"""A `vmap` outside `jit`, cut into turns that threads take."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from spec_jax.threads._pool import side_by_side
from spec_jax.threads._unwrapping import Axes, are_on_one_cpu, on_arrays

# So few stay together, since each turn costs a trip through Python for every stage.
_FEW_LANES = 16
_MANY_TURNS = 8
#: JAX takes over an array that starts at a multiple of so many bytes, and copies any other.
_ALIGNMENT = 64


def on_every_core(function: Callable[..., Any], most: int, *args: Any) -> Any:
    """`function(*args)` outside `jit`. On a CPU, threads share a `vmap` in turns of `most`."""
    leaves, structure = jax.tree.flatten(args)
    layout = None

    def run(arrays: Sequence[Any], axes: Axes | None) -> tuple[list[Any], list[int | None]]:
        if axes is None or not are_on_one_cpu(arrays):
            return [], []
        batches = {
            i: np.moveaxis(np.asarray(arrays[i]), n, 0) for i, n in enumerate(axes) if n is not None
        }
        size = len(next(iter(batches.values())))
        if size <= min(most, _FEW_LANES):
            return [], []
        # Few turns are even in number and evenly filled. Many have one width, and so one program.
        # That ignores the number of cores, and so does each result.
        width = math.ceil(size / (2 * math.ceil(size / (2 * most))))
        width = most if size >= _MANY_TURNS * most else width
        whole, joined = jax.tree.unflatten(structure, arrays), dict[int, np.ndarray]()

        def turn(start: int) -> None:
            nonlocal layout
            lanes = np.arange(start, start + width) % size
            parts = {i: jax.device_put(x[lanes]) for i, x in batches.items()}
            found = jax.vmap(lambda parts: function(*with_leaves(whole, parts)))(parts)
            results, layout = jax.tree.flatten(found)
            for i, y in enumerate(map(np.asarray, results)):
                joined.setdefault(i, _empty(size, y))[start : start + width] = y[: size - start]

        side_by_side(turn, range(0, size, width))
        return [jax.device_put(joined[i]) for i in range(len(joined))], [0] * len(joined)

    results = on_arrays(run, leaves)
    return function(*args) if layout is None else jax.tree.unflatten(layout, results)


def with_leaves(tree: Any, changed: dict[int, jax.Array]) -> Any:
    """`tree` with the leaves at these places replaced."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, [changed.get(i, x) for i, x in enumerate(leaves)])


def known_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those that this version of XLA has."""
    if _are_known(tuple(options.items())):
        return options
    return dict(option for option in options.items() if _are_known((option,)))


@functools.cache
def _are_known(options: tuple[tuple[str, Any], ...]) -> bool:
    try:
        jax.jit(lambda: np.float32(0)).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _empty(size: int, rows: np.ndarray) -> np.ndarray:
    """Room for so many such rows."""
    length = size * rows[0].nbytes
    room = np.empty(length + _ALIGNMENT, np.uint8)
    start = -room.ctypes.data % _ALIGNMENT
    return room[start : start + length].view(rows.dtype).reshape(size, *rows.shape[1:])
