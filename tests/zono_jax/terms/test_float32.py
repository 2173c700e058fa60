"""In a float64 analysis, an operation in float32 holds all that float32 may do, and little more."""

from dataclasses import replace
from itertools import combinations

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.zono_jax.exact import mp
from tests.zono_jax.terms.arithmetic import (
    DOUBLED,
    FUNCTION,
    LOST,
    RECIPROCAL,
    SUBNORMAL,
    N,
    U,
    assert_ordered,
    assert_within,
    exact,
    in_order,
    one_then,
    signed,
)
from tests.zono_jax.terms.made import operation
from tests.zono_jax.trials import enable_x64
from zono_jax._engine.forms import Form, Symbol, rounded
from zono_jax._engine.forward import _apply
from zono_jax._engine.rules.operation import Notes
from zono_jax._floats.chains import Chain
from zono_jax._floats.formats import FLOAT32, Precision


@pytest.fixture(autouse=True)
def _with_float64():
    with enable_x64():
        yield


def wide(x):
    return jnp.asarray(np.atleast_1d(np.asarray(x, float)))


def at(x):
    x = wide(x)
    return Form(x, x, x, {Symbol(0 * x, 0): None})


def run(f, *xs):
    op = operation(f, *(x.center if isinstance(x, Form) else x for x in xs))
    precision = Precision(FLOAT32, sums=FLOAT32 if op.call.name == "dot_general" else None)
    op = replace(op, call=replace(op.call, precision=precision), notes=Notes(10**15))
    (y,) = _apply(op, list(xs), None)
    return y


def assert_errs_by(y, value, error, *, spare):
    """It holds that error on both sides, and is wider by at most `spare`."""
    lower, upper = rounded(y).interval
    assert_within((lower, upper), value - error, value + error)
    assert_within((value - error - spare, value + error + spare), lower, upper)


LIBRARY = [
    (lax.logistic, -20, 1 / (1 + mp.exp(20)), FUNCTION),
    (lax.erfc, 4, mp.erfc(4), 2 * FUNCTION),
    (lax.atan, 0.25, mp.atan(0.25), 2 * FUNCTION),
    (lax.exp, 0.5, mp.exp(0.5), FUNCTION * mp.exp(0.5)),
    (lax.exp, -200, mp.exp(-200), 2.0**-100),
    (lax.log, 1, mp.mpf(0), FUNCTION),
    (lax.sin, 100, mp.sin(100), 101 * FUNCTION),
]


@pytest.mark.parametrize(("f", "x", "value", "error"), LIBRARY)
def test_a_library_function_errs_as_in_float32(f, x, value, error):
    assert_errs_by(run(f, at(x)), value, error, spare=error / 16)


def test_a_quotient_may_be_a_product_with_an_inexact_reciprocal():
    assert_errs_by(run(lax.div, at(1), at(1)), 1, RECIPROCAL + 2 * U, spare=U)


def test_a_power_rounds_its_exponent():
    value, of_logarithm = mp.mpf(4) ** 50, 50 * FUNCTION * (1 + mp.log(4))
    error = value * (of_logarithm + U * mp.log(value) + FUNCTION)
    assert_errs_by(run(lax.pow, at(4), at(50)), value, error, spare=4 * U * value)


@pytest.mark.parametrize("small", [LOST, DOUBLED, -LOST / 2])
@pytest.mark.parametrize("scale", [1, 2.0**-57])
def test_a_product_holds_its_worst_order_also_of_negligible_terms(small, scale):
    terms = np.asarray(one_then(small, N)) * np.float32(scale)
    y = rounded(run(jnp.dot, at(terms), wide(np.ones(N))))
    assert_within(y.interval, in_order(terms), in_order(terms[::-1]), exact(terms).sum())


def test_only_the_terms_that_matter_count_in_each_sum():
    x, w = np.where(np.arange(N) < 8, 1, 2.0**-100), np.ones((N, 2))
    w[2:, 1] = 0
    y = run(jnp.dot, at(x), wide(w))
    assert_errs_by(y, exact([8.0, 2.0]), exact([9 * 8 * U, 3 * 2 * U]), spare=U)


