"""The bounds that all others are built from, and the regions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zono_jax
from tests.zono_jax.exact import mp
from tests.zono_jax.terms.arithmetic import (
    LONG,
    LOST,
    SUBNORMAL,
    N,
    U,
    assert_near,
    assert_ordered,
    assert_within,
    each,
    exact,
    floats,
    flushed,
    full,
    in_order,
    intervals,
    one_then,
    positive,
    rounded_up,
    signed,
)
from zono_jax._api.certify import _region
from zono_jax._floats import regions, rounding

F32 = np.dtype("float32")


@pytest.mark.parametrize("kind", [int, floats])
def test_gamma_covers_roundings_in_a_row(kind):
    for count in (1, 3, LONG, 2**22):
        # As data it is itself rounded, for which callers count one more.
        assert_ordered((1 + mp.mpf(U)) ** count - 1, rounding.gamma(kind(count + 1), F32), 1)


def test_the_allowances_cover_this_device():
    allowed, x, y = zono_jax.allowances(), positive(0), positive(1)
    assert_near(x * y, exact(x) * exact(y), allowed.unit * exact(x) * exact(y))
    assert_near(1 / x, 1 / exact(x), allowed.reciprocal / exact(x))
    assert_near(jnp.exp(x), each(mp.exp, exact(x)), allowed.function * each(mp.exp, exact(x)))
    assert_ordered(SUBNORMAL, allowed.unit * allowed.floor)


@pytest.mark.parametrize("terms", [one_then(LOST), full(SUBNORMAL, LONG)], ids=["lost", "flushed"])
def test_up_and_error_cover_a_long_sum(terms):
    computed, true = floats(in_order(flushed(terms))), exact(terms).sum()
    assert_ordered(true, rounding.up(computed, LONG), 2)
    assert_near(computed, true, rounding.error(rounded_up(true), LONG))


def test_the_error_of_a_size_covers_a_flushed_factor():
    x, y = full(SUBNORMAL), positive(0, 20, 30)
    assert_near(flushed(x) * y, exact(x) * exact(y), rounding.error(rounding.size(x) * y, 1))


def test_around_rounds_outward():
    center, radius = signed(0), positive(1, -9, 1)
    ends = exact(center) - exact(radius), exact(center) + exact(radius)
    assert_within(rounding.around(center, radius), *ends)


def test_a_midpoint_and_its_radius_reach_both_ends():
    ends = intervals(0)
    center, radius = rounding.midpoint(*ends)
    for end in ends:
        assert_near(center, end, radius)


def test_halving_misses_an_end_by_one_rounding_at_most():
    lower, upper = intervals(0)
    center, radius = rounding.halved(lower, upper)
    size = np.maximum(abs(exact(lower)), abs(exact(upper)))
    for end in (lower, upper):
        assert_near(center, end, exact(radius) + U * size)


def test_flushing_cannot_move_a_cleaned_end_inward():
    ends = full(-SUBNORMAL), full(SUBNORMAL)
    assert_within([flushed(end) for end in rounding.without_subnormals(*ends)], *ends)


def test_a_cast_on_the_device_goes_outward():
    wide = np.random.default_rng(0).normal(size=N)
    with jax.enable_x64():
        ends = [rounding.cast_outward(jnp.asarray(wide), F32, way) for way in (-np.inf, np.inf)]
    assert_within(ends, wide)


def test_a_box_loses_nothing_to_the_cast():
    wide = np.random.default_rng(0).normal(size=N)
    assert_within(regions.as_box(wide, wide), wide)


def test_a_ball_lies_between_its_two_boxes():
    rng = np.random.default_rng(0)
    x, eps = rng.normal(size=N), 10 ** rng.uniform(-5, 1, N)
    outer, inner = zono_jax.region(x, eps, clip=None)
    ends = exact(x) - exact(eps), exact(x) + exact(eps)
    assert_within(outer, *ends)
    assert_within(ends, *inner)


def test_a_clip_lies_between_the_two_boxes():
    most = np.random.default_rng(0).uniform(1, 2, N)
    outer, inner = zono_jax.region(full(0), 3.0, clip=(-most, most))
    assert_within(outer, -most, most)
    assert_within((-most, most), *inner)


def test_a_subnormal_clip_stays_in_the_region():
    clip = full(-SUBNORMAL), full(SUBNORMAL)
    for box in (zono_jax.region(full(0), 1.0, clip=clip).outer, _region(full(0), floats(1), clip)):
        assert_within([flushed(end) for end in box], *clip)


def test_witnesses_are_sought_inside_a_box_that_was_cast():
    most = np.random.default_rng(0).uniform(1, 2, N)
    unsafe = zono_jax.Unsafe(full(1, (1, 1, N)), full(0, (1, 1)))
    verifier = zono_jax.Verifier(split="inputs", lanes=1)
    state = verifier.init(jax.random.key(0), lambda x: x, -most, most, unsafe)
    assert_within((-most, most), *state.inner)
