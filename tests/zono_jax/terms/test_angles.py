"""Angles, remainders and powers hold for any library within its allowance, and any evaluation."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.zono_jax.exact import mp
from tests.zono_jax.terms.arithmetic import (
    FUNCTION,
    N,
    assert_within,
    each,
    exact,
    floats,
    full,
    library,
    positive,
    signed,
)
from tests.zono_jax.terms.made import DRIFT, SIZE, cancelled, derived, drifting, operation
from zono_jax._engine.rules import RULES
from zono_jax._relaxations import angles, curves


def applied(f, *xs):
    op = operation(f, *[(N,)] * len(xs))
    return RULES[op.call.name](op, *xs)


def test_a_wave_holds_where_our_library_and_the_models_err_apart():
    x = signed(0, 0, 2)
    allowed = FUNCTION * (1 + abs(exact(x)))
    found = angles.wave(x, x, lambda z: jnp.sin(z) + FUNCTION * (1 + jnp.abs(z)))
    assert_within(found.image, each(mp.sin, exact(x)) - allowed)


def test_an_angle_holds_for_the_models_library():
    y, x = signed(0), positive(1)
    true = np.frompyfunc(mp.atan2, 2, 1)(exact(y), exact(x))
    for error in (-FUNCTION, FUNCTION):
        assert_within(angles.angle((y, y), (x, x))[2], true * (1 + mp.mpf(error)))


def test_a_remainder_holds_where_the_quotient_rounds_up_to_a_whole_number():
    y = positive(0)
    x = floats(np.asarray(y) * np.arange(3, N + 3, dtype="f"))
    (a, b), offset, _ = angles.remainder((x, x), (y, y))
    true = np.frompyfunc(mp.fmod, 2, 1)(exact(x), exact(y))
    assert_within(offset, true - exact(a) * exact(x) - exact(b) * exact(y))


def test_a_remainder_holds_where_a_library_subtracts_a_rounded_product():
    x, y = positive(0, 1, 2), positive(1, -1, 0)
    (a, b), offset, _ = angles.remainder((x, x), (y, y))
    computed = exact(np.asarray(x) - np.asarray(y) * np.trunc(np.asarray(x / y)))
    assert_within(offset, computed - exact(a) * exact(x) - exact(b) * exact(y))


def test_a_power_holds_where_it_is_an_exponential_of_a_logarithm():
    x = positive(0, 10, 20)
    true = exact(x) ** 1.5
    found = curves.image(x, x, replace(curves.power(1.5), f=library(lambda z: z**1.5, 0)))
    assert_within(found, true * (1 + FUNCTION * each(mp.log, true)))


def test_a_rule_holds_for_each_evaluation_of_its_operand():
    assert_within(applied(lax.sin, drifting(1)).interval, mp.sin(1 + DRIFT))
    assert_within(applied(lax.rem, drifting(1), full(4)).interval, exact(1 + DRIFT))
    assert_within(applied(lax.sort, drifting(1))[0].interval, exact(1 + DRIFT))


def test_a_root_is_void_where_an_evaluation_may_be_negative():
    op = operation(lambda x: lax.pow(x, 1.5), (N,))
    RULES["pow"](op, drifting(DRIFT / 2), np.array(1.5, "f"))
    assert not all(np.isfinite(x).all() for x in op.notes.magnitudes)
    y = RULES["not_negative"](derived((N,)), drifting(1))
    assert y.chain is not None or y.upper.min() > 1 + DRIFT


def test_an_order_and_a_whole_part_stay_open():
    order = RULES["lt_to"](operation(lax.lt, (N,), (N,)), drifting(1), full(1 + DRIFT / 2))
    assert not order.surely.any()
    whole = applied(lambda x: x.astype(int), drifting(1 + DRIFT / 2))
    assert (whole.lower < whole.upper).all()


def test_a_mask_takes_a_value_below_every_evaluation():
    op = derived((N,), axes=None, sign=-1, keeps=True)
    y = RULES["masked"](op, replace(drifting(0), chain=cancelled(100 * SIZE)), jnp.arange(N) > 0)
    assert y.upper[0] < -100 * DRIFT
