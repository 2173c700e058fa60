"""Bounds on the elements that each lane of a `vmap` wants, with the rows of all lanes in one pool.

Side by side, every lane would take as many rows as the one that wants most. Here a lane's rows fill
small tiles, and each step takes as many tiles as suit a CPU's cache, from whichever lanes are next.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from spec_jax.threads import Axes, Batch, are_on_one_cpu, is_staged, on_arrays, side_by_side
from zono_jax._engine import policy
from zono_jax._engine.lanes import most_in_any_lane, with_vmap
from zono_jax._engine.progress import silent
from zono_jax._engine.rehearsing import is_rehearsal
from zono_jax._engine.stages import stage


@dataclass(frozen=True)
class Pool:
    """Called with a tree of arrays and a flat mask, it gives `[sides, elements]` of bounds.

    An element that the mask does not want may get inf.
    """

    of_tile: Callable[[Any, Any], Any]
    """From the tree and some indices, by stages alone, the bounds of each side in turn."""
    chunk: int
    """How many elements to take at a time where there is no pool."""
    sides: int
    width: int
    """The most coefficients in a row."""
    dtype: Any
    tell: Callable[[str], None] = silent

    def __call__(self, tree: Any, wanted: Any) -> Array:
        if not is_staged():
            is_pooled = jax.default_backend() == "cpu" and jax.device_count() == 1
            return (with_vmap(self.alone, self._in_a_loop) if is_pooled else self.alone)(
                tree, wanted
            )
        leaves, structure = jax.tree.flatten(tree)

        def run(arrays: Sequence[Any], axes: Axes | None) -> tuple[list[Any], list[int | None]]:
            if not are_on_one_cpu(arrays):
                return [], []
            given = zip(arrays, axes or [None] * len(arrays), strict=True)
            *parts, mask = (
                x if i is None else Batch(np.moveaxis(np.asarray(x), i, 0)) for x, i in given
            )
            lanes = next((len(x.arrays) for x in (*parts, mask) if isinstance(x, Batch)), 1)
            masks = np.broadcast_to(
                mask.arrays if isinstance(mask, Batch) else mask, (lanes, wanted.size)
            )
            found = self._on_host(structure, parts, masks)
            return ([jax.device_put(found)], [0]) if axes else ([jax.device_put(found[0])], [None])

        found = on_arrays(run, [*leaves, wanted])
        return found[0] if found else self.alone(tree, wanted)

    def alone(self, tree: Any, wanted: Array) -> Array:
        """The same without a pool: for a gradient, an accelerator or a batch on several devices."""
        ranks, count, bounds = _ranked(wanted, sides=self.sides, dtype=self.dtype)

        def with_chunk(bounds: Array, start: Any) -> Array:
            found = self.of_tile(tree, _chunk(ranks, start, size=self.chunk))
            return _entered(bounds, ranks, start, found)

        if is_staged():
            for start in range(0, most := int(count), self.chunk):
                self.tell(f"bounding neuron {start + 1:,} of {most:,}")
                bounds = with_chunk(bounds, start)
            return bounds
        if wanted.size <= self.chunk:
            return with_chunk(bounds, 0)

        @partial(jax.checkpoint, prevent_cse=False)
        def turn(bounds: Array, start: Array) -> tuple[Array, None]:
            return lax.cond(start < count, with_chunk, lambda x, _: x, bounds, start), None

        return lax.scan(turn, bounds, jnp.arange(0, wanted.size, self.chunk))[0]

    def _on_host(self, structure: Any, leaves: list[Any], wanted: np.ndarray) -> np.ndarray:
        size, tiles = self._tiling([x.size for x in leaves if isinstance(x, Batch)], wanted)
        _keep_freed_memory()
        if is_rehearsal():  # One step has all the programs.
            wanted = np.arange(wanted.size).reshape(wanted.shape) == 0
        places = _places(wanted, size)
        total = int(places.max(initial=0))

        def step(start: int) -> np.ndarray:
            self.tell(f"bounding neuron {start + 1:,} of {total:,}")
            owners, indices = _tiles(places, start, size, tiles)
            own = [Batch(x.arrays[owners]) if isinstance(x, Batch) else x for x in leaves]
            bounds = self.of_tile(jax.tree.unflatten(structure, own), Batch(np.int32(indices)))
            return np.asarray(bounds.arrays)

        bounds = side_by_side(step, range(0, total, size * tiles))
        spare = np.full((1, self.sides * size), np.inf, self.dtype)
        return _by_element(np.concatenate([*bounds, spare]), places, wanted, self.sides)

    def _in_a_loop(self, lanes: int, batched: Any, tree: Any, wanted: Array) -> Array:
        leaves, structure = jax.tree.flatten(tree)
        axes = [0 if flag else None for flag in jax.tree.leaves(batched[0])]
        wanted = jnp.broadcast_to(wanted, (lanes, wanted.shape[-1]))
        sizes = [x.size // max(lanes, 1) for x, axis in zip(leaves, axes, strict=True) if axis == 0]
        size, tiles = self._tiling(sizes, wanted)
        places = _places(wanted, size)

        def of_tile(own: list[Array], indices: Array) -> Array:
            return self.of_tile(jax.tree.unflatten(structure, own), indices)

        def step(turn: Array, bounds: Array) -> Array:
            owners, indices = _tiles(places, turn * size * tiles, size, tiles)
            own = [x if axis is None else x[owners] for x, axis in zip(leaves, axes, strict=True)]
            found = jax.vmap(of_tile, (axes, 0))(own, indices)
            return lax.dynamic_update_slice_in_dim(bounds, found, turn * tiles, 0)

        room = lanes * -(-wanted.shape[1] // size) + tiles + 1
        bounds = jnp.full((room, self.sides * size), jnp.inf, self.dtype)
        if wanted.size:
            bounds = lax.fori_loop(0, -(-places.max() // (size * tiles)), step, bounds)
        return _by_element(bounds, places, wanted, self.sides)

    def _tiling(self, sizes: list[int], wanted: Any) -> tuple[int, int]:
        lanes, count = wanted.shape
        return policy.tiling(count, self.sides, self.width, max(sizes, default=0), lanes)


@cache
def _keep_freed_memory() -> None:
    """Once glibc has freed a block of nearly 32 MB, it keeps twice that for reuse.

    Otherwise it returns each step's arrays to the system, and page faults take a fifth of the time.
    """
    np.empty(2**25 - 2**16, np.uint8)


@stage("sides", "dtype")
def _ranked(wanted: Array, *, sides: int, dtype: Any) -> tuple[Array, Array, Array]:
    """How many are wanted up to each element, the most that any lane wants, and no bounds."""
    ranks = jnp.cumsum(wanted, dtype=jnp.int32)
    return ranks, most_in_any_lane(ranks[-1]), jnp.full((sides, wanted.size), jnp.inf, dtype)


@stage("size", hot=True)
def _chunk(ranks: Array, start: Array, *, size: int) -> Array:
    places = start + 1 + jnp.arange(size, dtype=ranks.dtype)
    return jnp.sum(ranks[None, :-1] < places[:, None], 1, dtype=ranks.dtype)


@stage()
def _entered(bounds: Array, ranks: Array, start: Array, found: Array) -> Array:
    found, slots = found.reshape(len(bounds), -1), ranks - 1 - start
    inside = (jnp.diff(ranks, prepend=0) > 0) & (slots >= 0) & (slots < found.shape[1])
    return jnp.where(inside[None], jnp.take(found, slots, 1, mode="clip"), bounds)


# These three take NumPy's arrays and JAX's alike.


def _places(wanted: Any, size: int) -> Any:
    """How much of the pool is filled up to each element. A lane starts a tile of its own."""
    tiles = -(-wanted.sum(1, keepdims=True) // size)
    return wanted.cumsum(1) + size * (tiles.cumsum(0) - tiles)


def _tiles(places: Any, start: Any, size: int, tiles: int) -> tuple[Any, Any]:
    """The lane of each tile from `start` on, and its elements. Any of them fills a spare place."""
    lanes, count = places.shape
    flat = (
        places.ravel()
        .searchsorted(start + 1 + np.arange(tiles * size, dtype=places.dtype))
        .reshape(tiles, size)
    )
    owners = (flat[:, :1] // count).clip(0, lanes - 1)
    return owners[:, 0], (flat - count * owners).clip(0, count - 1)


def _by_element(bounds: Any, places: Any, wanted: Any, sides: int) -> Any:
    """`[lanes, sides, elements]`, from each tile's bounds. The last tile has to be all inf."""
    pool = bounds.reshape(len(bounds), sides, -1).swapaxes(0, 1).reshape(sides, -1)
    return pool[:, places * wanted.astype(places.dtype) - 1].swapaxes(0, 1)
