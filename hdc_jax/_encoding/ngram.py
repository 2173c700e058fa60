"""An encoder for sequences: the sum of their n-grams, as in Rahimi and others (2016).

An n-gram binds the vectors of n neighbours, each rolled by its distance from the last. A symbol's
vector is its row of the value memory, and a sample's is the record of its channels.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._algebra import bipolarise
from .._batching import rowwise
from . import bits
from .record import RecordEncoder

#: Stands after the end of a sequence of symbols.
PADDING = -1
MAX_N = 16
# The n-grams of one turn of the loop: two through adders, and three reductions. With more in the
# first, LLVM no longer vectorises it.
_ROWS, _FAN_INS = 2, (2, 4, 4)
_TURN = _ROWS * math.prod(_FAN_INS)
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class NgramEncoder:
    """For `[length, channels]` levels, or for `[length]` symbols if there are no positions."""

    packed_positions: Array
    packed_values: Array
    #: The sign that a sample takes where its channels are evenly split.
    packed_ties: Array
    dim: int = dataclasses.field(metadata=_STATIC)
    n: int = dataclasses.field(metadata=_STATIC)
    #: The character that each symbol stands for, if they are text.
    alphabet: str | None = dataclasses.field(metadata=_STATIC)

    @property
    def positions(self) -> Array:
        """The channel memory, `[channels, dim]`."""
        return bits.unpack(self.packed_positions, self.dim)

    @property
    def values(self) -> Array:
        """The value memory, `[levels, dim]`."""
        return bits.unpack(self.packed_values, self.dim)

    @property
    def channels(self) -> int:
        """How many a sample has, or 0 for symbols."""
        return self.packed_positions.shape[-2]

    def __call__(self, x: Array) -> Array:
        """The sum of the n-grams that hold no padding, in int32."""
        return self._sums(*self._items(x))

    def packed_signs(self, x: Array, ties: Array) -> Array:
        """The signs of that sum, which is never unpacked."""
        items, index = self._items(x)
        tables = (self._tables(items), _in_lines(bits.pack(ties)))
        return _majority(tables, index)[: items.shape[1]]

    def bounds(self, x: Array, radius: Array, entries: Array) -> tuple[Array, Array]:
        """The least and greatest sums if at most `entries` entries move by at most `radius`."""
        sums, grams = self(x), max(len(x) - self.n + 1, 0)
        # One entry is part of n n-grams at most.
        reach = jnp.where(radius > 0, 2 * jnp.minimum(self.n * entries, grams), 0)
        if not self.channels or not grams:
            return sums - reach, sums + reach
        ties = bits.unpack(self.packed_ties, self.dim)
        ends = lax.map(
            lambda sample: self._record.bounds(sample, radius, entries),
            x.reshape(len(x), -1),
            batch_size=64,
        )
        low, high = (bipolarise(end, ties) for end in ends)
        # An n-gram's sign is known where those of all its samples are, and is 0 here otherwise.
        known = jnp.where(low == high, low, 0)
        parts = [jnp.roll(known[i : i + grams], self.n - 1 - i, axis=1) for i in range(self.n)]
        product = functools.reduce(jnp.multiply, parts)
        centre, free = (a.sum(axis=0, dtype=jnp.int32) for a in (product, product == 0))
        return jnp.maximum(centre - free, sums - reach), jnp.minimum(centre + free, sums + reach)

    def over_substitutions(
        self, fold: Callable[[Array, Array], Array], start: Array, x: Array, places: Array
    ) -> Array:
        """Folds in, for each of the first places, the `[levels, dim]` sums of each symbol there."""
        n, sums, padded = self.n, self(x), jnp.pad(x, self.n, constant_values=PADDING)
        rolled = jnp.stack([jnp.roll(self.values, n - 1 - i, axis=1) for i in range(n)])

        def around(place: Array) -> tuple[Array, Array]:
            """The sums without the n-grams that hold the place, and those without the place."""
            near, others = lax.dynamic_slice(padded, (place + 1,), (2 * n - 1,)), sums
            rests: list[Array] = []
            for own in range(n):
                gram = near[n - 1 - own : 2 * n - 1 - own]
                parts = [rolled[i, gram[i]] for i in range(n)]
                whole = functools.reduce(jnp.multiply, parts) * (gram != PADDING).all()
                others, rests = others - whole, [*rests, whole * parts[own]]
            return others, jnp.stack(rests)

        def turn(place: Array, carry: tuple[Array, tuple[Array, Array]]) -> tuple:
            folded, (others, rests) = carry
            new = functools.reduce(jnp.add, [rests[i, None] * rolled[i] for i in range(n)])
            return fold(folded, others[None] + new), around(place + 1)

        return lax.fori_loop(0, places, turn, (start, around(jnp.int32(0))))[0]

    def with_levels(self, table: Array) -> "NgramEncoder":
        """The encoder whose level `i` is this one's level `table[i]`."""
        return dataclasses.replace(self, packed_values=self.packed_values[table])

    @property
    def _record(self) -> RecordEncoder:
        return RecordEncoder(self.packed_positions, self.packed_values, self.dim)

    def _items(self, x: Array) -> tuple[Array, Array]:
        """Packed vectors, and the sequence as rows of them."""
        if not self.channels:
            return self.packed_values, x.astype(jnp.int32)
        ties = bits.unpack(self.packed_ties, self.dim)
        samples = jax.vmap(self._record.packed_signs, (0, None))(x.reshape(len(x), -1), ties)
        return samples, jnp.arange(len(x), dtype=jnp.int32)

    def _tables(self, items: Array) -> tuple[Array, ...]:
        """The items, rolled for each place in an n-gram, and then a row of zeros for padding."""
        tables = [jnp.pad(items, ((0, 1), (0, 0)))]
        while len(tables) < self.n:
            tables.insert(0, bits.rolled(tables[0], self.dim))
        return tuple(map(_in_lines, tables))

    def _sums(self, items: Array, index: Array) -> Array:
        return _sums(self._tables(items), index)[: self.dim]


