"""The regions of `brink certify`: which inputs near each one a verdict is about.

A region is a ball around a center in some space of points, and a map from points to inputs.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..branching import Problem

Clip = tuple[Any, Any] | None
Function = Callable[[Any], Any]
_LEVELS = np.arange(256, dtype=np.float32) / np.float32(255)
#: Pillow's weights of red, green and blue in grey, which float32 holds exactly.
_GREY = np.array([19595, 38470, 7471], np.float32) / 2**16


@dataclasses.dataclass(frozen=True, eq=False)
class Ball:
    """All inputs within eps. Its points are the inputs themselves."""

    clip: Clip
    norm: str = "linf"

    @property
    def identity(self) -> Any:
        """All that a saved result or a kept program may depend on."""
        return type(self).__name__, dataclasses.astuple(self)

    @property
    def options(self) -> dict[str, Any]:
        """For `zono_jax.certify` and `zono_jax.attack`."""
        return {"clip": self.clip, "norm": self.norm}

    @property
    def uses_eps(self) -> bool:
        """Whether the region grows with eps."""
        return True

    def title(self, eps: float) -> str:
        """How a headline begins."""
        return f"At eps {eps:.4g}" + ("" if self.norm == "linf" else f" in {self.norm.upper()}")

    def radius(self, eps: float) -> np.ndarray:
        """One number, or one for each entry of a point."""
        return np.asarray(eps, np.float32)

    def center(self, x: Any) -> Any:
        """The point that stands for `x` itself."""
        return x

    def around(self, x: Any) -> Function:
        """From a point of the region around `x` to the input that it stands for."""
        return lambda point: point

    def settled(self, margin: Function, point: Any, center: Any, radius: Any) -> Any:
        """A point that the region really has, near one of its ball, and with a low `margin`."""
        return point

    def holds(self, point: np.ndarray, center: np.ndarray, eps: float) -> bool:
        """Whether a point of the ball is one that the region really has."""
        return True

    def parts(self, problem: Problem, point: np.ndarray) -> list[Problem]:
        """Smaller boxes, with all that the region has of this one, if it lacks `point`."""
        return []

    def strengths(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """What was done at each point, by name."""
        return {}


@dataclasses.dataclass(frozen=True, eq=False)
class Changes(Ball):
    """An image's brightness and contrast, as the fuzzer changes them, but with no rounding.

    A point has the strength of each change, and then a move for each of `pixels` values.
    """

    sizes: Mapping[str, float] = dataclasses.field(default_factory=dict)
    pixels: int = 0

    def __post_init__(self) -> None:
        # The order is that of a point's strengths, and a kept program's key does not have it.
        object.__setattr__(self, "sizes", dict(sorted(self.sizes.items())))

    @property
    def uses_eps(self) -> bool:
        return self.pixels > 0

    def title(self, eps: float) -> str:
        sizes = [f"{kind} ±{100 * size:.4g}%" for kind, size in self.sizes.items()]
        return "For " + " and ".join(sizes) + f", and then eps {eps:.4g}" * self.uses_eps

    def radius(self, eps: float) -> np.ndarray:
        return np.array([*self.sizes.values(), *[eps] * self.pixels], np.float32)

    def center(self, x: Any) -> Any:
        return _numpy_of(x).zeros(len(self.sizes) + self.pixels, x.dtype)

    def around(self, x: Any) -> Function:
        # Each of the 256 levels is changed once, and pixels look theirs up. So equal pixels share
        # a relaxation, and the work does not grow with the image.
        xp = _numpy_of(x)
        levels, area = xp.rint(255 * x).astype(np.int32), x.shape[0] * x.shape[1]
        is_colour = x.shape[2] == 3
        planes = 3 if is_colour else 1
        bins = levels.reshape(-1, planes) + 256 * np.arange(planes, dtype=np.int32)[None]
        length = {"length" if xp is jnp else "minlength": 256 * planes}
        counts = xp.bincount(bins.ravel(), **length).reshape(planes, 256).astype(x.dtype)

        def image(point: Any) -> Any:
            xp, table = _numpy_of(point), _LEVELS.astype(x.dtype)
            strength = {kind: point[i] for i, kind in enumerate(self.sizes)}
            if "brightness" in strength:
                table = xp.minimum(table + strength["brightness"] * table, 1)
            if "contrast" in strength:
                sums = (counts * table[None]).sum(1)
                grey = (sums * _GREY).sum() / area if is_colour else sums[0] / x.size
                table = xp.clip(table + strength["contrast"] * (table - grey), 0, 1)
            changed = table[levels]
            if self.pixels:
                changed = xp.clip(changed + point[len(self.sizes) :].reshape(x.shape), 0, 1)
            return changed

        return image

    def strengths(self, points: np.ndarray) -> dict[str, np.ndarray]:
        return {kind: points[:, i] for i, kind in enumerate(self.sizes)}


def over_points(region: Ball, f: Function, x: Any) -> Function:
    """`f` as a function of the points of the region around `x`."""
    input_at = region.around(x)
    return lambda point: f(input_at(point))


def _numpy_of(x: Any) -> Any:
    return jnp if isinstance(x, jax.Array) else np
