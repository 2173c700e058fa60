"""What the engine does differently under `vmap`, where each example has a lane."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from spec_jax.threads import with_leaves


def by_few_lanes(function: Callable[..., Any], most: int) -> Callable[..., Any]:
    """`function`, whose `vmap` takes at most `most` lanes at a time. Its derivatives take all."""

    def rule(size: int, batched: list[Any], *args: Any) -> Any:
        leaves = jax.tree.leaves(args)
        mapped = [i for i, flag in enumerate(jax.tree.leaves(batched)) if flag]

        @jax.vmap
        def lanes(parts: list[Array]) -> Any:
            given = dict(zip(mapped, parts, strict=True))
            return function(*with_leaves(args, given))

        parts = [leaves[i] for i in mapped]
        return lanes(parts) if size <= 2 * most else _in_turns(lanes, parts, size, most)

    return with_vmap(function, rule)


def with_vmap(function: Callable[..., Any], rule: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, whose `vmap` is `rule(size, batched, *args)`. Its derivatives are its own."""
    chunked = jax.custom_batching.custom_vmap(function)

    @chunked.def_vmap
    def _(size: int, batched: list[Any], *args: Any) -> tuple[Any, Any]:
        results = rule(size, batched, *args)
        return results, jax.tree.map(lambda _: True, results)

    differentiable = jax.custom_jvp(lambda *args: chunked(*args))

    def tangents(primals: Any, given: Any) -> Any:
        # What has no tangent stays a constant, so that no work is done for a zero.
        leaves = jax.tree.leaves(primals)
        zero = jax.custom_derivatives.SymbolicZero
        moving = {i: t for i, t in enumerate(jax.tree.leaves(given)) if not isinstance(t, zero)}

        def of_moving(parts: dict[int, Array]) -> Any:
            return function(*with_leaves(primals, parts))

        return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))

    differentiable.defjvp(tangents, symbolic_zeros=True)
    # JAX cannot hand a `custom_jvp` a batch that is still a NumPy array.
    return lambda *args: differentiable(*jax.tree.map(jnp.copy, args))


def _in_turns(lanes: Callable[[list[Array]], Any], parts: list[Array], size: int, most: int) -> Any:
    turns = math.ceil(size / most)
    width = math.ceil(size / turns)

    # A turn takes lanes from all over the batch, so a batch that is spread over devices stays so.
    def split(x: Array) -> Array:
        x = jnp.concatenate([x, x[: turns * width - size]])
        return x.reshape(width, turns, *x.shape[1:]).swapaxes(0, 1)

    def joined(x: Array) -> Array:
        return x.swapaxes(0, 1).reshape(turns * width, *x.shape[2:])[:size]

    return jax.tree.map(joined, lax.map(lanes, [split(x) for x in parts]))


def _across_lanes(reduce: Callable[[Array, int], Array]) -> Callable[[Array], Array]:
    """A number that is the same in every lane, so that a choice by it can skip work."""
    shared = jax.custom_batching.custom_vmap(lambda x: x)

    @shared.def_vmap
    def _(size: int, batched: list[bool], x: Array) -> tuple[Array, bool]:
        return shared(reduce(x, 0) if batched[0] else x), False

    return shared


most_in_any_lane = _across_lanes(lambda x, axis: x.max(axis, initial=0))
_total_of_lanes = _across_lanes(jnp.sum)


def count_lanes(x: Array) -> Array:
    """How many lanes have an `x` of their own."""
    one = jnp.where(x > 0, 1, 1)  # which is batched as x is
    return jnp.maximum(_total_of_lanes(one), 1)
