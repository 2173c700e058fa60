"""A search for a counterexample in the region that `certify` takes."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .._certificate import region
from .._entry import entry_point
from .._model import Model, read_input
from .fuzzer import fuzz
from .result import FuzzResult


@entry_point
def falsify(
    key: Array,
    model: Model,
    x: ArrayLike,
    *,
    linf: ArrayLike | None = None,
    l0: ArrayLike | None = None,
    max_iterations: ArrayLike = 100,
) -> FuzzResult:
    """Fuzzes for another label with at most `l0` pixels moved by at most `linf` levels.

    Args:
        key: Fixes the search.
        model: An HDC model.
        x: One input, as levels or floats.
        linf: How many levels an entry may move; by default any number.
        l0: How many pixels may change; by default all.
        max_iterations: When to give up.

    Example:
        >>> falsify(key, model, x, linf=8).found
    """
    original = read_input(model, x)[0].astype(jnp.int32)
    radius, pixels, valid = region(model, original, linf, l0)
    low, high = jnp.maximum(original - radius, 0), jnp.minimum(original + radius, model.levels - 1)

    def substitute(key: Array, parent: Array) -> Array:
        """Replaces about an eighth of the symbols, and neither inserts nor deletes one."""
        choice_key, value_key = jax.random.split(key)
        is_chosen = jax.random.randint(choice_key, parent.shape, 0, 8, jnp.int32) == 0
        other = jax.random.randint(value_key, parent.shape, 1, model.levels + 1, jnp.int32)
        return jnp.where(is_chosen & (parent > 0), other, parent)

    def redraw(key: Array, parent: Array) -> Array:
        """Moves about an eighth of the entries, most of them to an end of their range."""
        choice_key, value_key = jax.random.split(key)
        choice = jax.random.randint(choice_key, parent.shape, 0, 24, jnp.int32)
        inside = jax.random.randint(value_key, parent.shape, low, high + 1, jnp.int32)
        return jnp.select([choice == 0, choice == 1, choice == 2], [low, high, inside], parent)

    norm, limit = ("linf", radius) if l0 is None else ("l0", pixels)
    return fuzz(
        key,
        model,
        x,
        strategy=substitute if model.takes_symbols else redraw,
        norm=norm,
        max_distance=jnp.where(valid, limit, -1),
        max_iterations=max_iterations,
        guide="margin",
    )
