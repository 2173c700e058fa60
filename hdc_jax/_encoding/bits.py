"""Bipolar vectors packed 32 to a word, and counters that work on all 32 at once.

A set bit stands for -1, so binding is XOR. A count is held as planes: plane `i` has bit `i` of
the count of each dimension.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Planes = Sequence[Array]
#: In words.
CACHE_LINE = 16


def pack(vectors: Array) -> Array:
    """`[..., dim]` signs as `[..., ceil(dim / 32)]` words."""
    return pack_bits(vectors < 0)


def pack_bits(bits: Array) -> Array:
    """Likewise for booleans."""
    *batch, dim = bits.shape
    bits = jnp.pad(bits, [(0, 0)] * len(batch) + [(0, -dim % 32)])
    bits = bits.reshape(*batch, -(-dim // 32), 32).astype(jnp.uint32)
    places = lax.broadcasted_iota(jnp.uint32, bits.shape, bits.ndim - 1)
    return jnp.sum(bits << places, axis=-1, dtype=jnp.uint32)


@functools.partial(jax.jit, static_argnums=1)
def unpack(words: Array, dim: int) -> Array:
    """The inverse of `pack`, as int8."""
    return (1 - 2 * unpack_bits(words, dim)).astype(jnp.int8)


def unpack_bits(words: Array, dim: int) -> Array:
    """The first `dim` bits, as int32 zeros and ones."""
    places = lax.broadcasted_iota(jnp.uint32, (*words.shape, 32), words.ndim)
    bits = ((words[..., None] >> places) & 1).astype(jnp.int32)
    return bits.reshape(*words.shape[:-1], 32 * words.shape[-1])[..., :dim]


def rows_of(table: Array, index: Array) -> Array:
    """`table[index]`, without the checks that keep a loop from being vectorised."""
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def in_blocks(
    function: Callable[[tuple[Array, ...]], Array], tables: tuple[Array, ...], widest: int
) -> Array:
    """`function(tables)`, at most `widest` words of each vector at a time, padded at the end.

    Under `vmap`, a block stays in cache while the whole batch passes through it. Its rows are whole
    cache lines, so that no vector load straddles two.
    """
    words = tables[0].shape[-1]
    count = -(-words // widest)
    width = CACHE_LINE * -(-words // (count * CACHE_LINE))

    def cut(table: Array) -> Array:
        table = jnp.pad(table, [(0, 0)] * (table.ndim - 1) + [(0, count * width - words)])
        return jnp.moveaxis(table.reshape(*table.shape[:-1], count, width), -2, 0)

    blocks = tuple(map(cut, tables))
    if count == 1:
        return function(tuple(block[0] for block in blocks))
    return lax.collapse(jnp.moveaxis(lax.map(function, blocks), 0, -2), -2)


def rolled(words: Array, dim: int) -> Array:
    """The vectors, rolled by one dimension. Bits past `dim` are of no account."""
    last = words[..., -1:] >> (dim - 1) % 32 & 1
    return words << 1 | jnp.concatenate([last, words[..., :-1] >> 31], axis=-1)


def numbers(planes: Planes) -> Array:
    """The counts, as int32."""
    dim = 32 * planes[0].shape[-1]
    return sum((unpack_bits(plane, dim) << i for i, plane in enumerate(planes)), jnp.int32(0))


def chosen(mask: Array, where_set: Array, elsewhere: Array) -> Array:
    """Bit by bit. With AVX-512 this is one instruction."""
    return (mask & where_set) | (~mask & elsewhere)


def count(columns: Sequence[Sequence[Array]]) -> Planes:
    """Carry-save addition: the planes of a sum in which each word of `columns[i]` weighs 2**i."""
    planes: list[Array] = []
    carries: list[Array] = []
    while carries or len(planes) < len(columns):
        words = [*(columns[len(planes)] if len(planes) < len(columns) else ()), *carries]
        carries = []
        while len(words) > 1:
            a, b = words.pop(), words.pop()
            total, carry = a ^ b, a & b
            if words:
                c = words.pop()
                total, carry = total ^ c, chosen(total, c, a)
            words.append(total)
            carries.append(carry)
        planes.append(words[0])
    return planes


def add_groups(planes: Planes, groups: int, largest: int) -> Planes:
    """Cuts the first axis into `groups` parts and adds them. No sum may pass `largest`."""
    parts = [plane.reshape(groups, -1, *plane.shape[1:]) for plane in planes]
    parts += [jnp.zeros_like(parts[0])] * (largest.bit_length() - len(parts))

    def add(a: Planes, b: Planes) -> Planes:
        return tuple(count(list(zip(a, b, strict=True)))[: len(a)])

    # A reduction of several operands is the one way to have XLA's CPU backend compute all the
    # planes in a single loop. Plain operations get a loop, and a pass over memory, for each.
    return lax.reduce(tuple(parts), (np.uint32(0),) * len(parts), add, (0,))


def majority(planes: Planes, terms: int | Array, ties: Array, excess: int | Array = 0) -> Array:
    """The bits at which a count, less `excess`, is over half of `terms`, and `ties` at half."""
    half, every = terms // 2 + excess, np.uint32(2**32 - 1)
    greater = jnp.zeros_like(planes[0])
    equal = ~greater
    for i, plane in reversed(list(enumerate(planes))):
        bit = jnp.where(half >> i & 1, every, np.uint32(0))
        greater, equal = greater | (equal & plane & ~bit), equal & ~(plane ^ bit)
    return jnp.where(terms % 2, greater, greater | (equal & ties[None]))
