"""Convex hulls around activations, which "crown" and "tight" keep in place of a band.

For y = f(x), a coefficient c on y and any multiplier t at all,

    c y = t x + (c y - t x),

and the bracket is greatest at a corner of the hull. So no choice of t can be unsound. CROWN's
lines, the slopes of α-CROWN and the multipliers of β-CROWN are all ways to choose it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._floats import rounding
from zono_jax._relaxations import s_shapes
from zono_jax._relaxations.band import Interval, line_size, size
from zono_jax._relaxations.s_shapes import SShape

_BISECTIONS = 13

Three = tuple[Array, Array, Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bend:
    """An S-shaped function on an interval, from which tuning takes other tangents."""

    shape: str = field(metadata={"static": True})
    ends: Interval
    firsts: Interval
    """The first points whose tangents clear the left end: of the mirrored function, and of it."""
    origin: tuple[Array, Array] | None = None
    """The point that its hull is centered on."""


class Hull(NamedTuple):
    """The corners of a hull: a low and a high one at the left end, the kink and the right end.

    Between two neighbouring places, the function's graph lies in the hull of their four corners.
    """

    places: Three
    lows: Three
    highs: Three
    above: Array
    below: Array
    """Good slopes for a line above the graph, and for one below. Soundness rests on neither."""
    unstable: Array | None
    """For a ReLU, where its interval holds the kink, so that tuning and splitting can gain."""
    heights: Interval | None = None
    """Once it is centered: those at the kink's place of the line below, and of the line above."""
    bend: Bend | None = None

    @property
    def is_tunable(self) -> bool:
        return self.unstable is not None or self.bend is not None

    def as_rows(self) -> "Hull":
        """With one row for all, unless its flat arrays have a row for each already."""
        return jax.tree.map(lambda x: x[None] if x.ndim == 1 else x, self)  # type: ignore[no-any-return]

    def lines_alone(self) -> "Hull":
        """With None for all that an untuned pass does not read."""
        if self.heights is None:
            return self
        unread: Any = dict.fromkeys(("lows", "highs", "unstable", "bend"))
        return self._replace(places=(None, self.places[1], None), **unread)  # type: ignore[arg-type]


def relu_hull(lower: Array, upper: Array, threshold: Interval, chord: Array) -> Hull:
    """The triangle of `max(x, t)`. The line below is CROWN's: along the longer side of the kink."""
    least, most = (jnp.maximum(lower, t) for t in threshold)
    kink = jnp.minimum(least, upper)
    lows, highs = ((t, jnp.maximum(kink, t), jnp.maximum(upper, t)) for t in (least, most))
    longer = (upper - least > least - lower) | (least <= lower)
    unstable = (lower < least) & (least < upper)
    return Hull((lower, kink, upper), lows, highs, chord, longer.astype(chord.dtype), unstable)


def s_shaped_hull(lower: Array, upper: Array, shape: SShape) -> Hull:
    """The hull between two lines, each a tangent or the chord."""
    sides = (-upper, -lower, shape.mirrored()), (lower, upper, shape)
    firsts = _first_point(*sides[0]), _first_point(*sides[1])
    # Tangents touch at the middle where they can.
    (below, bottom), (above, top) = (
        _line_above(left, right, f, lax.stop_gradient(jnp.maximum(0.5 * left + 0.5 * right, first)))
        for (left, right, f), first in zip(sides, firsts, strict=True)
    )
    sizes = jnp.abs(top) + jnp.abs(bottom) + line_size(above + below, lower, upper)
    error = rounding.error(sizes, 4)
    lows, highs = (
        (slope * lower + offset, slope * lower + offset, slope * upper + offset)
        for slope, offset in ((below, -bottom - error), (above, top + error))
    )
    name = next(name for name, each in s_shapes.NAMED.items() if each is shape)
    bend = Bend(name, (lower, upper), firsts)
    return Hull((lower, lower, upper), lows, highs, above, below, None, bend=bend)


