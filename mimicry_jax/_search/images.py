"""From what a generator draws to what a classifier sees."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from spec_jax import on_any_mesh

# A table, since XLA would turn a division by 255 into a product that differs in the last bit.
_LEVELS = np.arange(256, dtype=np.float32) / np.float32(255)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def fit_rule(source: tuple[int, ...], shape: tuple[int, ...], fit: str = "auto") -> str:
    """How an image of shape `source` gets the size of `shape`: "none", "crop" or "resize".

    "auto" crops where `source` is `shape` padded to the next power of two, as the paper pads
    MNIST to train on it, and resizes otherwise.
    """
    if fit not in ("auto", "crop", "resize"):
        raise ValueError(f"fit is 'auto', 'crop' or 'resize', not {fit!r}")
    if len(source) != 3 or len(shape) != 3:
        raise ValueError(f"expected two HWC images, got the shapes {source} and {shape}")
    if source[2] != shape[2] and {source[2], shape[2]} != {1, 3}:
        raise ValueError(f"cannot turn {source[2]} channels into {shape[2]}")
    if source[:2] == shape[:2]:
        return "none"
    if fit == "crop" and (source[0] < shape[0] or source[1] < shape[1]):
        raise ValueError(f"cannot crop an image of {source[:2]} to {shape[:2]}")
    padded = 1 << (max(shape[:2]) - 1).bit_length()
    return fit if fit != "auto" else "crop" if source[:2] == (padded, padded) else "resize"


@on_any_mesh
def to_pixels(drawn: Array, *, shape: tuple[int, ...] | None = None, fit: str = "auto") -> Array:
    """A generator's output as an image of `shape` in [0, 1], on the 8-bit grid.

    The size changes by `fit_rule`. Grey is repeated to make colour, and colour becomes its luma.
    """
    return quantize(to_shape(drawn, shape=drawn.shape if shape is None else tuple(shape), fit=fit))


def to_shape(drawn: Array, *, shape: tuple[int, ...], fit: str) -> Array:
    """`to_pixels`, before the rounding."""
    rule = fit_rule(drawn.shape, shape, fit)
    image = jnp.clip((drawn + 1) / 2, 0, 1)
    if rule == "crop":
        top, left = (image.shape[0] - shape[0]) // 2, (image.shape[1] - shape[1]) // 2
        image = image[top : top + shape[0], left : left + shape[1]]
    elif rule == "resize":
        image = jax.image.resize(image, (*shape[:2], image.shape[2]), "bilinear")
    if image.shape[2] > shape[2]:
        image = image @ _LUMA[:, None].astype(image.dtype)
    return jnp.broadcast_to(image, shape)


def from_pixels(image: Array, *, shape: tuple[int, ...], fit: str) -> Array:
    """An image in [0, 1] as a generator of `shape` would draw it. A crop is padded."""
    if fit_rule(shape, image.shape, fit) == "crop":
        spare = (shape[0] - image.shape[0], shape[1] - image.shape[1], 0)
        image = jnp.pad(image, [(n // 2, n - n // 2) for n in spare], mode="edge")
    return 2 * to_shape(2 * image - 1, shape=shape, fit="resize") - 1


def quantize(image: Array) -> Array:
    """The nearest image on the 8-bit grid in [0, 1]."""
    return jnp.asarray(_LEVELS)[jnp.clip(jnp.round(255 * image), 0, 255).astype(jnp.int32)]


def to_floats(images: ArrayLike) -> Array:
    """Images of uint8, or of floats in [0, 1], as the latter."""
    images = jnp.asarray(images)
    if images.dtype == jnp.uint8:
        return images.astype(jnp.float32) / 255
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise ValueError(f"an image is of uint8, or of floats in [0, 1], and not {images.dtype}")
    return images.astype(jnp.float32)
