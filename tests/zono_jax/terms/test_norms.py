"""A layer norm as a whole covers our own arithmetic, and the worst device that is allowed."""

from dataclasses import replace

import pytest

from tests.zono_jax.exact import mp
from tests.zono_jax.terms.arithmetic import (
    FUNCTION,
    LOST,
    SUBNORMAL,
    TINY,
    TPU_FUNCTION,
    N,
    U,
    assert_ordered,
    assert_within,
    each,
    exact,
    floats,
    full,
    signed,
)
from tests.zono_jax.terms.made import DRIFT, cancelled, derived, drifting, point
from zono_jax._engine.forms import Form, lift
from zono_jax._engine.rules import norms as rules
from zono_jax._relaxations import ellipsoids, norms

ONE = mp.mpf(1)
NOTHING = full(0, (1, 1, N, N))


@pytest.mark.parametrize("radius", [0, 1e-4, 0.1, 0.7, 5])
@pytest.mark.parametrize("epsilon", [1e-12, 2])
def test_the_plane_holds_the_exact_quotient(radius, epsilon):
    """Each group moves along one vector, so that its ellipsoid has no room to spare."""
    center, way, weight = signed(0, shape=(8, 4)), radius * signed(1, shape=(8, 4)), 0.25
    q = ellipsoids.raised(way[..., None] * way[:, None], (way * way).sum(1), 0)
    reach = floats(abs((exact(center) * exact(way)).sum(1)) * (1 + 2 * U))
    cone = norms.cone(center, abs(way), q, (-reach, reach), weight, floats(epsilon))
    plane = norms.plane(cone, (full(1, 8), full(1, 8)), weight)
    c, slope, tilt = exact(center), exact(plane.slope)[:, None], exact(plane.tilt)
    for share in (-1, -0.4, 0, 0.2, 1):
        moved = share * exact(way)
        d, along = c + moved, (c * moved).sum(1)
        norm = each(mp.sqrt, weight * (d * d).sum(1) + exact(floats(epsilon)))
        assert_ordered(norms.least_norm(cone, floats(epsilon)), norm)
        # The multiple of the center that leaves a rest at a right angle to it.
        square = (c * c).sum(1) + exact(floats(epsilon)) / weight
        offset = (1 + along / square) / norm - (slope[:, 0] / square + tilt) * along
        assert_within(plane.offset, offset)
        rest = d / norm[:, None] - slope * moved - (tilt * along + offset)[:, None] * c
        assert_ordered(abs(rest), plane.box)
        held = (rest[..., None] * exact(plane.matrices) * rest[:, None]).sum((1, 2))
        assert_ordered((rest * rest).sum(1) ** 2, held)


def cone(center, along=0):
    ends = full(-along, (1, 1)), full(along, (1, 1))
    return norms.cone(center[None, None], 0 * center[None, None], NOTHING, ends, 1, floats(1e-12))


def test_our_own_sum_may_lose_its_small_terms():
    assert_ordered(6 * FUNCTION + N * LOST, cone(full(1)).relative, 1)


def test_our_own_roots_may_err(tpu_allowances):
    assert_ordered(4 * TPU_FUNCTION, cone(full(1)).relative, 1)


def test_an_element_of_the_center_may_be_subnormal():
    box = cone(floats([SUBNORMAL] + [1] * (N - 1)), 1e30).box
    assert_ordered(SUBNORMAL * 1e30 / N, box[0, 0, 0])


def normalizing(**params):
    given = {"count": N, "stride": 1, "weight": 1 / N, "centered": False, "divides": False}
    return derived((N,), **given | {"by_moments": False} | params)


def enclosed(x, along=0):
    (symbol,) = x.terms
    symbol.enclosure = ellipsoids.Enclosure(NOTHING, (full(-along, (1, 1)), full(along, (1, 1))))
    return x


def test_the_stretch_is_that_of_any_evaluation():
    _, most = rules._along(normalizing(), point(full(0)), enclosed(drifting(1)))
    error = exact(cancelled().error).sum()
    assert_ordered(error * (1 + N * LOST), most, 2 * error)


def test_the_pass_for_the_stretch_may_flush_the_center():
    wide = replace(point(full(SUBNORMAL)), lower=full(-1e30), upper=full(1e30))
    assert_ordered(N * SUBNORMAL * 1e30, rules._along(normalizing(), wide, enclosed(wide))[1])


def gains(x, mean=0, least=1, **params):
    divisor = rules._Divisor(x, lift(floats(mean)), lift(floats(0)), point(full(1e30)))
    return rules._gains(normalizing(**params), divisor, full(least, (1, 1)), floats(0), NOTHING)


def test_the_models_root_may_err(tpu_allowances):
    assert_within(gains(point(full(0))), 1 - 2 * TPU_FUNCTION, 1 + 2 * TPU_FUNCTION)


def test_a_variance_by_moments_may_cancel():
    """Here the mean is zero, and the sum of the squares alone errs by N roundings of 100²."""
    assert_within(gains(point(full(100)), by_moments=True), (ONE - 2 * N * U * 1e4) ** -0.5)


def test_a_variance_by_moments_errs_with_each_evaluation_of_its_elements():
    lost = rules._cancelled(drifting(10), point(full(0)), 0, 1, lambda x: x)
    assert_ordered((10 + DRIFT) ** 2 - 100, lost, 2)


def whole(d, y=None, mean=None, inner=None, factor=None, scaler=1, **params):
    y = y or Form(full(0), full(-9), full(9), point(full(0)).terms)
    rest = point(full(scaler)), inner or floats(0), floats(0), factor or floats(1)
    x = point(d.center)
    return rules.standardized(normalizing(**params), y, x, enclosed(d), mean or floats(0), *rest)


def test_the_numerator_is_any_evaluation():
    y = whole(drifting(1))
    assert_within(y.interval, exact(1 + 0.98 * DRIFT), exact(1 - 0.98 * DRIFT))


def test_the_constants_and_the_mean_are_any_evaluations():
    ones = point(floats([2] + [0] * (N - 1)))
    factor = whole(point(full(1)), factor=drifting(1, varies=False))
    assert_within(factor.interval, exact(1 + DRIFT))
    tight, loose = (
        whole(ones, scaler=9, by_moments=True, mean=mean).lower[0]
        for mean in (point(full(0)), point(full(0), chain=cancelled(1e6)))
    )
    assert loose < tight


def test_each_element_has_a_reciprocal_and_a_product_of_its_own():
    error = rules._own_error(Form(full(0), full(-1), full(1)), point(full(0)))
    assert_ordered(FUNCTION, error, 1)
    error = rules._own_error(point(full(0)), point(full(1e30)))
    assert_ordered(TINY * 1e30, error, 1)
