"""What each float feature may become, so that a mutant is a row that could exist."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from spec_jax import Rows, one_hot_groups, without_missing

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
        has_missing: Whether a row may have missing cells. They are NaN, and stay so.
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
    has_missing: bool = dataclasses.field(default=False, metadata=_STATIC)

    @classmethod
    def from_data(
        cls,
        xs: ArrayLike,
        *,
        kinds: str | Sequence[str | None] | None = None,
        low: ArrayLike = math.nan,
        high: ArrayLike = math.nan,
        move: ArrayLike = math.nan,
        choices: Mapping[int, ArrayLike] | None = None,
        groups: Sequence[Sequence[int]] | None = None,
        levels: int = 256,
    ) -> "Features":
        """Reads from `[n, ...]` inputs whatever is left as None or NaN. Call it outside jit.

        Args:
            xs: Rows, or signals, whose entries share the range of their channel. The channels
                lie along the shortest axis. In rows, NaN is a missing cell.
            kinds: "real", "whole" or "category", for all entries or for each; or "token", for
                categories that share their values.
            low: The least value, for all entries or for each.
            high: The greatest.
            move: How far an entry may move; 0 holds it fixed.
            choices: The values of some categories, by the entry's place in row-major order.
            groups: The places of each run of one-hot columns.
            levels: How many steps span an entry's reach.

        Example:
            >>> features = Features.from_data(rows, move=0.25)
            >>> result = fuzz(key, model, rows[0], features=features, strategy="auto")
        """
        xs = np.asarray(xs, np.float32)
        if has_missing := xs.ndim == 2 and bool(np.isnan(xs).any()):
            xs = without_missing(xs)
        if xs.ndim < 2 or not xs.size or not np.isfinite(xs).all():
            raise ValueError("features are read from finite inputs, [n, ...]")
        if not 2 <= levels <= MAX_LEVELS:
            raise ValueError(f"features have from 2 to {MAX_LEVELS} levels, not {levels}")
        shape, rows = xs.shape[1:], xs.reshape(len(xs), -1)
        are_tokens = isinstance(kinds, str) and kinds == "token"
        given = _each_kind("category" if are_tokens else kinds, rows.shape[1])
        low, high, move = (_each(a, shape) for a in (low, high, move))
        is_held = (move < 1) | (low > 0) | (high < 1)  # as a member of a one-hot group
        if (move < 0).any() or np.isinf(low).any() or np.isinf(high).any() or (low > high).any():
            raise ValueError("a range must be finite, from low to high, and a move not negative")
        least, most, is_whole = _seen(xs, are_tokens)
        is_whole &= (least < most).any()  # A lone row shows no kind.
        # One value shows no range, so only a move can give it one.
        spread = np.where((least == most) & np.isfinite(move), move, 0)
        least, most = least - spread, most + spread
        for i, values in (choices or {}).items():
            least[i], most[i] = np.min(values), np.max(values)
        low = np.where(np.isnan(low), np.fmin(least, high), low)
        high = np.where(np.isnan(high), np.fmax(most, low), high)
        move = np.where(np.isnan(move), np.inf, move)

        kind = np.where(is_whole, "whole", "real").astype(object)
        leader = np.full(len(kind), -1)
        if xs.ndim == 2 and not are_tokens:
            kind[[_has_few_values(column) for column in rows.T]] = "category"
            if groups is None:
                may_be = (given == "") & rows.any(axis=0) & (len(rows) >= _ONE_HOT_ROWS)
                groups = one_hot_groups(rows, may_be | (given == "category"))
        for group in groups or ():
            leader[list(group)] = group[0]
        kind = np.where(given != "", given, np.where(leader >= 0, "category", kind))
        move = np.where(kind == "whole", np.floor(move), move)
        low = np.where(kind == "whole", np.ceil(low), low)
        high = np.where(kind == "whole", np.maximum(np.floor(high), low), high)
        for first in np.unique(leader[leader >= 0]):
            members = leader == first
            move[members] = 0 if is_held[members].any() else np.inf

        listed = dict.fromkeys(range(len(kind)), np.unique(rows)) if are_tokens else {}
        for i in np.flatnonzero((kind == "category") & (not are_tokens)).tolist():
            listed[i] = np.unique(np.asarray((choices or {}).get(i, rows[:, i]), np.float32))
        count, row, table = _categories(listed, leader, low, high)
        if (levels := max(levels, int(count.max()))) > MAX_LEVELS:
            raise ValueError(f"a category has at most {MAX_LEVELS} values, not {levels}")
        unit, stride = _steps(kind, low, high, move, count, levels)
        floats = {"low": low, "high": high, "move": move, "_unit": unit, "_choices": table}
        whole = {"_stride": stride, "_count": count, "_row": row, "_leader": leader}
        return cls(
            **{name: jnp.asarray(a.astype(np.float32)) for name, a in floats.items()},
            **{name: jnp.asarray(a.astype(np.int32)) for name, a in whole.items()},
            kinds=tuple(map(str, kind)),
            shape=shape,
            levels=levels,
            has_missing=has_missing,
        )

    @classmethod
    def from_region(cls, xs: ArrayLike, region: Rows, eps: float = 0.0) -> "Features":
        """The rows that a proof for `region` covers, around each of `xs`. Call it outside jit.

        Args:
            xs: The inputs that will be fuzzed.
            region: A box, with the norm "linf".
            eps: The move of each feature whose own is NaN.

        Example:
            >>> features = Features.from_region(rows, region)
            >>> fuzz(key, model, rows[0], features=features, norm="linf", max_distance=math.inf)
        """
        if region.norm != "linf":
            raise ValueError(f"features make a box, so the region's norm cannot be {region.norm}")
        xs, moving = np.asarray(xs, np.float32), region.moving
        rows = without_missing(xs.reshape(len(xs), -1))
        least, most = rows.min(0), rows.max(0)
        kinds, move = np.full(len(least), "real", object), np.zeros(len(least))
        kinds[moving[region.is_whole]] = "whole"
        move[moving] = np.where(np.isnan(region.move), eps, region.move)
        # A finite range that holds every move of every row. It is rounded inward, but holds each
        # row itself, which may meet its range only once both are rounded.
        low, high = least - move, most + move
        low[moving] = np.maximum(low[moving], region.low)
        high[moving] = np.minimum(high[moving], region.high)
        low, high = np.minimum(-_down(-low), least), np.maximum(_down(high), most)
        choices, groups = {}, []
        for columns, values in region.categories:
            kinds[moving[columns]] = "category"
            if len(columns) > 1:
                groups.append(moving[columns].tolist())
            else:
                choices[moving[columns[0]]] = values
        limits = {"low": low, "high": high, "move": _down(move)}
        shaped: dict[str, Any] = {name: a.reshape(xs.shape[1:]) for name, a in limits.items()}
        return cls.from_data(xs, kinds=kinds.tolist(), choices=choices, groups=groups, **shaped)


def _down(wide: np.ndarray) -> np.ndarray:
    narrow = np.clip(wide, -3e38, 3e38).astype(np.float32)
    return np.where(narrow > wide, np.nextafter(narrow, np.float32(-np.inf)), narrow)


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


def _categories(
    listed: Mapping[int, np.ndarray], leader: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields `_count`, `_row` and `_choices`: the listed values that are in range."""
    count, row = np.zeros((2, len(leader)), int)
    tables: dict[bytes, int] = {}
    for i, values in listed.items():
        if leader[i] >= 0:
            values = np.arange(np.sum(leader == i), dtype=np.float32)
        else:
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
