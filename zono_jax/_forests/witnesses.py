"""From a box of a forest's features back to inputs that may lead into it.

They are guesses, which are right where each feature is one entry of the input, moved or scaled.
The model has the last word on each.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Sources(NamedTuple):
    """Each feature is about `value + slope * (x[entry] - center[entry])`, for a flat input x."""

    entry: Any
    value: Any
    slope: Any


def sources_of(features: Callable[[Any], Any], center: Any) -> Sources:
    """A move of each entry by its own number shows which one a feature follows."""
    value, slope = jax.jvp(features, (center,), (jnp.ones_like(center),))
    numbers = jnp.arange(center.size, dtype=center.dtype).reshape(center.shape)
    entry = jnp.rint(jnp.nan_to_num(jax.jvp(features, (center,), (numbers,))[1] / slope))
    return Sources(jnp.clip(entry, 0, center.size - 1).astype(np.int32), value, slope)


def candidates(
    sources: Sources,
    lower: np.ndarray,
    upper: np.ndarray,
    centers: np.ndarray,
    least: np.ndarray,
    most: np.ndarray,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Inputs between `least` and `most` for a batch of boxes, and which of them are worth a try.

    An entry stays at its center if it can. The others take the nearest whole number that fits, or
    else the middle; then just the nearest value, which suits a ball; and then the middle, which is
    the farthest from any rounding.
    """
    shape, dtype = centers.shape, centers.dtype
    centers, least, most = (x.astype(float).reshape(len(x), -1) for x in (centers, least, most))
    rows, slope = np.arange(len(centers))[:, None], sources.slope.astype(float)
    with np.errstate(all="ignore"):
        # For a feature that is a copy, the offset is exactly 0.
        offset = centers[rows, sources.entry] - sources.value / slope
        ends = lower / slope + offset, upper / slope + offset
    follows = np.isfinite(offset)
    low, high = least.copy(), most.copy()
    np.maximum.at(low, (rows, sources.entry), np.where(follows, np.minimum(*ends), -np.inf))
    np.minimum.at(high, (rows, sources.entry), np.where(follows, np.maximum(*ends), np.inf))

    nearest, middle = np.clip(centers, low, high), (low + high) / 2
    whole = np.where(nearest > centers, np.ceil(nearest), np.floor(nearest))
    plain = np.where((low <= whole) & (whole <= high), whole, middle)
    tried: list[np.ndarray] = []
    for moved in (plain, nearest, middle):
        points = np.clip(np.where(nearest == centers, centers, moved), least, most).astype(dtype)
        is_new = np.all([(least <= most).all(1), *((points != x).any(1) for x in tried)], 0)
        tried.append(points)
        yield points.reshape(shape), is_new
