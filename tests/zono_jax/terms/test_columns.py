"""Lines, volumes and slopes for questions about columns keep their promises in exact arithmetic."""

import jax
import jax.numpy as jnp
import numpy as np

from tests.zono_jax.terms.arithmetic import (
    DOUBLED,
    LONG,
    LOST,
    TPU_FUNCTION,
    N,
    U,
    assert_near,
    assert_ordered,
    exact,
    floats,
    full,
    in_order,
    one_then,
    positive,
)
from zono_jax._columns import lines, pairs, volumes
from zono_jax._columns.slopes import Slopes
from zono_jax._engine.forms import Value


def test_a_line_rises_by_no_more_than_its_slopes(reductions_from_the_left):
    slopes, x = one_then(DOUBLED)[None], Value(full(0, 1), full(-9, 1), full(9, 1))
    found = lines._placed(x, np.ones((1, 1), np.float32), full(0, 1), slopes)
    assert_ordered(0.99, found.offset, exact(slopes).sum())


def test_a_flat_line_lies_under_a_difference_of_ends():
    ends = jnp.concatenate([full(100, 1), positive(0)])
    rows = np.hstack([np.ones((N, 1)), -np.eye(N)]).astype(np.float32)
    found = lines._placed(Value(ends, ends, ends), rows, full(1000), full(0, (N, 1)))
    assert_ordered(89, found.offset, 100 - exact(ends[1:]))


def test_a_line_dips_by_all_of_its_small_slopes(reductions_from_the_left):
    slopes = jnp.stack([full(0, LONG), one_then(LOST)])
    found = lines.under_all(lines.Lines(full(0, 2), slopes), gap=0.5)
    assert_ordered(-1.51, found.offset, -0.5 - exact(slopes).sum())


def test_small_slopes_may_take_a_corner_below_zero(reductions_from_the_left):
    offset, slopes = floats(1 + 256 * U), one_then(LOST)
    assert exact(offset) < exact(slopes).sum()
    assert volumes.share_above(offset, slopes, full(2, LONG)) < 1


def test_a_share_stays_below_one_where_the_polynomial_touches_it():
    # It does so at each 64th of a period from the plane. The box is a single point.
    offsets = floats(np.arange(1, 29) / 64 * (2 / volumes._SPAN))
    found = jax.vmap(volumes.share_above, (0, None, None))(offsets, full(1, 1), full(1, 1))
    assert_ordered(0.999, found, 1)


def test_small_falls_may_use_up_a_gain(monkeypatch):
    gains = floats([1 + 2.0**-10, *[-LOST] * 14, -(1 + 2.0**-10 - 8 * U)])
    slopes = Slopes(lambda x: x[0], np.ones(1))
    slopes.within = lambda lower, _: (gains[lower.astype(int)],) * 2
    monkeypatch.setattr(jnp, "cumsum", lambda x: floats(np.add.accumulate(np.asarray(x))))
    assert exact(gains).sum() < -U
    assert not slopes.proves(full(0, 1), full(16, 1))


def test_a_run_may_lose_a_little_of_each_term():
    x = np.full(LONG, 1 + 0.99 * 2.0**-13, np.float32)
    error = pairs._greatest_error(lambda x: x @ np.ones(LONG, np.float32), x)
    assert_near(in_order(x), exact(x).sum(), error)


def test_a_run_may_err_in_a_library_function(tpu_allowances):
    assert TPU_FUNCTION <= pairs._greatest_error(jnp.tanh, np.ones(1, np.float32)) < 0.01
