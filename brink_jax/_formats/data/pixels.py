"""Whether stored numbers are images, and if so their shape, their layout and their white.

An image is divided by its white, and its region is clipped. That is done only on evidence: other
numbers are used as they are, and what could be either is refused.
"""

import math
from dataclasses import replace

import numpy as np

from ..._base.errors import InputError
from .dataset import Options, Stored

#: Shorter rows are features unless the user gives a shape: 4, 9, 12 or 64 features are common.
_LEAST_SIDE = 16
_CHANNELS = (1, 3)
#: Up to here, values could be counts, percentages or pixels of fewer bits.
_DARK = 100
_NEARLY_WHITE = 240
#: In levels. It admits level / 255 written with three decimals, or held in float16.
_NEAR_LEVEL = 0.13
#: Fractions such as 0.2 and 1/3 are levels too, but there are only a few of them.
_MANY_LEVELS = 32
#: How many inputs are looked at, to see whether they are pictures.
_SAMPLE = 256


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


def settle_inputs(stored: Stored, options: Options) -> Stored:
    """The inputs as NHWC images, or as float32 features, signals or volumes."""
    x, shape = stored.x, options.shape
    _check(x, shape)
    width = x[0].size
    if sides := _volume(x, options):
        return _as_volumes(stored, sides, options)
    if shape is not None and len(shape) == 1:
        return _as_they_are(stored, shape, options, f"{width} features, as given")
    if x.ndim == 2 and shape is None and square_shape(width) is None:
        return _as_they_are(stored, (width,), options, f"{width} features, used as they are")

    sides = shape if shape and x.ndim == 2 else x.shape[1:]
    has_channels = len(sides) == 3 or len(shape or ()) == 3
    images, rules = _from_rows(x, options) if x.ndim == 2 else _from_axes(x, options)
    white = _white(stored, images, options, has_channels)
    is_lone = x.ndim == 3 and x.shape[2] == 3 and min(x.shape[:2]) >= _LEAST_SIDE
    if is_lone and shape is None and (white is not None or x.dtype == np.uint8):
        raise InputError(
            f"its shape {x.shape} could be one colour image. Add a first axis to it, or give "
            f"--shape {x.shape[1]},{x.shape[2]},1 for grey images."
        )
    if white is None:
        kind = f"{width} features" if len(sides) == 1 else f"signals of {show(sides)}"
        return _as_they_are(stored, sides, options, f"{kind}, used as they are")
    if x.ndim == 2 and images.shape[3] > 1 and "data_layout" not in rules:
        raise InputError("its rows do not show the order of the colours. Give --data-layout.")
    rules["scale"] = f"0–{white}, {'as given' if options.scale else 'by the values'}"
    pixels = replace(stored, x=images, features=None, rules=stored.rules | rules)
    return in_levels(pixels, white, keep_floats=options.keep_floats, may_round=bool(options.scale))


