"""StyleGAN2's losses and regularisers."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array


def non_saturating(logits: Array) -> Array:
    """The loss of a player who wants these logits high: the mean of -log sigmoid."""
    return jax.nn.softplus(-logits).mean()


def r1_penalty(score: Callable[[Array], Array], images: Array) -> Array:
    """Half the mean squared gradient of the scores of real images (Mescheder et al., 2018)."""
    gradient = jax.grad(lambda x: score(x).sum())(images)
    return jnp.sum(gradient**2) / (2 * len(images))


def path_length(key: Array, synthesize: Callable[[Array], Array], w: Array) -> Array:
    """The norm of Jᵀy in eq. 4 of the paper, for a random image y, per pixel and per style."""
    image, pull_back = jax.vjp(synthesize, w)
    y = jax.random.normal(key, image.shape, image.dtype) / math.sqrt(math.prod(image.shape[:2]))
    (gradient,) = pull_back(y)
    return jnp.sqrt(jnp.sum(gradient**2) / len(w) + 1e-12)
