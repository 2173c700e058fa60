"""The product of two uncertain values."""

from functools import reduce

import jax.numpy as jnp
from jax import Array

from zono_jax._floats import rounding
from zono_jax._relaxations.band import Interval, size


def plane(x: Interval, y: Interval) -> tuple[tuple[Array, Array], Interval]:
    """A slope on each factor, and an offset: x y = b x + a y - a b + (x - a) (y - b)."""
    (a, x_radius), (b, y_radius) = rounding.halved(*x), rounding.halved(*y)
    # One rounding for halving each interval, two for the products, and two for the sums.
    radius = x_radius * y_radius + rounding.error(size(*x) * size(*y), 6)
    return (b, a), (-a * b - radius, -a * b + radius)


def image(x: Interval, y: Interval) -> Interval:
    corners = [p * q for p in x for q in y]
    least, most = reduce(jnp.minimum, corners), reduce(jnp.maximum, corners)
    return least - rounding.error(jnp.abs(least), 1), most + rounding.error(jnp.abs(most), 1)
