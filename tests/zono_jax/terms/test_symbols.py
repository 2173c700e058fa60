"""A product of two zonotopes, and a pass from one, cover what they round."""

import itertools

import numpy as np
import pytest

from tests.zono_jax.terms.arithmetic import (
    DOUBLED,
    LONG,
    LOST,
    SUBNORMAL,
    N,
    assert_near,
    assert_ordered,
    exact,
    floats,
    full,
    in_order,
    one_then,
    positive,
    rounded_up,
    signed,
)
from tests.zono_jax.terms.made import DRIFT, cancelled
from zono_jax._engine import symbols
from zono_jax._engine.backward import upper_bound
from zono_jax._engine.carrying import Reduced
from zono_jax._engine.forms import Value


def factor(center, rows, radius=0, chain=None):
    rows = floats(rows)
    radius = floats(np.broadcast_to(radius, rows.shape[1:]))
    reach = rounded_up(abs(exact(rows[1:])).sum(0) + exact(radius))
    return Value(center, None, None, chain), Reduced(rows, radius, reach)


def assert_product_holds(x, y, inputs, others=(), noises=(0, 0)):
    """At these values of the symbols, with each factor moved by its noise."""
    given = [*inputs, *others]
    center = x[0].center * y[0].center
    z = symbols.product(x, y, center, inputs=len(inputs), pairs=1 + len(given))
    pairs = itertools.combinations_with_replacement(range(len(inputs)), 2)
    made = [inputs[i] * inputs[j] if i < j else 2 * inputs[i] ** 2 - 1 for i, j in pairs]

    def at(center, rows, values):
        return exact(center) + exact(floats([1, *values])) @ exact(rows)

    first, second = (
        at(v.center, r.rows, given) + e for (v, r), e in zip((x, y), noises, strict=True)
    )
    assert_near(at(center, z.rows, given + made), first * second, z.radius)
    assert_ordered(abs(exact(z.rows[1:])).sum(0) + exact(z.radius), z.reach)
    return z


@pytest.mark.parametrize("corner", [(1, 1, 1, 1), (-1, 1, -1, 1), (0.5, 0, 1, -1)])
def test_a_product_holds_at_every_value_of_its_symbols(corner):
    x, y = (factor(signed(i), signed(i + 1, shape=(4, N)), positive(i + 2)) for i in (0, 3))
    noises = [corner[3] * exact(z.radius) for _, z in (x, y)]
    assert_product_holds(x, y, corner[:2], corner[2:3], noises)


def test_a_product_of_the_inputs_alone_errs_by_rounding_alone():
    x, y = (factor(signed(i, -1, 0), signed(i + 1, -1, 0, (3, N))) for i in (0, 3))
    assert assert_product_holds(x, y, (0.75, -1)).radius.max() < 1e-4


def test_the_first_row_of_a_product_is_a_long_sum(reductions_from_the_left):
    x = factor(full(0, 1), np.sqrt(np.concatenate([[0], one_then(0.9 * LOST, N)]))[:, None])
    assert_product_holds(x, x, [0] * N)


def test_the_radius_of_a_product_is_made_of_long_sums(reductions_from_the_left):
    x = factor(full(0, 1), np.concatenate([[0, 0], one_then(LOST)])[:, None])
    assert_product_holds(x, x, [0], [1] * LONG)
    one = factor(full(1, 1), 0 * x[1].rows)
    assert_product_holds(x, one, [0], [1] * LONG)


def test_a_factor_may_be_any_evaluation_of_its_chain():
    x, y = factor(full(1), np.zeros((2, N)), chain=cancelled()), factor(full(2), np.zeros((2, N)))
    assert_product_holds(x, y, [0], noises=(exact(DRIFT), 0))


def test_a_flushed_row_is_multiplied_by_the_other_factor():
    x, y = factor(full(0), [full(0), full(SUBNORMAL)]), factor(full(1e30), np.zeros((2, N)))
    assert_product_holds(x, y, [1])


def bound_of(z, row):
    y = Value(0 * z.radius, None, None)
    return upper_bound(symbols.as_pass(z, y, floats(0)), row[None])[0]


def test_a_pass_covers_its_long_sum_with_the_shift(products_from_the_left):
    _, z = factor(None, [one_then(LOST), full(0, LONG)])
    assert in_order(z.rows[0]) == 1
    assert_ordered(exact(z.rows[0]).sum(), bound_of(z, full(1, LONG)))


def test_a_pass_covers_a_flushed_coefficient():
    _, z = factor(None, [full(0), full(1e30)])
    assert_ordered(
        N * exact(z.rows[1, 0]) * exact(np.float32(SUBNORMAL)), bound_of(z, full(SUBNORMAL))
    )


def test_a_pass_keeps_the_slack_beside_a_large_radius():
    _, z = factor(None, [full(1e-4), full(0)], 1)
    _, vertex = symbols.as_pass(z._replace(reach=full(0)), None, floats(0)).nodes
    assert (vertex.radius > 1).all()


@pytest.mark.parametrize("seed", range(4))
def test_squares_take_out_what_is_concave_and_no_more(seed, reductions_from_the_left):
    """-(w·ε)² is greatest at 0. Its pairs have sizes of which a sum from the left loses some."""
    w = np.concatenate([[1], 2.0 ** -np.random.default_rng(seed).integers(11, 14, 11)])
    i, j = np.triu_indices(len(w))
    line = floats(-w[i] * w[j] * np.where(i == j, 0.5, 2))
    bound = rounded_up(abs(exact(line)).sum(keepdims=True) - exact(floats(w * w)).sum() / 2)[0]
    lowered, _ = symbols.Symbols(w, None, np.arange(len(i))).with_squares(bound, line)
    assert 0 <= lowered < 0.01 * bound


def test_squares_gain_nothing_from_a_sum_that_rounds_up(reductions_from_the_left):
    """The line reaches its bound where the first input is 0 and the others are 1."""
    i, _ = np.triu_indices(12)
    line = floats(np.where(i > 0, 0.5 * DOUBLED, 0)).at[0].set(-0.5)
    known = symbols.Symbols(np.ones(12), None, np.arange(len(i)))
    assert known.with_squares(floats(0), line)[0] == 0


def test_a_line_over_the_symbols_falls_no_faster_over_the_inputs():
    """The first input has no symbol, and the last a slope that overflows."""
    known = symbols.Symbols(floats([[0, 0, 1e-30], [0, 4, 0]]), None)
    lines = known.on_inputs(floats([[-1e30, 2, 7]]))
    np.testing.assert_array_equal(lines, [[0, 0.5, np.finfo("f").min]])
