"""A rule that ends a chain holds for every evaluation of it, and not only for its exact value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.zono_jax.exact import evaluate, mp
from tests.zono_jax.terms.arithmetic import (
    FUNCTION,
    LONG,
    LOST,
    N,
    assert_within,
    each,
    exact,
    full,
    in_order,
    positive,
    rounded_down,
    rounded_up,
)
from tests.zono_jax.terms.made import DRIFT, SIZE, assert_holds, derived, drifting, operation, point
from zono_jax import Relaxation
from zono_jax._engine.forms import Form
from zono_jax._engine.rules import RULES, smooth
from zono_jax._engine.rules.custom import apply_custom


def applied(f, *xs):
    op = operation(f, *[(N,)] * len(xs))
    return RULES[op.call.name](op, *xs)


def test_a_sum_can_drift_that_far():
    terms = np.float32([SIZE, *[SIZE * LOST] * (LONG - 2), -SIZE])
    assert exact(terms).sum() - exact(in_order(terms)) > DRIFT


ONE = {"tanh": lax.tanh, "exp": lax.exp, "abs": lax.abs, "floor": lax.floor, "max": jnp.max}
ONE |= {"sum": jnp.sum, "reciprocal": lambda x: lax.integer_pow(x, -1)}
TWO = {"product": lax.mul, "maximum": lax.max, "dot": jnp.dot}


@pytest.mark.parametrize("name", ONE)
def test_a_function_of_one_operand(name):
    y = applied(ONE[name], drifting(1))
    assert_within(y.interval, *evaluate(ONE[name], np.stack([full(1 - DRIFT), full(1 + DRIFT)])))


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("name", TWO)
def test_a_function_of_two_operands(name, side):
    xs = [point(full(1)), point(full(1), position=1)]
    xs[side] = drifting(1)
    assert_within(
        applied(TWO[name], *xs).interval, exact((1 + DRIFT) * (N if name == "dot" else 1))
    )


@pytest.mark.parametrize("order", [1, -1])
def test_a_maximum_with_a_constant(order):
    for pair in ((drifting(1), full(1)), (point(full(1)), drifting(1, varies=False))):
        assert_within(applied(lax.max, *pair[::order]).interval, exact(1 + DRIFT))


@pytest.mark.parametrize("f", [lax.gt, lax.eq])
@pytest.mark.parametrize("order", [1, -1])
def test_a_comparison_stays_open(f, order):
    found = applied(f, *(drifting(1), full(1 + DRIFT / 2))[::order])
    assert found.possibly.all()
    assert not found.surely.any()


def test_a_comparison_stays_open_where_the_lowering_knows_the_gap():
    x, y = drifting(1), point(full(1 - DRIFT / 2), position=1)
    found = RULES["gt"](operation(lax.gt, (N,), (N,)), x, y, drifting(DRIFT / 2))
    assert found.possibly.all()
    assert not found.surely.any()


def test_a_selection():
    which = applied(lax.gt, point(full(1)), full(0))
    op = operation(lax.select_n, np.zeros(N, bool), (N,), (N,))
    assert_within(RULES["select_n"](op, which, full(0), drifting(1)).interval, exact(1 + DRIFT))


def test_a_store():
    assert_holds(RULES["store"](derived((N,), rounds=True), drifting(1)), exact(1 + DRIFT))


def test_a_rule_of_the_user():
    y = apply_custom(lambda x, **_: Relaxation(*x), operation(lax.sin, (N,)), drifting(1))
    assert_holds(y, exact(1 + DRIFT))


def test_a_constant_that_is_widened():
    with jax.enable_x64():
        y = applied(lambda x: x.astype(jnp.float64), drifting(1, varies=False))
    assert_within(y.interval, exact(1 - DRIFT), exact(1 + DRIFT))


def test_integers_that_a_float_cannot_hold():
    whole = np.random.default_rng(0).integers(2**25, 2**30, N, np.int32)
    op = operation(lambda x: x.astype(jnp.float32), whole)
    assert_holds(RULES["convert_element_type"](op, jnp.asarray(whole)), exact(whole))


def test_erfc_may_err_by_more_than_erf(monkeypatch):
    """Its allowance is relative, and its values reach 2."""
    x = -positive(0, 0, 0.5)
    true = each(mp.erf, exact(x))
    ends = rounded_down(true - FUNCTION), rounded_up(true + FUNCTION)
    monkeypatch.setattr(
        smooth, "s_shaped", lambda *_: Form(ends[0], *ends, noise=ends[1] - ends[0])
    )
    y = applied(lax.erfc, point(x))
    for error in (-FUNCTION, FUNCTION):
        assert_holds(y, (1 - true) * (1 + mp.mpf(error)))
