"""The region of a table's row: each feature with its own move, range and kind."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from spec_jax._drawing import in_ball, whole_in_box
from spec_jax._regions import (
    ORDERS,
    Box,
    Function,
    Limits,
    Region,
    in_norm,
    length,
    numpy_of,
    whole_ends,
)

#: How often an attack tries each category's values in turn.
_PASSES = 2


class Category(NamedTuple):
    """One column with its values, or a one-hot group. `choices` is `[values, len(columns)]`."""

    columns: np.ndarray
    choices: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Rows(Region):
    """The rows that a table of features allows. Bounds cover the box around them.

    A point has only the features that move, so that few of them make a box of few dimensions.

    Attributes:
        moving: Their places in a row. The other fields go by the places in a point.
        move: How far each may move; NaN for eps.
        low: The least value of each.
        high: The greatest.
        is_whole: Which are whole numbers.
        categories: Which take only some values.
        has_fixed: Whether a row has other features too.
        norm: With "l2" or "l1", all moves together also have a length of at most eps.
        stand_ins: If rows may have missing cells, which are NaN and stay so: for each feature of
            a row, a value that the model treats exactly as a missing one, or NaN if there is none.
            Bounds hold only for finite inputs, so without one nothing is proved of such a row.
    """

    moving: np.ndarray
    move: np.ndarray
    low: np.ndarray
    high: np.ndarray
    is_whole: np.ndarray
    categories: Sequence[Category] = ()
    has_fixed: bool = False
    norm: str = "linf"
    stand_ins: np.ndarray | None = None

    @property
    def uses_eps(self) -> bool:  # type: ignore[override]
        return self.norm != "linf" or bool(np.isnan(self.move).any())

    def center(self, x: Any) -> Any:
        center = x.ravel()[self.moving]
        if self.stand_ins is None:
            return center
        # Any value will do for a missing cell, since it reaches no input.
        unused = np.clip(0, self.low, self.high).astype(np.float32)
        for columns, choices in self.categories:
            unused[columns] = choices[0]
        return numpy_of(x).where(numpy_of(x).isnan(center), unused, center)

    def around(self, x: Any) -> Function:
        return self._around(x, x)

    def over_points(self, f: Function, x: Any) -> Function:
        input_at = self._around(x, self.stand_ins)
        return lambda point: f(input_at(point))

    def _around(self, x: Any, for_missing: Any) -> Function:
        source = len(self.moving) + np.arange(x.size)
        source[self.moving] = np.arange(len(self.moving))
        xp = numpy_of(x)
        if self.stand_ins is None:
            return lambda point: xp.concatenate([point, x.ravel()])[source].reshape(x.shape)
        source = xp.where(xp.isnan(x), len(self.moving) + np.arange(x.size), source)
        fixed = xp.where(xp.isnan(x), for_missing, x)
        return lambda point: xp.concatenate([point, fixed])[source]

    def radius(self, eps: float) -> np.ndarray:
        return np.asarray(self._reach(eps) if self.norm == "linf" else eps, np.float32)

    def limits(self, center: Any) -> Limits:
        if self.norm == "linf":
            return self.low, self.high
        xp, reach = numpy_of(center), self._reach(np.inf).astype(np.float32)
        # Four roundings: of the center, of the move, of their sum, and of the range's end.
        ends = (
            xp.maximum(center - reach, self.low.astype(np.float32)),
            xp.minimum(center + reach, self.high.astype(np.float32)),
        )
        low, high = (2.0**-21 * (xp.abs(end) + xp.abs(center)) for end in ends)
        return ends[0] - low, ends[1] + high

    def contains(self, point: np.ndarray, center: np.ndarray, eps: float) -> bool:
        wide = point.astype(np.float64)
        is_near = np.abs(wide - center) <= self._reach(eps)
        is_allowed = is_near & (self.low <= wide) & (wide <= self.high)
        return bool(
            (is_allowed | (point == center)).all()
            and not (point[self.is_whole] % 1).any()
            and all(_is_choice(category, point) for category in self.categories)
            and (self.norm == "linf" or length(wide - center, self.norm) <= eps)
        )

    def snap(self, margin: Function, point: Any, center: Any, radius: Any) -> Any:
        whole = jnp.rint(point)
        if self.norm != "linf":
            # Toward the center, so that the point stays in the ball and within each move.
            whole = center + jnp.trunc(point - center)
            point = center + (point - center) * (1 - 2.0**-10)
        point = jnp.where(self.is_whole, whole, jnp.where(radius > 0, point, center))
        if not self.categories:
            return point
        # A rounded one-hot group is seldom the worst, so the model is asked about each value.
        tables = []
        for columns, choices in self.categories:
            tables.append(np.full((len(choices), len(self.moving)), np.nan, np.float32))
            tables[-1][:, columns] = choices
        trials = np.concatenate(tables * _PASSES)

        def attempt(best: tuple[Any, Any], trial: Any) -> tuple[tuple[Any, Any], None]:
            tried = jnp.where(jnp.isnan(trial), best[0], trial)
            value = margin(tried)
            is_better = value < best[1]
            if self.norm != "linf":
                is_better &= jnp.linalg.norm(tried - center, ORDERS[self.norm]) <= radius
            return jax.tree.map(lambda a, b: jnp.where(is_better, a, b), (tried, value), best), None

        point = jnp.where(np.isnan(trials).all(0), point, center)
        return jax.lax.scan(attempt, (point, margin(point)), trials)[0][0]

    def draw(self, key: jax.Array, center: Any, radius: Any) -> jax.Array:
        keys, limits = jax.random.split(key, 2 + len(self.categories)), self.limits(center)
        point = in_ball(keys[0], center, radius, limits, self.norm)
        if self.norm != "linf":
            # Rounded into the ball, most samples would be the row itself, and so show nothing.
            if self.categories or self.is_whole.any():
                raise ValueError(
                    f"whole numbers and categories cannot be drawn from an {self.norm.upper()} ball"
                )
            reach, ends = self._reach(np.inf).astype(np.float32), (self.low, self.high)
            return jnp.clip(
                center + jnp.clip(point - center, -reach, reach), *map(np.float32, ends)
            )
        point = jnp.where(self.is_whole, whole_in_box(keys[1], center, radius, limits), point)
        for own, (columns, choices) in zip(keys[2:], self.categories, strict=True):
            point = point.at[columns].set(jax.random.choice(own, np.float32(choices)))
        return point

    def split(self, box: Box, point: np.ndarray) -> list[Box]:
        lower, upper = box
        for category in self.categories:
            if not _is_choice(category, point):
                columns, choices = category
                inside = (lower[columns] <= choices) & (choices <= upper[columns])
                halves = [half for half in np.array_split(choices[inside.all(1)], 2) if len(half)]
                return [_within(box, columns, half.min(0), half.max(0)) for half in halves]
        off = np.where(self.is_whole, np.abs(point - np.rint(point)), 0)
        if not off.any():
            return []
        i = off.argmax()
        # Where rounding widened the box, this narrows it to whole numbers again.
        ends = (np.ceil(lower[i]), np.floor(point[i])), (np.ceil(point[i]), np.floor(upper[i]))
        return [_within(box, i, low, high) for low, high in ends if low <= high]

    def exact_ends(self, centers: np.ndarray, eps: float, rounding: np.ndarray) -> Box:
        # A reach beyond the whole range is as good as any other that is.
        reach = np.minimum(self._reach(eps), np.ceil(self.high - self.low))
        is_exact = (self.center(rounding) == 0) & (self.norm == "linf")
        return whole_ends(centers, np.where(is_exact, reach, np.nan), self.low, self.high)

    def fewest_points(self, eps: float) -> float:
        # At an end of its range, a feature can still move one way.
        reach = np.minimum(self._reach(eps), self.high - self.low)
        return math.prod((1 + reach[self.is_whole]).tolist()) if self.norm == "linf" else 0

    def points(self, center: np.ndarray, eps: float, most: int) -> np.ndarray | None:
        reach = np.minimum(self._reach(eps), np.inf if self.norm == "linf" else eps)
        least, greatest = (self.limits(center) if self.norm == "linf" else None) or (
            -np.inf,
            np.inf,
        )
        low = np.ceil(np.maximum(center - reach, np.maximum(self.low, least)))
        high = np.floor(np.minimum(center + reach, np.minimum(self.high, greatest)))
        is_plain = reach > 0
        for category in self.categories:
            is_plain[category.columns] = False
        counts = [*(high - low + 1)[is_plain], *(len(each.choices) for each in self.categories)]
        if not (self.is_whole[is_plain].all() and math.prod(map(float, counts)) <= most):
            return None
        plain = np.flatnonzero(is_plain)
        ranges = [Category(np.array([i]), np.arange(low[i], high[i] + 1)[:, None]) for i in plain]
        points = center[None]
        for columns, choices in (*ranges, *self.categories):
            points = np.repeat(points, len(choices), 0)
            points[:, columns] = np.tile(choices, (len(points) // len(choices), 1))
        if self.norm == "linf":
            return points
        return points[[self.contains(point, center, eps) for point in points]]

    def title(self, eps: float) -> str:
        start = "With the moves of --features"
        if self.norm != "linf":
            return f"{start}, of up to {eps:.4g} together{in_norm(self.norm)}"
        if self.uses_eps:
            return f"{start}, and eps {eps:.4g} for the others"
        return f"{start}, and the rest fixed" if self.has_fixed else start

    def _reach(self, eps: float) -> np.ndarray:
        move = np.where(np.isnan(self.move), eps, self.move)
        return np.where(self.is_whole, np.floor(move), move)


def _is_choice(category: Category, point: np.ndarray) -> bool:
    return bool((category.choices == point[category.columns]).all(1).any())


def _within(box: Box, columns: Any, low: Any, high: Any) -> Box:
    lower, upper = np.array(box[0]), np.array(box[1])
    lower[columns], upper[columns] = low, high
    return lower, upper
