"""The rules for sums, scalings and matrix products."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.zono_jax.terms.arithmetic import (
    DOUBLED,
    LONG,
    LOST,
    SUBNORMAL,
    N,
    U,
    assert_near,
    assert_ordered,
    assert_within,
    exact,
    floats,
    flushed,
    from_the_left,
    full,
    in_order,
    intervals,
    one_then,
    positive,
    rounded_up,
    signed,
)
from tests.zono_jax.terms.made import assert_holds, operation, point, varying
from zono_jax._engine import forms
from zono_jax._engine.forms import Form
from zono_jax._engine.rules import linear
from zono_jax._engine.rules.contraction import contraction, counts_of
from zono_jax._engine.rules.operation import INTERVALS, ZONOTOPES
from zono_jax._floats import chains
from zono_jax._floats.chains import Chain

SQUARE = N, N


def summed(x):
    return linear.reduce_sum(operation(lambda x: x.sum(-1), x.center.shape), x)


def multiplied(x, w, domain=ZONOTOPES):
    shapes = (forms.lift(a).center.shape for a in (x, w))
    return contraction(operation(jnp.dot, *shapes, domain=domain), x, w)


def at_center(y):
    return dict.fromkeys(y.terms, 0)


def test_a_sum_holds_its_exact_value():
    x = signed(0, shape=SQUARE)
    y = summed(point(x))
    assert_holds(y, exact(x).sum(1), at_center(y))
    assert_ordered(abs(exact(x)).sum(1), y.chain.mass)


def test_the_symbol_of_a_sum_covers_the_deviations_of_its_terms():
    x = varying(signed(0, shape=SQUARE), positive(1, shape=SQUARE))
    (symbol,) = summed(x).terms
    assert_ordered(exact(x.deviation).sum(1), symbol.deviation)


@pytest.mark.parametrize("way", [-1, 1])
def test_a_sum_of_uncertain_constants_holds_their_ends(way):
    noise = positive(0, shape=SQUARE)
    y = summed(Form(full(0, SQUARE), -noise, noise, noise=noise))
    assert_holds(y, way * exact(noise).sum(1))


def test_a_long_sum_holds_in_its_worst_order():
    terms, op = one_then(LOST), operation(jnp.sum, (LONG,))

    def add_up(x):
        return linear.summed(op, lambda *args: from_the_left(args[2]), None, [x], **counts)

    counts = {"fan_in": LONG, "fan_out": 0}
    y = add_up(point(terms))
    assert_holds(y, exact(terms).sum(), at_center(y))
    assert_ordered(exact(terms).sum(), y.chain.mass)
    (symbol,) = add_up(varying(full(0, LONG), terms)).terms
    assert_ordered(exact(terms).sum(), symbol.deviation)


def test_factors_on_both_sides_of_a_sum_may_be_folded_and_underflow():
    def scaled(x):
        shape = x.center.shape
        return linear.scale(
            operation(jnp.multiply, shape, shape), x, forms.lift(full(1e-25, shape))
        )

    y = scaled(summed(scaled(point(full(1e30, SQUARE)))))
    folded = flushed(np.float32(1e-25) ** 2) * np.float32(N * 1e30)
    assert_holds(forms.rounded(y), exact(folded))


@pytest.mark.parametrize("side", [1, -1])
def test_an_operands_factor_may_be_folded_into_the_other_and_underflow(side):
    scaling = operation(jnp.multiply, (N,), (N,))
    x = linear.scale(scaling, point(full(1e30)), forms.lift(full(1e-30)))
    y = contraction(operation(jnp.dot, (N,), (N,)), *(x, full(1e-10))[::side])
    assert_holds(forms.rounded(y), exact(flushed(np.float32(1e-30) * np.float32(1e-10))))


def test_a_sum_of_sums_may_become_one_sum():
    terms = np.asarray(one_then(LOST))
    inner = rounded_up(exact(terms).reshape(SQUARE).sum(1))
    y = summed(point(inner, chain=Chain(inner, N)))
    assert_near(in_order(terms), exact(terms).sum(), y.chain.error)


def test_a_sum_of_additions_may_become_one_sum():
    terms = np.asarray(one_then(LOST, 2 * N))
    inner = rounded_up(exact(terms).reshape(N, 2).sum(1))
    y = summed(point(inner, chain=Chain(inner, 1)))
    assert_near(in_order(terms), exact(terms).sum(), y.chain.error)


def test_additions_that_are_joined_to_a_product_keep_their_terms():
    terms = np.asarray(one_then(LOST, 2 * N - 1))
    inner = rounded_up(exact(terms[:-1]).reshape(-1, 2).sum(1))
    product = Chain(full(LOST, 1), 1, partial=full(1, 1), factors=2)
    chain = chains.moved(lambda *xs: jnp.concatenate(xs), [Chain(inner, 1), product])
    y = summed(point(chain.mass, chain=chain))
    assert_near(in_order(terms), exact(terms).sum(), y.chain.error)


def test_an_uncertain_factor_gets_an_offset_that_covers_it(monkeypatch):
    offsets = []
    monkeypatch.setattr(linear, "combine", lambda parts, ends: offsets.append(ends) or parts[0][1])
    x, noise = point(signed(0)), positive(1)
    linear.scale(operation(jnp.multiply, (N,), (N,)), x, Form(full(0), -noise, noise, noise=noise))
    assert_within(*offsets, exact(noise) * exact(x.center), -exact(noise) * exact(x.center))


@pytest.mark.parametrize("domain", [INTERVALS, ZONOTOPES], ids=["intervals", "zonotopes"])
@pytest.mark.parametrize("small", [LOST, DOUBLED], ids=["lost", "doubled"])
@pytest.mark.parametrize("count", [N, LONG], ids=["short", "in blocks"])
def test_a_product_holds_in_its_worst_order(products_from_the_left, count, small, domain):
    w = one_then(small, count)
    y, true = multiplied(point(full(1, count)), w, domain), exact(w).sum()
    assert_holds(y, true, at_center(y))
    assert_ordered(true, y.chain.mass)
    assert_near(in_order(w), true, y.chain.error)


def test_blocks_of_both_signs_may_all_round_down(products_from_the_left):
    """Each block of every sixteenth term is worst in itself, and their errors add up."""
    blocks = [one_then(LOST, LONG // 16), -one_then(DOUBLED, LONG // 16)] * 8
    w = floats(np.stack(blocks, 1).ravel())
    y, true = multiplied(point(full(1, LONG)), w), exact(w).sum()
    assert true - exact(y.center) > 0.99 * (LONG - 16) * U
    assert_holds(y, true, at_center(y))


def test_a_block_has_the_terms_of_every_summed_axis(products_from_the_left):
    w = one_then(LOST).reshape(SQUARE)
    y = contraction(operation(jnp.tensordot, SQUARE, SQUARE), point(full(1, SQUARE)), w)
    assert_holds(y, exact(w).sum(), at_center(y))


@pytest.mark.parametrize("way", [-1, 1])
def test_a_product_holds_the_corners_of_a_box(way):
    lower, upper = intervals(0)
    x, w = forms.box(lower, upper), signed(2, shape=SQUARE)
    corners = np.where(way * np.asarray(w) > 0, exact(upper)[:, None], exact(lower)[:, None])
    assert_holds(multiplied(x, w), (corners * exact(w)).sum(0))


def test_the_symbol_of_a_product_covers_the_deviations_of_both_factors(products_from_the_left):
    ones, terms = full(1, LONG), one_then(LOST)
    wide = varying(full(0, LONG), terms)
    for first, second in ((wide, ones), (point(ones), wide)):
        (symbol,) = multiplied(first, second).terms
        assert_ordered(exact(wide.deviation).sum(), symbol.deviation, 3)


def test_a_product_holds_a_flushed_center_times_a_wide_factor():
    x = forms.box(full(SUBNORMAL), full(SUBNORMAL))
    w = varying(full(0, SQUARE), full(1e30, SQUARE))
    assert_holds(multiplied(replace(x, center=full(SUBNORMAL)), w), exact(N * SUBNORMAL * 1e30))


@pytest.mark.parametrize("zeros_in", ["x", "w"])
def test_only_terms_that_are_exactly_zero_go_uncounted(zeros_in, products_from_the_left):
    """Half of the terms are lost in the sum, and the others are zeros, or subnormal factors."""
    is_zero = np.arange(LONG) % 2 == 1
    for zero, count in ((0, LONG // 2), (SUBNORMAL, LONG)):
        sparse, ones = floats(np.where(is_zero, zero, one_then(LOST))), full(1, LONG)
        x, w = (sparse, ones) if zeros_in == "x" else (ones, sparse)
        y = multiplied(replace(point(x), lower=x, upper=x), w)
        assert y.chain.roundings == count + 1
        assert_holds(y, exact(sparse).sum(), at_center(y))
        assert_near(in_order(sparse), exact(sparse).sum(), y.chain.error)


@pytest.mark.parametrize(("taps", "spread", "reach"), [(4, 2, 1), (5, 3, 1), (4, 2, 2), (5, 4, 2)])
def test_a_transposed_convolution_counts_the_terms_that_it_has(taps, spread, reach):
    def f(x, w):
        return lax.conv_general_dilated(x, w, (1,), [(3, 3)], (spread,), (reach,))

    x, w = full(1, (1, N, 8)), full(1, (1, N, taps))
    terms = int(f(x, w).max())
    chain = contraction(operation(f, x.shape, w.shape), point(x), w).chain
    assert chain.roundings == terms + 1
    # In the worst order, the one large term comes first and every other is lost.
    worst = one_then(LOST, terms)
    error = replace(chain, mass=rounded_up(exact(worst).sum(keepdims=True))).error
    assert_near(in_order(worst), exact(worst).sum(), error)


@pytest.mark.parametrize(("taps", "stride", "reach"), [(3, 2, 1), (5, 3, 1), (4, 2, 2), (5, 4, 2)])
def test_the_transpose_of_a_strided_convolution_counts_the_terms_that_it_has(taps, stride, reach):
    def f(x, w):
        return lax.conv_general_dilated(x, w, (stride,), [(3, 3)], (1,), (reach,))

    x, w = full(1, (1, 1, N)), full(1, (8, 1, taps))
    terms = jax.grad(lambda x: f(x, w).sum())(x).max()
    assert counts_of(operation(f, x.shape, w.shape).call).fan_outs[0] == terms


def test_a_term_counts_if_either_end_of_a_factor_is_not_zero():
    for end, value in (("lower", -1), ("upper", 1), ("center", 1)):
        x = replace(point(full(0)), **{end: full(value)})
        assert multiplied(x, full(1)).chain.roundings == N + 1
