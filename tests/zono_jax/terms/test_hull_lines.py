"""The two lines of a hull bound it as its corners do."""

import jax
import numpy as np
import pytest

from tests.zono_jax.exact import mp
from tests.zono_jax.terms.arithmetic import (
    LONG,
    LOST,
    SUBNORMAL,
    N,
    assert_ordered,
    each,
    exact,
    floats,
    full,
    in_order,
    intervals,
    one_then,
    positive,
    signed,
)
from zono_jax._relaxations import crown, s_shapes


def as_row(tree):
    return jax.tree.map(lambda x: x[None], tree)


def flat(height):
    """A hull of no width at this height."""
    zero = 0 * height
    return crown.Hull((zero,) * 3, (height,) * 3, (height,) * 3, zero, zero, None, (height,) * 2)


@pytest.mark.parametrize("tuned", [False, True])
def test_each_term_bounds_the_corners_of_a_relu(tuned):
    (lower, upper), x, y = intervals(0), signed(2), signed(3)
    chord = floats(np.clip(upper / (upper - lower + 1e-9), 0, 1))
    hull, radius = crown.centered(crown.relu_hull(lower, upper, (full(0),) * 2, chord), x, y)
    c = signed(4, shape=(N, N))
    # Those outside [0, 1] would cut through the graph, and have to be ignored.
    dual = signed(5, -1, 0.5, (N, N)) if tuned else None
    t = crown.multipliers(as_row(hull), c, dual, None)
    corners = [
        exact(c) * (np.maximum(z, 0) - exact(y)) - exact(t) * (z - exact(x))
        for z in map(exact, (lower, np.clip(0, lower, upper), upper))
    ]
    best = np.max(corners, 0)
    assert_ordered(best, crown.terms(as_row(hull), c, t, radius[None]), best + 0.01)


@pytest.mark.parametrize("subnormal", [False, True])
def test_the_lines_pass_beyond_every_corner(subnormal):
    places, slope = (-positive(0), signed(1, -3, -2), positive(2)), positive(3)
    corners = signed(4), signed(5), signed(6)
    if subnormal:
        places, slope = (full(-1e30), full(0), full(1e30)), full(SUBNORMAL)
        corners = (full(0),) * 3
    below, above = crown._heights(crown.Hull(places, corners, corners, slope, slope, None))
    for place, corner in zip(places, corners, strict=True):
        level = exact(corner) - exact(slope) * (exact(place) - exact(places[1]))
        assert_ordered(-1e3, below, level, above, 1e3)


def test_a_term_rounds_its_radius_up():
    t, radius = signed(0, shape=(N, 1)), positive(1, shape=(N, 1))
    with pytest.MonkeyPatch.context() as patch:  # or the room for the sum would hide it
        patch.setattr(crown.rounding, "error", lambda mass, _: 0 * mass)
        found = crown.terms(flat(full(0, (1, 1))), t, t, radius)
    assert_ordered(abs(exact(t)) * exact(radius), found, 1e3)


def test_the_terms_have_room_for_the_sum_over_a_wide_layer():
    height, zero = one_then(LOST / 2)[None], full(0, (1, LONG))
    found = crown.terms(flat(height), zero + 1, zero, zero)
    assert_ordered(exact(height).sum(), in_order(found[0]), 2)


@pytest.mark.parametrize(
    ("shape", "f"), [(s_shapes.TANH, mp.tanh), (s_shapes.LOGISTIC, lambda z: 1 / (1 + mp.exp(-z)))]
)
def test_any_tuned_tangent_clears_the_function(shape, f):
    (lower, upper), x, y, c = intervals(0), signed(2), signed(3), signed(4, shape=(N, N))
    hull, radius = crown.centered(crown.s_shaped_hull(lower, upper, shape), x, y)
    tuned = crown.touching(as_row(hull), c, signed(5, -1, 0.2, (N, N)))
    t = crown.multipliers(tuned, c, None, None)
    found = crown.terms(tuned, c, t, radius[None])
    for share in np.linspace(0, 1, 7):
        z = exact(lower) + share * (exact(upper) - exact(lower))
        assert_ordered(exact(c) * (each(f, z) - exact(y)) - exact(t) * (z - exact(x)), found, 1e3)


@pytest.mark.parametrize("subnormal", [False, True])
def test_the_height_of_a_tuned_tangent_is_rounded_outward(monkeypatch, subnormal):
    offset, slope, x, y, c = signed(0), positive(1), signed(2), signed(3), signed(4)
    if subnormal:
        slope, x = full(SUBNORMAL), full(1e37)
    monkeypatch.setattr(s_shapes, "offset_above", lambda *_: offset)
    ends = (full(0),) * 2
    bend = crown.Bend("tanh", ends, ends, (x, y))
    hull = flat(full(0))._replace(above=slope, below=slope, bend=bend)
    height, _ = crown.touching(hull, c, full(0)).heights
    sign = np.sign(c).astype(int)
    level = exact(offset) + sign * (exact(slope) * exact(x) - exact(y))
    assert_ordered(level, sign * exact(height), 1e3)
