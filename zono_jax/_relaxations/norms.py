"""A vector over its own length, `d / σ(d)` with `σ(d)² = weight · d·d + ε`.

Let ε be the square of one more element, so that σ is a norm. The deviation from the center c is
`a c + p`, with p at a right angle to c. In units of σ(c), let p have the length b. Then

    d / σ(d) = (cos · c + p / n) / σ(c),  with  n = sqrt((1 + a)² + b²)  and  cos = (1 + a) / n.

A group is the last axis of a vector, and has one of each other number.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from zono_jax._floats import balls, rounding
from zono_jax._relaxations import ellipsoids
from zono_jax._relaxations.band import Interval

_SHORTEST = 2.0**-20


class Cone(NamedTuple):
    """Where a vector lies, as seen from the origin."""

    inverse: Array
    """1 / σ(c), but for the relative error."""
    relative: float
    """That of each number that is worked out from a cone."""
    stretch: Interval
    """1 + a."""
    across: Array
    """A bound on b."""
    box: Array
    """A bound on each element of p."""
    matrices: Array
    """These hold p."""


class Plane(NamedTuple):
    """The result is `slope · δ + (tilt · (c·δ) + offset) · c`, and a rest.

    That is within `box` and in `matrices`.
    """

    slope: Array
    tilt: Array
    offset: Interval
    box: Array
    matrices: Array


def cone(
    center: Array, deviation: Array, q: Array, along: Interval, weight: float, epsilon: Array
) -> Cone:
    """The matrices q hold δ, and `along` holds `c·δ`. ε has to be far above the subnormals."""
    count, dtype = center.shape[-1], center.dtype
    # σ(c)² errs by its sum, and a number has it or a root in it up to four times.
    relative = rounding.gamma(2 * count + 24, dtype) + 6 * rounding.function_error(dtype)
    inverse = lax.rsqrt(weight * jnp.square(center).sum(-1) + epsilon)
    # Of a longer center, the cube of this could underflow.
    inverse = jnp.where(inverse > _SHORTEST, inverse, jnp.nan)
    scale = weight * jnp.square(inverse)
    most = scale * jnp.maximum(-along[0], along[1])
    error = relative * (1 + most)
    stretch, most = (1 + scale * along[0] - error, 1 + scale * along[1] + error), most + error

    # As an exact projection would, its absolute values stretch no vector more than twice.
    less = (scale[..., None] * center)[..., None, :] * center[..., None]
    projection = ellipsoids.diagonal(jnp.ones_like(scale), count) - less
    held = jnp.einsum("...ik,...kl,...jl->...ij", projection, q, projection, precision="highest")
    held = ellipsoids.raised(held, 4 * ellipsoids.size(q), 4 * count)
    squared = scale * ellipsoids.longest(held) + epsilon * jnp.square(inverse * most)
    whole = scale * jnp.square(balls.length(deviation, "l2"))
    across = jnp.sqrt(jnp.where(squared < whole, squared, whole) + _SHORTEST**2) * (1 + relative)
    box = (deviation + most[..., None] * rounding.size(center)) * (1 + relative)
    return Cone(inverse, relative, stretch, across, box, held)


def least_norm(x: Cone, epsilon: Array) -> Array:
    """σ(d) is at least this, by Cauchy-Schwarz."""
    return jnp.fmax(x.stretch[0] / x.inverse, jnp.sqrt(epsilon)) * (1 - x.relative)


def plane(x: Cone, gains: Interval, weight: float) -> Plane:
    """For the quotient times any factor between these gains, which lie on both sides of 1."""
    (nearest, farthest), more, less = x.stretch, 1 + x.relative, 1 - x.relative
    low, high = gains[0] * less, gains[1] * more
    near = jnp.maximum(nearest, 0)
    cos = jnp.where(near > _SHORTEST, low * near * _over(near, x.across), -high)

    # p / n is no longer than b / sqrt(near² + b²), which is concave, and so lies under a tangent.
    # A large 1 / n is cut off at that tangent's slope, and a ball of its height holds the rest.
    touch = jnp.minimum(0.5 * x.across, 1 / _SHORTEST)
    over = _over(near, touch)
    steepest, height = jnp.square(near * over) * over + _SHORTEST, (touch * over) ** 3
    flattest = jnp.minimum(_over(jnp.maximum(farthest, -nearest), x.across), steepest)
    slope, spread = rounding.halved(low * flattest * x.inverse, high * steepest * x.inverse)
    spread += x.relative * slope
    ball = high * height * weight**-0.5
    matrices = ellipsoids.with_ball(x.matrices * jnp.square(spread)[..., None, None], ball)

    error = x.relative * slope * (1 + jnp.maximum(farthest, -nearest))
    offset = cos * x.inverse - error, high * x.inverse + error
    box = (spread[..., None] * x.box + ball[..., None]) * more
    return Plane(slope, -slope * weight * jnp.square(x.inverse), offset, box, matrices)


def _over(x: Array, y: Array) -> Array:
    return lax.rsqrt(jnp.square(x) + jnp.square(y))
