"""How much of a box lies on one side of a plane.

A linear function of a uniform point is a sum of independent terms, so the mean of any wave of it is
a product. Selberg's polynomial is a sum of waves that is nowhere above an interval's indicator, and
so its mean is a lower bound on the share. It holds for whole numbers as for reals.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from zono_jax._floats import rounding

#: A longer side, and a real one, is taken as so many points.
MOST_POINTS = 2**16
#: The bound loses about the function's density at the plane, over twice this.
_WAVES = 63
#: The function's range as a share of the period, which keeps the interval's far end away from it.
_SPAN = 0.9

_K = np.arange(1, _WAVES + 1, dtype=np.float32)
_T = np.arange(1, _WAVES + 1) / (_WAVES + 1)
#: Vaaler's sine series for a sawtooth, and Fejér's kernel, which bounds that series' error.
_VAALER = ((np.pi * _T * (1 - _T) / np.tan(np.pi * _T) + _T) / (np.pi * _K)).astype(np.float32)
_FEJER = ((1 - _T) / (_WAVES + 1)).astype(np.float32)


def share_above(offset: Array, slopes: Array, points: Array) -> Array:
    """A lower bound on the share of the box [-1, 1]ⁿ in which `offset + slopes · t` is above 0.

    Side i has `points[i]` evenly spaced points, its ends included; or infinitely many.
    """
    sizes = jnp.abs(slopes)
    reach = sizes.sum()
    # A point of a longer side is within 4 / MOST_POINTS of the point with its rank in a shorter.
    coarse = jnp.where(points > MOST_POINTS, sizes, 0).sum() * (4 / MOST_POINTS)
    # The error is that of `reach`, and of the steps below.
    level = coarse + rounding.error(reach + jnp.abs(offset), len(sizes) + 16) - offset
    points, period = jnp.minimum(points, MOST_POINTS), reach * (2 / _SPAN)
    steps = 2 * sizes / period / jnp.maximum(points - 1, 1)
    means = _mean_cosine(steps[:, None] * _K[None], points[:, None]).prod(0)

    # The interval runs from `start` to 1/2, in periods.
    start = level / period
    turns = 2 * start * _K
    waves = _VAALER * _sin_pi(turns) + _FEJER * (_sin_pi(turns + 0.5) + (-1) ** _K)
    share = 0.5 - start - 1 / (_WAVES + 1) - (means * waves).sum()
    # Mean k errs by under 3k + 40n units, and its weights add up to 2.5, or to 42 with k.
    share -= rounding.unit(share.dtype) * (1024 + 128 * len(sizes))
    share = jnp.where((level < reach) & (share > 0), share, 0)
    return jnp.where(level < -reach, 1, share)


def _mean_cosine(step: Array, count: Array) -> Array:
    """The mean of cos(2πx) over `count` points that are `step` apart, and centered on 0."""
    whole = jnp.round(step)
    rest = jnp.abs(step - whole)
    ratio = jnp.where(rest > 2.0**-60, _sin_pi(count * rest) / (count * _sin_pi(rest)), 1)
    return ratio * _sign(whole * (count - 1))


def _sin_pi(x: Array) -> Array:
    """sin(πx) by Taylor's series, which is quicker than a library's and has a known error."""
    whole = jnp.round(x)
    angle = np.float32(np.pi) * (x - whole)
    series = jnp.zeros_like(angle)
    for k in reversed(range(7)):
        series = (-1) ** k / math.factorial(2 * k + 1) + series * (angle * angle)
    return _sign(whole) * angle * series


def _sign(whole: Array) -> Array:
    """-1 to the power of a whole number."""
    return 1 - 2 * (whole - 2 * jnp.floor(0.5 * whole))
