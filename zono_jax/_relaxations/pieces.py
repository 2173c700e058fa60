"""One band around any function, from bands around it on many short pieces of the interval."""

import jax.numpy as jnp
from jax import Array, lax

from zono_jax._floats import rounding
from zono_jax._relaxations.band import Band, Interval, line_size, size

# Activations are all but straight beyond this.
_CURVED = 16.0


def cut(lower: Array, upper: Array, count: int) -> Interval:
    """So many pieces that cover the interval, along a new first axis. They are shortest near 0."""
    first, last = (jnp.arcsinh(jnp.clip(end, -_CURVED, _CURVED)) for end in (lower, upper))
    shares = jnp.expand_dims(
        jnp.arange(1, count, dtype=lower.dtype) / count, range(1, lower.ndim + 1)
    )
    inner = jnp.clip(
        jnp.sinh(first[None] + shares * (last - first)[None]), lower[None], upper[None]
    )
    edges = lax.optimization_barrier(jnp.concatenate([lower[None], inner, upper[None]]))
    return jnp.minimum(edges[:-1], edges[1:]), jnp.maximum(edges[:-1], edges[1:])


def joined(pieces: Interval, bands: Band) -> Band:
    """A band that holds those of all pieces, with their mean slope."""
    widths = lax.stop_gradient(pieces[1] - pieces[0]) + 1e-15
    slope = lax.optimization_barrier((bands.slope * widths).sum(0) / widths.sum(0))

    def less(line: Array, values: Interval) -> Interval:
        """`values - line * x`, on each piece."""
        ends = line * pieces[0], line * pieces[1]
        slopes = jnp.abs(slope[None]) + jnp.abs(bands.slope)
        error = rounding.error(size(*values) + line_size(slopes, *pieces), 3)
        return values[0] - jnp.maximum(*ends) - error, values[1] - jnp.minimum(*ends) + error

    by_band, by_image = (
        less(slope[None] - bands.slope, bands.offset),
        less(slope[None], bands.image),
    )
    below, above = jnp.maximum(by_band[0], by_image[0]), jnp.minimum(by_band[1], by_image[1])
    # A compiled minimum may drop NaN, and a sum does not.
    fault = jnp.where(jnp.isfinite((above - below).sum(0)), 0, jnp.inf)
    offset = below.min(0) - fault, above.max(0) + fault
    return Band(slope, offset, (bands.image[0].min(0), bands.image[1].max(0)))
