"""The region of an image's brightness and contrast."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from spec_jax._drawing import in_ball, in_box
from spec_jax._regions import Function, Limits, Region, in_norm, length, numpy_of, shortened

_LEVELS = np.arange(256, dtype=np.float32) / np.float32(255)
#: Pillow's weights of red, green and blue in grey, which float32 holds exactly.
_GREY = np.array([19595, 38470, 7471], np.float32) / 2**16


@dataclasses.dataclass(frozen=True, eq=False)
class Lighting(Region):
    """An image's brightness and contrast, as the fuzzer changes them, but with no rounding.

    A point has the strength of each change, and then a move for each of `pixels` values.

    Attributes:
        sizes: The greatest strength of "brightness", of "contrast", or of both.
        pixels: The image's size, if its pixels then also move by eps; otherwise 0.
        norm: In which that eps is measured.
        clip: The range that the changed image is cut to, within [0, 1].
        is_8_bit: Each value is one of the 256 levels, which makes the bounds quicker.
        rounding: How far, in the norm, the image may lie from the one that is meant.
    """

    sizes: Mapping[str, float]
    pixels: int = 0
    norm: str = "linf"
    clip: tuple[float, float] = (0.0, 1.0)
    is_8_bit: bool = False
    rounding: float = 0.0

    def __post_init__(self) -> None:
        # Brightness is applied first, and so comes first in a point.
        object.__setattr__(self, "sizes", dict(sorted(self.sizes.items())))
        if self.rounding and not self.pixels:
            raise ValueError("a rounded image needs pixels that move")

    @property
    def uses_eps(self) -> bool:  # type: ignore[override]
        return self.pixels > 0

    def center(self, x: Any) -> Any:
        return numpy_of(x).zeros(len(self.sizes) + self.pixels, x.dtype)

    def radius(self, eps: float) -> np.ndarray:
        radii = np.array([*self.sizes.values(), *[eps + self._spread] * self.pixels])
        return (radii * self._stretch).astype(np.float32)

    def limits(self, center: Any) -> Limits:
        if self.norm == "linf":
            return None
        most = np.array([*self.sizes.values(), *[1.0] * self.pixels])
        return -most, most

    def contains(self, point: np.ndarray, center: np.ndarray, eps: float) -> bool:
        if self.norm == "linf" and not self.rounding:
            return True
        return length(point[len(self.sizes) :], self.norm) <= max(eps - self._spread, 0)

    def snap(self, margin: Function, point: Any, center: Any, radius: Any) -> Any:
        if self.norm == "linf" and not self.rounding:
            return point
        strengths, moves = jnp.split(point, [len(self.sizes)])
        most = radius[-1] / self._stretch - 2 * self._spread
        return jnp.concatenate([strengths, shortened(moves, most, self.norm)])

    def draw(self, key: jax.Array, center: Any, radius: Any) -> jax.Array:
        keys, kinds, reach = jax.random.split(key), len(self.sizes), radius / self._stretch
        strengths = in_box(keys[0], center[:kinds], reach[:kinds], None)
        moves = in_ball(keys[1], center[kinds:], reach[kinds:], None, self.norm)
        return jnp.concatenate([strengths, moves])

    def around(self, x: Any) -> Function:
        values, places, weights = _by_level(x) if self.is_8_bit else _by_pixel(x)

        def image(point: Any) -> Any:
            xp, table = numpy_of(point), values
            strength = {kind: point[i] for i, kind in enumerate(self.sizes)}
            if "brightness" in strength:
                table = xp.minimum(table + strength["brightness"] * table, 1)
            if "contrast" in strength:
                grey = _mean_grey(weights * table[None], x.shape)
                table = xp.clip(table + strength["contrast"] * (table - grey), 0, 1)
            changed = table.reshape(x.shape) if places is None else table[places]
            if self.pixels:
                changed = changed + point[len(self.sizes) :].reshape(x.shape)
            if self.pixels or self.clip != (0, 1):
                changed = xp.clip(changed, *self.clip)
            return changed

        return image

    def title(self, eps: float) -> str:
        sizes = [f"{kind} ±{100 * size:.4g}%" for kind, size in self.sizes.items()]
        then = f", and then eps {eps:.4g}{in_norm(self.norm)}" if self.uses_eps else ""
        return f"For {' and '.join(sizes)}{then}"

    def strengths(self, points: np.ndarray) -> dict[str, np.ndarray]:
        return {kind: points[:, i] for i, kind in enumerate(self.sizes)}

    @property
    def _spread(self) -> float:
        """What the changes can make of the rounding.

        Brightness multiplies it by 1 + b. Contrast multiplies it by 1 + c, and adds c times the
        mean's share, which in no norm is more than 2 c: green weighs 0.587, and not a third.
        """
        brightness, contrast = (self.sizes.get(kind, 0) for kind in ("brightness", "contrast"))
        return self.rounding * (1 + brightness) * (1 + 3 * contrast)

    @property
    def _stretch(self) -> float:
        """The factor on each radius, for one L2 or L1 ball to hold the strengths' box and a ball.

        Each strength, and the pixels together, then take an equal share of the norm.
        """
        parts = len(self.sizes) + 1
        return {"linf": 1, "l2": np.sqrt(parts), "l1": parts}[self.norm] * self._spare

    @property
    def _spare(self) -> float:
        return 1 if self.norm == "linf" else 1 + 2.0**-20


def _by_level(x: Any) -> tuple[Any, Any, Any]:
    """The values to change, where each pixel's is, and how often each stands in each plane.

    Each of the 256 levels is changed once, and pixels look theirs up. So equal pixels share a
    relaxation, and the work does not grow with the image.
    """
    xp, planes = numpy_of(x), 3 if x.shape[2] == 3 else 1
    levels = xp.rint(255 * x).astype(np.int32)
    bins = levels.reshape(-1, planes) + 256 * np.arange(planes, dtype=np.int32)[None]
    size = {"length" if xp is jnp else "minlength": 256 * planes}
    counts = xp.bincount(bins.ravel(), **size).reshape(planes, 256).astype(x.dtype)
    return _LEVELS.astype(x.dtype), levels, counts


def _by_pixel(x: Any) -> tuple[Any, None, Any]:
    """Likewise, where each pixel has a value of its own."""
    planes = 3 if x.shape[2] == 3 else 1
    is_in_plane = np.arange(x.size)[None] % planes == np.arange(planes)[:, None]
    return x.ravel(), None, is_in_plane.astype(x.dtype)


def _mean_grey(terms: Any, shape: tuple[int, ...]) -> Any:
    sums = terms.sum(1)
    if shape[2] == 3:
        return (sums * _GREY).sum() / (shape[0] * shape[1])
    return sums[0] / int(np.prod(shape))
