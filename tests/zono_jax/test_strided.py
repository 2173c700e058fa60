"""The transposes of strided and of depthwise convolutions, on integers that add up exactly."""

import itertools

import jax
import numpy as np
import pytest
from jax import lax

from zono_jax._engine.convolution import transposed


@pytest.mark.parametrize(
    ("space", "window", "strides", "padding"),
    [
        ((8, 8), (3, 3), (2, 2), ((1, 1), (1, 1))),
        ((9, 7), (4, 3), (2, 1), ((0, 2), (1, 0))),
        ((7, 8), (1, 2), (2, 3), ((0, 0), (0, 1))),
        ((11,), (5,), (3,), ((2, 0),)),
    ],
)
def test_a_strided_transpose_is_exact_on_small_integers(space, window, strides, padding):
    rng, shape = np.random.default_rng(0), (2, 4, *space)
    kernel = rng.integers(-4, 5, (3, 4, *window)).astype("f")

    def convolved(x):
        return lax.conv_general_dilated(x, kernel, strides, padding)

    y, pull = jax.vjp(convolved, np.zeros(shape, "f"))
    rows = rng.integers(-4, 5, y.shape).astype("f")
    params = jax.make_jaxpr(convolved)(np.zeros(shape, "f")).eqns[0].params
    found = jax.jit(lambda rows, kernel: transposed(params, rows, kernel, shape))(rows, kernel)
    np.testing.assert_array_equal(found, pull(rows)[0])


@pytest.mark.parametrize(
    ("space", "window", "strides", "padding"),
    [
        ((8, 8), (3, 3), (2, 2), ((1, 1), (1, 1))),
        ((4, 3), (5, 2), (1, 3), ((2, 2), (3, 0))),
        ((12,), (4,), (3,), ((-1, 1),)),
    ],
)
def test_a_depthwise_transpose_spreads_each_row_over_its_window(space, window, strides, padding):
    rng, shape = np.random.default_rng(0), (2, 3, *space)
    kernel = rng.integers(-4, 5, (3, 1, *window)).astype("f")

    def convolved(x):
        return lax.conv_general_dilated(x, kernel, strides, padding, feature_group_count=3)

    (eqn,) = jax.make_jaxpr(convolved)(np.zeros(shape, "f")).eqns
    rows = rng.integers(-4, 5, eqn.outvars[0].aval.shape).astype("f")
    found = jax.jit(lambda rows, w: transposed(eqn.params, rows, w, shape))(rows, kernel)

    expected = np.zeros(shape, "f")
    for place, tap in itertools.product(np.ndindex(rows.shape[2:]), np.ndindex(window)):
        pixel = np.multiply(place, strides) + tap - np.array(padding)[:, 0]
        if ((pixel >= 0) & (pixel < space)).all():
            expected[..., *pixel] += rows[..., *place] * kernel[:, 0, *tap]
    np.testing.assert_array_equal(found, expected)
