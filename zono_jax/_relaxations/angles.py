"""Sines, the angle of a point, and remainders."""

import math
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from zono_jax._floats import rounding
from zono_jax._relaxations.band import Band, Function, Interval, line_size, ratio, size

_PIECES = 16


def wave_error(lower: Array, upper: Array, dtype: DTypeLike) -> Array:
    """A library that reduces its argument in plain floats errs in proportion to that."""
    return rounding.function_error(dtype) * (1 + size(lower, upper))


def wave(lower: Array, upper: Array, f: Function) -> Band:
    """Sine or cosine. Between two samples h apart, either is within h²/8 of its chord."""
    shares = jnp.expand_dims(jnp.linspace(0, 1, _PIECES + 1)[1:-1], range(1, lower.ndim + 1))
    inner = lower[None] + shares.astype(lower.dtype) * (upper - lower)[None]
    inner = jnp.clip(inner, lower[None], upper[None])
    places = lax.optimization_barrier(jnp.concatenate([lower[None], inner, upper[None]]))
    values = f(places)
    inexact = wave_error(lower, upper, lower.dtype)
    # Once for our own evaluation, once for the model's, and once for the roundings here.
    slack = 0.1251 * jnp.square(jnp.diff(places, axis=0)).max(0) + 3 * inexact
    least = jnp.maximum(values.min(0) - slack, -1 - 2 * inexact)
    most = jnp.minimum(values.max(0) + slack, 1 + 2 * inexact)
    slope = jnp.clip(ratio(values[-1] - values[0], upper - lower), -1, 1)
    rest = values - slope[None] * places
    below, above = rest.min(0) - slack, rest.max(0) + slack
    follows = above - below < most - least
    offset = jnp.where(follows, below, least), jnp.where(follows, above, most)
    return Band(jnp.where(follows, slope, 0), offset, (least, most))


def angle(y: Interval, x: Interval) -> tuple[tuple[Array, Array], Interval, Interval]:
    """For `atan2(y, x)`: a slope on each operand, an offset and an image."""
    # Absolute, for values up to π: our own evaluation, the model's, and the roundings here.
    inexact = 10 * rounding.function_error(x[0].dtype)
    # Off the cut along the negative x axis, the angle is least and greatest at corners.
    cut = (x[0] <= 0) & (y[0] <= 0) & (y[1] >= 0)
    x, y = (tuple(jnp.where(cut, 1, end) for end in ends) for ends in (x, y))  # type: ignore[assignment]
    corners = [lax.atan2(b, a) for b in y for a in x]
    least = jnp.where(cut, -math.pi, reduce(jnp.minimum, corners)) - inexact
    most = jnp.where(cut, math.pi, reduce(jnp.maximum, corners)) + inexact

    # At a distance r from the origin, no second derivative exceeds 1 / r².
    (a, x_radius), (b, y_radius) = rounding.halved(*x), rounding.halved(*y)
    nearest = sum(jnp.square(jnp.clip(0, *ends)) for ends in (x, y))
    usable = ~cut & (nearest > 1e-15) & (size(*x) + size(*y) < 1e15)
    square, nearest = jnp.where(usable, a * a + b * b, 1), jnp.where(usable, nearest, 1)
    slopes = jnp.where(usable, a, 0) / square, jnp.where(usable, -b, 0) / square
    # The slopes err by a reciprocal's allowance. Where the plane is used, they multiply under 4π.
    radius = 0.501 * (x_radius**2 + y_radius**2) / nearest + 2 * inexact
    middle = lax.atan2(b, a) - slopes[0] * b - slopes[1] * a
    follows = usable & (2 * radius < most - least)
    offset = jnp.where(follows, middle - radius, least), jnp.where(follows, middle + radius, most)
    return (
        (jnp.where(follows, slopes[0], 0), jnp.where(follows, slopes[1], 0)),
        offset,
        (least, most),
    )


def remainder(x: Interval, y: Interval) -> tuple[tuple[Array, Array], Interval, Interval]:
    """The same for `x - y * trunc(x / y)`, where y is of one sign. Its sign is that of x."""
    corners = [p / q for p in x for q in y]
    inexact = 3 * rounding.reciprocal_error(corners[0].dtype)
    low, high = reduce(jnp.minimum, corners), reduce(jnp.maximum, corners)
    low, high = jnp.trunc(low - inexact * jnp.abs(low)), jnp.trunc(high + inexact * jnp.abs(high))
    # A library may compute it by that formula, which rounds.
    follows = (low == high) & (jnp.abs(high) < 2**20) & (size(*y) < 1e37)
    error = rounding.error(size(*x) + line_size(jnp.where(follows, high, 0), *y), 2)
    least, most = (jnp.clip(end, -size(*y), size(*y)) for end in x)
    image = jnp.minimum(least, 0), jnp.maximum(most, 0)
    offset = jnp.where(follows, -error, image[0]), jnp.where(follows, error, image[1])
    return (follows.astype(error.dtype), jnp.where(follows, -high, 0)), offset, image
