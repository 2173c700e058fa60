"""An image processor in two parts: from a photo to 8-bit pixels, and from those to floats.

Regions and mutations lie between the two. Processors differ in their settings, so the second part
is measured, on pictures of one colour.
"""

from typing import Any

import numpy as np
from PIL import Image

from ..._base.blame import one_line
from ..._base.errors import InputError

#: In levels, what float32 may lose on the way through a normalisation and back.
_NOISE = 1e-2
#: A processor enlarges the shorter side before it crops, which takes memory in proportion.
_THINNEST = 500


class Preprocessing:
    """The model takes `pixels[order] * scale + offset`, for CHW pixels in [0, 1].

    Attributes:
        shape: That of the pixels, as HWC.
    """

    def __init__(self, processor: Any, channels: int) -> None:
        self._processor, self._mode = processor, "L" if channels == 1 else "RGB"
        colours = 255 * np.eye(channels + 1, channels, -1, np.uint8)
        black, *primaries = (self._floats(np.tile(c, (256, 256, 1))) for c in colours)
        self.shape = black.shape
        middle = self.shape[0] // 2, self.shape[1] // 2
        response = np.stack([(each - black)[middle] for each in primaries])
        self.order = np.abs(response).argmax(0)
        self.scale, self.offset = response.sum(0), black[middle]

        colour = np.array([200, 30, 90], np.uint8)[:channels]
        wide = self._floats(np.tile(colour, (256, 384, 1)))
        if wide.shape != self.shape:
            raise InputError("its processor gives photos no fixed size.")
        if not np.allclose(self._levels(wide)[middle], colour, rtol=0, atol=_NOISE):
            raise InputError("its processor does more to a colour than to scale and shift it.")

    def pixels(self, photo: np.ndarray) -> tuple[np.ndarray, float]:
        """The photo as the model sees it, and the most that 8 bits moved a pixel of that."""
        if max(photo.shape[:2]) > _THINNEST * min(photo.shape[:2]):
            raise InputError(f"it is over {_THINNEST} times as long as wide, too thin to scale.")
        levels = self._levels(self._floats(photo))
        pixels = np.rint(levels).clip(0, 255).astype(np.uint8)
        moved = float(np.abs(levels - pixels).max())
        return pixels, moved / 255 if moved > _NOISE else 0.0

    def _levels(self, floats: np.ndarray) -> np.ndarray:
        return (255 * (floats - self.offset) / self.scale)[..., np.argsort(self.order)]

    def _floats(self, photo: np.ndarray) -> np.ndarray:
        image = Image.fromarray(photo[..., 0] if photo.shape[2:] == (1,) else photo)
        try:
            inputs = self._processor(image.convert(self._mode), return_tensors="pt")
        except Exception as error:  # Its settings may be anything.
            raise InputError(f"its processor fails ({one_line(error)}).") from error
        if set(inputs) != {"pixel_values"} or inputs["pixel_values"].ndim != 4:
            raise InputError(f"its processor gives {', '.join(inputs)}, and not one image.")
        return inputs["pixel_values"][0].permute(1, 2, 0).float().numpy()
