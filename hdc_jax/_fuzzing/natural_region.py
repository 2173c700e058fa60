"""The natural changes as a region, to draw samples from."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import spec_jax

from . import changes
from .draws import noise_of
from .natural import PARTS

_LEVELS = np.arange(256, dtype=np.float32) / np.float32(255)
#: Float32 holds every whole number up to here.
_SEEDS = 2**24


@dataclasses.dataclass(frozen=True)
class NaturalChanges(spec_jax.Region):
    """The changes that the fuzzer's natural strategies make to an 8-bit HWC image in [0, 1].

    A sample mixes one, two or three kinds. Their number, the kinds, and the strength and the
    direction of each are drawn evenly. A point has each kind's step, then each kind's direction,
    and then the seed of the noise. Bounds do not cover this region.

    Attributes:
        shape: The image's.
        strategy: As for `fuzz`: "natural", or kinds with any sizes, such as "blur:2,jpeg".

    Example:
        >>> zono_jax.sample(key, model, image, label, region=NaturalChanges(image.shape))
    """

    shape: tuple[int, ...]
    strategy: str = "natural"

    uses_eps = False

    def __post_init__(self) -> None:
        if len(self.shape) != 3:
            raise ValueError(f"natural changes need an HWC image, and not the shape {self.shape}")
        _ = self._changes  # A wrong strategy is refused now.

    @functools.cached_property
    def _changes(self) -> changes.Changes:
        return changes.Changes.named(self.strategy.split(","), self.shape)

    def center(self, x: Any) -> Any:
        return np.zeros(2 * len(self._changes.tables) + 1, np.float32)

    def draw(self, key: Array, center: Any, radius: Any) -> Array:
        ways = np.array([len(changes.KINDS[kind]) for kind in self._changes.tables])
        kinds = len(ways)
        highest = np.array([*[changes.STEPS] * kinds, *ways, _SEEDS, min(PARTS, kinds)], np.int32)
        for_numbers, for_order = jax.random.split(key)
        numbers = jax.random.randint(for_numbers, highest.shape, 0, highest)
        is_used = jax.random.permutation(for_order, kinds) <= numbers[-1]
        steps = jnp.where(is_used, numbers[:kinds] + 1, 0)
        return jnp.concatenate([steps, numbers[kinds:-1]]).astype(jnp.float32)

    def around(self, x: Any) -> Any:
        return functools.partial(_changed, self, jnp.asarray(x, jnp.float32))

    def title(self, eps: float) -> str:
        if "natural" in self.strategy.split(","):
            return "For natural changes"
        return f"For {', '.join(self._changes.tables)}"

    def describe(self, point: np.ndarray) -> str:
        steps, directions = point[:-1].astype(int).reshape(2, -1)
        parts = zip(self._changes.tables.items(), steps, directions, strict=True)
        return ", ".join(
            changes.describe(kind, table[step], way) for (kind, table), step, way in parts if step
        )


@functools.partial(jax.jit, static_argnums=0)
def _changed(region: NaturalChanges, x: Array, point: Array) -> Array:
    point, levels = point.astype(jnp.int32), jnp.rint(255 * x).astype(jnp.int32)
    draws = noise_of(jax.random.key(point[-1]), x.shape)
    steps, directions = point[:-1].reshape(2, -1)
    return jnp.asarray(_LEVELS)[region._changes.apply(levels, steps, directions, draws)]
