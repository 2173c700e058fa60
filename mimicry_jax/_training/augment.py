"""Differentiable augmentation of what the discriminator sees (Karras et al., 2020, ADA).

Each transform is skipped with probability 1 - p, which keeps it from leaking into the generator.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.ndimage import map_coordinates


def augment(key: Array, image: Array, p: Array) -> Array:
    """One HWC image in -1..1, with each of seven transforms applied with probability `p`."""
    key_gate, key_size = jax.random.split(key)
    gates = jax.random.uniform(key_gate, (7,)) < p
    sizes = jnp.where(
        jnp.append(gates, gates[-1]), jax.random.normal(key_size, (8,), jnp.float32), 0
    )
    brightness, contrast, saturation, flip, zoom, angle, down, right = sizes
    image = _warp(image, flip > 0, 2 ** (0.2 * zoom), 0.3 * angle, 0.125 * jnp.stack([down, right]))
    image = (image + 0.2 * brightness) * 2 ** (0.5 * contrast)
    grey = image.mean(-1, keepdims=True)
    return grey + (image - grey) * 2**saturation


def shift(key: Array, image: Array) -> Array:
    """One HWC image, moved by whole pixels, up to a sixteenth of its size, with mirrored edges."""
    reach = -(-max(image.shape[:2]) // 16)
    padded = jnp.pad(image, ((reach, reach), (reach, reach), (0, 0)), "reflect")
    down, right = jax.random.randint(key, (2,), 0, 2 * reach + 1)
    return jax.lax.dynamic_slice(padded, (down, right, jnp.zeros_like(down)), image.shape)


def _warp(image: Array, flip: Array, scale: Array, angle: Array, shift: Array) -> Array:
    height, width, _ = image.shape
    rows, columns = jnp.indices((height, width), image.dtype)
    rows, columns = rows - (height - 1) / 2, columns - (width - 1) / 2
    columns = jnp.where(flip, -columns, columns)
    cos, sin = scale * jnp.cos(angle), scale * jnp.sin(angle)
    source = [
        cos * rows - sin * columns + (height - 1) / 2 + height * shift[0],
        sin * rows + cos * columns + (width - 1) / 2 + width * shift[1],
    ]
    return jax.vmap(lambda plane: map_coordinates(plane, source, 1, "mirror"), 2, 2)(image)
