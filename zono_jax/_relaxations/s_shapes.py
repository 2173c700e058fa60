"""Sigmoid, tanh and their like: convex below 0, concave above, and with values in [-1, 1]."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._floats import rounding
from zono_jax._relaxations import deepz
from zono_jax._relaxations.band import Band, Function

_SHORT = 1e-4
"""Over a shorter interval, a chord's slope is mostly rounding error."""


class SShape(NamedTuple):
    f: Function
    derivative: Function
    touch: Function
    """Roughly where, above 0, the derivative has this value. Soundness does not rest on it."""

    def mirrored(self) -> "SShape":
        """-f(-x). A line above it is one below f."""
        return self._replace(f=lambda x: -self.f(-x), derivative=lambda x: self.derivative(-x))


def _inverse_of_tanh_slope(slope: Array) -> Array:
    return jnp.log((1 + jnp.sqrt(1 - slope)) * lax.rsqrt(slope))


_PEAK_OF_ERF = 2 / math.sqrt(math.pi)
TANH = SShape(lax.tanh, lambda x: 1 - lax.tanh(x) ** 2, _inverse_of_tanh_slope)
LOGISTIC = SShape(
    lax.logistic,
    lambda x: lax.logistic(x) * (1 - lax.logistic(x)),
    lambda slope: 2 * _inverse_of_tanh_slope(4 * slope),
)
ERF = SShape(
    lax.erf,
    lambda x: _PEAK_OF_ERF * lax.exp(-x * x),
    lambda slope: jnp.sqrt(jnp.log(_PEAK_OF_ERF / slope)),
)
HALF_ATAN = SShape(
    lambda x: 0.5 * lax.atan(x),
    lambda x: 0.5 / (1 + x * x),
    lambda slope: jnp.sqrt(0.5 / slope - 1),
)

NAMED = {"tanh": TANH, "logistic": LOGISTIC, "erf": ERF, "half_atan": HALF_ATAN}


def chord(lower: Array, upper: Array, shape: SShape) -> Array:
    """The slope from end to end, which is never negative."""
    is_short = upper - lower <= _SHORT
    slope = (shape.f(upper) - shape.f(lower)) / jnp.where(is_short, 1, upper - lower)
    return jnp.maximum(jnp.where(is_short, shape.derivative(upper), slope), 0)


def offset_above(lower: Array, upper: Array, shape: SShape, slope: Array, point: Array) -> Array:
    """What lifts a slope that is not negative above the function, exact or computed.

    `point` lies in the concave part of the interval, or is its upper end. The nearer the derivative
    there is to the slope, the lower the offset.
    """
    start = jnp.clip(0, lower, upper)  # of the concave part
    # f(z) - slope * z is greatest at an end of the convex part. On the concave part it lies under
    # its tangent at `point`, whose slope we know only roughly.
    inexact = rounding.function_error(lower.dtype)
    tilt = shape.derivative(point) - slope
    rise = jnp.maximum(
        (tilt + 4 * inexact) * (upper - point), (tilt - 4 * inexact) * (start - point)
    )
    at_lower, at_start, at_point = (shape.f(z) - slope * z for z in (lower, start, point))
    offset = jnp.maximum(jnp.maximum(at_lower, at_start), at_point + rise)
    reach = jnp.maximum(jnp.abs(lower), jnp.abs(upper))
    # The slope is not negative, and `inexact` is far more than covers its being flushed.
    error = rounding.error(2 + (slope + 2 * jnp.abs(tilt) + inexact) * reach, 8)
    # Once for our own evaluation of f, once for the model's, and once to spare.
    return offset + 3 * inexact + error


def better_band(lower: Array, upper: Array, shape: SShape) -> Band:
    """For each element, the band with the chord's slope if it is the narrower, or Theorem 3.2's."""
    paper = deepz.theorem_3_2(lower, upper, shape.f, shape.derivative)
    slope = lax.optimization_barrier(chord(lower, upper, shape))
    # A slope that rounding has taken past the peak has no such point, and is nearest to that at 0.
    touch = jnp.fmax(shape.touch(lax.stop_gradient(slope)), 0)

    def above(lower: Array, upper: Array, shape: SShape) -> Array:
        return offset_above(lower, upper, shape, slope, jnp.clip(touch, lower, upper))

    offset = -above(-upper, -lower, shape.mirrored()), above(lower, upper, shape)
    is_better = offset[1] - offset[0] < paper.offset[1] - paper.offset[0]
    return jax.tree.map(
        lambda x, y: jnp.where(is_better, x, y), Band(slope, offset, paper.image), paper
    )
