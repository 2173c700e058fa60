"""What baseline JPEG (ITU-T T.81) does to an image, with libjpeg's settings, in integers."""

import jax.numpy as jnp
import numpy as np
from jax import Array

#: The standard's example tables, K.1 and K.2, which are those of quality 50.
_LUMA = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ],
    np.int32,
)
_CHROMA = np.pad(
    np.array([[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]], np.int32),
    (0, 4),
    constant_values=99,
)
_BITS = 13
_DCT = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) / 2
_DCT[0] /= np.sqrt(2)
_TO_YCC = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
)


def compressed(x: Array, quality: Array) -> Array:
    """Int32 `[H, W, C]` levels, saved and opened again. Colour has half the resolution."""
    if x.shape[2] != 3:
        return 128 + _coded(x - 128, _LUMA, quality)
    height, width = x.shape[:2]
    ycc = _product(_TO_YCC, x - 128, 2, 16, 16)
    chroma = _padded(ycc[..., 1:], 2)
    chroma = chroma.reshape(len(chroma) // 2, 2, -1, 2, 2).sum(axis=(1, 3), dtype=jnp.int32)
    chroma = chroma + 1 + jnp.arange(chroma.shape[1], dtype=jnp.int32)[None, :, None] % 2 >> 2
    chroma = _doubled(_doubled(_coded(chroma, _CHROMA, quality))) + 8 >> 4
    ycc = jnp.concatenate([_coded(ycc[..., :1], _LUMA, quality), chroma[:height, :width]], axis=2)
    return jnp.clip(128 + _product(np.linalg.inv(_TO_YCC), ycc, 2, 16, 16), 0, 255)


def _coded(planes: Array, table: np.ndarray, quality: Array) -> Array:
    """Centred planes, with the cosine transform of each 8×8 block rounded to the table's steps."""
    height, width, count = planes.shape
    percent = jnp.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    steps = jnp.clip((table * percent + 50) // 100, 1, 255)[None, :, None, :, None]
    blocks = _padded(planes, 8).reshape(-(-height // 8), 8, -1, 8, count)
    # Three bits after the point are kept between the passes.
    waves = _product(_DCT, _product(_DCT, blocks, 1, _BITS, _BITS - 3), 3, _BITS, _BITS)
    waves = jnp.sign(waves) * ((jnp.abs(waves) + 4 * steps) // (8 * steps)) * steps
    blocks = _product(_DCT.T, _product(_DCT.T, waves, 1, _BITS, _BITS - 3), 3, _BITS, _BITS + 3)
    return jnp.clip(blocks.reshape(8 * len(blocks), -1, count)[:height, :width], -128, 127)


def _product(matrix: np.ndarray, x: Array, axis: int, bits: int, dropped: int) -> Array:
    """The matrix, with `bits` after the point, applied along an axis, and `dropped` rounded off."""
    fixed = jnp.asarray(np.rint(matrix * 2**bits).astype(np.int32))
    total = jnp.moveaxis(jnp.tensordot(fixed, x, (1, axis)), 0, axis)
    return total + (1 << dropped - 1) >> dropped


def _padded(planes: Array, multiple: int) -> Array:
    return jnp.pad(planes, [(0, -size % multiple) for size in planes.shape[:2]] + [(0, 0)], "edge")


def _doubled(planes: Array) -> Array:
    """Four times the planes at twice as many rows, linearly, and transposed."""
    padded = jnp.pad(planes, ((1, 1), (0, 0), (0, 0)), "edge")
    rows = jnp.stack([3 * planes + padded[:-2], 3 * planes + padded[2:]], axis=1)
    return rows.reshape(-1, *planes.shape[1:]).swapaxes(0, 1)
