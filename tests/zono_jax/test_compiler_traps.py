"""Cases where a rewrite by XLA, or its way with NaN and subnormals, could fake a proof."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import zono_jax
from tests.zono_jax.trials import enable_x64

pytestmark = pytest.mark.versions


def test_nan_margins_are_not_lost_in_a_large_minimum():
    x = np.full((512, 10), 0.1, np.float32)
    x[:, 3] = 0.9

    def wrong_label(x):
        return zono_jax.certify(lambda x: jnp.where(x > 0, x, -jnp.inf), x, 0, 0.01)

    assert not jax.jit(jax.vmap(wrong_label))(x).verified.any()


@pytest.mark.parametrize("method", ["interval", "deepz"])
def test_a_sum_of_sums_may_be_merged(method):
    x = np.zeros((2, 32, 32), np.float32)
    x[0] = 2.0**-24
    x[:, 0, 0] = 1, -1

    def total(x):
        return x.sum(0).sum()

    found = jax.jit(lambda x: zono_jax.bounds(total, x, x, method=method))(x)
    for value in (1023 * 2.0**-24, jax.jit(total)(x)):
        assert found.lower <= value <= found.upper


def test_the_sign_of_a_subnormal_weight_is_not_taken_for_zero():
    def signed(x):
        return x * jnp.sign(np.float32([1e-39, 1]))

    assert (zono_jax.bounds(signed, jnp.ones(2), jnp.ones(2)).upper >= 1).all()


@jax.numpy_dtype_promotion("standard")
def test_an_integer_matrix_is_taken_as_floats():
    lower, upper = zono_jax.bounds(lambda x: x @ jnp.eye(2, dtype="int8"), jnp.ones(2), jnp.ones(2))
    assert ((lower <= 1) & (upper >= 1) & (upper - lower < 1e-5)).all()


@pytest.mark.parametrize("x", [(1e-30, 1e-23, 1e-23), (1e30, 1e20, 1e20), (1e-25, 1e-25, 1e30)])
def test_products_and_quotients_may_be_regrouped(x):
    x = a, b, c = np.float32(x)
    with np.errstate(all="ignore"):
        ways = {"/": (a / b / c, a / (b * c)), "*": (a * c * b, a * b * c)}
    for sign, f in (("/", lambda x: x[0] / x[1] / x[2]), ("*", lambda x: x[0] * x[2] * x[1])):
        lower, upper = zono_jax.bounds(f, np.float32(x), np.float32(x))
        assert all(lower <= value <= upper for value in ways[sign])


@pytest.mark.parametrize("size", [1e20, 1e-20])
def test_a_quotient_of_weights_may_be_regrouped(size):
    x = np.float32([size])
    lower, upper = zono_jax.bounds(lambda y: y / (jnp.asarray(x) / x), x, x)
    with np.errstate(all="ignore"):
        flushed = np.where(x * x < 1e-38, 0, x * x) / x
    assert lower <= min(x, flushed)
    assert upper >= max(x, flushed)


def test_a_product_of_exponentials_may_be_that_of_a_rounded_sum():
    def f(x):
        a, b = jnp.exp(x[0]), jnp.exp(x[1])
        return a * b, a / jnp.exp(-x[1]), jnp.exp(x[0] / 1.5) ** 3

    x = tuple(np.random.default_rng(0).uniform(260, 340, (2, 100)))
    with enable_x64():
        found = jax.device_get((*zono_jax.bounds(f, x, x, method="interval"), jax.jit(f)(x)))
    for lower, upper, y in zip(*found, strict=True):
        assert ((lower <= y) & (y <= upper) & (upper - lower < 1e-10 * y)).all()
