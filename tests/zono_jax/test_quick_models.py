"""The forms of a model that only searches use have its values and its gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from zono_jax._attack import products
from zono_jax._attack.products import as_products


def assert_same(f, x):
    def both(f, x):
        y, pull = jax.vjp(f, x)
        return y, pull(jnp.cos(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape))[0]

    got, want = jax.jit(lambda x: (both(as_products(f, x), x), both(f, x)))(x)
    for a, b in zip(got, want, strict=True):
        assert np.abs(b).max() > 0
        np.testing.assert_allclose(a, b, atol=1e-5 * np.abs(b).max(), rtol=0)


@pytest.mark.parametrize(
    ("kernel", "strides", "padding"),
    [
        pytest.param((16, 16, 3, 3), (1, 1), ((1, 1), (1, 1)), marks=pytest.mark.versions),
        ((8, 12, 2, 4), (1, 1), ((0, 1), (3, 0))),
        ((9, 1, 4, 3), (2, 3), ((1, 0), (0, 2))),
        ((10, 9, 1, 2), (1, 1), ((1, 0), (0, 2))),
    ],
)
def test_a_narrow_convolution_is_folded_exactly(kernel, strides, padding):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=kernel).astype(np.float32)
    x = rng.normal(size=(2, kernel[1], 6, 11)).astype(np.float32)
    assert_same(lambda x: lax.conv_general_dilated(x, weights, strides, padding), x)


@pytest.mark.parametrize(
    ("kernel", "strides", "padding", "size"),
    [
        ((5, 4, 3, 3), (2, 2), ((1, 1), (1, 1)), (6, 7)),
        ((5, 2, 4, 5), (2, 3), ((1, 1), (2, 2)), (8, 9)),
        ((20, 8, 1, 1), (2, 1), ((0, 0), (0, 0)), (5, 4)),
        ((3, 20, 3, 2), (1, 2), ((2, 1), (0, 1)), (4, 5)),
    ],
)
def test_a_strided_convolution_is_transposed_in_phases(kernel, strides, padding, size, monkeypatch):
    monkeypatch.setattr(products, "transposed", None)
    rng = np.random.default_rng(0)
    weights = rng.normal(size=kernel).astype(np.float32)
    x = rng.normal(size=(2, kernel[1], *size)).astype(np.float32)
    assert_same(lambda x: lax.conv_general_dilated(x, weights, strides, padding), x)


def residual_block():
    rng = np.random.default_rng(1)
    first, second, bias = (
        rng.normal(size=shape).astype(np.float32)
        for shape in ((4, 3, 3, 3), (6, 4, 3, 3), (1, 4, 1, 1))
    )

    def f(x):
        x = jax.nn.relu(lax.conv(x, first, (1, 1), "SAME") + bias)
        skip = jnp.pad(x[:, :, 1::2, :-1:2], ((0, 0), (2, 0), (0, 0), (0, 1)))
        x = jax.nn.leaky_relu(lax.conv(x, second, (2, 2), "SAME") + skip)
        return lax.reduce_window(x, -np.inf, lax.max, (1, 1, 2, 3), (1, 1, 1, 2), "VALID")

    return f, rng.normal(size=(1, 3, 8, 9)).astype(np.float32)


@pytest.mark.versions
def test_a_residual_block_is_the_same_with_its_channels_last():
    assert_same(*residual_block())


def test_a_residual_block_keeps_its_channels_last():
    f, x = residual_block()
    # Of the images, only the input and the output are transposed.
    lines = jax.jit(as_products(f, x)).lower(x).as_text().splitlines()
    images = [line for line in lines if "tensor<1x" in line and "x1x1x" not in line]
    assert sum("transpose" in line for line in images) == 2
