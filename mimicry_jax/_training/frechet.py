"""The Fréchet distance between two sets of features."""

import jax
import jax.numpy as jnp
from jax import Array

from .._shapes import expect_shape


def frechet_distance(a: Array, b: Array) -> Array:
    """The squared Fréchet distance between Gaussians fitted to the rows of `a` and of `b`."""
    expect_shape(a, (None, None), "expected rows of features")
    expect_shape(b, (None, a.shape[1]), "expected rows of equal length")
    if min(len(a), len(b)) < 2:
        raise ValueError(f"expected two or more rows, got {len(a)} and {len(b)}")
    with jax.default_matmul_precision("highest"):
        root_a, root_b = _covariance_root(a), _covariance_root(b)
        # tr √(Σa Σb) is the sum of the singular values of Ra Rbᵀ, with no matrix square root.
        cross = jnp.linalg.svdvals(root_a @ root_b.T).sum()
    shift = a.mean(0) - b.mean(0)
    return jnp.sum(shift**2) + jnp.sum(root_a**2) + jnp.sum(root_b**2) - 2 * cross


def _covariance_root(x: Array) -> Array:
    """R such that RᵀR is the covariance."""
    return jnp.linalg.qr(x - x.mean(0, keepdims=True), mode="r") / (len(x) - 1) ** 0.5
