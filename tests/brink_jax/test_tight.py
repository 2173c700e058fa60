"""`--method tight` on a regressor."""

import jax
import numpy as np
import pytest

import brink_jax


@pytest.mark.slow
def test_tight_proves_a_tolerance_that_deepz_cannot():
    """`relu(x) - relu(y) + (y - x) / 10` stays within 1 of zero, and DeepZ's bands reach 1.3."""
    first = np.float32([[1, 0, 1, 0], [0, 1, 0, 1]])

    def f(x):
        return (
            jax.nn.relu(x @ first + np.float32([0, 0, 2, 2]))
            @ np.float32([[10], [-10], [-1], [1]])
            / 10
        )

    options = {"labels": "none", "eps": 1, "clip": "none", "tolerance": 1.02}
    found = [
        brink_jax.certify(f, np.zeros((1, 2), "f"), method=method, **options).summary["verified"]
        for method in ("deepz", "tight")
    ]
    assert found == [0, 1]
