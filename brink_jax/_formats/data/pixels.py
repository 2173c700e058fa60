"""The rules that settle the shape, the layout and the scale of stored inputs."""

import math

import numpy as np

from ..._base.doubts import doubt
from ..._base.errors import InputError
from .dataset import Options

#: Shorter rows are features unless the user gives a shape: 4, 9, 12 or 64 features are common.
_LEAST_SIDE = 16
#: In levels. It admits level / 255 written with three decimals, or held in float16.
_GRID_TOLERANCE = 0.13
_CHANNELS = (1, 3)


def square_shape(width: int) -> tuple[int, int, int] | None:
    """The square grey or colour image with `width` values. No number is both s² and 3s²."""
    for channels in _CHANNELS:
        side = math.isqrt(width // channels)
        if side >= _LEAST_SIDE and side * side * channels == width:
            return side, side, channels
    return None


def show(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))


def as_floats(x: np.ndarray) -> np.ndarray:
    """Pixels in [0, 1]. Floats stay as they are."""
    return x / np.float32(255) if x.dtype == np.uint8 else x


def settle_inputs(
    x: np.ndarray, options: Options, named_as: str | None = None
) -> tuple[np.ndarray, dict[str, str]]:
    """uint8 NHWC images, or float32 features or signals, and the rules that were applied."""
    if x.dtype.kind not in "biuf":
        raise InputError("its inputs are text, and not numbers.")
    if not 2 <= x.ndim <= 4:
        raise InputError(
            f"its inputs have shape {x.shape}. Expected rows [N, F], signals [N, C, T], or images "
            "[N, H, W] or [N, H, W, C]."
        )
    if x.dtype.kind == "f" and not (finite := np.isfinite(x)).all():
        raise InputError(f"input {np.argwhere(~finite)[0, 0]} holds NaN or infinity.")

    shape, width = options.shape, math.prod(x.shape[1:])
    if shape is not None and math.prod(shape) != width:
        raise InputError(f"each input has {width} values, which is not --shape {show(shape)}.")
    if shape is not None and len(shape) == 1:
        return _features(x.reshape(len(x), -1), options), {"shape": f"{width} features, as given"}
    says_images = options.scale is not None or options.layout is not None
    if x.ndim == 2 and shape is None:
        square = square_shape(width)
        if square is None or (options.scale is None and not 0 <= x.min() <= x.max() <= 255):
            return _features(x, options), {"shape": f"{width} features, used as they are"}
        if not says_images and _are_named_features(x, named_as):
            rule = f"{width} features, used as they are, since they are not named like pixels"
            return _features(x, options), {"shape": rule}
    sides = x.shape[1:] if x.ndim == 3 or shape is None else shape
    if len(sides) == 2 and shape in (None, sides) and not says_images and _are_signals(x, sides):
        signals = _features(x, options).reshape(len(x), *sides)
        return signals, {"shape": f"signals of {show(sides)}, used as they are"}

    levels, scale_rule = _levels(x, options.scale)
    if x.ndim == 2:
        images, rules = _from_rows(levels, options)
    else:
        images, rules = _from_axes(levels, options)
    if shape is None and not says_images and named_as != "pixels" and _is_doubtful(x, images):
        doubt(
            f"The inputs were taken as {show(images.shape[1:])} images, with white at "
            f"{scale_rule.split(',')[0].removeprefix('0–')}.",
            f"They do not look like pictures. Give --shape {width} to use the values as they are, "
            f"or --shape {','.join(map(str, images.shape[1:]))} if they are images.",
        )
    return np.ascontiguousarray(images), rules | {"scale": scale_rule}


def _are_named_features(rows: np.ndarray, named_as: str | None) -> bool:
    """Names such as x1 and x2 leave it to the values, which then have to make pictures."""
    if named_as != "either":
        return named_as == "features"
    return not _are_levels(rows) or not _look_like_pictures(
        _from_rows(_levels(rows, None)[0], Options())[0]
    )


def _are_signals(x: np.ndarray, sides: tuple[int, ...]) -> bool:
    """Whether inputs with two axes are neither pixels, nor pixels that were changed on the way."""
    if _are_levels(x):
        return False
    if 0 <= x.min() <= x.max() <= 255:  # Resized images lie between the levels.
        return sides[0] != sides[1] and min(sides) < _LEAST_SIDE
    # Normalised images keep their 256 values.
    return min(sides) < _LEAST_SIDE or len(np.unique(x[:256])) > 256


def _are_levels(x: np.ndarray) -> bool:
    if x.dtype.kind in "bu" and x.itemsize == 1:
        return True
    try:
        _levels(x, None)
    except InputError:
        return False
    return True


def _is_doubtful(stored: np.ndarray, images: np.ndarray) -> bool:
    """Whether the file's shape alone made these images, and they could be counts or signals."""
    if stored.ndim == 3:
        return 4 * min(stored.shape[1:]) <= max(stored.shape[1:])
    return stored.ndim == 2 and not _look_like_pictures(images)


