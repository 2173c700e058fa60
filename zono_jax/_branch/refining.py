"""Narrower hidden intervals, from a short search of its own for each end of each.

What a layer gains makes the hulls smaller that all later ones are bounded through.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._branch import neurons
from zono_jax._engine import tuning
from zono_jax._engine.graph import Pass
from zono_jax._engine.stages import stage

_MOST_EFFORT = 256
_FIRST_STEPS, _STEPS = 32, 8
_MOST_DUALS = 2**25

Leaves = tuple[neurons.Part, Array]
"""`[leaves, rows]` of parts that cover the box, and of their bounds. A free place has -inf."""


@stage(hot=True)
def split_bound(rows: Array, backward: Pass, effort: Array) -> Array:
    """`upper_bound` after splitting each row's worst part, `effort` times or as memory allows."""

    def bound(own: Pass, parts: neurons.Part) -> tuple[Array, list[Array]]:
        return tuning.bound_with(own, rows, parts.duals, parts.sides)

    def turn(index: Array, leaves: Leaves) -> Leaves:
        worst = leaves[1].argmax(0), jnp.arange(len(rows))
        parts, before = jax.tree.map(lambda x: x[worst], leaves)
        steps = jnp.where(index == 0, _FIRST_STEPS, _STEPS)
        (first, second), found, split, _ = neurons.branched(backward, bound, parts, steps)
        found = jnp.minimum(found, before)

        def stored(x: Array, first: Array, second: Array) -> Array:
            return x.at[worst].set(first.astype(x.dtype)).at[index + 1].set(second.astype(x.dtype))

        return jax.tree.map(
            stored, leaves, (first, found), (second, jnp.where(split, found, -jnp.inf))
        )

    # Squeezing drops the inputs at which a row is below zero, and here those count too.
    roots = neurons.whole(backward, jnp.ones_like(rows[:, :1]))._replace(ends=None)
    most = min(max(_MOST_DUALS // sum(dual.size for dual in roots.duals), 1), _MOST_EFFORT)
    parts = jax.tree.map(lambda x: jnp.broadcast_to(x, (most + 1, *x.shape)), roots)
    bounds = jnp.full((most + 1, len(rows)), -jnp.inf, rows.dtype).at[0].set(jnp.inf)
    return lax.fori_loop(0, jnp.clip(effort, 1, most), turn, (parts, bounds))[1].max(0)
