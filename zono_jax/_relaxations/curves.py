"""Bands around convex and concave functions."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from zono_jax._floats import rounding
from zono_jax._relaxations.band import Band, Function, Interval, line_size, ratio, size


@dataclass(frozen=True)
class Curve:
    """A function that is convex or concave, and monotone or least at zero."""

    f: Function
    derivative: Function
    touch: Function
    """Roughly where the derivative has this value. Precision depends on it, and soundness not."""
    convex: bool = True
    unit_error: bool = False
    """Whether a library's error near a zero of f may be that of a value of 1."""
    positive: bool = False
    arithmetic: bool = False
    """Whether it is one multiplication or division, and so far more exact than a library's."""
    exponent: float | None = None
    """For a power, which a library may compute as `exp(exponent * log(x))`."""

    def error(self, value: Array) -> Array:
        """Once for our own evaluation, once for the model's, and once to spare."""
        return 3 * self.error_in(value.dtype, value) + rounding.floor(value.dtype)

    def error_in(self, dtype: DTypeLike, value: Array) -> Array:
        """That of one evaluation in this dtype, but for an underflow."""
        relative = rounding.reciprocal_error if self.arithmetic else rounding.function_error
        scale = lax.stop_gradient(jnp.abs(value) + float(self.unit_error))
        if self.exponent is not None:  # this still rises with the value
            logarithm = jnp.abs(jnp.log(jnp.where(scale > 0, scale, 1)))
            scale *= 2 + abs(self.exponent) + 2 * logarithm
        return relative(dtype) * scale


SQUARE = Curve(jnp.square, lambda x: 2 * x, lambda s: s / 2, positive=True, arithmetic=True)
RECIPROCAL = Curve(
    jnp.reciprocal, lambda x: -jnp.square(1 / x), lambda s: lax.rsqrt(-s), arithmetic=True
)
CURVES = {
    "square": SQUARE,
    "exp": Curve(lax.exp, lax.exp, lax.log, positive=True),
    "expm1": Curve(lax.expm1, lax.exp, lax.log, unit_error=True),
    "log": Curve(lax.log, jnp.reciprocal, jnp.reciprocal, convex=False, unit_error=True),
    "log1p": Curve(
        lax.log1p, lambda x: 1 / (1 + x), lambda s: 1 / s - 1, convex=False, unit_error=True
    ),
    "sqrt": Curve(
        lax.sqrt,
        lambda x: 0.5 * lax.rsqrt(x),
        lambda s: 0.25 / (s * s),
        convex=False,
        positive=True,
    ),
    "rsqrt": Curve(
        lax.rsqrt, lambda x: -0.5 * lax.rsqrt(x) / x, lambda s: (-2 * s) ** (-2 / 3), positive=True
    ),
}


def power(p: float) -> Curve:
    """`x ** p`, for an x that is not negative."""
    return Curve(
        lambda x: x**p,
        lambda x: p * x ** (p - 1),
        lambda s: (s / p) ** (1 / (p - 1)),
        convex=not 0 < p < 1,
        positive=True,
        exponent=p,
    )


def image(lower: Array, upper: Array, curve: Curve) -> Interval:
    """What the curve's values lie in, exact or computed."""
    at_lower, at_upper = curve.f(lower), curve.f(upper)
    errors = curve.error(at_lower), curve.error(at_upper)
    least = jnp.minimum(at_lower - errors[0], at_upper - errors[1])
    most = jnp.maximum(at_lower + errors[0], at_upper + errors[1])
    if curve is SQUARE:
        least = jnp.where((lower < 0) & (upper > 0), 0, least)
    return jnp.maximum(least, 0) if curve.positive else least, most


def chord_and_tangent(lower: Array, upper: Array, curve: Curve) -> Band:
    """The band between the chord and the tangent parallel to it, which has the least area."""
    least, most = image(lower, upper, curve)
    at_lower, at_upper = curve.f(lower), curve.f(upper)
    ends = curve.derivative(lower), curve.derivative(upper)
    slope = jnp.clip(
        ratio(at_upper - at_lower, upper - lower), jnp.minimum(*ends), jnp.maximum(*ends)
    )
    point = lax.stop_gradient(jnp.clip(curve.touch(slope), lower, upper))
    tangent = curve.derivative(point)
    # The tangent at `point` is not quite parallel to the chord.
    tilt = (jnp.abs(tangent - slope) + curve.error(tangent)) * (upper - lower)
    largest = size(least, most)
    error = curve.error(largest)
    error += rounding.error(largest + tilt + line_size(slope, lower, upper), 6)
    slack = lax.stop_gradient(tilt) + error
    chord = at_lower - slope * lower, at_upper - slope * upper
    touching = curve.f(point) - slope * point
    if curve.convex:
        below, above = touching - slack, jnp.maximum(*chord) + error
    else:
        below, above = jnp.minimum(*chord) - error, touching + slack
    usable = jnp.isfinite(above - below)  # not so where the derivative is infinite
    offset = jnp.where(usable, below, least), jnp.where(usable, above, most)
    return Band(jnp.where(usable, slope, 0), offset, (least, most))


def absolute(lower: Array, upper: Array) -> Band:
    chord = jnp.clip(ratio(upper + lower, upper - lower), -1, 1)
    slope = jnp.where(lower >= 0, 1, jnp.where(upper <= 0, -1, chord))
    # |x| - slope * x is convex, and never negative.
    above = jnp.maximum(jnp.abs(lower) - slope * lower, jnp.abs(upper) - slope * upper)
    offset = jnp.zeros_like(above), above + rounding.error(2 * size(lower, upper), 2)
    ends = jnp.maximum(jnp.maximum(lower, -upper), 0), jnp.maximum(upper, -lower)
    return Band(slope, offset, ends)
