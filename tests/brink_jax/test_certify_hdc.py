import numpy as np
import pytest

import brink_jax
import hdc_jax
from hdc_jax._radii import Quantised


@pytest.mark.parametrize(
    ("levels", "eps", "reach"),
    [(2, 5e-5, 1), (256, 2 / 255, 2), (256, 2.00001 / 255, 3), (9, 0, 0)],
)
def test_a_radius_on_features_is_never_rounded_down(levels, eps, reach):
    assert Quantised(None, None, np.zeros((1, levels))).least_reached(eps) == reach


def test_a_move_of_one_level_from_a_half_can_cross_two():
    """With halves to even, 1 has the level 0 and 3 the level 2, which alone is of class 1."""
    classes = np.int8([[1] * 8, [1] * 4 + [-1] * 4])
    values = classes[[0, 0, 1, 1, 1]]
    model = hdc_jax.from_arrays(classes[:1], values, classes, shape=(1,), low=0, high=8)
    assert [int(hdc_jax.predict(model, np.float32([x]))) for x in (1, 3)] == [0, 1]
    results = brink_jax.certify(model, np.float32([[1], [0.5]]), eps=0.25)
    assert results.arrays["verified"].tolist() == [False, True]
