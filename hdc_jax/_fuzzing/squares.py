"""Square Attack (Andriushchenko and others, 2020), and the same search with textures.

A mutant is the original plus a pattern, scaled to fill the limit. Each step redraws the pattern
in one window. Square Attack fills it with a flat colour. Networks answer far more strongly to
gratings, each to frequencies of its own, so the other walks learn which fills pay.

Patterns are flat, since XLA vectorises only the last axis, and an image's is short.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import distances
from .draws import below
from .walk import Turn, Walk

#: A pattern's entries are about `_ONE` in size, and at most `_LARGEST`.
_BITS = 8
_ONE, _LARGEST = 2**_BITS, 2**15
_GRATING, _REPEAT, _FLAT, _FLIP, _ECHO, _NOISE = range(6)
#: How often each fill is tried before any has paid, for images and signals, and for rows.
_PRIOR, _ROW_PRIOR = (0.38, 0.24, 0.1, 0.14, 0.1, 0.04), (0.2, 0, 0.1, 0.55, 0, 0.15)
#: The first few textures cover the whole input.
_OPENING = 6
#: Square Attack's window has a share p of the input, which halves after each of these steps.
_P, _HALVINGS = 0.3, (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
_BISECTIONS = 14


def _waves() -> np.ndarray:
    """256 gratings, as 16-bit cycles a pixel down and across: all angles, and mostly fine."""
    turns = np.pi * (np.arange(208) * 0.6180339887 % 1)
    rates = np.concatenate([np.geomspace(0.04, 0.7, 112), np.linspace(0.25, 0.7, 96)])
    slanted = rates[:, None] * np.stack([np.sin(turns), np.cos(turns)], axis=1)
    # Strided layers alias these three to a constant.
    finest = np.repeat([(0.5, 0), (0, 0.5), (0.5, 0.5)], 16, axis=0)
    return np.rint(np.concatenate([slanted, finest]) * 2**16).astype(np.int32)


_WAVES = _waves()


class _Pattern(NamedTuple):
    weights: Array
    #: The last fill, and the grating to repeat: its place in `_WAVES`, and a bit for each channel
    #: in which it is negated.
    fill: Array
    wave: Array
    colour: Array


class _Lessons(NamedTuple):
    #: Running means of each fill's gain, relative to that of all; and of all.
    worth: Array
    gain: Array


@dataclasses.dataclass(frozen=True)
class Squares(Walk):
    """The walk for L∞, L2 and L1. In a row of features, a window is a random subset."""

    @property
    def _is_row(self) -> bool:
        return self.space.original.ndim < 2

    @property
    def _shape(self) -> tuple[int, int, int]:
        rows, columns = (*self.space.original.shape, 1)[:2]
        return rows, columns, self.space.original.size // (rows * columns)

    @property
    def _places(self) -> Array:
        return lax.iota(jnp.int32, self.space.original.size)

    def _along(self, axis: int) -> Array:
        """The row, the column or the channel of each entry."""
        return jnp.asarray(np.indices(self._shape, np.int32)[axis].ravel())

    def begin(self) -> tuple[_Pattern, _Lessons]:
        zero = jnp.int32(0)
        pattern = _Pattern(jnp.zeros_like(self._places), zero, zero, zero)
        return pattern, _Lessons(jnp.ones(len(_PRIOR), jnp.float32), jnp.float32(0))

    def vary(
        self, kept: _Pattern, lessons: _Lessons, budget: Array, turn: Turn
    ) -> tuple[Array, _Pattern, Array]:
        if self.name == "square":
            is_whole, new = turn.is_fresh, kept._replace(weights=self._plain_fill(turn))
            share = _P / (1 << jnp.sum(turn.number > np.array(_HALVINGS), dtype=jnp.int32))
        else:
            is_whole = turn.is_fresh | (turn.number < (2 if self._is_row else _OPENING))
            new = self._textured_fill(kept, lessons, turn, is_whole)
            share = 0.4 / (1 + turn.number / 25)
        window = self._window(share, turn)
        if self.norm == "linf":
            weights = jnp.where(window > 0, new.weights, kept.weights)
        else:
            # Under these norms the change can gather where it works best.
            step = jnp.maximum(jnp.sqrt(share), 0.25) * _length(kept.weights)
            bump = window * new.weights >> _BITS
            weights = kept.weights + _scaled(bump, step / _length(bump))
            weights = _scaled(weights, _ONE * weights.size**0.5 / _length(weights))
        weights = jnp.where(turn.is_scaled, kept.weights, jnp.where(is_whole, new.weights, weights))
        mutant, reach = self._placed(weights, budget, turn.reach)
        return mutant, new._replace(weights=weights), reach

    def learn(self, lessons: _Lessons, made_from: _Pattern, gain: Array) -> _Lessons:
        # Only powers of two scale these sums, so a fused multiply-add changes nothing.
        mean = lessons.gain + (gain - lessons.gain) / 8
        reward = jnp.where(gain > 0, jnp.floor(64 * gain / jnp.maximum(mean, 1e-30)) / 64, 0)
        worth = lessons.worth + (jnp.nan_to_num(reward) - lessons.worth) / 8
        return _Lessons(
            jnp.where(np.arange(len(worth)) == made_from.fill, worth, lessons.worth), mean
        )

    def _plain_fill(self, turn: Turn) -> Array:
        """Vertical stripes at first, and then a flat colour."""
        stripes = turn.is_fresh * self._along(1) * self._shape[2] + self._along(2)
        return _ONE * _signs(turn.draws(self._places if self._is_row else stripes))

    def _textured_fill(
        self, kept: _Pattern, lessons: _Lessons, turn: Turn, is_whole: Array
    ) -> _Pattern:
        pick, wave, phase, grey, down, across, tint = turn.numbers[:7]
        prior = np.array(_ROW_PRIOR if self._is_row else _PRIOR, np.float32)
        odds = jnp.cumsum((1024 * prior * (lessons.worth + 0.25)).astype(jnp.int32))
        fill = jnp.where(is_whole, _GRATING, jnp.argmax(below(odds[-1], pick) < odds))
        if self._is_row:
            # Fresh starts at the corners alone would never try a value in the middle of a range.
            fill = jnp.where(turn.is_fresh & (turn.number % 2 == 1), _NOISE, fill)
        is_new, is_flat, draws = fill == _GRATING, fill == _FLAT, turn.draws(self._places)
        wave = jnp.where(is_new, below(len(_WAVES), wave), kept.wave)
        colour = jnp.where(is_new, jnp.where(grey & 1, 0, tint), kept.colour)
        if self._is_row:
            signs = _signs(jnp.where(is_flat, tint, draws))
        else:
            # A flat colour is a grating that never turns.
            rates = jnp.where(is_flat, 0, jnp.asarray(_WAVES)[wave])
            turns = rates[0] * self._along(0) + rates[1] * self._along(1) + phase >> 15
            grating = _signs(turns ^ jnp.where(is_flat, tint, colour) >> (self._along(2) & 15))
            signs = jnp.where(fill == _ECHO, self._echo(down, across, draws), grating)
        weights = jnp.where(fill == _NOISE, _signs(draws) * (draws >> 8), _ONE * signs)
        weights = jnp.where(fill == _FLIP, -kept.weights, weights)
        return _Pattern(weights, fill.astype(jnp.int32), wave, colour)

    def _echo(self, down: Array, across: Array, draws: Array) -> Array:
        """Signs towards a copy of the input that is shifted by up to 2, which wears edges down."""
        x, (_, columns, channels) = self.space.original.ravel(), self._shape
        start = (below(5, down) * columns + below(5, across)) * channels
        around = jnp.pad(x.astype(self.space.dtype), 2 * (columns + 1) * channels, "wrap")
        shifted = lax.dynamic_slice(around, (start,), x.shape).astype(jnp.int32)
        return jnp.where(shifted == x, _signs(draws), jnp.sign(shifted - x))

    def _window(self, share: Array, turn: Turn) -> Array:
        """Positive, up to `_ONE`, on about that share of the input, and 0 elsewhere."""
        if self._is_row:
            draws = jnp.where(self.space.top.ravel() > 0, turn.draws(self._places, 1), 2**16)
            return _ONE * ((draws < share * 2**16) | (draws == draws.min()))
        ramps = []
        for axis, size in enumerate(self._shape[:2]):
            stretch, where = turn.numbers[8 + 2 * axis : 10 + 2 * axis]
            side = jnp.sqrt(share) * size
            if self.name != "square":
                side *= (stretch + 43_000) / 2**16 * 0.9
            side = jnp.clip(jnp.round(side).astype(jnp.int32), 1, size)
            place = self._along(axis) - (where * ((size - side + 1) / 2**16)).astype(jnp.int32)
            depth = jnp.clip(jnp.minimum(place + 1, side - place), 0)
            # It rises over a quarter of the side.
            ramps.append(jnp.minimum(depth * ((4 * _ONE << 16) // side) >> 16, _ONE))
        return ramps[0] * ramps[1] + _ONE - 1 >> _BITS

    def _placed(self, weights: Array, budget: Array, reach: Array) -> tuple[Array, Array]:
        """The pattern at `reach` times the scale that fills the limit, and the reach it has."""
        space = self.space
        # Rounding up a fixed, scattered share of the entries lets the size grow smoothly.
        dither = (np.arange(weights.size) * 158 + np.arange(weights.size) // 97) % _ONE

        def at(scale: Array) -> Array:
            size = jnp.minimum(jnp.abs(weights) * scale, _ONE * space.levels).astype(jnp.int32)
            change = jnp.sign(weights) * (size + dither.astype(np.int32) >> _BITS)
            return space.original + change.reshape(space.original.shape)

        if self.norm == "linf":
            radius = jnp.clip(budget, 1, space.levels)
            reach = jnp.minimum(reach, space.levels / radius)
            return space.within_linf(at(radius * reach), jnp.ceil(radius * reach)), reach

        def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = jnp.sqrt(ends[0] * ends[1])
            fits = space.measure(self.norm, space.settle(at(middle))) <= budget
            return jnp.where(fits, middle, ends[0]), jnp.where(fits, ends[1], middle)

        ends = (jnp.float32(2**-12), jnp.float32(4 * space.levels))
        scale = lax.fori_loop(0, _BISECTIONS, halve, ends)[0]
        reach = jnp.clip(space.levels / scale, 1, reach)
        return space.settle(at(scale * reach)), reach


def _signs(draws: Array) -> Array:
    return 1 - 2 * (draws & 1)


def _length(weights: Array) -> Array:
    return jnp.maximum(distances.length(jnp.abs(weights), _LARGEST + 1), 1)


def _scaled(weights: Array, factor: Array) -> Array:
    return jnp.clip(jnp.round(weights * factor), -_LARGEST // 2, _LARGEST // 2).astype(jnp.int32)
