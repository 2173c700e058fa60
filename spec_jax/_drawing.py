"""Points drawn evenly from a ball, for the regions' `draw`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

#: Keeps a move inside a radius that was rounded up to a float32.
_INSIDE = 1 - 2.0**-22


def in_box(key: Array, center: Array, radius: Any, limits: tuple[Any, Any] | None) -> Array:
    """Even over what the limits leave of the box, and rounded so that it lies inside."""
    low, high = _ends(center, limits)
    reach = _like(radius, center) * _INSIDE
    least, most = jnp.maximum(-reach, low - center), jnp.minimum(reach, high - center)
    point = center + jax.random.uniform(key, center.shape, center.dtype, least, most)
    point = jnp.where(jnp.abs(point - center) > reach, jnp.nextafter(point, center), point)
    return jnp.clip(point, low, high)


def in_ball(
    key: Array, center: Array, radius: Any, limits: tuple[Any, Any] | None, norm: str
) -> Array:
    """An L2 or L1 ball is drawn whole and then clipped, since little of it may lie inside."""
    if norm == "linf":
        return in_box(key, center, radius, limits)
    # Barthe, Guédon, Mendelson and Naor (2005): with 2 more normal entries, or 1 more of Laplace's,
    # the first entries of a point on the sphere are even in the ball.
    order, random = (2, jax.random.normal) if norm == "l2" else (1, jax.random.laplace)
    entries = random(key, (center.size + order,), center.dtype)
    move = entries[:-order].reshape(center.shape) / jnp.linalg.norm(entries, order)
    return jnp.clip(center + move * _like(radius, center) * _INSIDE, *_ends(center, limits))


def whole_in_box(key: Array, center: Array, radius: Any, limits: tuple[Any, Any] | None) -> Array:
    """Likewise over the box's whole numbers."""
    (low, high), reach = _ends(center, limits), _like(radius, center)
    low = jnp.ceil(jnp.maximum(center - reach, low))
    high = jnp.floor(jnp.minimum(center + reach, high))
    steps = jnp.floor(jax.random.uniform(key, center.shape, center.dtype) * (high - low + 1))
    return jnp.minimum(low + steps, high)


def _ends(center: Array, limits: tuple[Any, Any] | None) -> tuple[Array, Array]:
    low, high = limits or (-jnp.inf, jnp.inf)
    return _like(low, center), _like(high, center)


def _like(x: Any, center: Array) -> Array:
    return jnp.broadcast_to(jnp.asarray(x, center.dtype), center.shape)
