"""How far a mutant is from the original, and how it is kept within a limit."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

NORMS = ("l0", "l1", "l2", "linf")

# More than all the float32 rounding in `distance`, so that what passes is truly inside.
_SAFETY = 1 - 2.0**-20
_NEVER = 2**31 - 1


def distance(norm: str, original: Array, mutant: Array, levels: int, scale: Array) -> Array:
    """L0 in pixels, L∞ in levels, and L1 and L2 divided by the L2 norm of `scale`, or by 1."""
    change = _change(original, mutant)
    if norm == "l0":
        return changed_pixels(original, mutant).sum(dtype=jnp.int32)
    if norm == "linf":
        # XLA's CPU library reduces floats, which hold any level, several times as fast.
        return change.astype(jnp.float32).max().astype(jnp.int32)
    size = _total(change, levels - 1) if norm == "l1" else length(change, levels)
    return size / jnp.maximum(length(scale, levels), 1)


def measure(norm: str, original: Array, mutant: Array, levels: int) -> Array:
    """A float32 that grows with `distance`, and that no device or batch size rounds differently."""
    change = _change(original, mutant)
    if norm == "l1":
        return _total(change, levels - 1)
    if norm == "l2":
        return _squares(change, levels)
    return distance(norm, original, mutant, levels, original).astype(jnp.float32)


def budget(norm: str, scale: Array, limit: Array, levels: int) -> Array:
    """The largest `measure` allowed. L0 and L∞ may reach their limit; L1 and L2 stay below it."""
    if norm in ("l0", "linf"):
        return jnp.floor(limit)
    squares = jnp.maximum(_squares(scale, levels), 1)
    return jnp.floor(_SAFETY * limit * (jnp.sqrt(squares) if norm == "l1" else limit * squares))


def changed_pixels(original: Array, mutant: Array) -> Array:
    """Where any channel differs, with the input's rank."""
    return jnp.any(original != mutant, axis=tuple(range(2, original.ndim)), keepdims=True)


def within_linf(original: Array, mutant: Array, radius: Array) -> Array:
    """The mutant, clipped to a radius around the original."""
    radius = jnp.minimum(radius, 2**16).astype(jnp.int32)
    return jnp.clip(mutant, original - radius, original + radius)


def within_l0(draws: Array, original: Array, parent: Array, mutant: Array, pixels: Array) -> Array:
    """The mutant, with all but `pixels` of its changed pixels put back, by 16-bit `draws`.

    It keeps one new pixel first, then those that its parent had changed, then other new ones. So
    a search can both hold on to what it has gained and move on.
    """
    changed, old = (changed_pixels(original, x) for x in (mutant, parent))
    draws = draws[: changed.size].reshape(changed.shape)
    first_new = draws == jnp.where(changed & ~old, draws, 2**16).min()
    tier = jnp.where(old, 1, jnp.where(first_new, 0, 2))
    # Places break the ties between draws, as far as there are bits left for them.
    places = lax.iota(jnp.int32, changed.size).reshape(changed.shape) & 2**12 - 1
    count = jnp.clip(pixels, 0, changed.size).astype(jnp.int32)
    return jnp.where(
        first_of((tier << 16 | draws) << 12 | places, changed, count), mutant, original
    )


def first_of(order: Array, among: Array, count: Array) -> Array:
    """The `count` entries of `among` that come first in `order`, or fewer where two tie."""
    order = jnp.where(among, order, _NEVER)
    if jax.default_backend() != "cpu":
        ranked = jnp.append(lax.sort(order.ravel(), is_stable=False), _NEVER)
        return order < ranked[jnp.clip(count, 0, order.size)]

    # A CPU finds that entry's rank bit by bit in a fraction of the time that XLA takes to sort.
    def refined(step: Array, limit: Array) -> Array:
        higher = limit | jnp.int32(2**30) >> step.astype(jnp.int32)
        fits = jnp.sum(order.ravel() < higher, dtype=jnp.int32) <= count
        return jnp.where(fits, higher, limit)

    return order < lax.fori_loop(0, 31, refined, jnp.int32(0))


def length(x: Array, levels: int) -> Array:
    """The L2 norm of whole numbers under `levels`, summed exactly."""
    return jnp.sqrt(_squares(x, levels))


def _change(original: Array, mutant: Array) -> Array:
    """Flat, since XLA vectorises a sum only along the last axis, and an image's is short."""
    return jnp.abs(mutant.ravel().astype(jnp.int32) - original.ravel().astype(jnp.int32))


def _squares(x: Array, levels: int) -> Array:
    return _total(jnp.square(x.ravel().astype(jnp.uint32)), (levels - 1) ** 2)


def _total(terms: Array, largest: int) -> Array:
    """A sum as float32. It is taken in integers, a byte at a time if it might overflow."""
    terms = terms.astype(jnp.uint32)
    if terms.size * largest < 2**32:
        return terms.sum(dtype=jnp.uint32).astype(jnp.float32)
    parts = [
        (terms >> shift & 255).sum(dtype=jnp.uint32).astype(jnp.float32) * 2.0**shift
        for shift in range(0, largest.bit_length(), 8)
    ]
    return functools.reduce(jnp.add, parts)
