"""Exact rationals rounded to float32. A result is a Python float that a float32 holds exactly."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import numpy as np

#: Both kinds are exact, and compare exactly with each other. A decimal is quicker to read.
Exact: TypeAlias = Decimal | Fraction

UNIT_ROUNDOFF = Fraction(1, 2**24)
SMALLEST_NORMAL = Fraction(1, 2**126)
LARGEST = Fraction(2**128 - 2**104)


def exponent(value: Fraction) -> int:
    """The e with 2^e ≤ |value| < 2^(e+1), for a value that is not 0."""
    top, bottom = abs(value.numerator), value.denominator
    e = top.bit_length() - bottom.bit_length()
    return e - (top << max(-e, 0) < bottom << max(e, 0))


def nearest(value: Fraction) -> float:
    """Ties go to even. Going through a float64 would round twice."""
    return _round(value, lambda top, bottom: round(Fraction(top, bottom)), -149)


def down(value: Fraction) -> float:
    """The largest float32 that is at most `value`, but no subnormal, which XLA would flush."""
    return _round(value, lambda top, bottom: top // bottom, -126)


def up(value: Fraction) -> float:
    """Likewise, the smallest that is at least `value`."""
    return 0.0 - down(-value)


class Rounded(NamedTuple):
    """`down`, `nearest` and `up` of many values, as float32 arrays."""

    down: np.ndarray
    nearest: np.ndarray
    up: np.ndarray


def rounded(values: Sequence[Exact], wide: np.ndarray) -> Rounded:
    """`wide` has the float64 that is nearest to each value.

    No float32, and no tie between two, lies strictly between a value and that float64. So the value
    itself is needed only where the float64 is one of those, or near an end of the normal range.
    """
    with np.errstate(all="ignore"):
        near = wide.astype(np.float32) + np.float32(0)
        side = np.sign(wide - near)
        on = np.flatnonzero(side == 0)
        pairs = zip(on.tolist(), map(Decimal, wide[on].tolist()), strict=True)
        side[on] = [(values[i] > float32) - (values[i] < float32) for i, float32 in pairs]
        below, above = (np.nextafter(near, np.float32(way)) for way in (-np.inf, np.inf))
    result = Rounded(np.where(side < 0, below, near), near, np.where(side > 0, above, near))
    tie = wide.view(np.uint64) % 2**29 == 2**28
    extreme = (np.abs(wide) > 2.0**127) | (np.abs(wide) < 2.0**-125)
    for i in np.flatnonzero(tie | (extreme & ((wide != 0) | (side != 0)))).tolist():
        for array, rounding in zip(result, (down, nearest, up), strict=True):
            array[i] = rounding(Fraction(values[i]))
    return result


def _round(value: Fraction, divide: Callable[[int, int], int], finest: int) -> float:
    """`finest` is the exponent of the spacing below the smallest normal number."""
    if not value:
        return 0.0
    e = exponent(value)
    step = e - 23 if e >= -126 else finest
    count = divide(value.numerator << max(-step, 0), value.denominator << max(step, 0))
    if abs(count).bit_length() + step > 128:
        return math.copysign(math.inf, count)
    return math.ldexp(count, step)
