"""What a table of `--features` lets each column become. Every command's region is made from it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spec_jax import Category, Rows, one_hot_groups

from .._base.errors import InputError
from .._formats.data import Dataset
from .._formats.data.feature_file import (
    FeatureTable,
    feature_names,
    read_feature_file,
)

#: Fewer rows say little of which values a feature takes.
_ENOUGH_ROWS = 10
#: With fewer rows, unrelated columns of 0s and 1s often have one 1 in each.
_ONE_HOT_ROWS = 5
_MOST_NUMBERED = 1024
_LISTED = 6


@dataclasses.dataclass(frozen=True, eq=False)
class Columns:
    """Each array has an entry for each feature, in the data's order.

    Attributes:
        kinds: "real", "whole" or "category".
        move: How far it may move: NaN for eps, and 0 if it is fixed.
        low, high: Its range, which may be infinite.
        categories: Those that may move.
        rule: All of that in words.
    """

    kinds: np.ndarray
    move: np.ndarray
    low: np.ndarray
    high: np.ndarray
    categories: list[Category]
    rule: str
    warnings: list[str]

    def region(self, norm: str) -> Rows:
        """The region of the columns that move."""
        moves = self.move != 0
        moving, place = np.flatnonzero(moves), np.cumsum(moves) - 1
        return Rows(
            moving=moving,
            move=self.move[moving],
            low=self.low[moving],
            high=self.high[moving],
            is_whole=self.kinds[moving] == "whole",
            categories=[Category(place[each], choices) for each, choices in self.categories],
            has_fixed=not moves.all(),
            norm=norm,
        )


def read_columns(
    path: Path,
    data: Dataset,
    eps: Sequence[float] | None,
    clip: tuple[float, float] | None = None,
    norm: str = "linf",
) -> Columns:
    """The file's columns for all of the data. Those that it leaves out move by `eps`, if given."""
    table, names = read_feature_file(path, data), np.array(feature_names(data))
    rows, kinds = data.x.reshape(len(data), -1), np.array([kind or "real" for kind in table.kinds])
    is_whole, has_kind = kinds == "whole", np.array([kind is not None for kind in table.kinds])
    least, most = clip or (-np.inf, np.inf)
    low, high = np.fmax(table.low, least), np.fmin(table.high, most)
    low, high = np.where(is_whole, np.ceil(low), low), np.where(is_whole, np.floor(high), high)

    move = table.move.copy()
    if eps is None:
        is_described = has_kind | ~np.isnan(table.low) | ~np.isnan(table.high)
        move = np.where(np.isnan(move), np.where(is_described, table.high - table.low, 0), move)
    try:
        categories = _categories(data, table, kinds == "category", names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    move[kinds == "category"] = 0
    for columns, choices in categories:
        low[columns], high[columns] = choices.min(0), choices.max(0)
        move[columns] = high[columns] - low[columns]
    if eps is None and np.isnan(move).any():
        raise InputError(
            f"{path}: it does not say how far {some(names[np.isnan(move)])} may move. Give each a "
            "move there, or a low and a high; 0 holds a feature fixed."
        )
    if norm == "linf" and eps is not None and max(eps) > 0 and not np.isnan(move).any():
        raise InputError(f"{path}: it gives every feature its move, so leave out --eps.")

    reach = np.where(np.isnan(move), max(eps or [0]), move)
    moves = (reach >= np.where(is_whole, 1, 0)) & (reach > 0) & (low < high)
    if not moves.any():
        raise InputError(f"{path}: it lets no feature move, so there is nothing to test.")
    groups = [f"; one-hot: {some(names[columns])}" for columns, _ in categories if len(columns) > 1]
    groups += [
        f"; {names[columns[0]]} takes {some(np.char.mod('%g', choices[:, 0]))}"
        for columns, choices in categories[:_LISTED]
        if len(columns) == 1
    ]
    warnings = []
    look_whole = moves & ~has_kind & ~(rows % 1).any(0)
    if look_whole.any() and len(rows) >= _ENOUGH_ROWS:
        warnings.append(
            f"the data has only whole numbers for {some(names[look_whole])}, and the region has "
            f"fractions too; {path} can give another kind"
        )
    rule = by_kind(names, kinds, moves) + "".join(groups)
    return Columns(kinds, np.where(moves, move, 0), low, high, categories, rule, warnings)


def by_kind(names: np.ndarray, kinds: np.ndarray, moves: np.ndarray) -> str:
    """Such as "real: income, debt; fixed: age"."""
    groups = {kind: names[moves & (kinds == kind)] for kind in ("real", "whole", "category")}
    groups["fixed"] = names[~moves]
    return "; ".join(f"{kind}: {some(which)}" for kind, which in groups.items() if len(which))


def some(names: np.ndarray) -> str:
    """The first few."""
    first, more = ", ".join(names[:_LISTED]), len(names) - _LISTED
    return f"{first} and {more:,} more" if more > 0 else first


def _categories(
    data: Dataset, table: FeatureTable, is_category: np.ndarray, names: np.ndarray
) -> list[Category]:
    """Those that may move. One whose values neither the file nor the data settles is refused."""
    rows, is_fixed = data.x.reshape(len(data), -1), table.move == 0
    groups = one_hot_groups(rows, is_category) if data.x.ndim == 2 else []
    is_alone, found = is_category & ~is_fixed, []
    for group in groups:
        # A column that is never 1 could as well be the last of the group before it.
        follows_another = any(other[-1] + 1 == group[0] for other in groups)
        is_unclear = len(rows) < _ONE_HOT_ROWS or (follows_another and not rows[:, group[0]].any())
        if is_unclear and not is_fixed[group].all():
            raise InputError(
                f"the data has too few rows to show whether {some(names[group])} are one one-hot "
                "group. Give more rows, with --first to test only some."
            )
        is_alone[group] = False
        if not (is_fixed | (table.low > 0) | (table.high < 1))[group].any():
            found.append(Category(np.array(group), np.eye(len(group), dtype=np.float32)))
    for i in np.flatnonzero(is_alone):
        values = _values(rows[:, i], np.float32(table.low[i]), np.float32(table.high[i]))
        if values is None:
            raise InputError(
                f"the data may not show every value of the category {names[i]}. Give more rows, "
                "with --first to test only some; or, if its values are numbered, the kind whole "
                "with a low and a high; or the move 0."
            )
        if len(values) > 1:
            found.append(Category(np.array([i]), values[:, None]))
    return found


def _values(column: np.ndarray, low: np.float32, high: np.float32) -> np.ndarray | None:
    """A category's values, or None if there is a sign of others. An end may be NaN."""
    values, counts = np.unique(column, return_counts=True)
    has_few_rows = len(column) < _ENOUGH_ROWS
    is_numbered = not (values % 1).any() and (has_few_rows or (np.diff(values) == 1).all())
    if is_numbered and high - low < _MOST_NUMBERED:
        return np.arange(np.ceil(low), np.floor(high) + 1, dtype=np.float32)
    # Where a small sample has a value only once, it is likely to lack another altogether.
    is_flag = values.tolist() == [0, 1]
    is_sparse = len(values) == 1 or (has_few_rows and counts.min() == 1 and not is_flag)
    return None if is_sparse or low < values[0] or high > values[-1] else values