def in_levels(stored: Stored, white: int, *, keep_floats: bool, may_round: bool) -> Stored:
    """Images as uint8, with the most that this moved a pixel, or as float32 in [0, 1]."""
    x = np.ascontiguousarray(stored.x)
    if x.dtype.kind != "f" or (white == 255 and _are_whole(x)):
        return replace(stored, x=x.astype(np.uint8, copy=False) * np.uint8(255 // white))
    floats = x.astype(np.float32, copy=False) / np.float32(white)
    held: np.ndarray = np.rint(floats * np.float32(255)).astype(np.uint8)
    if keep_floats and not np.array_equal(as_floats(held), floats):
        held = floats
    elif not (may_round or _are_near_levels(floats)):
        raise InputError(
            f"its pixels ({x.min():g} to {x.max():g}) are not 8-bit levels, and rounding would "
            f"change them. Give --scale {white} to round them, or --shape {x[0].size} to keep "
            "them as features."
        )
    moved = 0.0
    for start in range(0, len(x), _SAMPLE):
        some = slice(start, start + _SAMPLE)
        moved = max(moved, float(np.abs(x[some] / np.float64(white) - as_floats(held[some])).max()))
    rules = dict(stored.rules)
    if 255 * moved >= 0.005:
        rules["rounding"] = f"rounded to 8 bits, by up to {255 * moved:.2f} of a level"
    return replace(stored, x=held, rounding=stored.rounding + moved, rules=rules)


def _check(x: np.ndarray, shape: tuple[int, ...] | None) -> None:
    if x.dtype.kind not in "biuf":
        raise InputError("its inputs are text, and not numbers.")
    if not 2 <= x.ndim <= 5:
        raise InputError(
            f"its inputs have shape {x.shape}. Expected rows [N, F], signals [N, C, T], images "
            "[N, H, W] or [N, H, W, C], or volumes or clips such as [N, C, D, H, W]."
        )
    if x.dtype.kind == "f" and not (finite := np.isfinite(x)).all():
        raise InputError(f"input {np.argwhere(~finite)[0, 0]} holds NaN or infinity.")
    if shape is not None and math.prod(shape) != x[0].size:
        raise InputError(f"each input has {x[0].size} values, which is not --shape {show(shape)}.")


def _volume(x: np.ndarray, options: Options) -> tuple[int, ...] | None:
    """The shape of each input, if it is a volume or a clip. A model's may add a lone channel."""
    have, fit = x.shape[1:], tuple(options.fit or ())
    if options.shape is not None and len(options.shape) in (1, 4):
        sides = options.shape if len(options.shape) == 4 else None
    elif len(have) == 4:
        return have
    else:
        sides = fit if len(fit) == 4 else None
    if sides and have != (math.prod(sides),) and _long_axes(have) != _long_axes(sides):
        raise InputError(f"its inputs are {show(have)}, and not volumes of {show(sides)}.")
    return sides


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size > 1]


def _as_volumes(stored: Stored, sides: tuple[int, ...], options: Options) -> Stored:
    """They keep the file's order of axes, and are divided by their white only on request."""
    x, white, rule = stored.x, options.scale, f"volumes or clips of {show(sides)}"
    if options.layout is not None:
        raise InputError(
            f"it holds {rule}, whose channels go by their size. Leave --data-layout out."
        )
    if white is None:
        if x.dtype == np.uint8 and x.max() > 1 and len(options.shape or ()) != 4:
            raise InputError(
                f"its 8-bit {rule} could be pixels or other numbers. Give --scale 255 to bring "
                f"them to [0, 1], or --shape {','.join(map(str, sides))} to use them as they are."
            )
        return _as_they_are(stored, sides, options, f"{rule}, used as they are")
    if x.min() < 0 or x.max() > white:
        raise InputError(f"its values run from {x.min():g} to {x.max():g}, outside 0–{white}.")
    rules = stored.rules | {"scale": f"0–{white}, as given"}
    scaled = replace(stored, x=x.astype(np.float32) / np.float32(white), rules=rules)
    return _as_they_are(scaled, sides, replace(options, scale=None), rule)


def _as_they_are(stored: Stored, shape: tuple[int, ...], options: Options, rule: str) -> Stored:
    """The values in float32, with the most that this moved each entry."""
    if options.scale is not None or options.layout is not None:
        raise InputError(
            f"its rows of {math.prod(shape)} values are read as features, which have no scale or "
            "layout. If they are images, give --shape H,W,C."
        )
    x = stored.x.reshape(-1, *shape)
    with np.errstate(over="ignore"):
        held = np.ascontiguousarray(x, np.float32)
    if not np.isfinite(held).all():
        raise InputError("it holds values too large for float32.")
    rounding: float | np.ndarray = 0.0
    if not np.can_cast(x.dtype, np.float32):
        # Above 2⁵³ an integer is rounded on its way to float64 too, by half a spacing at most.
        largest = np.abs(held).max(axis=0).astype(np.float64)
        moved = np.abs(x - held.astype(np.float64)).max(axis=0).astype(np.float64)
        moved += np.where(largest >= 2.0**53, np.spacing(largest), 0)
        rounding = moved if moved.any() else 0.0
    features = stored.features if len(shape) == 1 else None
    rules = stored.rules | {"shape": rule}
    return replace(stored, x=held, rounding=rounding, features=features, rules=rules)


def _white(stored: Stored, images: np.ndarray, options: Options, has_channels: bool) -> int | None:
    """1 or 255 for images, or None for other numbers."""
    low, high = float(images.min()), float(images.max())
    is_said = has_channels or options.scale is not None or options.layout is not None
    # Pixels are likely, but their white is still open.
    is_likely = is_said or stored.named_as == "pixels" or _are_byte_planes(stored, images)
    if low < 0 or high > (options.scale or 255):
        if not is_said:
            return None
        ranges = f"0–{options.scale}" if options.scale else "both 0–1 and 0–255"
        raise InputError(
            f"its pixels run from {low:g} to {high:g}, outside {ranges}. Give images that are not "
            "normalised, and the normalisation as --mean and --std, or --shape "
            f"{images[0].size} to use the values as they are."
        )
    if options.scale is not None:
        return options.scale
    if stored.named_as == "features" and not is_said and options.shape is None:
        return None
    if high <= 1 and not (images.dtype == np.uint8 and high == 1):
        return 1 if is_likely or _are_fractions_of_255(images) else None
    if high > _DARK and _are_whole(images):
        if _are_8_bit(stored, images, options, has_channels):
            return 255
        is_in_doubt = stored.named_as != "either" and not _is_strip(images)
    else:
        is_in_doubt = high > _DARK and _look_like_pictures(images)
    if is_likely or is_in_doubt:
        raise InputError(
            f"its values ({low:g} to {high:g}) could be pixels or other numbers. Give --scale "
            f"{'1 or ' if high == 1 else ''}255, the value of white, if they are images, or "
            f"--shape {images[0].size} to use them as they are."
        )
    return None


def _are_8_bit(stored: Stored, images: np.ndarray, options: Options, has_channels: bool) -> bool:
    """Whether whole numbers up to 255, of which some are bright, are known to be pixels."""
    if options.shape is not None or options.layout is not None or stored.named_as == "pixels":
        return True
    are_bytes = images.dtype == np.uint8 and stored.x.ndim > 2
    if (are_bytes and has_channels) or _are_byte_planes(stored, images):
        return True
    reach_white = images.max() >= _NEARLY_WHITE
    if reach_white and (has_channels or images.shape[1:3] == options.fit):
        return True
    return bool(reach_white or are_bytes or images.shape[3] == 3) and _look_like_pictures(images)


def _are_fractions_of_255(images: np.ndarray) -> bool:
    sample = images[:_SAMPLE].astype(np.float32)
    if not _are_near_levels(sample):
        return False
    return len(np.unique(sample)) >= _MANY_LEVELS or _look_like_pictures(sample)


def _are_near_levels(floats: np.ndarray) -> bool:
    """Zero is written exactly in any precision, so a small value is not a black pixel."""
    scaled = floats * np.float32(255)
    levels = np.rint(scaled)
    is_near = np.abs(scaled - levels).max() <= _NEAR_LEVEL
    return bool(is_near and np.count_nonzero(levels) == np.count_nonzero(floats))


def _are_whole(x: np.ndarray) -> bool:
    return x.dtype.kind != "f" or np.array_equal(x, np.rint(x))


def _are_byte_planes(stored: Stored, images: np.ndarray) -> bool:
    return stored.x.dtype == np.uint8 and stored.x.ndim == 3 and not _is_strip(images)


def _is_strip(images: np.ndarray) -> bool:
    """A few channels along a long axis are a signal's shape."""
    return 4 * min(images.shape[1:3]) <= max(images.shape[1:3])


def _look_like_pictures(images: np.ndarray) -> bool:
    """Whether pixels are more like those below and beside them than those half a row away.

    A smooth signal that was folded into a square fails: half a row is nearer than a whole one.
    """
    sample = images[:_SAMPLE].astype(np.float32)
    below, beside, far = (
        np.abs(sample - np.roll(sample, shift, axis)).sum()
        for shift, axis in ((1, 1), (1, 2), (sample.shape[2] // 2, 2))
    )
    return bool(max(below, beside) < 0.8 * far)


def _from_rows(rows: np.ndarray, options: Options) -> tuple[np.ndarray, dict[str, str]]:
    """The rows as images. Without the rule `data_layout`, the order of their colours is open."""
    shape = options.shape or square_shape(rows.shape[1])
    assert shape is not None
    height, width, channels = (*shape, 1)[:3]
    why = "as given" if options.shape else f"the square image with {rows.shape[1]} values"
    rules = {"shape": f"{show((height, width, channels))}, {why}"}
    hwc = rows.reshape(-1, height, width, channels)
    if channels == 1:
        return hwc, rules
    readings = {"hwc": hwc, "chw": rows.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)}
    layout, why = options.layout, "as given"
    if layout is None:
        smoother, rougher = sorted(readings, key=lambda name: _roughness(readings[name]))
        is_clear = _roughness(readings[smoother]) < 0.9 * _roughness(readings[rougher])
        if not is_clear and not np.array_equal(hwc, readings["chw"]):
            return hwc, rules
        layout, why = smoother, "since the images are smoother when read so"
    return readings[layout], rules | {"data_layout": f"{layout.upper()}, {why}"}


def _roughness(images: np.ndarray) -> float:
    """The total difference between neighbouring pixels, which a wrong layout inflates."""
    sample = images[:_SAMPLE].astype(np.float64)
    return sum(float(np.abs(np.diff(sample, axis=axis)).sum()) for axis in (1, 2))


def _from_axes(x: np.ndarray, options: Options) -> tuple[np.ndarray, dict[str, str]]:
    wanted = options.shape and (*options.shape, 1)[:3]
    if x.ndim == 3:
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
