"""The ranges of softmaxes and normalisations hold on the worst device that is allowed.

There, each operation errs by its whole allowance in the harmful direction, or loses `TINY`.
"""

import numpy as np
import pytest

from tests.zono_jax.exact import mp
from tests.zono_jax.terms.arithmetic import (
    FUNCTION,
    LONG,
    LOST,
    RECIPROCAL,
    TINY,
    TPU_FUNCTION,
    TPU_RECIPROCAL,
    N,
    U,
    assert_near,
    assert_ordered,
    assert_within,
    exact,
    floats,
    flushed,
    full,
    in_order,
    one_then,
    positive,
)
from tests.zono_jax.terms.made import DRIFT, SIZE, cancelled, derived, drifting, point
from zono_jax._engine.forms import Form
from zono_jax._engine.rules import norms, ranges
from zono_jax._floats.chains import Chain

ONE = mp.mpf(1)


def constant(lower, upper, chain=None):
    return Form(full(lower), full(lower), full(upper), noise=full(upper - lower), chain=chain)


def anything():
    return constant(-1e30, 1e30)


def test_a_value_may_exceed_the_maximum_of_its_evaluation():
    y = ranges.below_maximum(derived((N,)), constant(-1, 1, cancelled()))
    assert_within(y.interval, exact(DRIFT))


def test_a_sum_of_exponentials_may_fall_below_one():
    for shifted, exponent in ((point(full(0)), 0), (drifting(0), -2 * DRIFT)):
        y = ranges.sum_of_exponentials(derived((N,)), anything(), shifted)
        assert_within(y.interval, mp.exp(exponent) * (ONE - FUNCTION))


def share(count=1, twice=False, divisor=None, x=None):
    op = derived((N,), count=count, twice=twice)
    return ranges.share(op, anything(), divisor or point(full(1)), x or point(full(0))).interval


def test_a_share_may_exceed_one():
    assert_within(share(), ONE + RECIPROCAL)
    assert_within(share(LONG), (ONE - U) ** (1 - LONG))
    assert_within(share(twice=True), (ONE + FUNCTION) / (ONE - FUNCTION))
    assert_within(share(twice=True, x=point(full(0), chain=cancelled(SIZE / 4))), mp.exp(DRIFT / 2))


def test_a_share_may_exceed_one_where_its_sum_underflows():
    """The sum of 3 TINY and next to nothing comes out as 2 TINY."""
    assert_within(share(2, divisor=constant(2 * TINY, 1)), exact(1.5))
    chain = cancelled()
    reaches_zero = Form(chain.error, chain.error, chain.error, chain=chain)
    assert_within(share(2, divisor=reaches_zero), exact(1.5))


def test_the_moments_cover_a_long_mean():
    terms = one_then(LOST)
    relative, _ = ranges.moments(point(full(1)), LONG)
    assert_near(in_order(terms), exact(terms).sum(), exact(relative) * exact(terms).sum())


def test_the_moments_cover_the_division_by_the_count(tpu_allowances):
    assert_ordered(TPU_RECIPROCAL, ranges.moments(point(full(1)), 2)[0], 1)


def test_the_moments_are_relative_to_any_evaluation():
    assert_ordered(SIZE + DRIFT, ranges.moments(drifting(SIZE), 2)[1], 2 * SIZE)


@pytest.mark.parametrize(("low", "high"), [(2, 2.0001), (-21, -20)], ids=["cancels", "flushed"])
def test_a_variance_by_moments_may_be_lost(low, high):
    x = np.asarray(positive(0, low, high, (N, 2)))
    true = (exact(x)[:, 0] - exact(x)[:, 1]) ** 2 / 4
    computed = flushed(x * x).mean(1) - flushed(x.mean(1) ** 2)
    lost = ranges._lost_variance(point(floats(np.abs(x).max(1))), 2)
    assert_ordered(true - exact(computed), lost, 1)


def variance(y, epsilon):
    op = derived((N,), count=2, signed=False)
    return ranges.variance(op, y, point(full(0)), epsilon).interval


def test_a_variance_may_round_below_its_epsilon():
    long = constant(-1, 1, Chain(full(1), LONG))
    assert_within(variance(long, full(1)), (ONE - U) ** LONG, (ONE + U) ** LONG)
    assert_within(variance(anything(), drifting(1)), exact(1 - DRIFT))
    assert_within(variance(anything(), full(3 * TINY)), exact(2 * TINY))


def standardized(x, scaler, outer=0, factor=None):
    """The range of `factor * x / (sqrt(x²) + outer)`."""
    op = derived((N,), count=1, divides=True, centered=False, weight=1, by_moments=False)
    constants = full(0), full(outer), factor or full(1)
    return norms.standardized(op, anything(), *[point(full(x))] * 2, 0, scaler, *constants).interval


def test_a_normalisation_may_err_with_its_root(tpu_allowances):
    root = 1 - TPU_FUNCTION
    assert_within(standardized(1, point(full(root))), (ONE + TPU_RECIPROCAL) / root)


def test_a_normalisation_may_lose_its_squares():
    """The square of 1e-20 is flushed, which leaves only the constant to divide by."""
    true = exact(floats(1e-20)) / exact(floats(1e-30))
    for scaler in (constant(1e-30, 1), point(full(DRIFT), chain=cancelled())):
        assert_within(standardized(1e-20, scaler, 1e-30), true)


def test_a_normalisation_holds_for_any_evaluation_of_its_factor():
    assert_within(standardized(1, point(full(1)), factor=drifting(1)), exact(1 + DRIFT))
