"""What a table of `--features` lets each column become. Every command's region is made from it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spec_jax import Ball, Category, Rows, find_categories, without_missing

from .._base.errors import InputError
from .._formats.data import Dataset
from .._formats.data.dataset import Schema
from .._formats.data.feature_file import GivenFeatures, feature_names, read_feature_file

#: Fewer rows say little of which values a feature takes.
_ENOUGH_ROWS = 10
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
        stand_ins: As for `Rows`.
    """

    kinds: np.ndarray
    move: np.ndarray
    low: np.ndarray
    high: np.ndarray
    categories: list[Category]
    rule: str
    warnings: list[str]
    stand_ins: np.ndarray | None = None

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
            stand_ins=self.stand_ins,
        )


class _Numbers(Rows):
    def title(self, eps: float) -> str:
        return Ball(None, self.norm).title(eps) + (
            ", with categories fixed" if self.has_fixed else ""
        )


def all_numbers(
    data: Dataset, schema: Schema | None, clip: tuple[float, float] | None, norm: str
) -> Rows:
    """Each number of a row moves by eps. A category has no distance, so it stays."""
    moving = np.flatnonzero(~schema.is_category) if schema else np.arange(data.x[0].size)
    if not moving.size:
        raise InputError("--eps moves numbers, and all columns are categories; give --features")
    move, low, high = np.full((len(moving), 3), [np.nan, *(clip or (-np.inf, np.inf))]).T
    return _Numbers(
        moving=moving,
        move=move,
        low=low,
        high=high,
        is_whole=schema.is_whole[moving] if schema else np.zeros(len(moving), bool),
        has_fixed=len(moving) < data.x[0].size,
        norm=norm,
        stand_ins=_stand_ins(data, schema),
    )


def _stand_ins(data: Dataset, schema: Schema | None) -> np.ndarray | None:
    return schema.stand_ins if schema and data.has_missing else None


def read_columns(
    path: Path | GivenFeatures,
    data: Dataset,
    eps: Sequence[float] | None,
    clip: tuple[float, float] | None = None,
    norm: str = "linf",
    schema: Schema | None = None,
) -> Columns:
    """The file's columns for all of the data. Those that it leaves out move by `eps`, if given."""
    table, names = read_feature_file(path, data), np.array(feature_names(data))
    rows, kinds = data.x.reshape(len(data), -1), np.array([kind or "real" for kind in table.kinds])
    has_kind = np.array([kind is not None for kind in table.kinds])
    is_text = np.isin(range(len(kinds)), [*data.texts])
    if schema:
        kinds = np.where(schema.is_whole & ~has_kind, "whole", kinds)
        kinds = np.where(schema.is_category & ~has_kind & np.isnan(table.move), "category", kinds)
    is_whole, rows = kinds == "whole", without_missing(rows)
    least, most = clip or (-np.inf, np.inf)
    low, high = np.fmax(table.low, least), np.fmin(table.high, most)
    low, high = np.where(is_whole, np.ceil(low), low), np.where(is_whole, np.floor(high), high)

    move = table.move.copy()
    if eps is None:
        is_described = has_kind | ~np.isnan(table.low) | ~np.isnan(table.high)
        move = np.where(np.isnan(move), np.where(is_described, table.high - table.low, 0), move)
    try:
        ranges = table.low, table.high
        is_coded, xs = (kinds == "category") & ~is_text, rows.reshape(data.x.shape)
        categories = find_categories(xs, names, is_coded & has_kind, table.move == 0, ranges)
    except ValueError as error:
        raise InputError(
            f"{path}: {error}. Give more rows, with --first to test only some; or for numbered "
            "values a low and a high; or the move 0."
        ) from error
    categories += [
        Category(np.array([i]), np.arange(len(texts), dtype=np.float32)[:, None])
        for i, texts in data.texts.items()
        if has_kind[i] and table.move[i] != 0 and len(texts) > 1
    ]
    move[(kinds == "category") | is_text] = 0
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
        f"; {names[columns[0]]} takes "
        + some(np.array(data.texts.get(columns[0], np.char.mod("%g", choices[:, 0]))))
        for columns, choices in categories[:_LISTED]
        if len(columns) == 1
    ]
    warnings = []
    look_whole = moves & ~has_kind & ~is_whole & ~(rows % 1).any(0)
    if look_whole.any() and len(rows) >= _ENOUGH_ROWS:
        warnings.append(
            f"the data has only whole numbers for {some(names[look_whole])}, and the region has "
            f"fractions too; {path} can give another kind"
        )
    rule = by_kind(names, kinds, moves) + "".join(groups)
    move, stand_ins = np.where(moves, move, 0), _stand_ins(data, schema)
    return Columns(kinds, move, low, high, categories, rule, warnings, stand_ins)


def by_kind(names: np.ndarray, kinds: np.ndarray, moves: np.ndarray) -> str:
    """Such as "real: income, debt; fixed: age"."""
    groups = {kind: names[moves & (kinds == kind)] for kind in ("real", "whole", "category")}
    groups["fixed"] = names[~moves]
    return "; ".join(f"{kind}: {some(which)}" for kind, which in groups.items() if len(which))


def some(names: np.ndarray) -> str:
    """The first few."""
    first, more = ", ".join(names[:_LISTED]), len(names) - _LISTED
    return f"{first} and {more:,} more" if more > 0 else first
