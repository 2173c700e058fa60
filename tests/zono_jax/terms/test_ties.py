"""The unsafe set of a model with a tie margin holds all outputs that a tie could make unsafe."""

import numpy as np

from tests.zono_jax.terms.arithmetic import LOST, N, assert_ordered, exact, floats, one_then, signed
from zono_jax import Unsafe
from zono_jax._branch.unsafe import with_ties


def assert_widened(coefficients, limits, tie_margin):
    (_, wider), _ = with_ties(Unsafe(coefficients, limits), tie_margin)
    assert_ordered(exact(limits) + abs(exact(coefficients)).sum(2) * tie_margin / 2, wider)


def test_a_margin_is_not_lost_on_a_large_limit():
    assert_widened(floats(np.ones((N, 1, 2))), signed(0, 3, 4, (N, 1)), 2.0**-20)


def test_nor_in_a_long_row_of_coefficients(reductions_from_the_left):
    assert_widened(one_then(LOST)[None, None], floats([[0]]), 1.0)
