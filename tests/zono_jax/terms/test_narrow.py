"""An operation in a narrow format holds each way in which a runtime may round it."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.zono_jax.terms.arithmetic import assert_ordered, assert_within, exact, floats, full
from tests.zono_jax.terms.made import DRIFT, drifting, operation, point
from zono_jax._engine.forms import Form, rounded
from zono_jax._engine.forward import _apply
from zono_jax._engine.rules import ranges
from zono_jax._engine.rules.operation import Notes
from zono_jax._floats.formats import Format, Precision

HALF, UNDERFLOW, LARGEST = 2.0**-11, 2.0**-25, 65504
FLOAT16 = Format(HALF, UNDERFLOW, LARGEST)
IN_FLOAT16 = Precision(FLOAT16)


def narrow(f, *xs, precision=IN_FLOAT16):
    """The result of the one operation of `f`, and whether the analysis still holds."""
    op = operation(f, *((x.center if isinstance(x, Form) else x).shape for x in xs))
    op = replace(op, call=replace(op.call, precision=precision))
    (y,) = _apply(op, list(xs), None)
    return y, all(np.isfinite(x).all() for x in op.notes.magnitudes)


def run(f, *xs, **options):
    return narrow(f, *xs, **options)[0]


def at(*values):
    return point(floats(values))


def stored(value):
    """A value that has been rounded to float16, or not."""
    return run(lax.abs, at(value))


def assert_may_err(y, value, error):
    assert_within(rounded(y).interval, exact(value) - error, exact(value) + error)


def test_a_result_is_rounded_by_a_share_or_to_a_subnormal():
    assert_may_err(stored(3), 3, 3 * HALF)
    assert_may_err(stored(2.0**-20), 2.0**-20, UNDERFLOW)


def test_a_value_that_may_round_up_past_the_largest_voids_the_analysis():
    assert not narrow(lax.add, run(lax.add, stored(65400), stored(1)), stored(1))[1]
    assert narrow(lax.add, stored(65000), stored(1))[1]


def test_the_roundings_of_a_chain_add_up():
    assert_may_err(run(lax.add, at(0), stored(3)), 3, 2 * 3 * HALF)


def test_a_rounded_factor_and_its_folding_may_each_err_in_every_term():
    factor = run(lax.abs, Form(*[full(3, 1)] * 3, noise=full(0, 1)))
    assert_may_err(run(lax.mul, at(1), factor), 3, 4 * 3 * HALF)


def test_a_factor_may_underflow_in_each_term_of_a_kernel():
    x, w = full(100, 64), full(2.0**-12, (64, 1))
    y = run(lax.mul, run(jnp.dot, point(x), w, precision=None), full(2.0**-14, 1))
    assert_may_err(y, 6400 * 2.0**-26, 6400 * UNDERFLOW)


def test_a_partial_product_may_underflow_before_a_large_factor():
    y = run(lax.mul, run(lax.mul, at(2.0**-13), at(1000), precision=None), at(2.0**-13))
    assert_may_err(y, 1000 * 2.0**-26, 1000 * UNDERFLOW)


def test_a_library_function_may_round_five_times():
    assert_may_err(run(lax.exp, at(0)), 1, 5 * HALF)


@pytest.mark.parametrize(("exponent", "roundings"), [(-2, 2), (3, 2), (4, 3)])
def test_each_step_of_a_power_rounds(exponent, roundings):
    assert_may_err(run(lambda x: x**exponent, at(1)), 1, 0.99 * roundings * HALF)


def test_a_quotient_may_be_a_product_with_a_rounded_reciprocal():
    assert_may_err(run(lax.div, at(1), at(1)), 1, 2 * HALF)


def test_a_sum_of_narrow_sums_may_be_merged():
    inner = run(lambda x: x.sum(1), point(floats(np.eye(1, 64).reshape(8, 8))))
    assert_may_err(run(jnp.sum, inner), 1, 63 * HALF)


def test_a_product_may_round_its_operands_terms_sums_and_result():
    x, w = point(floats(np.eye(1, 64)[0])), full(1, 64)
    operands = Precision(operands=(FLOAT16, None))
    assert_may_err(run(jnp.dot, x, w, precision=operands), 1, HALF)
    assert_may_err(run(jnp.dot, x, w, precision=Precision(sums=FLOAT16)), 1, 64 * HALF)
    assert_may_err(run(jnp.dot, x, w), 1, 2 * HALF)
    small = full(2.0**-13, 64)
    assert_may_err(run(jnp.dot, point(small), small), 2.0**-20, 64 * 2.0**-26)
    assert_may_err(run(jnp.dot, drifting(1), w, precision=operands), 64, 64 * DRIFT)


def test_each_moment_may_see_another_rounding():
    assert_ordered(2 * HALF, ranges.moments(stored(1), 2)[0], 0.01)


@pytest.mark.parametrize(("target", "unit"), [(None, 2.0**-24), (FLOAT16, HALF)])
def test_a_product_of_exponentials_may_have_a_rounded_exponent(target, unit):
    value, precision = 2.0 ** (14 if target else 120), Precision(target, adds_exponents=True)
    y = run(lax.mul, at(value), at(1), precision=precision)
    assert_may_err(y, value, value * np.expm1(unit * np.log(value)))


def test_two_narrow_sums_of_one_operation_may_err_apart():
    x = run(lambda x: x.sum(1), point(floats(np.eye(1, 64))))
    op = operation(lax.sub, (1,), (1,))
    op = replace(op, call=replace(op.call, precision=IN_FLOAT16), notes=Notes(64 * HALF * 2**24))
    assert_may_err(_apply(op, [x, x], None)[0], 0, 2 * 63 * HALF)


def test_an_operands_factor_may_be_folded_into_weights_that_then_underflow():
    factor, weights = 2.0**-12, full(2.0**-14, (8,))
    x = run(lax.mul, point(full(2.0**14, (8,))), full(factor, (8,)))
    assert np.float16(factor) * np.float16(weights[0]) == 0
    assert_within(rounded(run(jnp.dot, x, weights)).interval, 0)
