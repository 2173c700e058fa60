"""The bounds on a forest hold its sum in any order, and for any evaluation of its features."""

import numpy as np

from tests.zono_jax.terms.arithmetic import LONG, LOST, assert_within, exact, in_order
from tests.zono_jax.terms.made import DRIFT, drifting, operation
from tests.zono_jax.test_forests import stumps
from zono_jax._engine.rules import RULES
from zono_jax._forests.reach import with_rounding


def test_a_sum_of_trees_may_drop_its_small_terms():
    terms = np.float32([1, *[LOST] * (LONG - 1)])
    ends = with_rounding(*np.full(3, in_order(terms), np.float32), roundings=len(terms))
    assert_within(ends, exact(terms).sum())


def test_a_feature_may_drift_across_a_threshold():
    forest, x = stumps([[0, 1]], 1 + DRIFT / 2), drifting(1)
    op = operation(forest, x.center.shape)
    y = RULES["forest"](op, x, forest.nodes, forest.trees, forest.values)
    assert_within(y.interval, exact(np.ones(1)))
