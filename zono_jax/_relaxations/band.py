"""What a zonotope keeps of a nonlinear function: two parallel lines."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from zono_jax._floats import rounding

Function = Callable[[Array], Array]
Interval = tuple[Array, Array]


class Band(NamedTuple):
    """For each x in an interval, `f(x) - slope * x` lies in `offset`, and `f(x)` in `image`.

    That holds for the exact f and for the device's. The slope is whichever float came out, and
    the offset is bounded for that float.
    """

    slope: Array
    offset: Interval
    image: Interval


def size(lower: Array, upper: Array) -> Array:
    """A bound on the size of what lies in the interval."""
    return rounding.size(jnp.maximum(jnp.abs(lower), jnp.abs(upper)))


def line_size(slope: Array, lower: Array, upper: Array) -> Array:
    """That of `slope * x`, raised so that its rounding error covers either factor being flushed."""
    return rounding.size(slope) * size(lower, upper)


def ratio(top: Array, bottom: Array) -> Array:
    """A slope, which is free to be any number: 0 where dividing would overflow the gradient."""
    usable = bottom > 1e-15
    return jnp.where(usable, top / jnp.where(usable, bottom, 1), 0)
