"""The region of `brink certify --features`: each feature with its own move, range and kind.

Bounds cover the box around the region. Counterexamples are rows that the table allows.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._base.doubts import doubt
from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._formats.data.feature_file import (
    FeatureTable,
    feature_names,
    one_hot_groups,
    read_feature_file,
)
from ..branching.problems import Problem
from .regions import Ball, Clip, Function

#: Fewer rows say little of which values a feature takes.
_ENOUGH_ROWS = 10
_LISTED = 6
#: How often the attack tries each category's values in turn.
_PASSES = 2


class Category(NamedTuple):
    """One column with its values, or a one-hot group. `choices` is `[values, len(columns)]`."""

    columns: np.ndarray
    choices: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Features(Ball):
    """A point has the features that move, so that few of them make a box of few dimensions.

    Attributes:
        moving: Their places in a row. The other fields, and `clip`, go by the places in a point.
        move: How far each may move; NaN for eps.
    """

    moving: np.ndarray
    move: np.ndarray
    is_whole: np.ndarray
    categories: Sequence[Category]

    @property
    def uses_eps(self) -> bool:
        return bool(np.isnan(self.move).any())

    def title(self, eps: float) -> str:
        others = f", and eps {eps:.4g} for the others" * self.uses_eps
        return f"With the moves of --features{others}"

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
    table, names = read_feature_file(path, data), np.array(feature_names(data))
    rows, kinds = data.x.reshape(len(data), -1), np.array([kind or "real" for kind in table.kinds])
    is_whole, is_category = kinds == "whole", kinds == "category"
    low, high = (
        np.fmax(table.low, (clip or (-np.inf,))[0]),
        np.fmin(table.high, (clip or (np.inf,))[-1]),
    )
    low, high = np.where(is_whole, np.ceil(low), low), np.where(is_whole, np.floor(high), high)

    move = table.move.copy()
    if eps is None:
        move = np.where(np.isnan(move), table.high - table.low, move)
    groups = one_hot_groups(rows, is_category) if data.x.ndim == 2 else []
    categories = _categories(rows, table, is_category, groups, names)
    move[is_category] = 0
    for columns, choices in categories:
        low[columns], high[columns] = choices.min(0), choices.max(0)
        move[columns] = high[columns] - low[columns]
    if eps is None and np.isnan(move).any():
        raise InputError(
            f"{path}: it does not say how far {_some(names[np.isnan(move)])} may move. Give each "
            "a move there, or give --eps for all of them; 0 holds a feature fixed."
        )
    if eps is not None and max(eps) > 0 and not np.isnan(move).any():
        raise InputError(f"{path}: it gives every feature its move, so leave out --eps.")

    reach = np.where(np.isnan(move), max(eps or [0]), move)
    moves = (reach >= np.where(is_whole, 1, 0)) & (reach > 0) & (low < high)
    if not moves.any():
        raise InputError(f"{path}: it lets no feature move, so there is nothing to prove.")
    moving, place = np.flatnonzero(moves), np.cumsum(moves) - 1
    region = Features(
        (low[moving], high[moving]),
        moving=moving,
        move=move[moving],
        is_whole=is_whole[moving],
        categories=[Category(place[columns], choices) for columns, choices in categories],
    )

    told = {kind: names[moves & (kinds == kind)] for kind in ("real", "whole", "category")}
    told["fixed"] = names[~moves]
    rule = [f"{kind}: {_some(which)}" for kind, which in told.items() if len(which)]
    rule += [f"one-hot: {_some(names[columns])}" for columns in groups]
    look_whole = moves & np.array([kind is None for kind in table.kinds]) & ~(rows % 1).any(0)
    warning = (
        f"the data has only whole numbers for {_some(names[look_whole])}, and the region has "
        f"fractions too; {path} can give another kind"
    )
    return region, "; ".join(rule), [warning] * bool(look_whole.any() and len(rows) >= _ENOUGH_ROWS)


def _categories(
    rows: np.ndarray,
    table: FeatureTable,
    is_category: np.ndarray,
    groups: list[np.ndarray],
    names: np.ndarray,
) -> list[Category]:
    """Those that may move, by their places in a row, with the values that the data holds."""
    is_fixed, found = table.move == 0, []
    alone = np.setdiff1d(np.flatnonzero(is_category), [i for group in groups for i in group])
    is_doubtful = is_category & ~is_fixed & (len(rows) < _ENOUGH_ROWS)
    for group in groups:
        if not (is_fixed | (table.low > 0) | (table.high < 1))[group].any():
            found.append(Category(group, np.eye(len(group), dtype=np.float32)))
    for i in alone[~is_fixed[alone]]:
        values = np.unique(rows[:, i])
        is_wider = np.float32(table.low[i]) < values[0] or np.float32(table.high[i]) > values[-1]
        is_doubtful[i] |= is_wider or len(values) == 1
        found += [Category(np.array([i]), values[:, None])] * (len(values) > 1)
    if is_doubtful.any():
        doubt(
            f"The categories {_some(names[is_doubtful])} were given only the values that the data "
            "holds.",
            "It may not show them all. Give more rows, with --first to certify only some, or the "
            "kind whole with a range.",
        )
    return found


def _some(names: np.ndarray) -> str:
    more = len(names) - _LISTED
    return ", ".join(names[:_LISTED]) + f" and {more:,} more" * (more > 0)
