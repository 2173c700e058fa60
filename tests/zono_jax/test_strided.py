"""The transpose of a strided convolution is JAX's own."""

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
