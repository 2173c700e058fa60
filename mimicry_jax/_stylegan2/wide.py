"""Convolutions of many channels, as a CPU does them best: large products and few passes."""

from collections.abc import Callable, Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_OUTPUTS, _TAPS = 4, 3
_TILE = _OUTPUTS + _TAPS - 1
# With infinity as the sixth. They round less than the usual 0, ±1 and ±2.
_POINTS = (0, 0.625, -0.625, 1.5, -1.5)
_BLOCK = 128


def _evaluation(coefficients: int) -> np.ndarray:
    """From the coefficients of a polynomial to its values at the points."""
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


_FROM_TILE = np.linalg.inv(_evaluation(_TILE)).T
_FROM_KERNEL = _evaluation(_TAPS)
_TO_OUTPUTS = _evaluation(_OUTPUTS).T


def convolve(x: Array, kernel: Array) -> Array:
    """A 3×3 convolution in a quarter of the products: F(4×4, 3×3) of Lavin and Gray (2016).

    The kernel and each 6×6 tile are transformed, multiplied point by point, and transformed back.
    """
    return convolve_transformed(x, transform_kernel(kernel))


def transform_kernel(kernel: Array) -> Array:
    """An HWIO kernel as `[36, inputs, outputs]`."""
    return _transform(_FROM_KERNEL, kernel.reshape(_TAPS**2, *kernel.shape[2:]))


def convolve_transformed(x: Array, kernel: Array) -> Array:
    """`convolve`, with a kernel from `transform_kernel`."""
    height, width, channels = x.shape
    rows, columns = -(-height // _OUTPUTS), -(-width // _OUTPUTS)
    spare = (1, 1 + _OUTPUTS * rows - height), (1, 1 + _OUTPUTS * columns - width)
    tiles = jnp.pad(x, (*spare, (0, 0)))
    # Slices, since XLA would fuse the layer before into a gather, and compute it without vectors.
    for count in (columns, rows):
        last = _OUTPUTS * (count - 1)
        tiles = jnp.stack(
            [lax.slice_in_dim(tiles, i, i + last + 1, _OUTPUTS, axis=1) for i in range(_TILE)]
        )
    tiles = _transform(_FROM_TILE, tiles.reshape(_TILE**2, -1, channels))
    y = _transform(_TO_OUTPUTS, jnp.einsum("pti,pio->pto", tiles, kernel))
    y = y.reshape(_OUTPUTS, _OUTPUTS, rows, columns, -1).transpose(2, 0, 3, 1, 4)
    return y.reshape(_OUTPUTS * rows, _OUTPUTS * columns, -1)[:height, :width]


def upsample_convolve(x: Array, kernel: Array, blur: np.ndarray) -> Array:
    """A transposed 3×3 convolution of stride 2, and then the four taps of `blur` along both axes.

    One product gives every tap of every pixel, and each output gathers its own from those.
    """
    height, width, channels = x.shape
    rows, columns = np.arange(height)[:, None, None], np.arange(2 * width)

    def outputs(kernel: Array) -> Array:
        taps = x @ kernel.transpose(2, 0, 1, 3).reshape(channels, -1)
        taps = taps.reshape(height, width, _TAPS, _TAPS, -1)
        terms = [
            share[None, ..., None] * taps[rows, column, np.arange(_TAPS), tap]
            for column, tap, share in _sources(width, blur)
        ]
        widened = sum(terms[1:], terms[0])
        terms = [
            share[..., None] * widened[row, columns, tap]
            for row, tap, share in _sources(height, blur)
        ]
        return sum(terms[1:], terms[0])

    return _in_blocks(outputs, kernel)


def _sources(size: int, blur: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Along one axis, each of the six terms of an output: its input, its tap and its weight."""
    output, source, tap = np.indices((2 * size, size, _TAPS)).reshape(3, 2 * size, -1)
    place = 2 * source + tap + 1 - output
    shares = np.where((place >= 0) & (place < len(blur)), blur[place % len(blur)], 0)
    for term in np.argsort(shares == 0, axis=1, kind="stable").T[:6, :, None]:
        yield term // _TAPS, term % _TAPS, np.take_along_axis(shares, term, 1)


def _transform(matrix: np.ndarray, x: Array) -> Array:
    """Applies `matrix` along both axes of a square, which is flattened into the first of `x`."""
    return jnp.tensordot(jnp.asarray(np.kron(matrix, matrix), x.dtype), x, 1)


def _in_blocks(outputs: Callable[[Array], Array], kernel: Array) -> Array:
    """`outputs(kernel)`, for some output channels at a time.

    That keeps the temporaries small, and keeps XLA from fusing one layer's gathers into the next
    layer's, which would repeat them.
    """
    count = kernel.shape[-1]
    blocks = max(count // _BLOCK, 2)
    kernel = jnp.pad(kernel, ((0, 0), (0, 0), (0, 0), (0, -count % blocks)))
    size = kernel.shape[-1] // blocks
    y = lax.map(
        lambda start: outputs(lax.dynamic_slice_in_dim(kernel, start, size, -1)),
        size * np.arange(blocks, dtype=np.int32),
    )
    return jnp.moveaxis(y, 0, 2).reshape(*y.shape[1:3], -1)[..., :count]
