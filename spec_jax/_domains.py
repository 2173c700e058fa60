"""Every row that a table's ranges allow, as a box that can be measured, halved and sampled."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from spec_jax._regions import Box, numpy_of
from spec_jax._rows import Category

#: Beyond this, float32 skips whole numbers.
_MOST_WHOLE = 2**23


@dataclasses.dataclass(frozen=True, eq=False)
class Domain:
    """A point has a side for each plain column, and then the place of each category's value.

    All points count alike: whole numbers and values by their count, and reals by length.

    Attributes:
        lower: The least point, in float32.
        upper: The greatest.
        is_whole: Which sides have only whole numbers.
        side_of: For each column of a row, its side.
        categories: By their places in a row.

    Example:
        >>> domain = Domain.of(np.array([18, 0]), np.array([90, 1e5]), np.array([True, False]))
        >>> domain.rows(domain.sample(np.random.default_rng(0), 100))
    """

    lower: np.ndarray
    upper: np.ndarray
    is_whole: np.ndarray
    side_of: np.ndarray
    categories: Sequence[Category] = ()

    @classmethod
    def of(
        cls,
        low: np.ndarray,
        high: np.ndarray,
        is_whole: np.ndarray,
        categories: Sequence[Category] = (),
    ) -> "Domain":
        """From each column's range, whose ends become the nearest float32, as the data's do."""
        is_plain, listed = np.ones(len(low), bool), []
        low, high, is_whole = low.astype(np.float32), high.astype(np.float32), is_whole.copy()
        for category in categories:
            columns, values = category.columns, category.choices[:, 0]
            if len(columns) == 1 and not values[0] % 1 and (np.diff(values) == 1).all():
                low[columns], high[columns], is_whole[columns] = values[0], values[-1], True
            else:
                is_plain[columns] = False
                listed.append(category)
        side_of = np.cumsum(is_plain) - 1
        for place, category in enumerate(listed):
            side_of[category.columns] = is_plain.sum() + place
        is_whole &= np.maximum(-low, high) <= _MOST_WHOLE
        last = [len(category.choices) - 1 for category in listed]
        return cls(
            np.array([*low[is_plain], *[0] * len(last)], np.float32),
            np.array([*high[is_plain], *last], np.float32),
            np.array([*is_whole[is_plain], *[True] * len(last)]),
            side_of,
            listed,
        )

    @property
    def is_listed(self) -> np.ndarray:
        """Which sides are places in a list of values."""
        return np.arange(len(self.lower)) >= len(self.lower) - len(self.categories)

    def rows(self, points: Any) -> Any:
        """The rows that points stand for, along the last axis; in JAX or in NumPy."""
        if not self.categories:
            return points
        xp, parts, source = numpy_of(points), [points], self.side_of.copy()
        for columns, choices in self.categories:
            place = points[..., self.side_of[columns[0]]].astype(np.int32)
            source[columns] = sum(part.shape[-1] for part in parts) + np.arange(len(columns))
            parts.append(xp.asarray(choices, np.float32)[place])
        return xp.concatenate(parts, -1)[..., source]

    def share_of(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """How much of the domain each box is."""
        whole = self.upper.astype(np.float64) - self.lower + self.is_whole
        sizes = upper.astype(np.float64) - lower + self.is_whole
        return (sizes[..., whole > 0] / whole[whole > 0]).prod(-1)

    def relative_widths(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """Of each side of each box; 0 where it cannot be halved."""
        middle, whole = lower / 2 + upper / 2, self.upper.astype(np.float64) - self.lower
        widths = (upper.astype(np.float64) - lower) / np.where(whole > 0, whole, 1)
        return np.where((lower < middle) & (middle < upper), widths, 0)

    def halves(self, lower: np.ndarray, upper: np.ndarray, side: np.ndarray) -> Box:
        """Each box cut across its `side`: all the first halves, and then all the second."""
        is_cut, middle = side[:, None] == np.arange(len(self.lower)), lower / 2 + upper / 2
        end = np.where(self.is_whole, np.floor(middle), middle)
        return (
            np.concatenate([lower, np.where(is_cut, end + self.is_whole, lower)]),
            np.concatenate([np.where(is_cut, end, upper), upper]),
        )

    def moved(
        self, rng: np.random.Generator, points: np.ndarray, sides: np.ndarray, *, is_onward: bool
    ) -> np.ndarray:
        """The points with the marked sides drawn anew; if onward, only in the direction of ±1."""
        lower, upper = (np.where(sides == 0, points, end) for end in (self.lower, self.upper))
        if is_onward:
            # Moves of every scale, since a score may fall for only a short way.
            reach = (upper - lower) * 2 ** rng.uniform(-8, 0, (len(points), 1))
            reach = np.where(self.is_whole, np.ceil(reach), reach)
            lower = np.maximum(lower, points - reach * (sides < 0))
            upper = np.minimum(upper, points + reach * (sides > 0))
        return self.sample(rng, len(points), (lower, upper))

    def sample(self, rng: np.random.Generator, count: int, box: Box | None = None) -> np.ndarray:
        """Uniform points of the domain, or of a box, or one of each of `count` boxes."""
        lower, upper = box or (self.lower, self.upper)
        size = upper.astype(np.float64) - lower + self.is_whole
        points = lower + size * rng.random((count, len(self.lower)))
        return np.clip(np.where(self.is_whole, np.floor(points), points), lower, upper).astype("f")