def _in_lines(words: Array) -> Array:
    return jnp.pad(words, [(0, 0)] * (words.ndim - 1) + [(0, -words.shape[-1] % bits.CACHE_LINE)])


def _planes(tables: tuple[Array, ...], xs: Array) -> tuple[bits.Planes, Array]:
    """For `[rows, length]` items, the number of n-grams that are -1, as planes, and of all.

    The loop ends with the longest row, so padding costs next to nothing.
    """
    n, most = len(tables), max(xs.shape[1] - len(tables) + 1, 1)
    room = most + -most % _TURN
    xs = jnp.pad(xs.T, ((0, room + n - 1 - xs.shape[1]), (0, 0)), constant_values=PADDING)
    places = jnp.stack([xs[i : i + room] for i in range(n)])
    is_whole = (places != PADDING).all(axis=0)
    places = jnp.where(is_whole[None], places, len(tables[0]) - 1)
    end = jnp.max(jnp.where(is_whole, np.arange(1, room + 1, dtype=np.int32)[:, None], 0))
    places = jnp.pad(places, ((0, 0), (0, _TURN), (0, 0))).reshape(n, -1, _TURN, xs.shape[1])

    def turn(number: Array, carry: tuple[bits.Planes, Array]) -> tuple[bits.Planes, Array]:
        total, grams = carry
        terms = [
            functools.reduce(jnp.bitwise_xor, map(bits.rows_of, tables, part))
            for part in jnp.split(grams, _ROWS, axis=1)
        ]
        planes, largest = bits.count([terms]), _ROWS
        for size in _FAN_INS:
            largest *= size
            planes = bits.add_groups(planes, size, largest)
        planes = [*planes, *[jnp.zeros_like(planes[0])] * (len(total) - len(planes))]
        pairs = [jnp.concatenate(pair) for pair in zip(total, planes, strict=True)]
        # As in `in_chunks`, each turn fetches what the next one works on.
        return tuple(bits.add_groups(pairs, 2, room)), places[:, number + 1]

    zeros = (jnp.zeros((1, xs.shape[1], tables[0].shape[1]), jnp.uint32),) * room.bit_length()
    planes, _ = lax.fori_loop(0, -(-end // _TURN), turn, (zeros, places[:, 0]))
    return [plane[0] for plane in planes], is_whole.sum(axis=0, dtype=jnp.int32)


def _majority_kernel(tables: tuple[tuple[Array, ...], Array], xs: Array) -> Array:
    planes, grams = _planes(tables[0], xs)
    return bits.majority(planes, grams[:, None], tables[1])


def _sums_kernel(tables: tuple[Array, ...], xs: Array) -> Array:
    planes, grams = _planes(tables, xs)
    return grams[:, None] - 2 * bits.numbers(planes)


_majority = rowwise(_majority_kernel, cpu=2, accelerator=128)
_sums = rowwise(_sums_kernel, cpu=2, accelerator=128)
