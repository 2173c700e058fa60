"""What a table of levels can give within a distance of each level."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array


def over_window(combine: Callable[[Array, Array], Array], table: Array, radius: Array) -> Array:
    """Row `l` combines rows `l - radius` to `l + radius`. `combine` must be idempotent.

    Windows of radius r that lie up to 2r + 1 apart leave no gap, so each round triples the reach.
    """
    rows = jnp.arange(len(table))
    reach, stride = 0, 1
    while reach < len(table) - 1:
        step = jnp.clip(radius - reach, 0, stride)
        below, above = jnp.maximum(rows - step, 0), jnp.minimum(rows + step, len(table) - 1)
        table = combine(table, combine(table[below], table[above]))
        reach, stride = reach + stride, 3 * stride
    return table
