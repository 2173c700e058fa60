"""Convolutions and resampling of one HWC image, with HWIO kernels."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import wide

# The low-pass filter along one axis. It sums to 2, which makes up for the inserted zeros.
FILTER = np.array([1, 3, 3, 1], np.float32) / 4

# Up to this many input channels a layer is bound by memory traffic and not by arithmetic.
_NARROW = 64
# On fewer pixels, transforming the kernel costs more than Winograd's method saves.
_WINOGRAD_PIXELS = 16 * 16


def convolve(x: Array, kernel: Array) -> Array:
    """Cross-correlate, padding with zeros to keep the size."""
    if kernel.shape[:2] == (1, 1):
        return x @ kernel[0, 0]
    height, width, channels = x.shape
    if channels <= _NARROW or height * width < _WINOGRAD_PIXELS or x.dtype == jnp.bfloat16:
        return _direct(x, kernel)
    # An accelerator's products round to a few bits by default, which the transforms would magnify.
    return lax.platform_dependent(x, kernel, cpu=wide.convolve, default=_direct)


def upsample(x: Array) -> Array:
    """Double the size: insert zeros, and apply the low-pass filter."""
    return _blur(lax.pad(x, jnp.zeros((), x.dtype), ((2, 2, 1), (2, 2, 1), (0, 0, 0))))


def upsample_convolve(x: Array, kernel: Array) -> Array:
    """A transposed 3×3 convolution of stride 2, and then the low-pass filter."""
    if x.shape[-1] <= _NARROW:
        return _folded(x, kernel)
    if x.dtype == jnp.bfloat16:
        return _scattered(x, kernel)
    gathered = functools.partial(wide.upsample_convolve, blur=FILTER)
    return lax.platform_dependent(x, kernel, cpu=gathered, default=_scattered)


def downsample(x: Array) -> Array:
    """Halve the size by averaging 2×2 blocks."""
    height, width, channels = x.shape
    return x.reshape(height // 2, 2, width // 2, 2, channels).mean((1, 3))


def _direct(x: Array, kernel: Array) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x[None], kernel, (1, 1), "SAME", dimension_numbers=layout)[0]


def _blur(x: Array) -> Array:
    # Shifted slices: on a CPU, a depthwise convolution is some seventy times slower.
    outer, inner = FILTER.astype(x.dtype)[:2]
    x = outer * (x[:-3] + x[3:]) + inner * (x[1:-2] + x[2:-1])
    return outer * (x[:, :-3] + x[:, 3:]) + inner * (x[:, 1:-2] + x[:, 2:-1])


def _scattered(x: Array, kernel: Array) -> Array:
    """One product for all nine taps, so that no inserted zero is multiplied."""
    taps = jnp.einsum("hwi,klio->klhwo", x, kernel)
    zero = jnp.zeros((), x.dtype)
    placed = [
        lax.pad(taps[i, j], zero, ((1 + i, 3 - i, 1), (1 + j, 3 - j, 1), (0, 0, 0)))
        for i, j in np.ndindex(3, 3)
    ]
    return _blur(sum(placed[1:], placed[0]))


def _folded(x: Array, kernel: Array) -> Array:
    """The filter folded into the kernel: one 3×3 convolution for each phase of the output."""
    # Output 2i + phase reads input i + offset - 1 through this tap of the filter.
    phase, offset, tap = np.indices((2, 3, 3))
    index = 2 * offset + tap - phase - 1
    fold = np.where((index >= 0) & (index < 4), FILTER[index % 4], 0).astype(kernel.dtype)
    height, width, channels = x.shape
    folded = jnp.einsum("pak,qbl,klio->abipqo", fold, fold, kernel).reshape(3, 3, channels, -1)
    phases = convolve(x, folded).reshape(height, width, 2, 2, -1)
    return phases.transpose(0, 2, 1, 3, 4).reshape(2 * height, 2 * width, -1)
