"""Item memories, drawn with integers only, so that a key gives the same ones on every device."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from . import bits


@functools.partial(jax.jit, static_argnums=(1, 2))
def random_vectors(key: Array, count: int, dim: int) -> Array:
    """Independent bipolar vectors, `[count, dim]`."""
    return bits.unpack(jax.random.bits(key, (count, -(-dim // 32)), jnp.uint32), dim)


@functools.partial(jax.jit, static_argnums=(1, 2))
def level_vectors(key: Array, count: int, dim: int) -> Array:
    """Vectors that pass from one random vector to another, so that near levels are alike."""
    ends_key, step_key = jax.random.split(key)
    first, last = random_vectors(ends_key, 2, dim)
    step = jax.random.randint(step_key, (1, dim), 1, count, jnp.int32)
    return jnp.where(jnp.arange(count)[:, None] < step, first[None], last[None])
