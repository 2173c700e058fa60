"""A squeezed interval holds its operand wherever the clause's line may be unsafe."""

import numpy as np
import pytest

from tests.zono_jax.terms.arithmetic import (
    DOUBLED,
    LONG,
    N,
    assert_ordered,
    exact,
    floats,
    full,
    one_then,
    positive,
    signed,
)
from zono_jax._branch import squeezing
from zono_jax._engine.graph import Pass
from zono_jax._engine.vertices import Vertex


def exactly_highest(most, own, fall, line):
    """From the line's corner, the inputs move one by one, those that gain most for a fall first."""
    opposed = [(abs(a), abs(g)) for a, g in zip(exact(own), exact(line), strict=True) if a * g < 0]
    value, left = exact(most)[()], exact(fall)[()]
    for a, g in sorted(opposed, key=lambda pair: pair[1] / pair[0]):
        moved = min(2, left / g)
        value, left = value - a * (2 - moved), max(left - g * moved, 0)
    return value


@pytest.mark.parametrize("inputs", [1, 30])
@pytest.mark.parametrize("share", [0, 1e-7, 0.2])
def test_a_line_stays_below_its_highest_and_comes_near(inputs, share):
    own, lines, most = signed(0, shape=(N, inputs)), signed(1, shape=(2, inputs)), signed(2)
    falls = share * abs(lines).sum(1)
    found = squeezing.highest(most, own, falls, lines)
    true = np.array(
        [
            [exactly_highest(*each, *part) for each in zip(most, own, strict=True)]
            for part in zip(falls, lines, strict=True)
        ]
    )
    assert_ordered(true, found)
    assert (exact(most) - exact(found)).sum() > 0.5 * (exact(most) - true).sum()


def test_a_long_sum_may_save_too_much(reductions_from_the_left):
    own, most = one_then(DOUBLED, LONG), floats(0)
    found = squeezing.highest(most[None], own[None], full(0, 1), -own[None])
    assert_ordered(exactly_highest(most, own, floats(0), -own), found[0, 0], -1.99)


def test_a_bound_of_zero_leaves_a_margin():
    backward = Pass(None, (Vertex(positive(0)),), floats(0), ((),))
    _, margins = squeezing.squeezed(backward, [], full(0, 1), signed(1)[None])
    assert margins[0] > 0
