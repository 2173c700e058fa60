"""Natural changes to an 8-bit image, each as Pillow makes it.

A change has a step, from 0 for none to `STEPS` for its greatest strength, and a direction. What
needs floats is tabled by step in advance, so that every device makes the same pixels.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .jpeg import compressed
from .mutators import normal_quantiles

STEPS = 20
#: Each kind of change, and its directions.
KINDS = {
    "brightness": ("+", "−"),
    "contrast": ("+", "−"),
    "blur": ("",),
    "rotation": ("anticlockwise", "clockwise"),
    "translation": ("right", "left", "down", "up"),
    "zoom": ("+", "−"),
    "occlusion": ("centre", "top left", "top right", "bottom left", "bottom right"),
    "noise": ("",),
    "jpeg": ("",),
}
#: The most that a strength can be.
_CEILINGS = {"brightness": 1, "contrast": 1, "blur": 32, "rotation": 180, "zoom": 0.75}
_CEILINGS |= {"translation": 4096, "occlusion": 4096, "noise": 255, "jpeg": 99}
_WORDS = {
    "brightness": "{direction}{percent:.3g}%",
    "contrast": "{direction}{percent:.3g}%",
    "blur": "{strength:.3g} px",
    "rotation": "{strength:.3g}° {direction}",
    "translation": "{strength:.0f} px {direction}",
    "zoom": "{direction}{percent:.3g}%",
    "occlusion": "{strength:.0f} px {direction}",
    "noise": "σ {strength:.3g}",
    "jpeg": "quality {strength:.0f}",
}
_BITS = 14
_GREY = 128


def describe(kind: str, strength: float, direction: int) -> str:
    """A change in words, such as "blur 1.2 px"."""
    words = {"strength": strength, "percent": 100 * strength, "direction": KINDS[kind][direction]}
    return f"{kind} {_WORDS[kind].format(**words)}"


def strengths(kind: str, size: str, shape: tuple[int, ...]) -> np.ndarray:
    """The strength at each step, up to `size`, or to a default that leaves a photo easy to read."""
    side = min(shape[:2])
    defaults = {"brightness": 0.4, "contrast": 0.5, "blur": max(side / 112, 1), "rotation": 15}
    defaults |= {"translation": math.ceil(side / 10), "zoom": 0.2, "noise": 16, "jpeg": 20}
    defaults |= {"occlusion": math.ceil(0.3 * side)}
    try:
        most = float(size or defaults[kind])
    except ValueError:
        most = math.nan
    is_whole = kind in ("translation", "occlusion", "jpeg")
    if not 0 < most <= _CEILINGS[kind] or (is_whole and most % 1):
        what = "whole number" if is_whole else "number"
        raise ValueError(
            f"the size in '{kind}:{size}' must be a positive {what}, up to {_CEILINGS[kind]}"
        )
    steps = np.linspace(100 if kind == "jpeg" else 0, most, STEPS + 1)
    return np.floor(steps + 1e-9) if is_whole else steps


@dataclasses.dataclass(frozen=True)
class Changes:
    """Some kinds of change, with the strength of each at each step."""

    tables: Mapping[str, np.ndarray]

    @classmethod
    def named(cls, parts: Sequence[str], shape: tuple[int, ...]) -> "Changes":
        """From names with any sizes, such as "natural" for all kinds, and "blur:3"."""
        sizes = dict(part.strip().partition(":")[::2] for part in parts)
        if sizes.get("natural"):
            raise ValueError("natural takes no size; give one to a change, as in natural,blur:3")
        if others := sizes.keys() - {"natural", *KINDS}:
            raise ValueError(f"the change {min(others)!r} is none of natural, {', '.join(KINDS)}")
        kinds = [kind for kind in KINDS if kind in sizes or "natural" in sizes]
        return cls({kind: strengths(kind, sizes.get(kind, ""), shape) for kind in kinds})

    def apply(self, x: Array, steps: Array, directions: Array, draws: Array) -> Array:
        """Int32 `[H, W, C]` levels, changed as a scene, a lens, a sensor and a file would, in turn.

        `steps` and `directions` have an entry for each kind, and `draws` for each of `x`.
        """
        chosen = {kind: (steps[i], directions[i]) for i, kind in enumerate(self.tables)}

        def tabled(kind: str, values: np.ndarray) -> Array:
            return jnp.asarray(np.rint(values).astype(np.int32))[chosen[kind][0]]

        def signed(
            kind: str, function: Callable[[np.ndarray], np.ndarray], one: int = 2**_BITS
        ) -> Array:
            step, direction = chosen.get(kind, (0, 0))
            both = function(np.multiply.outer(self.tables.get(kind, np.zeros(1)), [1, -1]))
            return jnp.asarray(np.rint(one * both).astype(np.int32))[step, direction % 2]

        if chosen.keys() & {"rotation", "translation", "zoom"}:
            cosine = signed("rotation", lambda angle: np.cos(np.radians(angle)))
            sine = signed("rotation", lambda angle: np.sin(np.radians(angle)))
            shrink = signed("zoom", lambda zoom: 1 / (1 + zoom))
            shift = signed("translation", np.positive, 1)
            is_down = chosen.get("translation", (0, 0))[1] >= 2
            turn = (_rounded(cosine * shrink, _BITS), _rounded(sine * shrink, _BITS))
            x = _warped(x, *turn, jnp.where(is_down, 0, shift), jnp.where(is_down, shift, 0))
        if "occlusion" in chosen:
            x = _occluded(x, tabled("occlusion", self.tables["occlusion"]), chosen["occlusion"][1])
        if "blur" in chosen:
            x = _blurred(x, tabled("blur", _kernels(self.tables["blur"])))
        if "brightness" in chosen:
            x = _blended(x, 0, signed("brightness", np.positive))
        if "contrast" in chosen:
            x = _blended(x, _mean_grey(x), signed("contrast", np.positive))
        if "noise" in chosen:
            normal = jnp.asarray(normal_quantiles(256))[draws >> 4]
            x = jnp.clip(
                x + _rounded(normal * tabled("noise", 256 * self.tables["noise"]), 16), 0, 255
            )
        if "jpeg" in chosen:
            x = jnp.where(
                chosen["jpeg"][0] > 0, compressed(x, tabled("jpeg", self.tables["jpeg"])), x
            )
        return x


def _rounded(x: Array, bits: int) -> Array:
    return x + (1 << bits - 1) >> bits


def _blended(x: Array, centre: Array | int, gain: Array) -> Array:
    """Pillow's `ImageEnhance`, with the factor `1 + gain`. Before 13.1 it rounded down."""
    # The 64 lets a half round up where the table has rounded the gain down.
    return jnp.clip(x + _rounded((x - centre) * gain + 64, _BITS), 0, 255)


