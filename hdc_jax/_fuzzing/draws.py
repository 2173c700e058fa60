"""Uniform 16-bit numbers, as int32. They are the same on every device and in any batch."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

#: Odd multipliers: the golden ratio's, and the two of MurmurHash3's finaliser.
_SPREAD, _FIRST, _SECOND = np.array([0x9E3779B9, 0x85EBCA6B, 0xC2B2AE35], np.uint32)


def draws_at(key: Array, index: ArrayLike) -> Array:
    """The draw for each index, as a hash of it and of a key from `fold_in` or `split`.

    On a CPU, JAX's own generator takes longer for a mutant's noise than a small network takes to
    judge the mutant. This takes a few operations, inside the loop that uses the draw.
    """
    seeds = jax.random.key_data(key)
    mixed = jnp.asarray(index).astype(jnp.uint32) * _SPREAD + seeds[0]
    mixed = (mixed ^ mixed >> 16) * _FIRST + seeds[-1]
    mixed = (mixed ^ mixed >> 13) * _SECOND
    return (mixed >> 16).astype(jnp.int32)


def random_draws(key: Array, rows: int, count: int) -> Array:
    """The first draws of such a key, `[rows, count]`."""
    return draws_at(key, lax.iota(jnp.uint32, rows * count).reshape(rows, count))


def noise_of(key: Array, shape: tuple[int, ...]) -> Array:
    """The noise of a natural change, by JAX's generator, since saved results name it by its key."""
    size = int(np.prod(shape))
    words = jax.random.bits(key, (1, -(-size // 2)), jnp.uint32)[0]
    return jnp.concatenate([words & 0xFFFF, words >> 16])[:size].astype(jnp.int32).reshape(shape)


def below(bound: int | Array, draws: Array) -> Array:
    """A uniform number under `bound`, which is at most 2**16, from each draw."""
    return (draws.astype(jnp.uint32) * jnp.asarray(bound, jnp.uint32) >> 16).astype(jnp.int32)
