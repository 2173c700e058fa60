"""What each float feature may become, so that a mutant is a row that could exist."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._encoding.quantiser import MAX_LEVELS

KINDS = ("real", "whole", "category")
#: A column is taken for categories if it has at most so many values, with so many rows for each.
_FEW_VALUES, _ROWS_EACH = 16, 5
#: With fewer rows, 0/1 columns often add up to 1 by chance.
_ONE_HOT_ROWS = 10
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Features:
    """The values that each entry of a float input may take. `Features.from_data` makes one.

    Attributes:
        low: Each entry's least value, in row-major order.
        high: Its greatest.
        move: How far it may move. It is 0 for a fixed entry, and infinite for a free one.
        kinds: What it is: "real", "whole" or "category".
        shape: Of one input.
        levels: How many steps span an entry's reach. Distances count these.
    """

    low: Array
    high: Array
    move: Array
    #: One step changes the value by `_unit`, and the level by `_stride`.
    _unit: Array
    _stride: Array
    #: A category's number of values, or 0, and its row of `_choices`, which lists them.
    _count: Array
    _row: Array
    _choices: Array
    #: The first column of an entry's one-hot group, which is the group's category; otherwise -1.
    _leader: Array
    kinds: tuple[str, ...] = dataclasses.field(metadata=_STATIC)
    shape: tuple[int, ...] = dataclasses.field(metadata=_STATIC)
    levels: int = dataclasses.field(metadata=_STATIC)

    @classmethod
    def from_data(
        cls,
        xs: ArrayLike,
        *,
        kinds: str | Sequence[str | None] | None = None,
        low: ArrayLike = math.nan,
        high: ArrayLike = math.nan,
        move: ArrayLike = math.nan,
        levels: int = 256,
    ) -> "Features":
        """Reads from `[n, ...]` inputs whatever is left as None or NaN. Call it outside jit.

        Args:
            xs: Rows, or signals, whose entries share the range of their channel. The channels
                lie along the shortest axis.
            kinds: "real", "whole" or "category", for all entries or for each; or "token", for
                categories that share their values.
            low: The least value, for all entries or for each.
            high: The greatest.
            move: How far an entry may move; 0 holds it fixed.
            levels: How many steps span an entry's reach.
        """
        xs = np.asarray(xs, np.float32)
        if xs.ndim < 2 or not xs.size or not np.isfinite(xs).all():
            raise ValueError("features are read from finite inputs, [n, ...]")
        if not 2 <= levels <= MAX_LEVELS:
            raise ValueError(f"features have from 2 to {MAX_LEVELS} levels, not {levels}")
        shape, rows = xs.shape[1:], xs.reshape(len(xs), -1)
        are_tokens = isinstance(kinds, str) and kinds == "token"
        given = _each_kind("category" if are_tokens else kinds, rows.shape[1])
        low, high, move = (_each(a, shape) for a in (low, high, move))
        if (move < 0).any() or np.isinf(low).any() or np.isinf(high).any() or (low > high).any():
            raise ValueError("a range must be finite, from low to high, and a move not negative")
        least, most, is_whole = _seen(xs, are_tokens)
        if (least == most).all() and not are_tokens:  # A lone row shows neither range nor kind.
            most, is_whole = most + np.maximum(1, np.abs(most) / 4096), np.zeros_like(is_whole)
        low = np.where(np.isnan(low), np.fmin(least, high), low)
        high = np.where(np.isnan(high), np.fmax(most, low), high)
        move = np.where(np.isnan(move), np.inf, move)

        kind = np.where(is_whole, "whole", "real").astype(object)
        leader = np.full(len(kind), -1)
        if xs.ndim == 2 and not are_tokens:
            kind[[_has_few_values(column) for column in rows.T]] = "category"
            leader = _one_hot_leaders(rows, np.isin(given, ("", "category")))
        kind = np.where(given != "", given, np.where(leader >= 0, "category", kind))
        low = np.where(kind == "whole", np.ceil(low), low)
        high = np.where(kind == "whole", np.maximum(np.floor(high), low), high)
        for first in np.unique(leader[leader >= 0]):
            group = leader == first
            move[group] = np.where(((move < 1) | (low > 0) | (high < 1))[group].any(), 0, np.inf)

        count, row, choices = _categories(rows, kind == "category", leader, low, high, are_tokens)
        if (levels := max(levels, int(count.max()))) > MAX_LEVELS:
            raise ValueError(f"a category has at most {MAX_LEVELS} values, not {levels}")
        unit, stride = _steps(kind, low, high, move, count, levels)
        floats = {"low": low, "high": high, "move": move, "_unit": unit, "_choices": choices}
        whole = {"_stride": stride, "_count": count, "_row": row, "_leader": leader}
        return cls(
            **{name: jnp.asarray(a.astype(np.float32)) for name, a in floats.items()},
            **{name: jnp.asarray(a.astype(np.int32)) for name, a in whole.items()},
            kinds=tuple(map(str, kind)),
            shape=shape,
            levels=levels,
        )


def _each(values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    values = np.asarray(values, np.float64)
    if values.shape not in ((), shape):
        raise ValueError(f"low, high and move are numbers or have the input's shape, {shape}")
    return np.broadcast_to(values, shape).flatten()


def _each_kind(kinds: str | Sequence[str | None] | None, size: int) -> np.ndarray:
    listed = [kinds] * size if kinds is None or isinstance(kinds, str) else list(kinds)
    if len(listed) != size or not set(listed) <= {None, *KINDS}:
        raise ValueError(f"kinds is one of {', '.join(KINDS)} and token, or a list of {size}")
    return np.array([kind or "" for kind in listed], object)


def _seen(xs: np.ndarray, pooled: bool) -> list[np.ndarray]:
    """Each entry's least and greatest value, and whether all are whole."""
    channels = -1 if pooled else 1 + int(np.argmin(xs.shape[1:]))
    axes = tuple(axis for axis in range(xs.ndim) if axis != channels)
    figures = [f(xs, axes, keepdims=True).astype(np.float64) for f in (np.min, np.max)]
    figures.append(np.all(xs == np.rint(xs), axes, keepdims=True))
    return [np.broadcast_to(figure[0], xs.shape[1:]).flatten() for figure in figures]


