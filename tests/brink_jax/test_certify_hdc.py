from types import SimpleNamespace

import numpy as np
import pytest

from brink_jax._commands.certify.hdc import _radii


@pytest.mark.parametrize(
    ("levels", "eps", "reach"),
    [(2, 5e-5, 1), (256, 2 / 255, 2), (256, 2.00001 / 255, 3), (9, 0, 0)],
)
def test_a_radius_on_features_is_never_rounded_down(levels, eps, reach):
    features = SimpleNamespace(grid=np.zeros((1, levels)), is_image=False)
    assert _radii(features, eps)[0] == reach
