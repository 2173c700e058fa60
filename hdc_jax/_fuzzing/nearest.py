"""The nearest flip of a table's row: the fewest columns, and the least move in each.

It runs in NumPy on the host. A flip this close to the boundary counts only if the model's own
runtime gives it, so that is what is asked at every step.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._entry import entry_point
from . import distances
from .features import Features
from .fuzzer import Fuzzer
from .spaces import FeatureSpace

Flips = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the places of some rows, and a changed row for each, to whether those are findings."""
Holds = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From the places of some rows, and a box for each, to whether it is proved to have no finding."""

#: The shares of its range by which each column is moved alone, in turn.
_SHARES = (*(2.0 ** np.arange(-8, -4)), *(np.arange(1, 17) / 16))
#: A real column moves in a power of ten, of which its range has at least so many.
_LEAST_STEPS = 1000
#: A box that is not proved is cut into so many, so many times, unless its row has too many open.
_PIECES, _CUTS, _MOST_OPEN = 4, 10, 64


class Nearest:
    """Searches for the nearest flips of some rows, by any function that tells a finding.

    A move's size is its share of the column's range, and another category's is 1. An `index` has
    places among `xs`, and `rows` a changed row for each.

    Args:
        features: What the columns may become.
        xs: The rows, in NumPy.

    Example:
        >>> nearest, index = Nearest(Features.from_data(xs), xs), np.arange(len(xs))
        >>> rows = nearest.alone(lambda index, rows: predict(rows) != labels[index], index)
    """

    def __init__(self, features: Features, xs: np.ndarray) -> None:
        self._features, self._xs = features, xs
        low, high, move = (np.float64(a) for a in (features.low, features.high, features.move))
        kinds = np.array(features.kinds)
        self._is_whole, self._is_category = kinds == "whole", kinds == "category"
        self._numeric = np.flatnonzero(~self._is_category & (move > 0) & (low < high))
        self._span = np.where(low < high, high - low, 1)
        finest = np.maximum(self._span / _LEAST_STEPS, np.maximum(-low, high) * 2.0**-18)
        self._step = np.where(self._is_whole, 1, 10 ** np.floor(np.log10(finest)))
        ends = np.maximum(low, xs - move), np.minimum(high, xs + move)
        self._low, self._high = (_toward(xs, end) for end in ends)

    def sizes(self, rows: np.ndarray, index: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The largest move of each changed row."""
        moves = np.nan_to_num(np.abs(np.float64(rows) - self._xs[index]))
        return np.where(self._is_category, moves > 0, moves / self._span).max(1)

    def reduced(self, flips: Flips, index: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Findings with each move bisected, until one step less is no finding."""
        rows = rows.copy()
        for j in self._numeric:
            some = np.flatnonzero(np.abs(rows[:, j] - self._xs[index, j]) > 0)
            start, step = np.float64(self._xs[index[some], j]), self._step[j]
            sign = np.sign(rows[some, j] - start)
            # In steps along the move: the first is no finding, and the second is one.
            near, far = np.floor(sign * start / step), np.ceil(sign * rows[some, j] / step)
            while (is_open := far - near > 1).any():
                some, sign, near, far = (a[is_open] for a in (some, sign, near, far))
                trials, middle = rows[some], (near + far) // 2
                trials[:, j] = sign * middle * step
                is_hit = flips(index[some], trials)
                rows[some[is_hit]] = trials[is_hit]
                near, far = np.where(is_hit, near, middle), np.where(is_hit, middle, far)
        return rows

    def alone(self, flips: Flips, index: np.ndarray) -> np.ndarray:
        """All rows, and each of these with the smallest flip by one column that a sweep finds."""
        best = self._xs.copy()
        for share in (*_SHARES, None):
            owner, trials = self._recoded(index) if share is None else self._moved(index, share)
            is_hit = self.sizes(trials, owner) > 0
            is_hit[is_hit] = flips(owner[is_hit], trials[is_hit])
            owner, trials = owner[is_hit], self.reduced(flips, owner[is_hit], trials[is_hit])
            # Of a category's values, the one next to its own comes first.
            moves = np.nansum(np.abs(trials - self._xs[owner]) / self._span, 1)
            order = np.lexsort((moves, self.sizes(trials, owner)))
            found, first = np.unique(owner[order], return_index=True)
            best[found], index = trials[order[first]], np.setdiff1d(index, found)
        return best

    def proved(self, holds: Holds, index: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For findings of one column: whether no column flips by a smaller move."""
        is_proved, count = np.isin(np.arange(len(self._xs)), index), len(self._numeric)
        owner, column = np.repeat(index, count), np.tile(self._numeric, len(index))
        start, step = np.float64(self._xs[owner, column]), self._step[column]
        reach = np.repeat(self.sizes(rows, index), count) * self._span[column]
        # A real column ends a step short, and half of one takes in the rounding of the finding.
        low, high = (s * (np.ceil((s * start + reach) / step - 0.5) - 1) * step for s in (-1, 1))
        high = np.where(self._is_whole[column], np.ceil(start + reach - 1e-6) - 1, high)
        low = np.where(self._is_whole[column], np.floor(start - reach + 1e-6) + 1, low)
        low = np.clip(low, self._low[owner, column], start).astype(np.float32)
        high = np.clip(high, start, self._high[owner, column]).astype(np.float32)
        for cuts in range(_CUTS + 1):
            is_open = (low <= high) & is_proved[owner]  # A missing cell has no box.
            owner, column, low, high = (a[is_open] for a in (owner, column, low, high))
            is_open = ~holds(owner, self._with(owner, column, low), self._with(owner, column, high))
            owner, column, low, high = (a[is_open] for a in (owner, column, low, high))
            is_proved[owner[(low == high) | (cuts == _CUTS)]] = False
            is_proved &= np.bincount(owner, minlength=len(is_proved)) <= _MOST_OPEN
            ends = np.linspace(low, high, _PIECES + 1, axis=1, dtype=np.float32)
            owner, column = np.repeat(owner, _PIECES), np.repeat(column, _PIECES)
            low, high, is_whole = ends[:, :-1].ravel(), ends[:, 1:].ravel(), self._is_whole[column]
            low, high = np.where(is_whole, (np.ceil(low), np.floor(high)), (low, high))
        return is_proved

    @staticmethod
    @entry_point
    def measured(fuzzer: Fuzzer, rows: tuple[Array, Array]) -> dict[str, Array]:
        """The distances from a row to a changed one, and whether that is within the limit."""
        assert fuzzer.features is not None
        space, limit = FeatureSpace(fuzzer.features, rows[0]), jnp.float32(fuzzer.max_distance)
        mutant, levels = space.levels_of(rows[1]), space.levels
        ends, budget = (
            space.compared(mutant),
            distances.budget(fuzzer.norm, space.scale, limit, levels),
        )
        sizes = {
            norm: distances.distance(norm, *ends, levels, space.scale) for norm in distances.NORMS
        }
        return sizes | {"is_inside": space.measure(fuzzer.norm, mutant) <= budget}

    def _moved(self, index: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Each row with each numeric column moved down, and up."""
        owner, column, sign = (a.ravel() for a in np.meshgrid(index, self._numeric, [-1, 1]))
        step = self._step[column]
        # No move exceeds the share, or a column of coarse steps would come before its turn.
        end = sign * self._xs[owner, column] + share * self._span[column]
        value = sign * np.floor(end / step + 1e-6) * step
        value = np.clip(value, self._low[owner, column], self._high[owner, column])
        return owner, self._with(owner, column, value)

    def _recoded(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row with each value of each category."""
        features, trials = self._features, [self._xs[:0]]
        leader, count, row = map(np.asarray, (features._leader, features._count, features._row))
        for j in np.flatnonzero(self._is_category & np.asarray(features.move > 0)):
            group, choices = np.flatnonzero(leader == j), np.asarray(features._choices)[row[j]]
            if leader[j] < 0:
                group, choices = np.array([j]), choices[: count[j], None]
            for choice in choices if leader[j] < 0 else np.eye(len(group)):
                trials.append(trial := self._xs[index])
                trial[:, group] = np.where(np.isnan(trial[:, group]), np.nan, choice)
        return np.tile(index, len(trials) - 1), np.concatenate(trials)

    def _with(self, owner: np.ndarray, column: np.ndarray, value: np.ndarray) -> np.ndarray:
        rows = self._xs[owner]
        rows[np.arange(len(rows)), column] = value
        return rows


def _toward(xs: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The ends in float32, rounded toward the rows."""
    narrow = np.float32(ends)
    return np.where(
        np.abs(narrow - np.float64(xs)) > np.abs(ends - xs), np.nextafter(narrow, xs), narrow
    )
