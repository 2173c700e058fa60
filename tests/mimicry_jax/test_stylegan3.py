"""StyleGAN3's resampling against its definition. The shell's tests have the whole generator."""

import functools

import jax
import numpy as np
import pytest
import scipy.signal

from mimicry_jax._stylegan3.filters import downsample_radial, resample

SOURCE = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("taps", "up", "down", "padding"),
    [
        (12, 2, 1, (9, 8)),
        (24, 4, 1, (-6, -9)),
        (5, 3, 1, (-1, 7)),
        (12, 1, 2, (0, 0)),
        (7, 1, 4, (0, 0)),
        (1, 2, 1, (3, -2)),
        (1, 1, 1, (0, 0)),
    ],
)
def test_resampling_equals_its_definition(taps, up, down, padding):
    x, taps = SOURCE.standard_normal((41, 2)), SOURCE.standard_normal(taps)
    spread = np.pad(np.kron(x, np.eye(up, 1)), ((20, 20), (0, 0)))
    spread = spread[20 - padding[0] : len(spread) - 20 + padding[1]]
    expected = up * scipy.signal.convolve2d(spread, taps[:, None], "valid")[::down]
    actual = jax.jit(functools.partial(resample, up=up, down=down, padding=padding))(x, taps)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_radial_filter_is_a_true_convolution():
    x, taps = SOURCE.standard_normal((40, 23, 1)), SOURCE.standard_normal((6, 6))
    expected = scipy.signal.convolve2d(x[..., 0], taps, "valid")[::2, ::2]
    actual = jax.jit(downsample_radial, static_argnums=2)(x, taps, 2)
    np.testing.assert_allclose(actual[..., 0], expected, atol=1e-4)
