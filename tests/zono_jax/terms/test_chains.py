"""A chain's error covers the model's own arithmetic, however a compiler regroups it."""

from functools import reduce

import numpy as np

from tests.zono_jax.terms.arithmetic import (
    LONG,
    LOST,
    N,
    assert_near,
    assert_ordered,
    exact,
    floats,
    flushed,
    full,
    in_order,
    one_then,
    positive,
    rounded_up,
)
from zono_jax._floats import chains
from zono_jax._floats.chains import Chain


def test_the_mass_of_a_sum_or_a_product_is_rounded_up():
    x, y = positive(0), positive(1)
    assert_ordered(exact(x) + exact(y), chains.added(Chain(x), Chain(y), 1).mass)
    assert_ordered(exact(x) * exact(y), chains.scaled(Chain(x), Chain(y)).mass)


def test_a_run_of_additions_is_covered_in_either_order():
    terms = np.asarray(one_then(LOST, N))
    chain = reduce(lambda x, y: chains.added(x, y, N), (Chain(full(term)) for term in terms))
    for order in (terms, terms[::-1]):
        assert_near(in_order(order), exact(terms).sum(), chain.error)


def test_a_scaled_sum_keeps_the_error_of_the_sum():
    terms = one_then(LOST)
    true = exact(terms).sum()
    chain = chains.scaled(Chain(full(rounded_up(true)), LONG), Chain(full(3)))
    assert_near(in_order(terms) * np.float32(3), 3 * true, chain.error)


def test_a_factor_may_be_folded_into_a_weight_and_underflow():
    x, weight, factor = (np.asarray(full(v)) for v in (1e30, 1e-25, 1e-25))
    layer = Chain(rounded_up(exact(x) * exact(weight)), 2, gain=floats(1e30))
    chain = chains.scaled(layer, Chain(floats(factor)))
    assert_near(x * flushed(weight * factor), exact(x) * exact(weight) * exact(factor), chain.error)


def test_three_factors_may_be_taken_in_the_order_that_underflows():
    x, y, z = (np.asarray(full(v)) for v in (1e30, 1e-25, 1e-25))
    chain, true = Chain(floats(x)), exact(x)
    for count, factor in enumerate((y, z), 1):
        true = true * exact(factor)
        chain = chains.multiplied(Chain(rounded_up(true), count), chain, Chain(floats(factor)))
    assert_near(x * flushed(y * z), true, chain.error)
