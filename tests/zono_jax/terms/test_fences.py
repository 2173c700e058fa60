import jax
import numpy as np
import pytest

from tests.zono_jax.terms.arithmetic import assert_ordered, exact, full, intervals, signed
from zono_jax._branch.holding import fence
from zono_jax._engine.crossing import Choice, crossed
from zono_jax._engine.forms import Value


@pytest.mark.parametrize("scale", [-8, 0, 3])
def test_a_fence_pays_for_any_multiplier_wherever_the_center_is(scale):
    lower, upper = intervals(0)
    for center in (signed(2), lower):
        for i, (c, dual) in enumerate(zip(signed(3), signed(4, scale, scale + 1), strict=True)):
            vertex = fence(Value(*(x[i : i + 1] for x in (center, lower, upper))))
            choice = Choice(dual.reshape(1, 1), np.ones((1, 1), np.int8))
            as_row = jax.tree.map(lambda x: x[None], vertex)
            bound, t = crossed(c.reshape(1, 1), full(0, 1), as_row, choice)
            for end in (lower, upper):
                owed = (exact(c) - exact(t[0])) * (exact(end[i]) - exact(center[i]))
                assert_ordered(owed, bound, 1e7)
