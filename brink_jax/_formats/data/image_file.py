"""One image file, as a viewer shows it."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin

from ..._base.errors import InputError
from .pixels import as_floats

SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
}
MAX_PIXELS = 64_000_000
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_FEW_BITS = "it has 16 bits a value but uses 12 or fewer. Save it with 8 bits."


def read_image(file: Path) -> tuple[np.ndarray, float]:
    """uint8 `[H, W]` or `[H, W, 3]`, and the most that this moved a pixel, with white at 1."""
    with _open(file) as opened:
        if opened.format != "MPO" and getattr(opened, "n_frames", 1) > 1:
            raise InputError("it holds several frames. Save one image in each file.")
        is_deep, tags = _has_over_8_bits(opened), getattr(opened, "tag_v2", {})
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I;16") or (image.mode == "I" and opened.format in ("PNG", "PPM")):
        deep = np.asarray(image)
        if 0 < deep.max() < 4096:
            raise InputError(_FEW_BITS)
        # Pillow inverts a TIFF in which white is zero only if it has 8 bits or fewer.
        if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0:
            deep = 65535 - deep
        levels = np.rint(deep / 257).astype(np.uint8)
        return levels, float(np.abs(deep / 65535 - as_floats(levels)).max())
    if image.mode in ("I", "F"):
        raise InputError("it has 32 bits a pixel, with no known range. Save it with 8 bits.")
    if image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
        raise InputError(
            "it has transparent pixels, and no file says which background the model expects. "
            "Save it on that background."
        )
    levels = np.asarray(image.convert("L" if image.mode in ("1", "L", "LA") else "RGB"))
    if is_deep and levels.max() < 4096 // 256:
        raise InputError(_FEW_BITS)
    # Of 16-bit colour, Pillow keeps the high bytes, which are less than a level off.
    return levels, 1 / 255 if is_deep else 0.0


def _open(file: Path) -> ImageFile.ImageFile:
    """The file, of which only the header has been read."""
    too_large = InputError(f"it has more than the limit of {MAX_PIXELS:,} pixels.")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            opened = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise InputError("it is not an image, or it is damaged.") from None
    if opened.width * opened.height > MAX_PIXELS:
        opened.close()
        raise too_large
    return opened


def _has_over_8_bits(opened: ImageFile.ImageFile) -> bool:
    """The mode of a colour image does not say so, but the arguments of its decoder do."""
    arguments = opened.tile[0][3] if opened.tile else None
    if opened.format == "PPM" and isinstance(arguments, tuple):
        return isinstance(arguments[-1], int) and arguments[-1] > 255
    if isinstance(opened, TiffImagePlugin.TiffImageFile):
        return max(opened.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8
    return ";16B" in str(arguments)
