"""The tightest bounds of each input, for all of a query's boxes at once."""

import functools
import itertools
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from spec_jax.formulas import _floats as floats
from spec_jax.formulas._query import Bounds, FormulaError, Query
from spec_jax.formulas._relations import Relation, implied

#: In all boxes together.
MAX_BOUNDS = 1 << 25

_MISSING = -1
_OPERATORS = ((">", ">=", "=="), ("<", "<=", "=="))


class Inputs:
    """What a query's boxes share. The query's input i is their input `sources[i]`."""

    def __init__(self, bounds: Bounds, sources: np.ndarray, in_float32: bool) -> None:
        self.bounds, self.sources, self.rounded = bounds, sources, bounds.rounded()
        self.strict = np.array([operator in ("<", ">") for operator in bounds.operators], bool)
        down, nearest, up = self.rounded
        exact = (down == up) | in_float32
        #: For each row, the first float32 that it admits as a lower bound, and as an upper one.
        self.above = np.where(self.strict & exact & (up == nearest), _next(up), up)
        self.below = np.where(self.strict & exact & (down == nearest), 0 - _next(-down), down)

    def place(self, input: int) -> int:
        """The first of the query's inputs that this one stands for."""
        return int(np.argmax(self.sources == input))


def boxes_of(
    query: Query,
    bounds: Bounds,
    sources: np.ndarray,
    stated: Sequence[Sequence[Sequence[int]]],
    relations: Callable[[int], list[Relation]],
) -> tuple[Inputs, dict[int, np.ndarray]]:
    """For each box that is not empty, by its number, the rows of its lower and its upper bounds.

    `stated` has each box's blocks of rows, and `relations` gives what else holds in a box.
    """
    size, counts = int(sources.max()) + 1, [sum(map(len, blocks)) for blocks in stated]
    if max(sum(counts), 2 * size * len(stated)) > MAX_BOUNDS:
        raise FormulaError(f"its boxes have over the limit of {MAX_BOUNDS:,} bounds.")
    flat = itertools.chain.from_iterable(itertools.chain.from_iterable(stated))
    rows = np.fromiter(flat, np.int32, sum(counts))
    slots = np.repeat(np.arange(len(stated), dtype=np.int32) * size, counts)
    slots += sources[bounds.places].astype(np.int32)[rows]
    ends = np.empty((len(stated), 2, size), np.int32)
    for is_upper in (False, True):
        tightest = _tightest(bounds, rows, slots, len(stated) * size, is_upper)
        ends[:, int(is_upper)] = tightest.reshape(-1, size)
    for box in np.flatnonzero((ends == _MISSING).any((1, 2))).tolist():
        _complete(bounds, sources, ends[box], relations(box))

    inputs = Inputs(bounds, sources, query.in_float32)
    kept = np.flatnonzero(~_empty(inputs, ends, query.in_float32))
    for box in kept[(ends == _MISSING).any((1, 2))[kept]][:1]:
        side, i = divmod(int((ends[box] == _MISSING).argmax()), size)
        raise FormulaError(
            f"{query.input_name(inputs.place(i))} has no {('lower', 'upper')[side]} bound; "
            "unbounded inputs are not supported."
        )
    return inputs, {box: ends[box] for box in kept.tolist()}


def _tightest(
    bounds: Bounds, rows: np.ndarray, slots: np.ndarray, count: int, is_upper: bool
) -> np.ndarray:
    """For each slot, which is an input of a box, the tightest of its rows on one side."""
    on_side = np.array([o in _OPERATORS[is_upper] for o in bounds.operators], bool)[rows]
    rows, slots = rows[on_side], slots[on_side]
    tightness = np.array(bounds.wide, np.float64)[rows] * (-1 if is_upper else 1)
    most = np.full(count, -np.inf)
    np.maximum.at(most, slots, tightness)
    best = tightness == most[slots]
    rows, slots = rows[best], slots[best]
    chosen = np.full(count, _MISSING, np.int32)
    chosen[slots] = rows
    # These are the same in float64 as the one that was chosen.
    rivals = chosen[slots] != rows
    for slot, row in zip(slots[rivals].tolist(), rows[rivals].tolist(), strict=True):
        new, old = bounds.values[row], bounds.values[chosen[slot]]
        is_strict = bounds.operators[row] in ("<", ">")
        if is_strict if new == old else (new < old) == is_upper:
            chosen[slot] = row
    return chosen


def _complete(
    bounds: Bounds, sources: np.ndarray, ends: np.ndarray, relations: list[Relation]
) -> None:
    """Fills in the ends of a box that only its relations give."""

    def end(input: int, is_upper: bool) -> Fraction | None:
        row = ends[int(is_upper), input]
        return None if row == _MISSING else Fraction(bounds.values[row])

    places = functools.cache(lambda: np.unique(sources, return_index=True)[1].tolist())
    for i, is_upper, value in implied(relations, end):
        ends[int(is_upper), i] = bounds.add(places()[i], "<=" if is_upper else ">=", value)


def _empty(inputs: Inputs, ends: np.ndarray, in_float32: bool) -> np.ndarray:
    """For each box, whether nothing lies between the bounds of some input."""
    lower, upper, wide = ends[:, 0], ends[:, 1], np.array([*inputs.bounds.wide, np.nan])
    # A missing row reads the NaN.
    boxes, _ = close = np.nonzero(wide[lower] >= wide[upper])
    lower, upper, values = lower[close], upper[close], np.array(inputs.bounds.values, object)
    strict = inputs.strict[lower] | inputs.strict[upper]
    if in_float32:  # Two decimals in the wrong order can be the same float.
        crossed = inputs.rounded.nearest[lower] > inputs.rounded.nearest[upper]
    else:
        crossed = values[lower] > values[upper]
    crossed[strict] = values[lower[strict]] >= values[upper[strict]]
    return np.bincount(boxes[crossed], minlength=len(ends)) > 0


def _next(x: np.ndarray) -> np.ndarray:
    """The next float32 up that is not subnormal."""
    tiny = np.float32(floats.SMALLEST_NORMAL)
    with np.errstate(all="ignore"):
        return np.select(
            [x == 0, x == -tiny], [tiny, 0 * tiny], np.nextafter(x, np.float32(np.inf))
        )
