"""Arrays as PNG."""

import io

import numpy as np
from numpy.typing import ArrayLike


def to_png(image: ArrayLike, *, largest_side: int | None = None) -> bytes:
    """An HW or HWC image, uint8 or floats in [0, 1]. Other than 3 channels lie side by side."""
    from PIL import Image

    image = np.asarray(image)
    if image.dtype != np.uint8:
        image = np.rint(255 * np.clip(np.nan_to_num(image), 0, 1)).astype(np.uint8)
    if image.ndim == 3 and image.shape[2] != 3:
        image = np.hstack(list(np.moveaxis(image, 2, 0)))
    buffer, picture = io.BytesIO(), Image.fromarray(np.atleast_2d(image))
    if largest_side is not None:
        picture.thumbnail((largest_side, largest_side))
    picture.save(buffer, "PNG")
    return buffer.getvalue()


def sheet(grid: np.ndarray) -> np.ndarray:
    """One HWC image from `[rows, columns, H, W, C]`."""
    rows, columns, height, width, colours = grid.shape
    return grid.transpose(0, 2, 1, 3, 4).reshape(rows * height, columns * width, colours)
