"""Norms are bounded from above, in any order of summation and with any root."""

import jax.numpy as jnp
import numpy as np
import pytest

from tests.zono_jax.exact import mp
from tests.zono_jax.terms.arithmetic import (
    LONG,
    LOST,
    TPU_FUNCTION,
    N,
    assert_ordered,
    dot_from_the_left,
    exact,
    floats,
    full,
    library,
    one_then,
    positive,
    rounded_up,
)
from zono_jax._engine import model
from zono_jax._engine.forms import Ball, Form, Symbol
from zono_jax._engine.rules.contraction import _mass_in_ball
from zono_jax._floats import balls


def test_a_length_covers_a_long_sum(reductions_from_the_left):
    x = one_then(LOST)
    assert_ordered(exact(x).sum(), balls.length(x, "l1"), 2)
    x = one_then(np.sqrt(LOST))
    assert_ordered(mp.sqrt((exact(x) ** 2).sum()), balls.length(x, "l2"), 2)


def test_a_length_covers_the_root(monkeypatch, tpu_allowances):
    monkeypatch.setattr(jnp, "sqrt", library(mp.sqrt, -TPU_FUNCTION))
    x = positive(0, shape=(N, 1))
    assert_ordered(x[:, 0], balls.length(x, "l2"), 11)


def test_a_support_covers_its_products():
    rows, eps = positive(0, shape=(N, 1)), positive(1, shape=(N, 1))
    assert_ordered((exact(rows) * exact(eps))[:, 0], balls.support(rows, eps, "l1"), 101)


@pytest.mark.parametrize("part", ["x", "eps"])
def test_a_ball_covers_what_was_cast_on_its_way(part):
    wide = np.random.default_rng(0).uniform(1, 2, N)
    x, eps = (floats(wide), full(0)) if part == "x" else (full(0), floats(wide))
    _, vertex = model._ball(x, eps, (x, x), norm="l2")
    if part == "x":
        assert_ordered(abs(exact(wide) - exact(x)), vertex.radius, 1e-5)
    else:
        assert_ordered(rounded_up(exact(wide)), vertex.ball, 3)


def test_a_scaled_ball_holds_its_products():
    radii, rest, slope = (positive(seed) for seed in range(3))
    symbol = Symbol(radii, 0, ball=Ball(radii, rest))
    found = Form(full(0), full(-1), full(1), {symbol: slope}, noise=rest).ball
    assert_ordered(exact(slope) * exact(radii), found.radii, 101)
    assert_ordered((exact(slope) + 1) * exact(rest), found.rest, 111)


@pytest.mark.parametrize(
    ("x", "radii"), [(one_then(LOST), 0), (0, one_then(np.sqrt(LOST))), (0, 1e-20)], ids=range(3)
)
def test_the_mass_in_a_ball_is_that_of_its_worst_point(x, radii):
    x, radii, rest, sizes = (full(a, LONG) for a in (x, radii, 0, 1))
    center = dot_from_the_left(x, sizes)
    mass = _mass_in_ball(dot_from_the_left, x, Ball(radii, rest), sizes, center, LONG)
    assert_ordered(exact(x).sum() + mp.sqrt((exact(radii) ** 2).sum()), mass, 2)
