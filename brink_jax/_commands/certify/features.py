"""The region of `brink certify --features`: each feature with its own move, range and kind.

Bounds cover the box around the region. Counterexamples are rows that the table allows.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._formats.data import Dataset
from ..branching import Problem
from ..columns import Category, read_columns
from .regions import Ball, Clip, Function

#: How often the attack tries each category's values in turn.
_PASSES = 2


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Features(Ball):
    """A point has the features that move, so that few of them make a box of few dimensions.

    Attributes:
        moving: Their places in a row. The other fields, and `clip`, go by the places in a point.
        move: How far each may move; NaN for eps.
        has_fixed: Whether a row has other features too.
    """

    moving: np.ndarray
    move: np.ndarray
    is_whole: np.ndarray
    categories: Sequence[Category]
    has_fixed: bool

    @property
    def uses_eps(self) -> bool:
        return bool(np.isnan(self.move).any())

    def title(self, eps: float) -> str:
        if self.uses_eps:
            return f"With the moves of --features, and eps {eps:.4g} for the others"
        return "With the moves of --features" + (", and the rest fixed" if self.has_fixed else "")

    def radius(self, eps: float) -> np.ndarray:
        return self._reach(eps).astype(np.float32)

    def center(self, x: Any) -> Any:
        return x.ravel()[self.moving]

    def around(self, x: Any) -> Function:
        source = len(self.moving) + np.arange(x.size)
        source[self.moving] = np.arange(len(self.moving))
        xp: Any = jnp if isinstance(x, jax.Array) else np
        return lambda point: xp.concatenate([point, x.ravel()])[source].reshape(x.shape)

    def settled(self, margin: Function, point: Any, center: Any, radius: Any) -> Any:
        point = jnp.where(self.is_whole, jnp.rint(point), jnp.where(radius > 0, point, center))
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
            return (
                jnp.where(is_better, tried, best[0]),
                jnp.where(is_better, value, best[1]),
            ), None

        point = jnp.where(np.isnan(trials).all(0), point, center)
        return jax.lax.scan(attempt, (point, margin(point)), trials)[0][0]

    def holds(self, point: np.ndarray, center: np.ndarray, eps: float) -> bool:
        assert self.clip is not None
        wide, (low, high) = point.astype(np.float64), self.clip
        is_near = (np.abs(wide - center) <= self._reach(eps)) & (low <= wide) & (wide <= high)
        return bool(
            (is_near | (point == center)).all()
            and not (point[self.is_whole] % 1).any()
            and all(_is_choice(category, point) for category in self.categories)
        )

    def parts(self, problem: Problem, point: np.ndarray) -> list[Problem]:
        for category in self.categories:
            if not _is_choice(category, point):
                columns, choices = category
                inside = (problem.lower[columns] <= choices) & (choices <= problem.upper[columns])
                halves = [half for half in np.array_split(choices[inside.all(1)], 2) if len(half)]
                return [_within(problem, columns, half.min(0), half.max(0)) for half in halves]
        off = np.where(self.is_whole, np.abs(point - np.rint(point)), 0)
        if not off.any():
            return []
        i = off.argmax()
        below, above = np.floor(point[i]), np.ceil(point[i])
        # Where rounding widened the box, this narrows it to whole numbers again.
        ends = (np.ceil(problem.lower[i]), below), (above, np.floor(problem.upper[i]))
        return [_within(problem, i, low, high) for low, high in ends if low <= high]

    def _reach(self, eps: float) -> np.ndarray:
        move = np.where(np.isnan(self.move), eps, self.move)
        return np.where(self.is_whole, np.floor(move), move)


def _is_choice(category: Category, point: np.ndarray) -> bool:
    return bool((category.choices == point[category.columns]).all(1).any())


def _within(problem: Problem, columns: Any, low: Any, high: Any) -> Problem:
    """With these ends for some columns. They are floats, so outer and inner are the same."""
    ends = {"lower": low, "upper": high, "inner_lower": low, "inner_upper": high}
    boxes = {name: np.array(getattr(problem, name)) for name in ends}
    for name, end in ends.items():
        boxes[name][columns] = end
    return dataclasses.replace(problem, **boxes)


def read_features(
    path: Path, data: Dataset, eps: Sequence[float] | None, clip: Clip
) -> tuple[Features, str, list[str]]:
    """The region for a file and all of the data, with a rule that describes it, and warnings."""
    columns = read_columns(path, data, eps, clip)
    moves = columns.move != 0
    moving, place = np.flatnonzero(moves), np.cumsum(moves) - 1
    region = Features(
        (columns.low[moving], columns.high[moving]),
        moving=moving,
        move=columns.move[moving],
        is_whole=columns.kinds[moving] == "whole",
        categories=[Category(place[each], choices) for each, choices in columns.categories],
        has_fixed=not moves.all(),
    )
    return region, columns.rule, columns.warnings
