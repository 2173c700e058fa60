"""From a radius in the data's own units to the whole levels that an HDC model takes, and back."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

#: A decimal such as 0.00784314 means two levels, and neither a little more nor a little less.
_TYPED = 1e-4


def levels_within(eps: float, levels: int = 256) -> int:
    """By how many whole levels an entry may move. `eps` is a share of its range."""
    return math.floor(min(eps, 1) * (levels - 1) + _TYPED)


def pixel_levels_reached(eps: float, *, rounds: bool) -> int:
    """How many a change of `eps` can cross. A model that `rounds` takes the nearest pixel."""
    levels = min(eps, 1) * 255
    return math.floor(levels + 0.5 + _TYPED) if rounds else math.ceil(levels - _TYPED)


class Quantised(NamedTuple):
    """Rows of floats, their `levels`, and the `grid` of each entry's levels as floats."""

    rows: np.ndarray
    levels: np.ndarray
    grid: np.ndarray

    def least_reached(self, eps: float) -> int:
        """The levels that `eps` can cross, since a feature lies up to half a level from its own."""
        # The factor only undoes the rounding in a product such as 2 / 255 * 255.
        return math.ceil(min(eps, 1) * (self.grid.shape[1] - 1) * (1 - 1e-15))

    def reached(self, eps: float, quantise: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """That for each row. Rounding at a half can add one."""
        rows, reach = self.rows, self._reach(min(eps, 2.0**20))
        with np.errstate(over="ignore"):
            ends = np.concatenate([rows - reach, rows + reach]).astype(np.float32)
        levels = quantise(ends).astype(np.int32).reshape(2, len(rows), -1)
        moves = np.abs(levels - self.levels.reshape(1, len(rows), -1))
        return np.maximum(moves.max(axis=(0, 2)), self.least_reached(eps))

    def floats(self, index: np.ndarray, levels: np.ndarray, eps: float | None) -> np.ndarray:
        """The floats nearest to these levels that lie within `eps` of the rows at `index`."""
        rows, floats = self.rows[index], self.grid[self._entries, levels]
        if eps is not None:
            reach = self._reach(eps).astype(np.float32)
            floats = np.clip(floats, *np.nextafter([rows - reach, rows + reach], rows))
        return np.where(levels == self.levels[index], rows, floats)

    @property
    def _entries(self) -> np.ndarray:
        """For each entry of a row, its row of the grid."""
        return np.arange(self.rows[0].size).reshape(self.rows.shape[1:]) % len(self.grid)

    def _reach(self, eps: float) -> np.ndarray:
        low, high = (self.grid[self._entries, end] for end in (0, -1))
        return eps * (high.astype(np.float64) - low)
