"""Softmax, the normalisations and gated activations keep their known ranges, however written."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax

import zono_jax

RNG = np.random.default_rng(0)
SHAPE = 3, 4


def held(f, radius):
    """The bounds over ±radius, which hold the corners and other points of the box."""
    ends = np.full(SHAPE, radius, "f")
    lower, upper = map(np.asarray, zono_jax.bounds(f, -ends, ends))
    points = np.concatenate([RNG.choice([-1, 1], (300, *SHAPE)), RNG.uniform(-1, 1, (300, *SHAPE))])
    ys = jax.jit(jax.vmap(f))(np.float32(radius * points))
    assert ((lower <= ys.min(0)) & (ys.max(0) <= upper)).all()
    return lower.min(), upper.max()


def shifted(x):
    e = jnp.exp(x - x.max(0))
    return e / e.sum(0)


@pytest.mark.parametrize(
    ("f", "radius"),
    [
        pytest.param(jax.nn.softmax, 3, marks=pytest.mark.versions),
        (jax.nn.softmax, 300),
        (lambda x: shifted(x.ravel()), 3),
        (lambda x: jnp.exp(x) / jnp.exp(x).sum(1, keepdims=True), 3),
    ],
)
def test_a_softmax_lies_in_the_unit_interval(f, radius):
    least, most = held(f, radius)
    assert -1e-4 < least < 0.01
    assert 0.97 < most < 1.001


def by_hand(x):
    return (x - x.mean(1, keepdims=True)) / jnp.sqrt(x.var(1, keepdims=True) + 1e-5)


@pytest.mark.parametrize(
    ("f", "true"),
    [
        pytest.param(jax.nn.standardize, math.sqrt(3), marks=pytest.mark.versions),
        pytest.param(nnx.LayerNorm(4, rngs=nnx.Rngs(0)), math.sqrt(3), marks=pytest.mark.versions),
        (by_hand, math.sqrt(3)),
        (lambda x: x * lax.rsqrt((x**2).mean(1, keepdims=True) + 1e-6), 2),
    ],
    ids=["standardize", "flax", "by hand", "rms"],
)
def test_a_normalisation_keeps_its_true_range(f, true):
    # Flax's ε is below what its variance can lose to rounding, and that raises the result.
    limit = true * (1.6 if isinstance(f, nnx.Module) else 1.01)
    least, most = held(f, 1)
    assert -limit < least < most < limit


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x[:, :3] - x[:, :3].max(1)[None],
        lambda x: jnp.exp(x[:, :3]) / jnp.exp(x[:, :3]).sum(1)[None],
        lambda x: jnp.exp(2 * x) / jnp.exp(x).sum(1, keepdims=True),
        lambda x: x[:, :3] * lax.rsqrt((x[:, :3] ** 2).mean(1)[None] + 1e-3) * x[0, 3],
        lambda x: (x - x.mean(1, keepdims=True) / 99) * lax.rsqrt(x.var(1, keepdims=True) + 1e-3),
    ],
    ids=["other maximum", "other sum", "other exponent", "other groups", "other mean"],
)
def test_what_only_looks_like_one_gets_no_such_range(f):
    assert held(f, 2)[1] > 3


@pytest.mark.parametrize(
    ("f", "least"),
    [
        pytest.param(jax.nn.gelu, -0.18, marks=pytest.mark.versions),
        (lambda x: jax.nn.gelu(x, approximate=False), -0.18),
        (lambda x: 0.5 * x * (1 + lax.erf(x / math.sqrt(2))), -0.18),
        (lambda x: x * jax.nn.sigmoid(x), -0.29),
    ],
    ids=["tanh", "erfc", "erf", "silu"],
)
def test_a_gated_activation_keeps_its_minimum(f, least):
    for radius in (3, 100):
        lower, upper = held(f, radius)
        assert least < lower
        assert upper < 1.01 * radius


def test_a_softmax_of_a_box_has_its_exact_range():
    x = RNG.normal(size=SHAPE).astype("f")
    found = zono_jax.bounds(jax.nn.softmax, x - 0.5, x + 0.5, method="interval")
    for end, own in zip(found, (math.exp(-1), math.exp(1)), strict=True):
        e = np.exp(x.astype(float))
        np.testing.assert_allclose(end, own * e / (e.sum(1, keepdims=True) + (own - 1) * e), 1e-3)


def test_a_mean_under_shares_does_not_err_by_what_its_values_have_in_common():
    def f(x):
        return jax.nn.softmax(x) @ (100 + np.float32([0, 0.1, 0.2, 0.3]))

    least, most = held(f, 0.5)
    assert 100 < least < most < 100.3


def test_the_winners_of_softmaxes_are_counted_by_the_differences_of_their_scores():
    """Each pair of scores moves by ±4 together, and its difference by ±0.4 about 0.5 or 0.3."""

    def f(x):
        first = x.sum(1)
        scores = jnp.stack([first, 1.1 * first + np.float32([0.5, 0.3, 0.5])])
        return jax.nn.softmax(scores, 0).argmax(0).sum().astype("f")

    np.testing.assert_allclose(held(f, 1), (2, 3))
