"""Explicit generator matrices, on their way in and on their way out."""

import numpy as np

from tests.zono_jax.terms.arithmetic import (
    LONG,
    LOST,
    SUBNORMAL,
    N,
    assert_near,
    assert_ordered,
    assert_within,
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
from tests.zono_jax.terms.made import pass_of
from zono_jax._api import zonotope
from zono_jax._api.zonotope import Zonotope
from zono_jax._engine.vertices import Vertex


def test_the_ends_of_a_zonotope_are_rounded_outward():
    given = Zonotope(signed(0), signed(1, -9, -4, (N, N)))
    center, radius = exact(given.center), abs(exact(given.generators)).sum(1)
    assert_within((given.lower, given.upper), center - radius, center + radius)


def test_the_radius_of_generators_is_rounded_up():
    generators = signed(0, shape=(N, N))
    assert_ordered(abs(exact(generators)).sum(1), zonotope._radius(generators), 1e3)


def test_a_zonotope_from_a_box_reaches_its_ends():
    ends = intervals(0)
    found = zonotope.from_box(*ends)
    for end in ends:
        assert_near(found.center, end, exact(found.generators).sum(1))


def test_a_given_zonotope_may_have_been_cast():
    wide = np.random.default_rng(0).normal(size=N)
    _, (_, vertex) = zonotope._as_vertices(Zonotope(floats(wide), full(0, (N, N))))
    assert_near(floats(wide), wide, vertex.radius)


def test_the_slack_of_given_generators_covers_their_transpose():
    rows = signed(0, 0, 3)
    for generators in (signed(1, shape=(N, N)), full(SUBNORMAL, (N, N))):
        _, (_, vertex) = zonotope._as_vertices(Zonotope(full(0), generators))
        computed = in_order(np.asarray(rows) * flushed(generators).T)
        lost = abs(exact(computed) - exact(rows) @ exact(generators)).sum()
        assert_ordered(lost, abs(exact(rows)) @ exact(vertex.slack))


def test_merged_generators_are_not_swallowed(monkeypatch):
    generators, own = signed(0, -10, -9, (N, N)), positive(1)
    monkeypatch.setattr(zonotope, "generators_of", lambda *_: (generators, own))
    shared, radius = zonotope._multiplied_out(pass_of(Vertex(full(0))), N + 1)
    assert shared.shape == (N, 1)
    true = abs(exact(generators)).sum(1) + exact(own)
    assert_ordered(true, abs(exact(shared)).sum(1) + exact(radius), 100)


def test_the_radius_of_many_generators_is_rounded_up(reductions_from_the_left):
    generators = one_then(LOST)
    assert_ordered(exact(generators).sum(), zonotope._radius(generators), 2)


def test_the_slack_of_given_generators_covers_a_long_transpose():
    rows = one_then(LOST)
    _, (_, vertex) = zonotope._as_vertices(Zonotope(full(0, LONG), full(1, (LONG, 1))))
    assert_near(in_order(rows), exact(rows).sum(), exact(rows) @ exact(vertex.slack))