def touching(hull: Hull, c: Array, dual: Array) -> Hull:
    """A centered hull with a bend, and for each coefficient a tangent on the side that it needs.

    The dual is how far that touches from the first point to the last. Only `terms` reads it.
    """
    assert hull.bend is not None and hull.bend.origin is not None  # noqa: PT018
    (lower, upper), (x, y), shape = (
        hull.bend.ends,
        hull.bend.origin,
        s_shapes.NAMED[hull.bend.shape],
    )
    sign = jnp.where(c > 0, 1, -1).astype(c.dtype)
    left, right = jnp.where(c > 0, lower, -upper), jnp.where(c > 0, upper, -lower)
    first = jnp.where(c > 0, *hull.bend.firsts[::-1])
    turned = shape._replace(
        f=lambda z: sign * shape.f(sign * z), derivative=lambda z: shape.derivative(sign * z)
    )
    point = first + dual * lax.stop_gradient(right - first)
    point = jnp.where((point >= first) & (point <= right), point, right)
    tangent = jnp.maximum(turned.derivative(point), 0)
    slope = jnp.where(first < right, tangent, jnp.where(c > 0, hull.above, hull.below))
    offset = s_shapes.offset_above(left, right, turned, slope, point)
    # Four roundings are made here, and three in `terms`.
    mass = jnp.abs(offset) + rounding.size(slope) * (jnp.abs(x) + jnp.abs(hull.places[1]))
    offset += rounding.error(mass + jnp.abs(y), 7)
    height = sign * offset + slope * (x + hull.places[1]) - y
    return hull._replace(above=slope, below=slope, heights=(height, height))


def centered(hull: Hull, x: Array, y: Array) -> tuple[Hull, Array]:
    """The hull about the point (x, y), with room for the roundings of `upper_bound` and `terms`.

    Those of the places and of the terms t x come with it, as a radius of the operand.
    """
    places, lows, highs = (
        tuple(corner - origin for corner in corners)
        for corners, origin in ((hull.places, x), (hull.lows, y), (hull.highs, y))
    )
    # A term of `upper_bound` is rounded four times. So is t times the kink in `terms`, where the
    # rounding of t itself acts on up to twice the size of a place.
    roundings = 6
    height = size(jnp.minimum(lows[0], lows[2]), jnp.maximum(highs[0], highs[2]))
    error = rounding.error(height, roundings)
    widened = hull._replace(
        places=places,  # type: ignore[arg-type]
        lows=tuple(low - error for low in lows),  # type: ignore[arg-type]
        highs=tuple(high + error for high in highs),  # type: ignore[arg-type]
    )
    radius = rounding.error(size(places[0], places[2]), roundings)
    bend = hull.bend and replace(hull.bend, origin=(x, y))
    return widened._replace(heights=_heights(widened), bend=bend), radius


def restricted(hull: Hull, lower: Array, upper: Array) -> Hull:
    """The centered hull of a ReLU, without its parts beyond these ends. NaN is no end."""
    (left, kink, right), is_kept = hull.places, hull.unstable
    assert is_kept is not None
    lower = jnp.where(is_kept & (left < lower) & (lower <= right), lower, left)
    upper = jnp.where(is_kept & (lower <= upper) & (upper < right), upper, right)
    places = lower, jnp.clip(kink, lower, upper), upper

    def moved(corners: Three, way: int) -> Any:
        def between(place: Array) -> Array:
            """On the line from the kink's corner to the one at the end on that side."""
            end, far = (jnp.where(place < kink, x[0], x[2]) for x in (hull.places, corners))
            share = jnp.where(end == kink, 0, (place - kink) / (end - kink))
            # A quotient may be a product with a reciprocal. That and the differences are the count.
            error = rounding.error(jnp.abs(far) + jnp.abs(corners[1]), 12)
            return corners[1] + share * (far - corners[1]) + way * error

        moves = zip(places, hull.places, corners, strict=True)
        return tuple(jnp.where(new == old, corner, between(new)) for new, old, corner in moves)

    unstable = is_kept & (lower < kink) & (kink < upper)
    chord = jnp.where(
        unstable, (upper - kink) / (upper - lower), (kink <= lower).astype(kink.dtype)
    )
    slopes = chord, (upper - kink > kink - lower).astype(chord.dtype)
    above, below = (jnp.where(is_kept, *x) for x in zip(slopes, hull[3:5], strict=True))
    found = Hull(places, moved(hull.lows, -1), moved(hull.highs, 1), above, below, unstable)
    return found._replace(heights=_heights(found))


