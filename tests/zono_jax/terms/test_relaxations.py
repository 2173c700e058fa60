"""Bands and hulls hold the exact function, and any that errs within its allowance."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.zono_jax.exact import mp
from tests.zono_jax.terms.arithmetic import (
    FUNCTION,
    LONG,
    LOST,
    RECIPROCAL,
    SUBNORMAL,
    N,
    assert_near,
    assert_ordered,
    assert_within,
    each,
    exact,
    flushed,
    full,
    in_order,
    intervals,
    library,
    one_then,
    positive,
    signed,
)
from zono_jax._floats import rounding
from zono_jax._relaxations import band, crown, curves, deepz, pieces, products
from zono_jax._relaxations.band import Band
from zono_jax._relaxations.s_shapes import TANH, SShape

WAYS = pytest.mark.parametrize("way", [-1, 1])


def assert_in_band(found, x, *values):
    for y in values:
        assert_within(found.image, y)
        assert_within(found.offset, y - exact(found.slope) * exact(x))


def test_the_error_of_a_line_covers_either_factor_being_flushed():
    small, large = full(SUBNORMAL), positive(0, 20, 30)
    for slope, x in ((small, large), (large, small)):
        error = rounding.error(band.line_size(slope, x, x), 1)
        assert_near(flushed(slope) * flushed(x), exact(slope) * exact(x), error)


def test_the_band_of_a_relu():
    lower, upper = -positive(0), positive(1)
    for threshold in (full(0), signed(2, -3, -1)):
        found = deepz.theorem_3_1(lower, upper, (threshold, threshold))
        for x in (lower, threshold, upper):
            assert_in_band(found, x, np.maximum(exact(x), exact(threshold)))


def test_the_band_of_an_absolute_value():
    lower, upper = -positive(0), positive(1)
    for x in (lower, full(0), upper):
        assert_in_band(curves.absolute(lower, upper), x, abs(exact(x)))


@WAYS
@pytest.mark.parametrize("shift", [0, 4000])
def test_the_band_of_an_s_shaped_function(shift, way):
    """Far from zero, the products with the slope round by more than the library errs."""

    def f(x):
        return mp.tanh(x - shift)

    lower = signed(0, -1, 0) + shift
    upper = lower + positive(1, -8, 0)
    ours = library(f, way * FUNCTION, relative=False)
    derivative = library(lambda x: 1 - f(x) ** 2, 2 * FUNCTION, relative=False)
    found = deepz.theorem_3_2(lower, upper, ours, derivative)
    for x in (lower, upper):
        y = each(f, exact(x))
        assert_in_band(found, x, y - FUNCTION, y + FUNCTION)


@WAYS
@pytest.mark.parametrize(
    ("name", "f", "allowed"),
    [
        ("exp", mp.exp, FUNCTION),
        ("sqrt", mp.sqrt, FUNCTION),
        ("square", lambda x: x * x, RECIPROCAL),
    ],
    ids=["exp", "sqrt", "square"],
)
def test_the_band_of_a_curve(name, f, allowed, way):
    curve = replace(curves.CURVES[name], f=library(f, way * allowed))
    lower = positive(0, 1.6, 1.9)
    for upper in (lower, lower + positive(1, -5, 0)):
        found = curves.chord_and_tangent(lower, upper, curve)
        for x in (lower, 0.5 * lower + 0.5 * upper, upper):
            y = each(f, exact(x))
            assert_in_band(found, x, y * (1 - mp.mpf(allowed)), y * (1 + mp.mpf(allowed)))


def test_the_band_of_a_curve_holds_where_its_tangent_is_inexact():
    """On a straight line, no curvature makes up for a wrong tangent."""
    derivative = library(lambda x: mp.mpf(1), FUNCTION)
    curve = curves.Curve(library(lambda x: x, FUNCTION), derivative, lambda s: -9 * s)
    upper = positive(0, -1, 0)
    found = curves.chord_and_tangent(-upper, upper, curve)
    assert_in_band(found, upper, exact(upper) * (1 - mp.mpf(FUNCTION)))


def test_the_image_of_a_curve_holds_a_result_that_underflows():
    x = full(-100)
    assert_within(curves.image(x, x, curves.CURVES["exp"]), each(mp.exp, exact(x)), 0)


def test_the_plane_and_the_image_of_a_product():
    xs, ys = intervals(0), intervals(2)
    (b, a), offset = products.plane(xs, ys)
    for x in map(exact, xs):
        for y in map(exact, ys):
            assert_within(products.image(xs, ys), x * y)
            assert_within(offset, x * y - exact(b) * x - exact(a) * y)


def test_a_joined_band_holds_each_piece():
    lower, upper = intervals(0)
    parts = jnp.stack([lower, upper]), jnp.stack([upper, upper + 1])
    slopes, offsets = signed(2, shape=(2, N)), signed(3, shape=(2, N))
    wide = full(-1e6, (2, N)), full(1e6, (2, N))
    found = pieces.joined(parts, Band(slopes, (offsets, offsets), wide))
    for x in map(exact, parts):
        line = (exact(slopes) - exact(found.slope)) * x + exact(offsets)
        assert_within(found.offset, line)


def _tanh(way):
    return mp.tanh, library(mp.tanh, way * FUNCTION, relative=False), lambda x: 1 - jnp.tanh(x) ** 2


def _straight(way):
    """It is convex and concave, and so large that its products round by more than `FUNCTION`."""
    return lambda x: x, lambda x: x, lambda x: full(1 + way * FUNCTION)


@WAYS
@pytest.mark.parametrize(("functions", "high"), [(_tanh, 0.5), (_straight, 4)])
def test_the_line_above_an_s_shaped_function(functions, high, way):
    f, ours, derivative = functions(way)
    x = signed(0, high - 1, high)
    slope, offset = crown._line_above(x, x, SShape(ours, derivative, None), x)
    assert_ordered(each(f, exact(x)) + FUNCTION, exact(slope) * exact(x) + exact(offset), 1e5)


def test_the_corners_of_a_hull_lie_beyond_its_lines(monkeypatch):
    slope, offset = positive(2), signed(3)
    monkeypatch.setattr(crown, "_line_above", lambda *_: (slope, offset))
    hull = crown.s_shaped_hull(*intervals(0), TANH)
    for place, low, high in zip(hull.places, hull.lows, hull.highs, strict=True):
        assert_ordered(low, exact(slope) * exact(place) - exact(offset))
        assert_ordered(exact(slope) * exact(place) + exact(offset), high)


@pytest.mark.parametrize(("on_y", "on_x"), [(1, 0), (0, 1)])
def test_a_centered_hull_bounds_its_corners(on_y, on_x):
    lower, upper, x, y = -positive(0), positive(1), signed(2, -2, -1), positive(3, -2, -1)
    hull = crown.relu_hull(lower, upper, (full(0), full(0)), full(0.5))
    c, t = on_y * signed(4, shape=(N, N)), on_x * signed(5, shape=(N, N))
    centered, radius = crown.centered(hull, x, y)
    as_rows = jax.tree.map(lambda part: part[None], centered)
    corners = [
        exact(c) * (np.maximum(z, 0) - exact(y)) - exact(t) * (z - exact(x))
        for z in map(exact, (lower, full(0), upper))
    ]
    bound = exact(crown.upper_bound(as_rows, c, t, None)) + abs(exact(t)) @ exact(radius)
    assert_ordered(np.max(corners, 0).sum(1), bound, 1e5)


def test_a_centered_hull_has_room_for_each_terms_own_roundings():
    """Where `c y` and `t x` cancel, each was still rounded at its full size."""
    lower, upper, x, y = -positive(0), positive(1), signed(2, -2, -1), positive(3, -2, -1)
    centered, radius = crown.centered(crown.relu_hull(lower, upper, (0 * x, 0 * x), x), x, y)
    height, place = exact(upper) - exact(y), exact(upper) - exact(x)
    room = 2 * 2.0**-24  # for the product and the difference
    assert_ordered(centered.lows[2], height - room * abs(height))
    assert_ordered(height + room * abs(height), centered.highs[2])
    assert_near(centered.places[2], place, exact(radius) - room * abs(place))


def test_a_hulls_bound_has_room_for_the_sum_over_a_wide_layer():
    upper, zero = one_then(LOST)[None], full(0, LONG)[None]
    hull = crown.relu_hull(zero, upper, (zero, zero), zero)
    room = exact(crown.upper_bound(hull, zero + 1, zero, None)) - exact(upper.sum(1))
    assert_near(in_order(upper[0]), exact(upper).sum(), room[0])


def test_a_wide_layer_of_stable_neurons_costs_only_the_roundings_of_each():
    one = full(1, LONG)
    hull, radius = crown.centered(
        crown.relu_hull(one, 3 * one, (0 * one,) * 2, one), *[2 * one] * 2
    )
    bound = crown.upper_bound(jax.tree.map(lambda x: x[None], hull), one[None], one[None], None)
    assert 0 <= bound[0] + radius.sum() < 1e-6 * LONG
