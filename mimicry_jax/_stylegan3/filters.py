"""Resampling with a low-pass filter, as products with a banded matrix.

A depthwise convolution is tens of times slower on a CPU, and leaves a TPU's matrix unit idle.
The band is applied tile by tile, so the cost of a sample does not grow with the image.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_TILE = 16


def filtered_size(
    size: int, taps: int, *, up: int = 1, down: int = 1, padding: Sequence[int] = (0, 0)
) -> int:
    """The length of what `resample` gives."""
    return (size * up + sum(padding) - taps) // down + 1


def resample(
    x: Array, taps: Array, *, up: int = 1, down: int = 1, padding: Sequence[int] = (0, 0)
) -> Array:
    """Along the first axis: insert zeros, pad, convolve, and keep every `down`-th sample.

    The gain of `up` makes up for the inserted zeros.
    """
    size = filtered_size(len(x), len(taps), up=up, down=down, padding=padding)
    if (len(taps), up, down, *padding) == (1, 1, 1, 0, 0):
        return taps[0] * x
    outputs, stride = _TILE * up, _TILE * down
    tiles, first = -(-size // outputs), -(padding[0] // up)
    window = ((outputs - 1) * down + len(taps) - 1) // up + 1
    # Sample i lies at i·up + padding[0], and output o covers the taps' length from o·down on.
    place = (first + np.arange(window)) * up + padding[0] - down * np.arange(outputs)[:, None]
    covered = (place >= 0) & (place < len(taps))
    band = jnp.where(covered, up * taps[::-1][np.where(covered, place, 0)], 0)

    index = first + np.arange(window)[:, None] + stride * np.arange(tiles)
    inside = (index >= 0) & (index < len(x))
    windows = x.reshape(len(x), -1)[np.where(inside, index, 0)]
    y = jnp.tensordot(band, jnp.where(inside[..., None], windows, 0), 1)
    return y.swapaxes(0, 1).reshape(-1, *x.shape[1:])[:size]


def downsample_radial(x: Array, taps: Array, down: int) -> Array:
    """Convolve the first two axes with a square of taps, and keep every `down`-th sample."""
    rows, columns = (filtered_size(n, len(taps), down=down) for n in x.shape[:2])

    def add(i: Array, total: Array) -> Array:
        strip = lax.dynamic_slice_in_dim(x, i, (columns - 1) * down + 1, 1)[:, ::down]
        return total + resample(strip, taps[:, len(taps) - 1 - i], down=down)

    return lax.fori_loop(0, len(taps), add, jnp.zeros((rows, columns, x.shape[2]), x.dtype))
