"""The record encoder for a CPU, on inputs that are mostly one level, as four in five of MNIST are.

The counts of a blank input are made once, and each input corrects them at its other entries.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import bits

#: The inputs that are corrected side by side, and the entries of each that one turn takes.
_ROWS, _TURN = 8, 32
#: XLA deals a step that touches more words than this among its threads. These steps are so short
#: that they would then take twice as long.
_UNDEALT = 2**17


def may_pay(inputs: int, entries: int, levels: int, words: int) -> bool:
    """Whether these sizes are worth a second of compiling, and the work of listing the entries."""
    return inputs >= 500 and entries >= 256 and words >= 64 and _widest(entries, levels) >= 32


def _widest(entries: int, levels: int) -> int:
    """The most words of a vector that a step can take, with both tables and two sets of planes."""
    return _UNDEALT // (entries + levels + 32 * _ROWS) // bits.CACHE_LINE * bits.CACHE_LINE


def majority(
    tables: tuple[Array, Array, Array],
    xs: Array,
    counted: Callable[[Array], bits.Planes],
    plainly: Callable[[], Array],
) -> Array:
    """The signs that `plainly()` gives, which is called unless half of each input is background.

    The background is the level of the first entry, as in an image's corner. `tables` has the
    positions, values and ties, and `counted` makes the counts of inputs in full.
    """
    positions, values, ties = tables
    level, room = xs[0, 0], xs.shape[1] // 2 // _TURN * _TURN
    marks = bits.pack_bits(xs != level)
    # A product is several times quicker than `cumsum`, and exact for numbers as small as these.
    so_far = np.triu(np.ones((marks.shape[1],) * 2, np.float32))
    ends = jnp.dot(lax.population_count(marks).astype(jnp.float32), so_far, precision="highest")
    ends = ends.astype(jnp.int32)

    def corrected() -> Array:
        ranks = jnp.arange(room, dtype=jnp.int32)
        places = jnp.minimum(jax.vmap(_places, (0, 0, None))(marks, ends, ranks), xs.shape[1] - 1)
        # After an input's last entry come corrections that change nothing.
        levels = jnp.where(ranks[None] < ends[:, -1:], jax.vmap(bits.rows_of)(xs, places), level)
        # Inputs with about as many entries go together, so that few turns are wasted.
        index, filler = jnp.arange(len(xs), dtype=jnp.int32), -len(xs) % _ROWS
        turns, order = lax.sort_key_val(-(-ends[:, -1] // _TURN), index)
        turns, groups = (jnp.pad(a, (0, filler), "edge").reshape(-1, _ROWS) for a in (turns, order))
        entries = bits.rows_of(places << 16 | levels.astype(jnp.int32), groups)
        entries = entries.reshape(len(groups), _ROWS, -1, _TURN)
        blank = [plane[0] for plane in counted(jnp.full_like(xs[:1], level))]
        signs = bits.in_blocks(
            functools.partial(_corrected, xs.shape[1], entries, turns[:, -1]),
            (~positions ^ values[level][None], ~values ^ values[level][None], ties, *blank),
            _widest(xs.shape[1], len(values)),
        )
        return bits.rows_of(signs, index.at[order].set(index))[:, : len(ties)]

    return lax.cond(ends[:, -1].max() <= room, corrected, plainly)


def _places(marks: Array, ends: Array, ranks: Array) -> Array:
    """Where the set bits of these ranks lie. `ends` counts the bits up to the end of each word."""
    word = jnp.searchsorted(ends[:-1], ranks, side="right", method="compare_all")
    marks = bits.rows_of(marks, word)
    later = (bits.rows_of(ends, word) - ranks).astype(jnp.uint32)
    place = jnp.zeros_like(marks)
    for step in (16, 8, 4, 2, 1):
        place = jnp.where(lax.population_count(marks >> place + step) >= later, place + step, place)
    return 32 * word + place.astype(jnp.int32)


def _corrected(terms: int, entries: Array, turns: Array, tables: tuple[Array, ...]) -> Array:
    """The signs, from `[groups, _ROWS, turns, _TURN]` entries: a place above a level's 16 bits."""
    rises, stays, ties, *blank = tables
    size = (terms + terms // 2).bit_length()  # Each correction adds 1 too many.
    blank = [*blank, *[jnp.zeros_like(ties)] * size][:size]

    def group(given: tuple[Array, Array]) -> Array:
        entries, turns = given

        def turn(number: Array, total: bits.Planes) -> bits.Planes:
            # In two halves, of which the second writes where the first read, and so copies nothing.
            for half in jnp.split(entries[:, number].T, 2):
                total = _added(total, rises, stays, half)
            return total

        # If it were the same for each group, XLA would make it once, and copy each plane back in.
        start = [jnp.broadcast_to(plane * (turns >= 0), (2, _ROWS, len(ties))) for plane in blank]
        total = lax.fori_loop(0, turns, turn, _joined(start))
        return bits.majority(total, terms, ties, turns * _TURN)

    return lax.collapse(lax.map(group, (entries, turns)), 0, 2)


def _added(total: bits.Planes, rises: Array, stays: Array, entries: Array) -> bits.Planes:
    """For each entry, adds 1 where its term is the blank's, 2 where it rises and 0 where it falls.

    `stays` has where a level's term is the blank's, and `rises` where a place's would go up.
    """

    def twice(array: Array) -> Array:
        return jnp.broadcast_to(array, (2, *array.shape))

    (ones, *higher), twos = map(twice, total), []
    for entry in entries:
        place, level = entry >> 16, entry & 0xFFFF
        rise, stay = bits.rows_of(rises, twice(place)), bits.rows_of(stays, twice(level))
        twos.append(bits.chosen(stay, ones, rise))
        ones ^= stay
    columns = [[ones], [higher[0], *twos], *([plane] for plane in higher[1:])]
    return _joined(bits.count(columns)[: len(total)])


def _joined(copies: bits.Planes) -> bits.Planes:
    """One of two equal copies of each plane. LLVM computes only one.

    As in `bits.add_groups`, a reduction makes all the planes in a single loop.
    """

    def either(a: bits.Planes, b: bits.Planes) -> bits.Planes:
        return tuple(map(jnp.bitwise_or, a, b))

    return lax.reduce(tuple(copies), (np.uint32(0),) * len(copies), either, (0,))
