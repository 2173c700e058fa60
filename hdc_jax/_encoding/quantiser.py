"""Between floats and levels, by a grid of the float that each level stands for.

A grid is `[1, levels]`, shared by all entries of an input, or `[entries, levels]`, or for a
signal `[channels, levels]`.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

MAX_LEVELS = 2**16


def level_dtype(levels: int) -> np.dtype:
    """The type that holds levels."""
    return np.dtype(np.uint8 if levels <= 256 else np.uint16)


def make_grid(low: ArrayLike, high: ArrayLike, levels: int, shape: tuple[int, ...]) -> Array:
    """Even steps from `low` to `high`, which are numbers or have a value for each entry."""
    if not 2 <= levels <= MAX_LEVELS:
        raise ValueError(f"a model has from 2 to {MAX_LEVELS} levels, not {levels}")
    ends = [np.asarray(end, np.float64) for end in (low, high)]
    if any(end.shape not in ((), shape) for end in ends):
        raise ValueError(f"low and high must be numbers or have the input's shape, {shape}")
    first, last = np.broadcast_arrays(*ends)
    grid = np.linspace(first.ravel(), last.ravel(), levels, axis=1)
    with np.errstate(over="ignore"):
        grid = grid.astype(np.float32)
    check_grid(grid, math.prod(shape))
    return jnp.asarray(grid)


def imported_edges(low: ArrayLike, high: ArrayLike, grid: Array) -> Array:
    """The least float32 of each level but the first, as Torchhd and NumPy code round.

    They compute `round((levels - 1) * (x - low) / (high - low))` in float32, with halves to even.
    That never falls as `x` rises, so each edge is found by bisecting the floats in their order.
    """
    first, last = (np.asarray(end, np.float64).reshape(-1, 1) for end in (low, high))
    start, span = first.astype(np.float32), (last - first).astype(np.float32)
    steps, bits = grid.shape[1] - 1, np.asarray(grid).view(np.int32).astype(np.int64)
    places = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)

    def floats(places: np.ndarray) -> np.ndarray:
        sizes = np.abs(places).astype(np.int32).view(np.float32)
        return np.where(places < 0, -sizes, sizes)

    below, above = places[:, :-1], places[:, 1:]
    while (above - below > 1).any():
        middle = (below + above + 1) // 2
        has_risen = np.rint(steps * (floats(middle) - start) / span) > np.arange(steps)[None]
        is_upper = has_risen | (middle == above)
        below, above = np.where(is_upper, below, middle), np.where(is_upper, middle, above)
    return jnp.asarray(floats(above))


def check_grid(grid: np.ndarray, entries: int, given: Array | None = None) -> None:
    """Refuses a grid in which some level's own float would not give that level back."""
    if grid.ndim != 2 or len(grid) not in (1, entries) or grid.dtype != np.float32:
        raise ValueError(f"the quantiser must be float32, with 1 or {entries} rows")
    if given is not None and (given.shape, given.dtype) != (grid[:, 1:].shape, grid.dtype):
        raise ValueError("the quantiser's edges must be float32, with one between each two levels")
    edges = np.asarray(_edges(grid, given)) if np.isfinite(grid).all() else np.nan
    if not np.all((grid[:, :-1] < edges) & (edges <= grid[:, 1:])):
        raise ValueError(
            "low and high must be finite, with high far enough above low for "
            f"{grid.shape[1]} distinct levels in float32"
        )


def quantise(grid: Array, x: Array, given: Array | None = None) -> Array:
    """The nearest level. Only comparisons touch `x`, so every device gives the same one."""
    edges, flat = _edges(grid, given), x.ravel().astype(jnp.float32)
    row, count = _rows(grid, x), edges.shape[1]
    level = jnp.zeros(x.size, jnp.int32)
    for bit in reversed(range(count.bit_length())):
        higher = jnp.minimum(level + (1 << bit), count)
        level = jnp.where(flat >= edges[row, higher - 1], higher, level)
    return level.reshape(x.shape).astype(level_dtype(grid.shape[1]))


def dequantise(grid: Array, levels: Array) -> Array:
    """The float that each level stands for."""
    return grid[_rows(grid, levels), levels.ravel()].reshape(levels.shape)


def _edges(grid: Array | np.ndarray, given: Array | None) -> Array | np.ndarray:
    return 0.5 * grid[:, :-1] + 0.5 * grid[:, 1:] if given is None else given


def _rows(grid: Array, x: Array) -> Array:
    return jnp.arange(x.size) % len(grid) if len(grid) > 1 else jnp.zeros(x.size, jnp.int32)