def _has_few_values(column: np.ndarray) -> bool:
    """Whether it repeats a few values, other than a run of whole numbers."""
    values = np.unique(column)
    is_run = (np.diff(values) == 1).all() and values[0] % 1 == 0
    return 1 < len(values) <= min(_FEW_VALUES, len(column) // _ROWS_EACH) and not is_run


def _one_hot_leaders(rows: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """For each run of 0/1 columns with one 1 in every row, the index of its first."""
    leader, first = np.full(rows.shape[1], -1), 0
    is_binary = eligible & ((rows == 0) | (rows == 1)).all(axis=0) & (len(rows) >= _ONE_HOT_ROWS)
    while first < len(leader):
        total, end = np.zeros(len(rows)), first
        while end < len(leader) and is_binary[end] and total.max() <= 1 and total.min() < 1:
            total, end = total + rows[:, end], end + 1
        if end - first > 1 and (total == 1).all() and rows[:, first].any():
            leader[first:end], first = first, end
        else:
            first += 1
    return leader


def _categories(
    rows: np.ndarray,
    is_category: np.ndarray,
    leader: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    pooled: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields `_count`, `_row` and `_choices`: the values in the data that lie in range."""
    count, row = np.zeros((2, len(leader)), int)
    tables: dict[bytes, int] = {}
    shared = np.unique(rows) if pooled else None
    for i in np.flatnonzero(is_category):
        if leader[i] >= 0:
            values = np.arange(np.sum(leader == i), dtype=np.float32)
        else:
            values = np.unique(rows[:, i]) if shared is None else shared
            values = values[(values >= np.float32(low[i])) & (values <= np.float32(high[i]))]
        count[i], row[i] = max(len(values), 1), tables.setdefault(values.tobytes(), len(tables))
    choices = np.full((max(len(tables), 1), max(count.max(), 1)), np.inf, np.float32)
    for table, place in tables.items():
        choices[place, : len(table) // 4] = np.frombuffer(table, np.float32)
    return count, row, choices


def _steps(
    kind: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    move: np.ndarray,
    count: np.ndarray,
    levels: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The fields `_unit` and `_stride`."""
    unit = np.minimum((high - low) / (levels - 1), move / max((levels - 1) // 2, 1))
    # A step has to show in float32.
    unit = np.maximum(unit, np.maximum(np.maximum(-low, high) * 2.0**-22, 1e-30))
    # With so few digits its multiples are exact, so a fused multiply-add changes no value.
    mantissa, exponent = np.frexp(unit)
    digits = 24 - (levels - 1).bit_length()
    short = np.ldexp(np.floor(np.ldexp(mantissa, digits)), exponent - digits)
    reach = np.where(kind == "category", count - 1, np.minimum(high - low, 2 * np.floor(move)))
    stride = np.where(kind == "real", 1, np.maximum((levels - 1) // np.maximum(reach, 1), 1))
    return np.where(kind == "real", short, np.ceil(short)), stride
