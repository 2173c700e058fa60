"""What a search moves through: integer levels, which stand for inputs around the user's own."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._encoding.ngram import PADDING
from .._encoding.quantiser import level_dtype
from .._model import Model, clamp, read_input
from . import distances
from .draws import below
from .features import Features


class Space:
    """Pixels, or an HDC model's levels, which stand for themselves.

    Attributes:
        original: The levels that stand for the user's input, exactly.
        levels: How many there are.
        top: The greatest that each entry may take. The least is 0.
    """

    #: Whether every level is possible, so that `scatter` needs no draws.
    is_plain = True

    def __init__(self, original: Array, levels: int) -> None:
        self.original, self.levels = original.astype(jnp.int32), levels
        self.top = jnp.full(original.shape, levels - 1, jnp.int32)

    @property
    def dtype(self) -> np.dtype:
        """The type in which levels are kept."""
        return level_dtype(self.levels)

    @property
    def scale(self) -> Array:
        """The levels by whose L2 norm an L1 or L2 distance is divided."""
        return self.compared(self.original)[0]

    def values(self, mutant: Array) -> Array:
        """The input that levels stand for."""
        return mutant.astype(self.dtype)

    def settle(self, mutant: Array) -> Array:
        """The nearest possible levels on the way back to the original."""
        return jnp.clip(mutant, 0, self.top)

    def scatter(self, draws: Array, parent: Array, mutant: Array) -> Array:
        """Makes a nudge that is too small for its entry a whole step, as often as it is near one.

        `draws` has two for each entry.
        """
        return mutant

    def redraw(self, draws: Array) -> Array:
        """A bold new level for each entry, from two draws for each."""
        return jnp.where(draws[0] & 1, self.top, 0)

    def holds(self, mutant: Array) -> Array:
        """Whether settled levels stand for an input."""
        return jnp.bool_(True)

    def compared(self, mutant: Array) -> tuple[Array, Array]:
        """The two arrays between which distances are taken."""
        return self.original, mutant

    def measure(self, norm: str, mutant: Array) -> Array:
        """A number that grows with the distance from the original."""
        return distances.measure(norm, *self.compared(mutant), self.levels)

    def within_linf(self, mutant: Array, radius: Array) -> Array:
        """Possible levels, no further than `radius` from the original."""
        mutant = self.settle(distances.within_linf(self.original, mutant, jnp.maximum(radius, 0)))
        if self.is_plain:
            return mutant
        start, end = self.compared(mutant)
        return jnp.where(jnp.abs(end - start) <= radius, mutant, self.original)


class FeatureSpace(Space):
    """Floats in even steps from the user's own row, and categories in any order."""

    is_plain = False

    def __init__(self, features: Features, x: Array) -> None:
        self._features, self._x, is_missing = features, x, jnp.isnan(x.ravel())
        flat = jnp.where(is_missing, 0, x.ravel())
        self._is_category = (features._count > 0).reshape(x.shape)
        self._stride = features._stride.reshape(x.shape)
        self._low = jnp.minimum(jnp.maximum(features.low, _reach(flat, -features.move)), flat)
        self._high = jnp.maximum(jnp.minimum(features.high, _reach(flat, features.move)), flat)
        # The last step in each direction may be a short one, to the end of the range.
        most = (features.levels - 1) // features._stride
        down, up = (
            jnp.clip(jnp.ceil(room / features._unit - 0.01), 0, most).astype(jnp.int32)
            for room in (flat - self._low, self._high - flat)
        )
        start, end = down, jnp.minimum(down + up, most)
        if "category" in features.kinds:
            index = jnp.where(features.move > 0, self._category(flat), 0)
            start = jnp.where(features._count > 0, index, start)
            end = jnp.where(features._count > 0, (features._count - 1) * (features.move > 0), end)
        start, end = jnp.where(is_missing, 0, jnp.stack([start, end]))
        self.levels = features.levels
        self.original, self.top = (a.reshape(x.shape) * self._stride for a in (start, end))

    @property
    def scale(self) -> Array:
        # A feature's zero level means nothing, so a row is measured against the furthest other.
        start = self.compared(self.original)[0]
        return jnp.maximum(start, self.top - start)

    def values(self, mutant: Array) -> Array:
        features, x = self._features, self._x.ravel()
        now, start = (a.astype(jnp.int32).ravel() for a in (mutant, self.original))
        steps = (now - start) // features._stride
        moved = jnp.clip(x + steps.astype(x.dtype) * features._unit, self._low, self._high)
        if "category" in features.kinds:
            index, place = now // features._stride, jnp.arange(x.size)
            moved = jnp.where(features._count > 0, features._choices[features._row, index], moved)
            leader = jnp.where(features._leader >= 0, features._leader, place)
            is_hot = (index[leader] == place - leader).astype(x.dtype)
            moved, steps = jnp.where(features._leader >= 0, is_hot, moved), steps[leader]
        return jnp.where(steps == 0, x, moved).reshape(self._x.shape)

    def levels_of(self, row: Array) -> Array:
        """The levels of a row that may lie between two. A part of a step counts as a whole one."""
        change = jnp.nan_to_num(row - self._x)
        steps = jnp.maximum(jnp.ceil(jnp.abs(change) / self._features._unit - 0.01), 1)
        moved = self.original + (jnp.sign(change) * steps).astype(jnp.int32) * self._stride
        if "category" in self._features.kinds:
            moved = jnp.where(self._is_category, self._category(row) * self._stride, moved)
        return jnp.clip(moved, 0, self.top)

    def settle(self, mutant: Array) -> Array:
        change = jnp.clip(mutant, 0, self.top) - self.original
        return self.original + change - jnp.fmod(change, self._stride)

    def scatter(self, draws: Array, parent: Array, mutant: Array) -> Array:
        change = mutant - parent
        steps = (jnp.abs(change) + below(self._stride, draws[0])) // self._stride
        stepped = jnp.clip(parent + jnp.sign(change) * steps * self._stride, 0, self.top)
        jumps = below(self.levels - 1, draws[0]) < jnp.abs(change)
        other = jnp.where(jumps, self._any_but(parent, draws[1]), parent)
        return jnp.where(self._is_category, other, stepped)

    def redraw(self, draws: Array) -> Array:
        end = jnp.where(draws[0] & 1, self.top, 0)
        inside = self._is_category | (end == self.original) | (draws[0] & 6 == 0)
        return jnp.where(inside, self._any_but(self.original, draws[1]), end)

    def compared(self, mutant: Array) -> tuple[Array, Array]:
        # Any other category is as far away as the other end of a range.
        full = jnp.where(self.top > 0, self.levels - 1, 0)
        return (
            jnp.where(self._is_category, full, self.original),
            jnp.where(self._is_category, full * (mutant == self.original), mutant),
        )

    def _any_but(self, now: Array, draws: Array) -> Array:
        others = self.top // self._stride
        return (now // self._stride + 1 + below(others, draws)) % (others + 1) * self._stride

    def _category(self, x: Array) -> Array:
        """The place of each entry among its choices, or of its group's 1 within the group."""
        features, place = self._features, jnp.arange(x.size)
        index = jnp.zeros(x.size, jnp.int32)
        for bit in reversed(range(features._choices.shape[1].bit_length())):
            higher = jnp.clip(index + (1 << bit), 0, jnp.maximum(features._count - 1, 0))
            index = jnp.where(x >= features._choices[features._row, higher], higher, index)
        is_hot = (features._leader >= 0) & (x > 0.5)
        hot = jnp.zeros_like(index).at[features._leader].max(is_hot * (place - features._leader))
        return jnp.where(features._leader >= 0, hot, index)


class TypoSpace(Space):
    """Symbols that may be replaced, deleted or inserted, each of which is one changed entry.

    Each symbol has a slot, and so has the gap before it. A slot holds 0 or a symbol plus 1.
    """

    is_plain = False

    def __init__(self, x: Array, symbols: int) -> None:
        super().__init__(jnp.stack([0 * x, x - PADDING], axis=1).ravel(), symbols + 1)
        slot, length = jnp.arange(2 * len(x)), jnp.sum(x != PADDING)
        is_open = jnp.where(slot % 2, slot < 2 * length, (slot <= 2 * length) & (length < len(x)))
        self.top = jnp.where(is_open, self.top, 0)

    def values(self, mutant: Array) -> Array:
        length, is_held = len(mutant) // 2, mutant > 0
        places = jnp.where(is_held, jnp.cumsum(is_held, dtype=jnp.int32) - 1, length)
        empty = jnp.full(length, PADDING, jnp.int32)
        return empty.at[places].set(mutant.astype(jnp.int32) + PADDING, mode="drop")

    def scatter(self, draws: Array, parent: Array, mutant: Array) -> Array:
        is_typo = below(self.levels - 1, draws[0]) < jnp.abs(mutant - parent)
        return jnp.where(is_typo, self.redraw(draws), parent)

    def redraw(self, draws: Array) -> Array:
        is_deleted = (self.original > 0) & (draws[0] & 3 == 0)
        return jnp.where(is_deleted | (self.top == 0), 0, 1 + below(self.top, draws[1]))

    def holds(self, mutant: Array) -> Array:
        return jnp.count_nonzero(mutant) <= len(mutant) // 2

    def compared(self, mutant: Array) -> tuple[Array, Array]:
        is_held = (self.original > 0).astype(jnp.int32)
        return is_held, is_held + (mutant != self.original)


def read(model: Any, x: ArrayLike, features: Features | None) -> tuple[Array, Array]:
    """An input as the search keeps it, and whether it is valid."""
    x = jnp.asarray(x)
    if features is not None:
        if isinstance(model, Model) and model.takes_symbols:
            raise ValueError("a model of symbols takes no features")
        if x.shape != features.shape:
            raise ValueError(f"the features describe inputs of {features.shape}, not {x.shape}")
        x = x.astype(jnp.float32)
        is_usable = ~jnp.isinf(x) if features.has_missing else jnp.isfinite(x)
        return jnp.where(is_usable, x, 0), is_usable.all()
    if isinstance(model, Model):
        return read_input(model, x)
    if not jnp.issubdtype(x.dtype, jnp.integer):
        raise TypeError(
            f"the fuzzer takes integers from 0 to 255, not {x.dtype}, and gives the classifier "
            "x / 255; for float features, pass features=Features.from_data(xs)"
        )
    return clamp(x, 256)


def around(model: Any, x: Array, features: Features | None) -> Space:
    """The space around an input from `read`."""
    if features is not None:
        return FeatureSpace(features, x)
    if isinstance(model, Model) and model.takes_symbols:
        return TypoSpace(x, model.levels)
    return Space(x, model.levels if isinstance(model, Model) else 256)


def _reach(x: Array, move: Array) -> Array:
    """`x + move`, rounded towards `x`."""
    end = x + move
    return jnp.where(jnp.abs(end - x) > jnp.abs(move), jnp.nextafter(end, x), end)