def _heights(hull: Hull) -> Interval:
    """Below a ReLU, the one height serves every slope from 0 to 1, since it serves both of those.

    So it holds for tuned slopes, and for whichever side of the kink the compiler finds longer.
    """

    def least_above(corners: Sequence[Array], slopes: Sequence[Array]) -> Array:
        needed = []
        for slope, (place, corner) in product(slopes, zip(hull.places, corners, strict=True)):
            run = place - hull.places[1]
            # Three roundings are made here, and three in `terms`.
            error = rounding.error(jnp.abs(corner) + rounding.size(slope) * jnp.abs(run), 6)
            needed.append(corner - slope * run + error)
        return _largest(needed)

    one = jnp.ones_like(hull.below)
    below = [-hull.below] if hull.unstable is None else [jnp.zeros_like(one), -one]
    return -least_above([-low for low in hull.lows], below), least_above(hull.highs, [hull.above])


def multipliers(hull: Hull, c: Array, dual: Array | None, side: Array | None) -> Array:
    """A choice of t. The dual is α for a free neuron, and β for one that is held to a side."""
    below = hull.below
    if dual is not None and hull.unstable is not None:
        below = jnp.where(hull.unstable & (dual >= 0) & (dual <= 1), dual, below)
    t = c * jnp.where(c > 0, hull.above, below)
    if side is None or dual is None:
        return t
    return jnp.where(side > 0, c + dual, jnp.where(side < 0, -dual, t))


def terms(hull: Hull, c: Array, t: Array, radius: Array) -> Array:
    """Any computed sum of a row of these bounds `Σ c y - t x + |t| radius` in a centered hull.

    It is `upper_bound` at a third of the cost, for `multipliers` that hold no neuron to a side.
    """
    assert hull.heights is not None
    each = c * jnp.where(c > 0, *hull.heights[::-1]) - t * hull.places[1]
    each += jnp.abs(t) * rounding.up(radius, 1)
    return each + rounding.error(jnp.abs(each), c.shape[1])


def upper_bound(hull: Hull, c: Array, t: Array, side: Array | None) -> Array:
    """For each row, the most that `Σ c y - t x` can be in a centered hull.

    A side of -1 or 1 holds a neuron to the left or the right of its kink.
    """
    left, kink, right = (
        c * jnp.where(c > 0, high, low) - t * place
        for place, low, high in zip(hull.places, hull.lows, hull.highs, strict=True)
    )
    chord = c > 0
    if side is not None:
        left, right = jnp.where(side > 0, kink, left), jnp.where(side < 0, kink, right)
        chord &= side == 0
    each = _greatest(left, kink, right, chord)
    # Charged on the terms and not on the hulls, a long sum costs nothing for a stable neuron.
    return each.sum(1) + rounding.error(jnp.abs(each).sum(1), each.shape[1])


def _largest(xs: Sequence[Array]) -> Array:
    # A compiled maximum may drop the NaN of a corner that overflowed.
    return jnp.where(jnp.isfinite(reduce(jnp.add, xs)), reduce(jnp.maximum, xs), jnp.inf)


@jax.custom_jvp
def _greatest(left: Array, kink: Array, right: Array, chord: Array) -> Array:
    return _largest([left, kink, right])


@_greatest.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    # At the end of α's range two corners tie, and rounding must not pick the gradient.
    return _greatest(*primals), jnp.where(primals[3], tangents[0], tangents[1])


def _line_above(lower: Array, upper: Array, shape: SShape, point: Array) -> tuple[Array, Array]:
    """The tangent at the point or the chord, as a slope and an offset that lifts it above f."""
    tangent = jnp.maximum(shape.derivative(point), 0)
    slope = jnp.where(point >= upper, s_shapes.chord(lower, upper, shape), tangent)
    return slope, s_shapes.offset_above(lower, upper, shape, slope, point)


def _first_point(lower: Array, upper: Array, shape: SShape) -> Array:
    """The first point of the concave part whose tangent clears the left end, or the right end."""
    (f, derivative, _), (lower, upper) = shape, lax.stop_gradient((lower, upper))
    start, at_lower = jnp.clip(0, lower, upper), f(lower)

    def bisect(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = 0.5 * ends[0] + 0.5 * ends[1]
        clears = f(middle) + derivative(middle) * (lower - middle) >= at_lower
        return jnp.where(clears, ends[0], middle), jnp.where(clears, middle, ends[1])

    _, point = lax.fori_loop(0, _BISECTIONS, bisect, (start, upper))
    return jnp.clip(point, start, upper)
