"""A vertex's radius covers what a backward pass rounds on its links."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

from tests.zono_jax.terms.arithmetic import (
    LONG,
    LOST,
    assert_near,
    assert_ordered,
    exact,
    flushed,
    full,
    in_order,
    intervals,
    one_then,
    positive,
    signed,
)
from tests.zono_jax.terms.made import varying
from zono_jax._engine import graph, maps
from zono_jax._engine.forms import Form, Link, Symbol, Value
from zono_jax._engine.forward import underflow_bound
from zono_jax._engine.vertices import Collector, Vertex, absorbed
from zono_jax._graph.program import Type
from zono_jax._relaxations import crown


def collected(x, joins=0):
    """The form's own vertex, which has absorbed what it can."""
    collector = Collector(1, joins, [x], False)
    collector.add(x)
    return collector.vertices[-1]


def form_of(symbol, slope=None, noise=None):
    shape = symbol.deviation.shape
    return Form(full(0, shape), full(-1e3, shape), full(1e3, shape), {symbol: slope}, noise)


def test_the_radius_covers_the_rounding_of_a_slope():
    rows, slope, symbol = signed(0), signed(1), Symbol(positive(2), 0)
    vertex = collected(form_of(symbol, slope))
    lost = abs(exact(rows * slope) - exact(rows) * exact(slope)) * exact(symbol.deviation)
    assert_ordered(lost, abs(exact(rows)) * exact(vertex.radius))


def test_the_radius_covers_the_joins_of_many_readers():
    """Each reader is charged for its own share of the sum."""
    coefficients, vertex = one_then(LOST), collected(form_of(Symbol(full(1), 0)), joins=LONG)
    true = exact(coefficients).sum()
    assert_near(in_order(coefficients), true, true * exact(vertex.radius))


def test_large_noise_does_not_swallow_the_slack():
    x = form_of(Symbol(positive(0), 0), noise=positive(1, 2, 4))
    slack = collected(replace(x, noise=None)).radius
    assert_ordered(exact(x.radius([])) + exact(slack) / 2, collected(x).radius)


def test_a_large_radius_does_not_swallow_that_of_a_hull():
    x, zero = form_of(Symbol(positive(0), 0), noise=positive(1, 4, 6)), full(0)
    hull = crown.relu_hull(-positive(2), positive(3), (zero, zero), zero)
    y = form_of(Symbol(full(1), links=(Link(x, None, zero),), hull=hull))
    collector = Collector(1, 0, [y], False)
    collector.add(y)
    needed = exact(collected(x).radius) + exact(crown.centered(hull, zero, zero)[1])
    assert_ordered(needed, collector.vertices[0].radius)


def test_the_radius_covers_a_transpose_that_sums_from_the_left():
    x, rows = varying(full(0, 1), full(1, 1)), one_then(LOST)
    copies = maps.Map(maps.broadcast, (LONG,), (Type((1,), np.dtype("float32")),), 0, LONG - 1, 0)
    vertex = collected(form_of(Symbol(full(1, LONG), links=(Link(x, copies),))))
    assert_near(in_order(rows), exact(rows).sum(), exact(rows) @ exact(vertex.radius))


def test_an_absorbed_radius_is_rounded_up():
    slope, inner = signed(0), Vertex(positive(1))
    outer = Vertex(positive(2), (slope,), (None,))
    true = exact(outer.radius) + abs(exact(slope)) * exact(inner.radius)
    assert_ordered(true, absorbed(outer, 0, inner).radius, 1e3)


def test_absorbed_scales_may_underflow():
    scale, deviation = full(1e-25), full(1e30)
    inner = Vertex(full(0), (None,), (None,), scale)
    underflow = underflow_bound([deviation], jnp.float32)
    both = absorbed(Vertex(full(0), (scale,), (None,)), 0, inner, underflow)
    lost = abs(exact(scale) ** 2 - exact(flushed(both.scale))) * exact(deviation)
    assert_ordered(lost, both.radius)


@pytest.mark.parametrize("distance", [0, 100])
def test_an_interval_about_its_own_middle_holds_its_ends(distance):
    lower, upper = intervals(0)
    center = lower + distance * signed(2)
    vertex = graph._as_interval(Value(center, lower, upper), centered=False)
    for end in (lower, upper):
        assert_near(vertex.shift, exact(end) - exact(center), vertex.radius)


def test_an_interval_has_room_for_the_sum_over_its_shifts():
    shifts = one_then(LOST)
    vertex = graph._as_interval(Value(full(0, LONG), shifts, shifts), centered=False)
    assert_near(in_order(vertex.shift), exact(shifts).sum(), exact(vertex.radius).sum())
