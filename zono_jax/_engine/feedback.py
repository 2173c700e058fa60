"""A vertex of hulls whose operands also read its own results, those of earlier blocks."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine.crossing import Choice
from zono_jax._engine.stages import stage
from zono_jax._engine.vertices import Vertex
from zono_jax._relaxations import crown


@stage(hot=True)
def fed_back(rows: Array, vertex: Vertex, choice: Choice) -> Array:
    """The coefficients on its results, with those that come from its own multipliers.

    That is a back-substitution from the last block. A later block's multipliers are final, and
    the others meet zeros, so crossing the vertex with the result chooses the same ones again.
    """
    assert vertex.feedback is not None and vertex.hull is not None  # noqa: PT018
    blocks, _, width = vertex.feedback.shape

    def by_block(x: Array) -> Array:
        return x.reshape(-1, blocks, width).swapaxes(0, 1)

    def block(multipliers: Array, given: Any) -> tuple[Array, Array]:
        number, weights, (c, hull, choice) = given
        c += jnp.dot(multipliers, weights, precision="highest")
        t = crown.multipliers(hull, c, *choice)
        return lax.dynamic_update_slice_in_dim(multipliers, t, number * width, 1), c

    given = jnp.arange(blocks), vertex.feedback, jax.tree.map(by_block, (rows, vertex.hull, choice))
    _, found = lax.scan(block, jnp.zeros_like(rows), given, reverse=True)
    return found.swapaxes(0, 1).reshape(rows.shape)
