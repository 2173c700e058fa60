"""An image as a sum of bands of spatial frequency, from coarse to fine as styles are."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def weigh_bands(image: Array, weights: Array) -> Array:
    """The HWC image, split into `len(weights)` orthogonal bands, with each multiplied by its own.

    The bands' edges are in geometric progression, since a photo has about as much in each octave.
    """
    height, width, _ = image.shape
    edges = np.geomspace(1, max(height, width), len(weights) + 1)[1:-1]
    band = np.digitize(np.hypot(*np.indices((height, width))), edges)
    down, across = _cosines(height), _cosines(width)
    spectrum = jnp.einsum("uh,vw,hwc->uvc", down, across, image, precision="highest")
    weighted = weights[band][..., None] * spectrum
    return jnp.einsum("uh,vw,uvc->hwc", down, across, weighted, precision="highest")


def _cosines(size: int) -> np.ndarray:
    """The orthogonal matrix of the discrete cosine transform, with a frequency in each row."""
    rows = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)
