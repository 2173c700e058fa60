"""From what a generator draws to what a classifier sees."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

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


def to_pixels(drawn: Array, *, shape: tuple[int, ...] | None = None, fit: str = "auto") -> Array:
    """A generator's output as an image of `shape` in [0, 1], on the 8-bit grid.

    The size changes by `fit_rule`. Grey is repeated to make colour, and colour becomes its luma.
    """
    shape = drawn.shape if shape is None else tuple(shape)
    rule = fit_rule(drawn.shape, shape, fit)
    image = jnp.clip((drawn + 1) / 2, 0, 1)
    if rule == "crop":
        top, left = (image.shape[0] - shape[0]) // 2, (image.shape[1] - shape[1]) // 2
        image = image[top : top + shape[0], left : left + shape[1]]
    elif rule == "resize":
        image = jax.image.resize(image, (*shape[:2], image.shape[2]), "bilinear")
    if image.shape[2] > shape[2]:
        image = image @ _LUMA[:, None]
    levels = jnp.clip(jnp.round(255 * image), 0, 255).astype(jnp.int32)
    return jnp.broadcast_to(jnp.asarray(_LEVELS)[levels], shape)
