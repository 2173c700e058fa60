import jax
import numpy as np
import pytest

from tests.zono_jax.terms.arithmetic import (
    SUBNORMAL,
    assert_ordered,
    exact,
    floats,
    full,
    intervals,
    signed,
)
from zono_jax._branch.holding import fence, recentered
from zono_jax._engine.crossing import Choice, crossed
from zono_jax._engine.forms import Value


@pytest.mark.parametrize("scale", [-8, 0, 3])
def test_a_fence_pays_for_any_multiplier_wherever_its_centers_are(scale):
    ends = intervals(0)
    columns = [x[:, None] for x in (signed(3), signed(4, scale, scale + 1))]
    for old, new in ((signed(2), signed(2)), (ends[0], ends[0]), (signed(2), ends[1])):
        vertex, _ = fence(Value(old, *ends), new, floats(0), is_tuned=True)
        apart = jax.tree.map(lambda x: x[:, None], vertex)
        choice = Choice(columns[1], np.ones(columns[1].shape, np.int8))
        bound, t = crossed(columns[0], full(0), apart, choice)
        c, t = exact(columns[0][:, 0]), exact(t[:, 0])
        for end in map(exact, ends):
            assert_ordered(c * (end - exact(new)) - t * (end - exact(old)), bound, 1e7)


def test_a_new_center_pays_for_the_sums_at_the_old_one():
    """A coefficient that is added to 4,096 others may be off by as many roundings."""
    x = Value(full(1000), full(-1), full(1))
    _, vertex, _ = recentered(x, floats(0), joins=4096)
    assert_ordered(exact(full(1001 * 4096 * 2.0**-24)), vertex.radius, 2)


def test_a_fence_adds_what_a_flushed_multiplier_stands_on_to_the_underflow():
    x = Value(full(0), full(-1e30), full(1e30))
    for before in (0, 1e9):
        _, underflow = fence(x, x.center, floats(before), is_tuned=True)
        assert_ordered(max(before, exact(x.upper).sum() * SUBNORMAL), underflow, 2e9)
