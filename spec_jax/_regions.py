"""The inputs near each one that a verdict is about."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from spec_jax._drawing import in_ball

Function = Callable[[Any], Any]
Limits = tuple[Any, Any] | None
Box = tuple[np.ndarray, np.ndarray]

#: Each norm's order, as `np.linalg.norm` takes it.
ORDERS = {"linf": np.inf, "l2": 2, "l1": 1}


class Region:
    """A ball in some space of points, and a map from those points to inputs.

    As it stands, the points are the inputs, and the ball is that of L∞ with the radius eps. A
    region of your own overrides `center` and `around`, and whatever else differs. Bounds cover the
    whole ball. A region that is only a part of its ball also overrides `contains`,
    and to be sampled `draw`.

    Example:
        >>> class Offset(Region):  # Adds one number, of up to eps, to every entry.
        ...     def center(self, x):
        ...         return jnp.zeros(1)
        ...     def around(self, x):
        ...         return lambda point: x + point[0]
    """

    #: Of the ball: "linf", "l2" or "l1".
    norm = "linf"
    #: Whether the region grows with eps.
    uses_eps = True
    #: How far the input may lie from the one that is meant, if it was rounded when it was read.
    rounding = 0.0

    def center(self, x: Any) -> Any:
        """The point that stands for `x` itself."""
        return x

    def around(self, x: Any) -> Function:
        """From a point of the region around `x` to the input that it stands for."""
        return lambda point: point

    def radius(self, eps: float) -> np.ndarray:
        """One number, or one for each entry of a point."""
        return np.asarray(eps, np.float32)

    def limits(self, center: Any) -> Limits:
        """The least and the greatest point, which cut the ball; or None."""
        return None

    def contains(self, point: np.ndarray, center: np.ndarray, eps: float) -> bool:
        """Whether a point of the ball is one that the region really has."""
        # Every search rounds the ball's box inward, but not every one a point's length.
        move = point.astype(np.float64) - center
        return self.norm == "linf" or bool(length(move, self.norm) <= self.radius(eps).max())

    def snap(self, margin: Function, point: Any, center: Any, radius: Any) -> Any:
        """A point that the region has, near one of its ball, and with a low `margin`. In JAX."""
        return point

    def draw(self, key: jax.Array, center: Any, radius: Any) -> jax.Array:
        """A random point that the region has, in JAX. A share of the region is one of these."""
        return in_ball(key, center, radius, self.limits(center), self.norm)

    def split(self, box: Box, point: np.ndarray) -> list[Box]:
        """Smaller boxes with all that the region has of `box`, if it lacks that box's `point`."""
        return []

    def exact_ends(self, centers: np.ndarray, eps: float, rounding: np.ndarray) -> Box:
        """For a batch, the ends of the region's box that need no rounding, and NaN for the rest.

        `rounding` is the most that reading moved each entry of an input. Such ends matter to trees,
        whose thresholds often lie on them.
        """
        return np.full(centers.shape, np.nan), np.full(centers.shape, np.nan)

    def fewest_points(self, eps: float) -> float:
        """A lower bound on how many points it has around any input, to spare asking."""
        return 0

    def points(self, center: np.ndarray, eps: float, most: int) -> np.ndarray | None:
        """All of its points in NumPy, or None if there may be more than `most`."""
        return None

    def title(self, eps: float) -> str:
        """How a headline begins."""
        return f"For {type(self).__name__} at eps {eps:.4g}"

    def strengths(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """What was done at each of a batch of points, by name, for reports."""
        return {}

    def describe(self, point: np.ndarray) -> str:
        """What was done at one point, in words."""
        told = (f"{kind} {100 * x[0]:+.3g}%" for kind, x in self.strengths(point[None]).items())
        return ", ".join(told).replace(" -", " −")

    def over_points(self, f: Function, x: Any) -> Function:
        """`f` as a function of the points of the region around `x`."""
        input_at = self.around(x)
        return lambda point: f(input_at(point))


@dataclasses.dataclass(frozen=True, eq=False)
class Ball(Region):
    """All inputs within eps.

    Attributes:
        clip: The least and the greatest value of an entry, or None.
        norm: "linf", "l2" or "l1".
        rounding: How far, in that norm, the input may lie from the one that is meant. The ball is
            wider by as much, and a counterexample has to lie as much further in.
    """

    clip: Limits = None
    norm: str = "linf"
    rounding: float = 0.0

    def radius(self, eps: float) -> np.ndarray:
        return np.asarray(eps + self.rounding, np.float32)

    def limits(self, center: Any) -> Limits:
        return self.clip

    def contains(self, point: np.ndarray, center: np.ndarray, eps: float) -> bool:
        moved = length(point.astype(np.float64) - center, self.norm)
        is_box = self.norm == "linf" and self.rounding == 0
        return is_box or moved <= max(eps - self.rounding, 0)

    def snap(self, margin: Function, point: Any, center: Any, radius: Any) -> Any:
        if self.rounding == 0:
            return point
        return center + shortened(point - center, radius - 2 * self.rounding, self.norm)

    draw = Region.draw

    def exact_ends(self, centers: np.ndarray, eps: float, rounding: np.ndarray) -> Box:
        reach = np.where(rounding + self.rounding == 0, eps, np.nan)
        return whole_ends(centers, reach, *(self.clip or (-np.inf, np.inf)))

    def title(self, eps: float) -> str:
        return f"At eps {eps:.4g}{in_norm(self.norm)}"


def whole_ends(centers: np.ndarray, reach: np.ndarray, low: Any, high: Any) -> Box:
    """`centers ± reach` within the limits, where all that is in whole float32s. Elsewhere NaN."""
    wide = centers.astype(np.float64)
    with np.errstate(invalid="ignore"):
        is_whole = (centers % 1 == 0) & (reach % 1 == 0) & (low <= centers) & (centers <= high)
        ends = np.maximum(wide - reach, low), np.minimum(wide + reach, high)
        lower, upper = (
            np.where(is_whole & (x % 1 == 0) & (abs(x) < 2**24), x, np.nan) for x in ends
        )
    return lower, upper


def length(move: np.ndarray, norm: str) -> float:
    """The norm of all entries together."""
    return float(np.linalg.norm(np.ravel(move), ORDERS[norm])) if np.size(move) else 0.0


def shortened(move: jax.Array, most: Any, norm: str) -> jax.Array:
    """`move`, cut down to a norm a little under `most`, so that rounding leaves it inside."""
    most = jnp.maximum(most, 0) * (1 - 2.0**-10)
    if norm == "linf":
        return jnp.clip(move, -most, most)
    size = jnp.linalg.norm(move.ravel(), ORDERS[norm])
    return move * jnp.where(size > most, most / size, 1)


def in_norm(norm: str) -> str:
    """What a headline says after an eps."""
    return "" if norm == "linf" else f" in {norm.upper()}"


def numpy_of(x: Any) -> Any:
    """The library that keeps `x` what it is: float64 on the host, or traced in JAX."""
    return jnp if isinstance(x, jax.Array) else np
