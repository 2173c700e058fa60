"""The regions of `brink certify`: which inputs near each one a verdict is about.

A region is a ball around a center in some space of points, and a map from points to inputs.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .decide import Problem

Clip = tuple[Any, Any] | None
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

    def input_at(self, point: Any, x: Any) -> Any:
        """The input that a point of the region around `x` stands for."""
        return point

    def settled(self, margin: Callable[[Any], Any], point: Any, center: Any, radius: Any) -> Any:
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

    def input_at(self, point: Any, x: Any) -> Any:
        xp, strength = _numpy_of(point), {kind: point[i] for i, kind in enumerate(self.sizes)}
        if "brightness" in strength:
            x = xp.minimum(x + strength["brightness"] * x, 1)
        if "contrast" in strength:
            grey = (x * _GREY[None, None]).sum(2) if x.shape[2] == 3 else x
            x = xp.clip(x + strength["contrast"] * (x - grey.mean()), 0, 1)
        if self.pixels:
            x = xp.clip(x + point[len(self.sizes) :].reshape(x.shape), 0, 1)
        return x

    def strengths(self, points: np.ndarray) -> dict[str, np.ndarray]:
        return {kind: points[:, i] for i, kind in enumerate(self.sizes)}


def over_points(region: Ball, f: Callable[[Any], Any], x: Any) -> Callable[[Any], Any]:
    """`f` as a function of the points of the region around `x`."""
    return lambda point: f(region.input_at(point, x))


def _numpy_of(x: Any) -> Any:
    return jnp if isinstance(x, jax.Array) else np