def _mean_grey(x: Array) -> Array:
    if x.shape[2] == 3:
        x = _rounded(19595 * x[..., 0] + 38470 * x[..., 1] + 7471 * x[..., 2], 16)
    return (x.sum(dtype=jnp.int32) + x.size // 2) // x.size


def _warped(x: Array, cosine: Array, sine: Array, right: Array, down: Array) -> Array:
    """Bilinear, about the centre, and black where the image ends."""
    height, width = x.shape[:2]
    # Twice each pixel's offset from the centre, which is a whole number.
    v = 2 * (jnp.arange(height, dtype=jnp.int32)[:, None] - down) + 1 - height
    u = 2 * (jnp.arange(width, dtype=jnp.int32)[None] - right) + 1 - width
    rows = _rounded(sine * u + cosine * v, _BITS - 7) + 128 * (height - 1)
    columns = _rounded(cosine * u - sine * v, _BITS - 7) + 128 * (width - 1)
    total, inside = jnp.zeros_like(x), jnp.bool_(True)
    for place, size in ((rows, height), (columns, width)):
        inside &= (place >= -128) & (place < 256 * size - 128)
    for i, row_weight in enumerate((256 - (rows & 255), rows & 255)):
        for j, weight in enumerate((256 - (columns & 255), columns & 255)):
            near = x[
                jnp.clip((rows >> 8) + i, 0, height - 1), jnp.clip((columns >> 8) + j, 0, width - 1)
            ]
            total += (row_weight * weight)[..., None] * near
    return jnp.where(inside[..., None], _rounded(total, 16), 0)


def _occluded(x: Array, side: Array, place: Array) -> Array:
    """A grey square, on the centre of the image or of one of its quarters."""
    quarters = jnp.array([(2, 2), (1, 1), (1, 3), (3, 1), (3, 3)], jnp.int32)[place]
    rows, columns = (
        jnp.arange(size) - (size * quarters[axis] // 4 - side // 2)
        for axis, size in enumerate(x.shape[:2])
    )
    covered = ((rows >= 0) & (rows < side))[:, None] & ((columns >= 0) & (columns < side))[None]
    return jnp.where(covered[..., None], _GREY, x)


def _kernels(sigmas: np.ndarray) -> np.ndarray:
    """Kernels that sum to 2**_BITS: three boxes with fractional ends, of variance σ² in all."""
    reach = 3 * (math.ceil(sigmas.max()) + 1)
    kernels = np.zeros((len(sigmas), 2 * reach + 1))
    for kernel, variance in zip(kernels, sigmas**2 / 3, strict=True):
        whole = math.floor((math.sqrt(12 * variance + 1) - 1) / 2)
        end = (2 * whole + 1) * (variance - whole * (whole + 1) / 3)
        end /= 2 * ((whole + 1) ** 2 - variance)
        box = np.array([end, *[1] * (2 * whole + 1), end])
        taps = np.convolve(np.convolve(box, box), box) / box.sum() ** 3
        kernel[:] = np.rint(np.pad(taps, reach - len(taps) // 2) * 2**_BITS)
        kernel[reach] += 2**_BITS - kernel.sum()
    return kernels[:, kernels.any(axis=0)]


def _blurred(x: Array, kernel: Array) -> Array:
    return _rounded(_filtered(_filtered(x << 4, kernel, 0), kernel, 1), 4)


def _filtered(x: Array, kernel: Array, axis: int) -> Array:
    """In a loop, or XLA would compute the whole sum again for each later change that reads it."""
    reach = len(kernel) // 2
    padded = jnp.pad(x, [(reach, reach) if i == axis else (0, 0) for i in range(3)], "edge")

    def add(i: Array, total: Array) -> Array:
        return total + kernel[i] * lax.dynamic_slice_in_dim(padded, i, x.shape[axis], axis)

    return _rounded(lax.fori_loop(0, len(kernel), add, jnp.zeros_like(x)), _BITS)
