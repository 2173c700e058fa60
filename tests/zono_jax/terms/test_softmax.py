"""A softmax as a whole covers our own arithmetic, and the worst device that is allowed."""

import math

import numpy as np
import pytest

from tests.zono_jax.exact import mp
from tests.zono_jax.terms.arithmetic import (
    FUNCTION,
    LONG,
    LOST,
    TINY,
    TPU_FUNCTION,
    TPU_RECIPROCAL,
    N,
    U,
    assert_ordered,
    assert_within,
    each,
    exact,
    floats,
    full,
    one_then,
    signed,
)
from tests.zono_jax.terms.made import DRIFT, assert_holds, cancelled, derived, drifting, point
from zono_jax._engine.forms import Form
from zono_jax._engine.rules import softmax as rules
from zono_jax._relaxations import softmax

ONE = mp.mpf(1)


def log_sum_exp(x):
    return each(mp.log, each(mp.exp, exact(x)).sum(1, keepdims=True))


@pytest.mark.parametrize(("shift", "width"), [(0, 0), (1e4, 0), (0, 0.3), (-50, 2), (0, 90)])
def test_the_band_and_the_image_hold_the_exact_function(shift, width):
    lower = floats(signed(0, -1, 1, (8, 5)) + shift)
    upper, rng = floats(lower + width), np.random.default_rng(0)
    band, logs = softmax.log_sum_exp(lower, upper, 1), softmax.log_shares(lower, upper, 1)
    corners = [np.where(rng.random(lower.shape) < 0.5, lower, upper) for _ in range(6)]
    for x in (lower, upper, floats(0.5 * lower + 0.5 * upper), *corners):
        value = log_sum_exp(x)
        assert_within(band.image, value)
        assert_within(band.offset, value - (exact(band.slope) * exact(x)).sum(1, keepdims=True))
        assert_within(logs, exact(x) - value)


def test_our_own_sums_and_functions_may_err(tpu_allowances):
    errors = softmax._errors(full(0, (1, 2)), full(0, (1, 2)), 1)
    assert_ordered(TPU_RECIPROCAL, errors.relative, 1)
    assert_ordered((2 + math.log(2)) * TPU_FUNCTION, errors.absolute, 1)


def test_our_own_long_sum_may_lose_its_small_terms():
    errors = softmax._errors(full(0, (1, LONG)), full(0, (1, LONG)), 1)
    assert_ordered((LONG - 1) * LOST, errors.relative, 1)


def test_the_sum_of_a_group_covers_its_worst_order(reductions_from_the_left):
    terms = floats(one_then(LOST))[None]
    assert_holds(rules.group_sums(point(terms), 1), exact(terms).sum())


def test_an_exponent_errs_with_any_evaluation_of_the_maximum():
    y = rules.exponents(derived((N,), axis=0), drifting(0))
    assert_ordered(exact(cancelled().mass) + DRIFT, y.chain.mass, 1e3)


def test_the_logarithms_are_those_of_any_evaluation():
    y = rules.log_shares(derived((N,), axis=0), drifting(0))
    assert_within(y.interval, *(-mp.log(1 + (N - 1) * mp.exp(d)) for d in (2 * DRIFT, -2 * DRIFT)))


def shares(values, x=None):
    p = floats(values)
    given = Form(p, p, p, point(p).terms), x or point(0 * p)
    return rules.shares(derived(p.shape, axis=0), *given)


def test_a_share_errs_with_both_exponentials():
    y = shares([2.0**-10, 1 - 2.0**-10])
    assert_ordered(2.0**-10 * (1 + 1.99 * FUNCTION), y.upper[0], 1)


def test_a_share_may_exceed_one_by_its_sum_and_its_division(tpu_allowances):
    assert_ordered(1 + TPU_RECIPROCAL, shares([1, 0]).upper[0], 2)
    assert_ordered((ONE - 16 * U) ** (1 - LONG), shares(one_then(0)).upper[0], 2)


def test_a_share_may_be_flushed_though_it_is_large_where_the_exponents_drift():
    """Each exponent may be 25 too low, and then a share of TINY e²⁵ comes out as 0."""
    p = [1, TINY * math.exp(25), *[0] * (N - 2)]
    assert shares(p, point(full(0), chain=cancelled(256 * 12.5 / DRIFT))).lower[1] <= 0
