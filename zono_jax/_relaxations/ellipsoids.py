"""Ellipsoids around groups of deviations, whose elements cannot all be extreme at once.

A matrix Q holds a vector δ if `(c·δ)² ≤ cᵀQc` for every c. So only its symmetric part counts. Sums
of such vectors rest on one inequality, Cauchy's: for any weights w that are positive,

    δ = Σ δₖ  lies in  (Σ wₖ) (Σ Qₖ / wₖ).

The last two axes of an array are a matrix. One that is not finite says nothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zono_jax._floats import balls, rounding

MOST_ELEMENTS = 128
"""In a group. The floors here cover the products that are flushed in a sum of its square."""

Product = Callable[[Array, Array], Array]


class Enclosure(NamedTuple):
    """What is known of the deviation of an array, seen as `[outer, group, inner]`."""

    matrices: Array
    """`[outer, inner, group, group]`."""
    along: tuple[Array, Array] | None = None
    """For each group, an interval for the dot product of its center and its deviation."""


def grouped(x: Array, matrices: Array) -> Array:
    """The last axis of `x`, which is flat, as `[outer, inner, group]`."""
    outer, inner, count, _ = matrices.shape[-4:]
    return x.reshape(*x.shape[:-1], outer, count, inner).swapaxes(-1, -2)


def diagonal(x: Array, count: int) -> Array:
    """Each element times the identity."""
    return x[..., None, None] * jnp.expand_dims(jnp.eye(count, dtype=x.dtype), range(x.ndim))


def size(q: Array) -> Array:
    """A bound on the Frobenius norm, and so on the largest singular value of `abs(q)`."""
    return balls.length(jax.lax.collapse(q, -2), "l2")


def _error(mass: Array, roundings: int) -> Array:
    """With room for four roots or reciprocals, and for a few products between them."""
    return rounding.error(mass, roundings) + 5 * rounding.function_error(mass.dtype) * mass


def raised(q: Array, mass: Array, roundings: int) -> Array:
    """A matrix that holds all that the exact one does, if `mass` bounds the norm of its terms."""
    return q + diagonal(_error(mass, roundings), q.shape[-1])


def support(c: Array, q: Array) -> Array:
    """The most that `c·δ` is. It may be NaN."""
    square = (jnp.einsum("...i,...ij->...j", c, q, precision="highest") * c).sum(-1)
    mass = size(q) * rounding.size(jnp.square(c).sum(-1))
    return jnp.sqrt(square + _error(mass, 2 * c.shape[-1]))


def mixture(q: Array, add: Callable[[Array], Array], terms: int) -> Array:
    """Holds `Σ ± r δₖ`, where `add` sums so many terms, with factors r above the subnormals."""
    weights = jnp.sqrt(jnp.maximum(q.trace(axis1=-2, axis2=-1), size(q)))
    total = add(weights)
    each = jax.vmap(jax.vmap(add, -1, -1), -1, -1)(q / weights[..., None, None])
    return raised(total[..., None, None] * each, total * total, 2 * terms)


def with_ball(q: Array, radius: Array) -> Array:
    """Holds δ plus any vector of that length."""
    ball = diagonal(jnp.square(radius), q.shape[-1])
    return mixture(jnp.stack([q, ball]), lambda x: x.sum(0), 2)


def longest(q: Array, squarings: int = 3) -> Array:
    """A bound on `δ·δ`. Each squaring brings the Frobenius norm nearer the largest eigenvalue."""
    scale = size(q)
    if not squarings:
        return scale
    unit = q / scale[..., None, None]
    square = jnp.einsum("...ki,...kj->...ij", unit, unit, precision="highest")
    square = raised(square, jnp.ones_like(scale), q.shape[-1])
    return scale * jnp.sqrt(longest(square, squarings - 1))


def dot(first: Array, second: Array, axes: tuple[int, int], product: Product) -> Array:
    """A bound on the dot products of two arrays' groups: `(δ·δ')⁴ ≤ trace(Q Q' Q Q')`.

    `product` sums over these axes of its operands. The matrices have a size of 1 along them.
    """

    def rows(q: Array, axis: int) -> Array:
        unit = (0.5 * q + 0.5 * q.swapaxes(-1, -2)) / size(q)[..., None, None]
        return unit.swapaxes(axis, -1)[..., 0]

    of_one_row = jax.vmap(product, (None, -1))
    both = jax.vmap(of_one_row, (-1, None))(rows(first, axes[0]), rows(second, axes[1]))
    trace, count = (both * both.swapaxes(0, 1)).sum((0, 1)), len(both)
    # Each matrix has a norm of 1 at most, and so has their product, which errs in both its places.
    # So do the four divisions by a norm, each by 128 roundings at most.
    trace += rounding.error(jnp.ones_like(trace), count * (count + 2) + 520)
    scale = product(jnp.sqrt(size(first)), jnp.sqrt(size(second)))
    return rounding.up(jnp.sqrt(jnp.sqrt(trace)) * scale, 4200)  # four roots
