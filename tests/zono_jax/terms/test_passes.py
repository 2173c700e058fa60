"""A backward pass bounds its rows exactly, in dense rows, in chunks and in patches."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.zono_jax.terms.arithmetic import (
    LONG,
    LOST,
    SUBNORMAL,
    TINY,
    N,
    assert_near,
    assert_ordered,
    assert_within,
    dot_from_the_left,
    exact,
    floats,
    full,
    intervals,
    one_then,
    positive,
    signed,
)
from tests.zono_jax.terms.made import operation, pass_of, varying
from zono_jax._api import lines
from zono_jax._api.certify import _gains, _margins
from zono_jax._branch.unsafe import Unsafe, clause_bounds
from zono_jax._engine import backward, model, patches, policy, tighten
from zono_jax._engine.crossing import Choice, crossed
from zono_jax._engine.forms import Value
from zono_jax._engine.forward import Ledger, forward, underflow_bound
from zono_jax._engine.progress import silent
from zono_jax._engine.rules.contraction import contraction
from zono_jax._engine.rules.operation import ZONOTOPES
from zono_jax._engine.vertices import Collector, Vertex
from zono_jax._graph.layers import lowered
from zono_jax._relaxations.crown import Hull


def test_a_crossing_adds_its_part_to_a_large_bound():
    rows, radius, bound = signed(0, shape=(N, N)), positive(1, shape=(1, N)), positive(2, 3, 6)
    found, _ = crossed(rows, bound, Vertex(radius), Choice())
    assert_ordered(exact(bound) + abs(exact(rows)) @ exact(radius[0]), found, 1e7)


def test_a_crossing_rounds_a_long_radius_up(products_from_the_left):
    radius = one_then(LOST)
    found, _ = crossed(full(1, (1, LONG)), full(0, 1), Vertex(radius[None]), Choice())
    assert_ordered(exact(radius).sum(), found, 2)


def test_a_crossing_may_lose_each_of_its_parts():
    zero, small = full(0, (1, 1)), full(LOST, (1, 1))
    hull = Hull((zero,) * 3, (small,) * 3, (small,) * 3, zero + 1, zero + 1, None)
    found, _ = crossed(zero + 1, full(1, 1), Vertex(small, shift=small, hull=hull), Choice())
    assert_ordered(1 + 3 * exact(LOST), found, 2)


def underflowing():
    """A pass whose coefficients underflow before they meet a huge radius, and its true reach."""
    box, slope = Vertex(full(1e30)), full(1e-25)
    scaling = Vertex(full(0), (slope,), (None,))
    underflow = underflow_bound([box.radius], jnp.float32)
    return pass_of(box, scaling, scaling, underflow=underflow), exact(slope) ** 2 * exact(
        box.radius
    )


def test_the_underflow_bound_covers_flushed_coefficients_in_a_bound():
    given, reach = underflowing()
    assert_ordered(reach, backward.upper_bound(given, floats(np.eye(N)))[0], 1e3)


def test_the_underflow_bound_covers_flushed_coefficients_in_an_interval():
    given, reach = underflowing()
    x = tighten.tightened(given, None, 0, 1, silent)
    assert_within((x.lower, x.upper), -reach, reach)


def test_the_underflow_bound_covers_flushed_coefficients_in_a_margin():
    given, reach = underflowing()
    assert_ordered(reach[0] + reach[1:], _gains(given, jnp.asarray(0), 1)[0, 1:], 1e3)


def test_the_underflow_bound_covers_flushed_coefficients_in_generators():
    given, reach = underflowing()
    blocks, own = backward.generators(given, floats(np.eye(N)))
    assert_near(abs(exact(blocks)).sum(1), reach, own)


def test_the_ledger_covers_a_flushed_coefficient_on_every_array():
    small, large = (Value(full(0), -full(size), full(size)) for size in (1, 1e30))
    none, needed = Ledger(floats(0), floats(0)), N * TINY * 1e30
    assert_ordered(needed, model._start(large)[0].underflow)
    (step,) = lowered(jnp.abs, full(0), frozenset())[0].steps
    for x, before in ((large, none), (small, none._replace(underflow=floats(2 * needed)))):
        after = forward([x], [None], before, layer=step.layer, domain=ZONOTOPES, as_box=False)
        assert_ordered(needed, after.ledger.underflow)
        assert_ordered(needed, model._last(x, before)[2].underflow)


def test_a_generator_is_covered_to_its_last_bit():
    rows, radius = signed(0, shape=(N, N)), positive(1)
    blocks, own = backward.generators(pass_of(Vertex(radius)), rows)
    assert_ordered(abs(exact(blocks) - exact(rows) * exact(radius)).sum(1), own, 1)


def test_the_slack_of_a_long_row_of_generators_is_rounded_up(monkeypatch):
    monkeypatch.setattr(backward, "dot", dot_from_the_left)
    slack = one_then(LOST / 2)
    _, own = backward.generators(pass_of(Vertex(slack, slack=slack)), full(1, (1, LONG)))
    assert_ordered(exact(slack).sum(), own, 2)


def test_a_narrowed_interval_is_rounded_outward():
    center, bound = signed(0), positive(1, -8, 1)
    ends = tighten._narrowed(Value(center, full(-np.inf), full(np.inf)), bound[None])
    assert_within(ends, exact(center) - exact(bound), exact(center) + exact(bound))


def test_every_chunk_of_rows_is_narrowed_soundly(monkeypatch):
    monkeypatch.setattr(policy, "tiling", lambda *_: (N // 8, 2))
    center, radius, wanted = signed(0), positive(1, -8, 1), np.arange(N) % 5 > 0
    given = pass_of(Vertex(radius), x=Value(center, full(-100), full(100)))
    x = tighten.tightened(given, jnp.asarray(wanted), 0, 1, silent)
    assert_within((x.lower, x.upper), exact(center) - exact(radius), exact(center) + exact(radius))
    assert np.array_equal(np.asarray(x.upper) < 100, wanted)


def test_patches_cover_two_convolutions_that_cancel():
    """The second takes the difference of two channels that are all but equal."""
    shape, kernel = (1, 1, N), np.asarray(positive(0, shape=(1, 1, 3)))
    kernels = np.concatenate([kernel, np.nextafter(kernel, 99)]), np.float32([[[0.3], [-0.3]]])
    x = y = varying(full(0, shape), full(1, shape))
    for each_kernel in kernels:
        op = operation(lambda a, b: lax.conv(a, b, (1,), "SAME"), y.center.shape, each_kernel.shape)
        # Without the noise of the centers and of the model, only the slack is left.
        y = contraction(op, y, floats(each_kernel))
        y.noise = y.chain = None
    collector = Collector(1, 0, [y], False)
    collector.add(y)
    given = pass_of(Vertex(x.deviation.ravel()), *collector.vertices)
    assert patches.plan(given)[1] < N
    found = tighten.tightened(given, None, 0, 1, silent)
    taps = abs(exact(kernels[1]).ravel() @ exact(kernels[0])[:, 0])
    reach = np.array([taps[1:].sum(), *[taps.sum()] * (N - 2), taps[:-1].sum()])
    assert_ordered(reach, found.upper, 1e-4)
    assert_ordered(-1e-4, found.lower, -reach)


def test_margins_from_intervals_are_rounded_down():
    lower, upper = intervals(0)
    margins = _margins(Value(lower, lower, upper), [], 0)
    assert_ordered(-1e3, margins, exact(lower)[0] - exact(upper))


def test_margins_from_gains_are_rounded_down():
    center, gain = signed(0), positive(1, -3, -1)
    margins = _margins(Value(center, center - 1, center + 1), [gain[None]], 0)
    assert_ordered(-1e3, margins, exact(center)[0] - exact(center) - exact(gain))


@pytest.mark.parametrize("subnormal", [False, True])
def test_the_bound_of_a_clause_is_rounded_up(subnormal):
    center, limits = signed(0), signed(1, shape=(N, 2))
    coefficients = signed(2, shape=(N, 2, N))
    if subnormal:
        center, limits, coefficients = full(1e30), 0 * limits, full(-SUBNORMAL, (N, 2, N))
    given = pass_of(Vertex(full(0)), x=Value(center, center, center))
    bounds, _ = clause_bounds(given, Unsafe(coefficients, limits), full(1, (N, 2)), [])
    assert_ordered((exact(limits) - exact(coefficients) @ exact(center)).sum(1) / 2, bounds, 1e4)


def test_the_bound_of_a_clause_has_room_for_a_long_sum(reductions_from_the_left):
    center = one_then(LOST)
    given = pass_of(Vertex(full(0, LONG)), x=Value(center, center, center))
    clause = Unsafe(full(-1, (1, 1, LONG)), full(0, (1, 1)))
    bounds, _ = clause_bounds(given, clause, full(1, (1, 1)), [])
    assert_ordered(exact(center).sum(), bounds, 2)


def test_the_offset_of_a_line_is_rounded_up(monkeypatch):
    monkeypatch.setattr(jnp, "dot", lambda rows, x, **_: dot_from_the_left(rows, x[None]))
    x, slopes = one_then(LOST), full(-1, (1, LONG))
    offset = lines._offsets(full(0, 1), full(0, 1), slopes, Value(x, x, x))
    assert_ordered(exact(x).sum(), offset, 2)
