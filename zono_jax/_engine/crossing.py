"""What a vertex adds to the bound of a row of coefficients."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zono_jax._engine.vertices import Vertex
from zono_jax._floats import balls, rounding
from zono_jax._relaxations import crown, ellipsoids

_LONG = 1024


class Choice(NamedTuple):
    """For each row and each neuron of a layer of hulls."""

    dual: Array | None = None
    """α where the neuron is free, and β where it is split. For a bend, where its tangent is."""
    side: Array | None = None
    """-1 or 1 where it is held to the left or the right of its kink."""


def crossed(rows: Array, bound: Array, vertex: Vertex, choice: Choice) -> tuple[Array, Array]:
    """The bound so far with this vertex's part, and the coefficients on the results of its maps.

    The vertex's arrays are one row for all rows, or have a row for each.
    """
    parts, hull = [bound], vertex.hull
    if hull is not None and hull.bend is not None and choice.dual is not None:
        hull = crown.touching(hull, rows, choice.dual)
    c, rows = rows, rows if hull is None else crown.multipliers(hull, rows, *choice)
    if hull is not None and hull.heights is not None and choice.side is None:
        parts.append(dot(crown.terms(hull, c, rows, vertex.radius), jnp.ones_like(rows[:1])))
    elif vertex.ellipsoids is not None:
        parts.append(_in_ellipsoids(rows, vertex.radius, vertex.ellipsoids))
    else:
        parts += [] if hull is None else [crown.upper_bound(hull, c, rows, choice.side)]
        reach = dot(jnp.abs(rows), vertex.radius, are_last=not vertex.maps)
        parts.append(rounding.up(reach, rows.shape[1]))
    if vertex.shift is not None:
        parts.append(dot(rows, vertex.shift))
    if vertex.ball is not None:
        parts.append(balls.support(rows, vertex.ball, vertex.norm))
    error = rounding.error(sum(map(jnp.abs, parts)), len(parts))  # type: ignore[arg-type]
    return sum(parts) + error, _scaled(vertex, rows)


def _in_ellipsoids(rows: Array, radius: Array, matrices: Array) -> Array:
    """Each group adds what its box or its ellipsoid allows, whichever is less."""
    box = ellipsoids.grouped(jnp.abs(rows) * radius, matrices).sum(-1)
    within = ellipsoids.support(ellipsoids.grouped(rows, matrices), matrices)
    return rounding.up(jnp.where(within < box, within, box).sum((1, 2)), rows.shape[1])


def _scaled(vertex: Vertex, rows: Array) -> Array:
    """In runs of channels if a convolution comes next, or XLA would fuse a division into it."""
    if vertex.scale is None:
        return rows
    run = math.gcd(rows.shape[1], *(each.channels for each in vertex.maps if each)) or 1
    scale, runs = (x.reshape(len(x), x.shape[1] // run, run) for x in (vertex.scale, rows))
    return (scale * runs).reshape(rows.shape)


def dot(rows: Array, weights: Array, *, are_last: bool = False) -> Array:
    # On a CPU a fused sum is slower, but for long rows that nothing else reads.
    is_fused = are_last and rows.shape[1] > _LONG
    if len(weights) == 1 and jax.default_backend() == "cpu" and not is_fused:
        return jnp.matmul(rows, weights[0], precision="highest")
    return jnp.sum(rows * weights, axis=1)
