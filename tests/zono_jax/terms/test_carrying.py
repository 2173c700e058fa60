"""A zonotope carried forward covers what its rows round, and a clipped box loses nothing."""

import numpy as np
import pytest

from tests.zono_jax.terms.arithmetic import (
    LONG,
    LOST,
    SUBNORMAL,
    N,
    assert_near,
    assert_ordered,
    exact,
    floats,
    flushed,
    full,
    in_order,
    intervals,
    one_then,
    positive,
    signed,
)
from tests.zono_jax.terms.made import operation
from zono_jax import Unsafe
from zono_jax._branch.inputs import Part, clipped, whole
from zono_jax._engine import carrying, maps
from zono_jax._engine.carrying import Reduced
from zono_jax._engine.forms import Value
from zono_jax._engine.vertices import Vertex
from zono_jax._relaxations import crown


def shifted(row, radius=0):
    radius = full(radius, row.shape) if np.ndim(radius) == 0 else radius
    return Reduced(row[None], radius, radius)


def long_product():
    call = operation(lambda x, w: x @ w, (LONG,), (LONG, 1)).call
    return maps.Map(maps.contraction, (call, 0), (call.operands[0],), 0, 1, LONG)


@pytest.fixture
def maps_from_the_left(monkeypatch):
    def apply(_, weights, rows):
        return floats(in_order(rows * weights.T))[:, None]

    monkeypatch.setattr(maps.Map, "apply", apply)


def test_a_long_map_covers_its_rows_and_its_radius(maps_from_the_left):
    terms, ones = one_then(LOST), full(1, (LONG, 1))
    rows, radius = carrying.mapped(shifted(terms), long_product(), ones, 0)
    assert_near(rows[0], exact(terms).sum(), radius)
    _, radius = carrying.mapped(Reduced(0 * terms[None], terms, 0 * terms), long_product(), ones, 0)
    assert_ordered(exact(terms).sum(), radius)


def test_weights_and_slopes_may_be_flushed(maps_from_the_left):
    z, weights = shifted(full(1e30, LONG)), full(SUBNORMAL, (LONG, 1))
    rows, radius = carrying.mapped(z, long_product(), weights, 0)
    assert_near(rows[0], LONG * exact(z.rows[0, 0]) * exact(weights[0]), radius)
    vertex = Vertex(full(0), (None,), (None,), full(SUBNORMAL))
    y = carrying.through(vertex, [shifted(full(1e30))])
    assert_near(y.rows[0], exact(full(1e30)) * exact(vertex.scale), y.radius)


def test_a_row_that_underflows_may_be_scaled_up():
    small, vertex = full(1e-20), Vertex(full(0), (full(1e-20),), (None,), full(1e30))
    y = carrying.through(vertex, [shifted(small)])
    assert_near(y.rows[0], exact(small) ** 2 * exact(vertex.scale), y.radius)


def test_many_links_add_up():
    parts = [shifted(full(x, 1), x) for x in one_then(LOST, N)]
    vertex = Vertex(full(0, 1), (None,) * N, (None,) * N)
    rows = carrying.through(vertex, [z._replace(radius=0 * z.radius) for z in parts])
    radii = carrying.through(
        vertex, [z._replace(rows=0 * z.rows, reach=0 * z.reach) for z in parts]
    )
    true = exact(one_then(LOST, N)).sum()
    assert_near(rows.rows[0], true, rows.radius)
    assert_ordered(true, radii.radius)


def test_a_shift_rounds_where_it_is_added():
    row, vertex = signed(0, -4, -3), Vertex(full(0), (None,), (None,), shift=signed(1))
    y = carrying.through(vertex, [shifted(row)])
    assert_near(y.rows[0], exact(row) + exact(vertex.shift), y.radius)


def test_the_reach_covers_a_long_sum_of_rows(reductions_from_the_left):
    rows = floats(np.concatenate([[0], one_then(LOST)]))[:, None]
    y = carrying.through(Vertex(full(0, 1), (None,), (None,)), [Reduced(rows, *[full(0, 1)] * 2)])
    assert_ordered(exact(rows).sum(), y.reach)


def test_a_band_holds_the_corners_of_its_hull():
    zero, low = full(0), signed(0)
    high = low + positive(1, -6, 0)
    hull = crown.Hull((zero,) * 3, (low,) * 3, (high,) * 3, zero, zero, None)
    middle, radius = carrying.band_around(hull, zero)
    assert_near(middle, low, radius)
    assert_near(middle, high, radius)


def test_the_interval_is_rounded_outward():
    z, center = shifted(signed(0), positive(1, -3, 0)), signed(2)
    x = carrying.within(Value(center, full(-np.inf), full(np.inf)), z)
    middle = exact(center) + exact(z.rows[0])
    assert_ordered(x.lower, middle - exact(z.reach), middle + exact(z.reach), x.upper)


@pytest.mark.parametrize(("bound", "scale"), [(1e-7, 1), (0.1, 1), (SUBNORMAL, 1e-37)])
def test_clipping_keeps_all_that_a_line_does_not_rule_out(bound, scale):
    lower, lines, bounds = signed(0), scale * signed(1, 0, 1), full(bound, 1)
    upper = lower + 1
    part = clipped(Part(lower, upper, np.ones(1, bool), None), bounds[None], lines[None, None]).part
    reach, rises = (1 + 1 / 32) * exact(bounds) / abs(exact(lines)), np.asarray(lines > 0)
    least = np.where(rises, np.maximum(exact(upper) - reach, exact(lower)), exact(lower))
    most = np.where(rises, exact(upper), np.minimum(exact(lower) + reach, exact(upper)))
    assert_ordered(lower, part.lower, least, most, part.upper, upper)
    assert scale < 1 or (part.upper - part.lower < 0.2).all()


def test_a_clause_that_is_clipped_away_closes_though_its_bounds_are_zero():
    part = Part(full(0, 1), full(1, 1), np.ones(1, bool), None)
    found = clipped(part, full(0, (1, 2)), floats([[[1], [-1]]]))
    assert found.bounds[0] < 0 < found.margin


def test_the_first_part_holds_subnormal_ends_though_clipping_flushes_them():
    lower, upper = full(-SUBNORMAL, 1), full(SUBNORMAL, 1)
    part = whole(lower, upper, Unsafe(full(1, 1)[None, None], full(0, 1)[None]))
    assert_ordered(flushed(part.lower[0]), lower, upper, flushed(part.upper[0]))


def test_a_band_reaches_both_bounds_of_its_hull(monkeypatch):
    lower, upper = intervals(0)
    monkeypatch.setattr(crown, "upper_bound", lambda _, c, *rest: upper if c[0, 0] > 0 else -lower)
    middle, radius = carrying.band_around(
        crown.relu_hull(lower, upper, (lower, lower), lower), upper
    )
    assert_near(middle, lower, radius)
    assert_near(middle, upper, radius)