def _look_like_pictures(images: np.ndarray) -> bool:
    """Whether some pixel is bright, and pixels are more like those below them than distant ones."""
    sample = images[:256].astype(np.int16)
    near, far = (
        np.abs(sample - np.roll(sample, rows, axis=1)).sum() for rows in (1, sample.shape[1] // 3)
    )
    return bool(images.max() >= 100 and near < 0.8 * far)


def _features(x: np.ndarray, options: Options) -> np.ndarray:
    if options.scale is not None or options.layout is not None:
        raise InputError(
            f"its rows of {x.shape[1]} values are read as features, which have no scale or layout. "
            "If they are images, give --shape H,W,C."
        )
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(x, np.float32)
    if not np.isfinite(features).all():
        raise InputError("it holds values too large for float32.")
    return features


def _levels(x: np.ndarray, scale: int | None) -> tuple[np.ndarray, str]:
    low, high = float(x.min()), float(x.max())
    given = scale is not None
    if given:
        why = "as given"
    elif x.dtype == np.uint8:
        scale, why = 255, "since the values are stored as bytes"
    else:
        scale, why = (
            (1, "since no value exceeds 1") if high <= 1 else (255, "since values exceed 1")
        )
    assert scale is not None
    if low < 0 or high > scale:
        raise InputError(
            f"its pixels run from {low:g} to {high:g}, outside "
            + (f"0–{scale}. " if given else "both 0–1 and 0–255. ")
            + "Give images that are not normalised, and the normalisation as --mean and --std, "
            f"or --shape {math.prod(x.shape[1:])} to use the values as they are."
        )
    rule = f"0–{scale}, {why}"
    if x.dtype.kind != "f":
        return x.astype(np.uint8, copy=False) * np.uint8(255 // scale), rule
    exact = x.astype(np.float32) * np.float32(255 // scale)
    levels = np.rint(exact)
    exact -= levels
    if (off := float(np.abs(exact, out=exact).max())) > _GRID_TOLERANCE:
        if not given:
            raise InputError(
                f"its pixels ({low:g} to {high:g}) are not 8-bit levels, and rounding would change "
                f"them. Give --scale {scale} to round them, or --shape "
                f"{math.prod(x.shape[1:])} to keep them as features."
            )
        rule += f"; rounded to 8 bits, by up to {off:.2f} of a level"
    return levels.astype(np.uint8), rule


def _from_rows(rows: np.ndarray, options: Options) -> tuple[np.ndarray, dict[str, str]]:
    shape = options.shape or square_shape(rows.shape[1])
    assert shape is not None
    height, width, channels = (*shape, 1)[:3]
    why = "as given" if options.shape else f"the square image with {rows.shape[1]} values"
    rules = {"shape": f"{show((height, width, channels))}, {why}"}
    hwc = rows.reshape(-1, height, width, channels)
    if channels == 1:
        return hwc, rules
    chw = rows.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)
    if options.layout is not None:
        layout, why = options.layout, "as given"
    elif _roughness(chw) < 0.9 * _roughness(hwc):
        layout, why = "chw", "since the images are smoother when read so"
    else:
        layout, why = "hwc", "since the images are no smoother when read as CHW"
    return chw if layout == "chw" else hwc, rules | {"data_layout": f"{layout.upper()}, {why}"}


def _roughness(images: np.ndarray) -> int:
    """The total difference between neighbouring pixels, which a wrong layout inflates."""
    sample = images[:256].astype(np.int16)
    return sum(int(np.abs(np.diff(sample, axis=axis)).sum()) for axis in (1, 2))


def _from_axes(x: np.ndarray, options: Options) -> tuple[np.ndarray, dict[str, str]]:
    wanted = options.shape and (*options.shape, 1)[:3]
    if x.ndim == 3:
        if not wanted and x.shape[2] == 3 and min(x.shape[:2]) >= _LEAST_SIDE:
            raise InputError(
                f"its shape {x.shape} could be one colour image. Add a first axis to it, or give "
                f"--shape {x.shape[1]},{x.shape[2]},1 for grey images."
            )
        images, rules = x[..., None], {}
    else:
        readings = {"hwc": x, "chw": x.transpose(0, 2, 3, 1)}
        fits = [
            layout
            for layout, images in readings.items()
            if (images.shape[1:] == wanted if wanted else images.shape[3] in _CHANNELS)
        ]
        if options.layout is not None:
            layout, why = options.layout, "as given"
        elif len(fits) == 1:
            layout, why = fits[0], "by the place of the channel axis"
        elif (wanted and not fits) or x.shape[1] == x.shape[3] == 1:
            layout, why = "hwc", "the default"
        else:
            raise InputError(
                f"its shape {x.shape} does not show which axis holds the channels. "
                "Give --data-layout hwc or chw."
            )
        images, rules = readings[layout], {"data_layout": f"{layout.upper()}, {why}"}
    if wanted and images.shape[1:] != wanted:
        raise InputError(
            f"its images are {show(images.shape[1:])}, and not --shape {show(wanted)}."
        )
    return images, rules
