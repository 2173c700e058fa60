"""Arrays and figures as PNG."""

import io
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base.escapes import printable

_LONGEST_TICK = 14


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


def new_plot(*, xlabel: str, ylabel: str) -> tuple[Any, Any]:
    """A figure and its axes in the report's style, with none of pyplot's global state."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.2), dpi=120, layout="constrained")
    axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def figure_to_png(figure: Any) -> bytes:
    """A Matplotlib figure. Ticks that are names are shortened to fit, and never taken as TeX."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if type(axis.get_major_locator()).__name__ == "FixedLocator":
            names = [printable(label.get_text()) for label in axis.get_ticklabels()]
            axis.set_ticklabels(list(map(_short, names)), parse_math=False)
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The font lacks many scripts. The report's tables have each name in full.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def _short(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= _LONGEST_TICK else name[: _LONGEST_TICK - 1] + "…"
