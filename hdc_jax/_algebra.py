"""The arithmetic of bipolar hypervectors (Section III-A of the paper)."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ._entry import standard_promotion


@standard_promotion
def bind(a: ArrayLike, b: ArrayLike) -> Array:
    """The elementwise product, which resembles neither operand and is its own inverse.

    Args:
        a: A vector of -1 and 1.
        b: Another, or several.

    Example:
        >>> bind(bind(a, b), b) == a
    """
    return jnp.multiply(*jnp.broadcast_arrays(a, b))


@standard_promotion
def bundle(vectors: ArrayLike, *, ties: ArrayLike = -1) -> Array:
    """The majority of `[n, dim]` vectors, which resembles each. An even split takes `ties`.

    Args:
        vectors: Of -1 and 1.
        ties: One sign, or one for each dimension.

    Example:
        >>> bundle(jnp.stack([a, b, c]))
    """
    return bipolarise(jnp.sum(jnp.asarray(vectors), axis=0, dtype=jnp.int32), ties)


def permute(vector: ArrayLike, shift: ArrayLike = 1) -> Array:
    """A cyclic shift of the last axis.

    Args:
        vector: One, or several.
        shift: By how many places.

    Example:
        >>> bigram = bind(permute(a), b)
    """
    return jnp.roll(jnp.asarray(vector), shift, axis=-1)


def bipolarise(sums: Array, ties: ArrayLike) -> Array:
    """Equation 1, with a fixed choice at zero, so that one input always has one label."""
    ties = jnp.broadcast_to(ties, sums.shape).astype(jnp.int8)
    return jnp.where(sums == 0, ties, jnp.sign(sums).astype(jnp.int8))