def test_a_subnormal_weight_may_be_flushed():
    y = rounded(run(jnp.dot, at(np.full(N, 1e30)), wide(np.full(N, SUBNORMAL))))
    assert_within(y.interval, 0, N * exact(1e30) * SUBNORMAL)


def widened(x):
    return run(lambda x: x.astype(float), x)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_stored_constant_is_exact_unless_it_is_flushed(sign):
    x = jnp.asarray(np.float32([3, sign * SUBNORMAL]))
    lower, upper = rounded(widened(Form(x, x, x))).interval
    assert_within((lower[1], upper[1]), 0, sign * SUBNORMAL)
    assert_ordered(3 - 1e-12, lower[0], 3, upper[0], 3 + 1e-12)


def test_a_constant_that_is_a_sum_may_be_merged_with_the_next():
    zero = jnp.zeros(1, np.float32)
    bias = widened(Form(zero, zero, zero, chain=Chain(zero + 1e-3, N)))
    assert_errs_by(run(lax.add, at(1), bias), 1, (N + 1) * U, spare=(N + 1) * U)


def narrowed(x):
    op = operation(lambda x: x.astype(np.float32), x.center)
    (y,) = _apply(op, [x], None)
    return y


def test_a_constant_product_keeps_its_chain_on_the_way_back_to_float32():
    """Its mass is no float32, and each of its N roundings may be one of a later bias."""
    mass = wide(1 + LOST)
    y = narrowed(Form(mass, mass, mass, chain=Chain(mass, N, coarse=wide(N * U / 2.0**-53))))
    assert_within(y.interval, mass)
    assert_ordered(mass, y.chain.mass, 1 + 16 * U)
    assert_ordered(N + 1, y.chain.roundings, N + 2)


def test_a_sum_of_additions_may_become_one_sum():
    terms = np.asarray(one_then(LOST, 2 * N))
    y = rounded(run(jnp.sum, run(lax.add, at(terms[::2]), at(terms[1::2]))))
    assert_within(y.interval, in_order(terms), exact(terms).sum())


def test_joined_elements_keep_their_own_counts():
    long = run(jnp.dot, at(np.ones(N)), wide(np.ones((N, 1))))
    y = run(lambda *xs: jnp.concatenate(xs), long, run(lax.abs, at(1)))
    assert_errs_by(y, exact([float(N), 1.0]), exact([(N + 1) * N * U, U]), spare=N * U / 16)


def test_the_mass_of_a_run_of_additions_is_its_largest_partial_sum():
    terms = np.asarray(signed(0, shape=(6, N)))
    x = [at(term) for term in terms]
    y = run(lax.add, run(lax.add, x[0], x[1]), run(lax.add, run(lax.add, x[2], x[3]), x[4]))
    y = run(lax.sub, y, at(-terms[5]))
    subsets = (list(each) for size in range(1, 7) for each in combinations(range(6), size))
    largest = np.max([abs(exact(terms[each]).sum(0)) for each in subsets], 0)
    assert_ordered(largest, y.chain.mass, largest * (1 + 1e-9))


@pytest.mark.parametrize(("unit", "target"), [(U, FLOAT32), (2.0**-53, None)])
def test_two_results_of_one_sum_each_bring_their_own_roundings(unit, target):
    """The model has rounded only N times so far, but did so on the way to each."""
    count = N * unit / 2.0**-53
    chain = Chain(wide(1), 0, coarse=wide(count)) if target else Chain(wide(1), N)
    x = replace(at(1), chain=chain)
    op = operation(lax.sub, x.center, x.center)
    op = replace(op, call=replace(op.call, precision=Precision(FLOAT32)), notes=Notes(count))
    (y,) = _apply(op, [x, x], None)
    assert_ordered(2 * N * unit + U, y.chain.error)
