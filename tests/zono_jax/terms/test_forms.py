"""A form holds every exact value that it stands for."""

from dataclasses import replace

import numpy as np
import pytest

from tests.zono_jax.terms.arithmetic import (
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
    full,
    in_order,
    intervals,
    one_then,
    positive,
    rounded_down,
    rounded_up,
    signed,
)
from tests.zono_jax.terms.made import assert_holds, point, varying
from zono_jax._engine import forms
from zono_jax._engine.forms import Form, Symbol, Value
from zono_jax._floats import rounding
from zono_jax._floats.chains import Chain


def test_the_deviation_reaches_both_ends():
    ends, center = intervals(0), signed(2)
    for end in ends:
        assert_near(center, end, Value(center, *ends).deviation)


def test_the_radius_covers_the_terms_and_the_noise():
    symbol, slope, noise = Symbol(positive(0)), signed(1), positive(2)
    x = Form(full(0), full(-1e3), full(1e3), {symbol: slope}, noise)
    assert_ordered(abs(exact(slope)) * exact(symbol.deviation) + exact(noise), x.radius([symbol]))


def test_sizes_cover_a_flushed_constant_or_slope():
    small, large = full(SUBNORMAL), positive(0, 20, 30)
    for size in (forms.lift(small).size * large, forms.scaled_size(small, large)):
        assert_near(flushed(small) * large, exact(small) * exact(large), rounding.error(size, 1))


def test_a_subnormal_constant_or_box_stays_in_its_flushed_interval():
    small = floats([-SUBNORMAL, SUBNORMAL] * (N // 2))
    for x in (forms.lift(small), forms.box(small, small)):
        assert_within([flushed(end) for end in x.interval], small)


@pytest.mark.parametrize("varies", [False, True])
def test_a_box_holds_its_ends(varies):
    ends = intervals(0)
    for end in ends:
        assert_holds(forms.box(*ends, varies=varies), exact(end))


def test_a_rounded_form_holds_an_evaluation_of_its_chain():
    terms = floats([1, *[LOST] * (LONG - 2), -1])
    true = exact(terms).sum()
    x = Form(full(0), full(rounded_down(true)), full(rounded_up(true)), {}, full(rounded_up(true)))
    assert_holds(forms.rounded(replace(x, chain=Chain(full(2), LONG))), exact(in_order(terms)))


def test_large_noise_does_not_swallow_a_chain():
    chain, noise = Chain(positive(0), 1), positive(1, 0, 3)
    x = forms.rounded(Form(full(0), full(-1), full(1), {}, noise, chain))
    assert_ordered(exact(noise) + U * exact(chain.mass), x.noise)


@pytest.mark.parametrize("way", [0, 1])
def test_a_combination_holds_its_exact_value(way):
    xs, slopes = [point(signed(seed)) for seed in (0, 1)], [signed(2), signed(3)]
    offset = intervals(4)
    true = sum(exact(s) * exact(x.center) for s, x in zip(slopes, xs, strict=True))
    parts = list(zip(slopes, xs, strict=True))
    assert_holds(forms.combine(parts), true)
    assert_holds(forms.combine(parts, offset), true + exact(offset[way]))
    assert_holds(forms.combine([(None, point(full(0)))], offset), exact(offset[way]))


def test_a_combination_keeps_noise_that_its_terms_cancel():
    """Each part stays near 0, with its symbol at one end and its noise at the other."""
    xs = [
        Form(full(0), full(0), full(0), {Symbol(positive(seed)): None}, positive(seed))
        for seed in (0, 1)
    ]
    symbols = {symbol: exact(symbol.deviation) for x in xs for symbol in x.terms}
    assert_holds(forms.combine([(None, x) for x in xs]), exact(full(0)), symbols)


def test_a_combination_covers_the_rounding_of_its_slopes():
    """The two terms cancel, so the interval knows nothing of their size."""
    slope, first, second = positive(0), Symbol(full(1)), Symbol(positive(0))
    x = Form(full(0), full(0), full(0), {first: slope, second: full(-1)})
    symbols = {first: exact(full(1)), second: exact(slope)}
    assert_holds(forms.combine([(signed(1), x)]), exact(full(0)), symbols)


@pytest.mark.parametrize("way", [-1, 1])
def test_the_interval_holds_where_shared_terms_cancel(way):
    x, slope = varying(signed(0), positive(1, -6, 1)), positive(2)
    other = floats(-np.asarray(slope) * (1 + np.asarray(positive(3, -7, 0))))
    (symbol,) = x.terms
    shift = way * exact(symbol.deviation)
    true = (exact(slope) + exact(other)) * (exact(x.center) + shift)
    assert_holds(forms.combine([(slope, x), (other, x)]), true, {symbol: shift})


def test_many_terms_are_added_up_with_room_for_each():
    terms, one = np.asarray(one_then(LOST, N)), full(1)
    true, symbols = exact(terms).sum(), [Symbol(full(term)) for term in terms]
    assert_ordered(true, Form(one, one, one, dict.fromkeys(symbols)).radius(symbols))
    assert_holds(forms.combine([(None, forms.lift(full(term))) for term in terms]), true)
    noisy = [Form(0 * one, 0 * one, 0 * one, noise=full(term)) for term in terms]
    assert_ordered(true, forms.combine([(None, x) for x in noisy]).noise)


def test_many_slopes_on_one_symbol_are_added_up_with_room_for_each():
    """Each part stays at 0, where the second symbol cancels the first."""
    slopes, shared = np.asarray(one_then(LOST, N)), Symbol(full(1))
    others, zero = [Symbol(full(slope)) for slope in slopes], full(0)
    xs = [Form(zero, zero, zero, {shared: s.deviation, s: None}) for s in others]
    symbols = {shared: 1} | {s: -exact(s.deviation) for s in others}
    assert_holds(forms.combine([(None, x) for x in xs]), exact(zero), symbols)
