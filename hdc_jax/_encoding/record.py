"""The paper's encoder: each position bound to its value, and all of them summed."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from .._batching import rowwise
from . import bits
from .windows import over_window

# LLVM vectorises a reduction only if it can first unroll it, which bounds these sizes: eight rows
# through adders and two such groups reduced, then two reductions of up to seven, then of four.
_ROWS = 8
_FAN_IN = (7, 7)
_LATER_FAN_IN = 4
_CACHE_LINE, _BLOCK = 16, 320  # In words.

Tables = tuple[Array, ...]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class RecordEncoder:
    """Section III-A, on packed bits."""

    packed_positions: Array
    packed_values: Array
    dim: int = dataclasses.field(metadata={"static": True})

    @property
    def positions(self) -> Array:
        """The position memory, `[entries, dim]`."""
        return bits.unpack(self.packed_positions, self.dim)

    @property
    def values(self) -> Array:
        """The value memory, `[levels, dim]`."""
        return bits.unpack(self.packed_values, self.dim)

    def __call__(self, x: Array) -> Array:
        """`sum(positions * values[x], axis=0)`, in int32."""
        return x.size - 2 * _count(self.packed_positions, self.packed_values, x, self.dim)

    def packed_signs(self, x: Array, ties: Array) -> Array:
        """The signs of that sum, which is never unpacked."""
        tables = (*_padded(self.packed_positions, self.packed_values), bits.pack(ties))
        return _in_blocks(_majority, tables, x.ravel())[: len(tables[-1])]

    def bounds(self, x: Array, radius: Array, entries: Array) -> tuple[Array, Array]:
        """The least and greatest sums if at most `entries` entries move by at most `radius`."""
        somewhere = over_window(jnp.bitwise_or, self.packed_values, radius)
        everywhere = over_window(jnp.bitwise_and, self.packed_values, radius)
        bound, unbound = self.packed_positions, jnp.zeros_like(self.packed_positions)
        now, one, other, free = jax.vmap(lambda p, v: _count(p, v, x, self.dim))(
            jnp.stack([bound, bound, bound, unbound]),
            jnp.stack([self.packed_values, somewhere, everywhere, somewhere ^ everywhere]),
        )
        # A term that can take either sign is -1 in just one of `one` and `other`, and any other
        # term is the same in both.
        centre, sums = x.size - one - other, x.size - 2 * now
        return (
            jnp.maximum(centre - free, sums - 2 * entries),
            jnp.minimum(centre + free, sums + 2 * entries),
        )

    def with_levels(self, table: Array) -> "RecordEncoder":
        """The encoder whose level `i` is this one's level `table[i]`."""
        return dataclasses.replace(self, packed_values=self.packed_values[table])


def _fan_ins(entries: int) -> list[int]:
    """The sizes of the reductions after the first, chosen to need little padding."""
    groups = -(-entries // (2 * _ROWS))
    sizes: list[int] = []
    while math.prod(sizes) < groups:
        sizes.append(_FAN_IN[len(sizes)] if len(sizes) < len(_FAN_IN) else _LATER_FAN_IN)
    for i in reversed(range(len(sizes))):
        sizes[i] = -(-groups // (math.prod(sizes) // sizes[i]))
    return [size for size in sizes if size > 1]


def _padded(positions: Array, values: Array) -> tuple[Array, Array]:
    """Fills the adder tree with positions that bind with level 0 to nothing."""
    extra = 2 * _ROWS * math.prod(_fan_ins(len(positions))) - len(positions)
    return jnp.concatenate([positions, jnp.tile(values[:1], (extra, 1))]), values


def _in_blocks(function: Callable[[Tables, Array], Array], tables: Tables, x: Array) -> Array:
    """`function(tables, x)`, a block of dimensions at a time, with padding at the end.

    Under `vmap`, a block stays in cache while the whole batch passes through it. Its rows are whole
    cache lines, so that no vector load straddles two.
    """
    words = tables[0].shape[-1]
    count = -(-words // _BLOCK)
    width = _CACHE_LINE * -(-words // (count * _CACHE_LINE))

    def cut(table: Array) -> Array:
        table = jnp.pad(table, [(0, 0)] * (table.ndim - 1) + [(0, count * width - words)])
        return jnp.moveaxis(table.reshape(*table.shape[:-1], count, width), -2, 0)

    blocks = tuple(map(cut, tables))
    if count == 1:
        return function(tuple(block[0] for block in blocks), x)
    return jax.lax.map(lambda block: function(block, x), blocks).ravel()


def _planes(positions: Array, values: Array, xs: Array) -> bits.Planes:
    """For `[n, entries]` levels, the number of terms that are -1, as planes `[n, words]`."""
    entries = xs.shape[1]
    levels = jnp.pad(xs.T.astype(jnp.int32), ((0, len(positions) - entries), (0, 0)))
    terms = [
        values.at[level].get(mode="promise_in_bounds", wrap_negative_indices=False) ^ place[:, None]
        for level, place in zip(jnp.split(levels, _ROWS), jnp.split(positions, _ROWS), strict=True)
    ]
    planes, largest = bits.count([terms]), _ROWS
    for size in (2, *_fan_ins(entries)):
        largest *= size
        planes = bits.add_groups(planes, size, largest)
    return [plane[0] for plane in planes]


def _majority_kernel(tables: tuple[Array, Array, Array], xs: Array) -> Array:
    positions, values, ties = tables
    greater, equal = bits.compare(_planes(positions, values, xs), xs.shape[1] // 2)
    return greater if xs.shape[1] % 2 else greater | (equal & ties[None])


def _count_kernel(tables: tuple[Array, Array], xs: Array) -> Array:
    return bits.numbers(_planes(*tables, xs))


def _count(positions: Array, values: Array, x: Array, dim: int) -> Array:
    return _in_blocks(_counts, _padded(positions, values), x.ravel())[:dim]


_majority = rowwise(_majority_kernel, cpu=8, accelerator=128)
_counts = rowwise(_count_kernel, cpu=2, accelerator=128)
