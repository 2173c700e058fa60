"""What a vertex adds to the bound of a row of coefficients."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zono_jax._engine.forms import scaled
from zono_jax._engine.vertices import Vertex
from zono_jax._floats import balls, rounding
from zono_jax._relaxations import crown


class Choice(NamedTuple):
    """For each row and each neuron of a layer of ReLUs."""

    dual: Array | None = None
    """α where the neuron is free, and β where it is split."""
    side: Array | None = None
    """-1 or 1 where it is held to the left or the right of its kink."""


def crossed(rows: Array, bound: Array, vertex: Vertex, choice: Choice) -> tuple[Array, Array]:
    """The bound so far with this vertex's part, and the coefficients on the results of its maps.

    The vertex's arrays are one row for all rows, or have a row for each.
    """
    parts, hull = [bound], vertex.hull
    c, rows = rows, rows if hull is None else crown.multipliers(hull, rows, *choice)
    if hull is not None and hull.heights is not None and choice.side is None:
        parts.append(dot(crown.terms(hull, c, rows, vertex.radius), jnp.ones_like(rows[:1])))
    else:
        parts += [] if hull is None else [crown.upper_bound(hull, c, rows, choice.side)]
        parts.append(rounding.up(dot(jnp.abs(rows), vertex.radius), rows.shape[1]))
    if vertex.shift is not None:
        parts.append(dot(rows, vertex.shift))
    if vertex.ball is not None:
        parts.append(balls.support(rows, vertex.ball, vertex.norm))
    error = rounding.error(sum(map(jnp.abs, parts)), len(parts))  # type: ignore[arg-type]
    return sum(parts) + error, scaled(vertex.scale, rows)


def dot(rows: Array, weights: Array) -> Array:
    if len(weights) == 1 and jax.default_backend() == "cpu":
        # There a sum that is fused with the product before it is slower.
        return jnp.matmul(rows, weights[0], precision="highest")
    return jnp.sum(rows * weights, axis=1)
