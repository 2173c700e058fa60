"""Random changes to an image that keep its class, so that a network cannot learn it by heart."""

import jax
import jax.numpy as jnp
from jax import Array, lax


def augmented(key: Array, image: Array, shift: int, mirror: bool) -> Array:
    """The image, of (height, width, channels), moved by up to `shift` pixels along each side.

    Its border fills the gap, so every value is one of the image's. With `mirror`, left and right
    change places half of the time.
    """
    moving, turning = jax.random.split(key)
    padded = jnp.pad(image, ((shift, shift), (shift, shift), (0, 0)), mode="edge")
    top, left = jax.random.randint(moving, (2,), 0, 2 * shift + 1)
    moved = lax.dynamic_slice(padded, (top, left, jnp.zeros_like(top)), image.shape)
    return jnp.where(jax.random.bernoulli(turning), moved[:, ::-1], moved) if mirror else moved
