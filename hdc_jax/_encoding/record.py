"""The paper's encoder: each position bound to its value, and all of them summed."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
from jax import Array

from .._batching import in_chunks, in_live_chunks, rowwise
from . import background, bits
from .windows import over_window

# LLVM vectorises a reduction only if it can first unroll it, which bounds these sizes: eight rows
# through adders and two such groups reduced, then two reductions of up to seven, then of four.
_ROWS = 8
_FAN_IN = (7, 7)
_LATER_FAN_IN = 4
_BLOCK = 320  # In words.
_CPU_ROWS = 8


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

    def packed_signs(self, x: Array, ties: Array, live: Array | None = None) -> Array:
        """The signs of that sum, which is never unpacked. Unless `live`, any words will do."""

        def of_block(block: tuple[Array, ...]) -> Array:
            return _majority(block, x.ravel()) if live is None else _live(block, (x.ravel(), live))

        tables = (*_padded(self.packed_positions, self.packed_values), bits.pack(ties))
        return bits.in_blocks(of_block, tables, _BLOCK)[: len(tables[-1])]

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


def _planes(positions: Array, values: Array, xs: Array) -> bits.Planes:
    """For `[n, entries]` levels, the number of terms that are -1, as planes `[n, words]`."""
    entries = xs.shape[1]
    levels = jnp.pad(xs.T.astype(jnp.int32), ((0, len(positions) - entries), (0, 0)))
    terms = [
        bits.rows_of(values, level) ^ place[:, None]
        for level, place in zip(jnp.split(levels, _ROWS), jnp.split(positions, _ROWS), strict=True)
    ]
    planes, largest = bits.count([terms]), _ROWS
    for size in (2, *_fan_ins(entries)):
        largest *= size
        planes = bits.add_groups(planes, size, largest)
    return [plane[0] for plane in planes]


def _majority_kernel(tables: tuple[Array, Array, Array], xs: Array) -> Array:
    positions, values, ties = tables
    return bits.majority(_planes(positions, values, xs), xs.shape[1], ties)


def _majority_on_cpu(tables: tuple[Array, Array, Array], xs: Array) -> Array:
    """The same for a large batch, whose background it skips where that is quicker."""
    positions, values, _ = tables
    plainly = functools.partial(in_chunks, _majority_kernel, _CPU_ROWS, tables, xs)
    if not background.may_pay(*xs.shape, *values.shape):
        return plainly()
    return background.majority(tables, xs, functools.partial(_planes, positions, values), plainly)


def _count_kernel(tables: tuple[Array, Array], xs: Array) -> Array:
    return bits.numbers(_planes(*tables, xs))


def _count(positions: Array, values: Array, x: Array, dim: int) -> Array:
    tables = _padded(positions, values)
    return bits.in_blocks(lambda block: _counts(block, x.ravel()), tables, _BLOCK)[:dim]


_majority = rowwise(_majority_kernel, cpu=1024, accelerator=128, on_cpu=_majority_on_cpu)
_live = rowwise(
    lambda tables, rows: _majority_kernel(tables, rows[0]),
    cpu=1024,
    accelerator=128,
    on_cpu=lambda tables, rows: in_live_chunks(_majority_kernel, _CPU_ROWS, tables, *rows),
)
_counts = rowwise(_count_kernel, cpu=2, accelerator=128)
