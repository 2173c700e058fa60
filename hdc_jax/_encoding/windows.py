"""What a table of levels can give within a distance of each level."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax


def over_window(combine: Callable[[Array, Array], Array], table: Array, radius: Array) -> Array:
    """Row `l` combines rows `l - radius` to `l + radius`. `combine` must be idempotent.

    Windows of radius r that lie up to 2r + 1 apart leave no gap, so each round triples the reach.
    """
    rows = jnp.arange(len(table))
    radius = jnp.minimum(radius, len(table) - 1).astype(jnp.int32)

    def widened(state: tuple[Array, Array]) -> tuple[Array, Array]:
        reach, table = state
        step = jnp.minimum(radius - reach, 2 * reach + 1)
        below, above = jnp.maximum(rows - step, 0), jnp.minimum(rows + step, len(table) - 1)
        return reach + step, combine(table, combine(table[below], table[above]))

    # Written out, the rounds would be fused, and each would compute the one before three times.
    return lax.while_loop(lambda state: state[0] < radius, widened, (jnp.int32(0), table))[1]
