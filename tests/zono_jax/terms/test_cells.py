"""The numbers that a whole input may stand for."""

import numpy as np

from zono_jax._branch.cells import range_of


def test_a_subnormal_end_has_its_own_cell():
    tiny = np.float32([1e-40, 1e-40])
    cells = {("floor", None): np.array([True, False]), ("ceil", None): np.array([False, True])}
    _, first, last = range_of(cells, -tiny, tiny)
    assert (first.tolist(), last.tolist()) == ([-1, 0], [0, 1])
