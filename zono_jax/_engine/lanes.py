"""What the engine does differently under `vmap`, where each example has a lane."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._engine.threads import side_by_side
from zono_jax._engine.unwrapping import Axes, are_on_one_cpu, on_arrays

# So few stay together, since each turn costs a trip through Python for every stage.
_FEW_LANES = 16
_MANY_TURNS = 8


def by_few_lanes(function: Callable[..., Any], most: int) -> Callable[..., Any]:
    """`function`, whose `vmap` takes at most `most` lanes at a time. Its derivatives take all."""

    def rule(size: int, batched: list[Any], *args: Any) -> Any:
        leaves = jax.tree.leaves(args)
        mapped = [i for i, flag in enumerate(jax.tree.leaves(batched)) if flag]

        @jax.vmap
        def lanes(parts: list[Array]) -> Any:
            given = dict(zip(mapped, parts, strict=True))
            return function(*_with(args, given))

        parts = [leaves[i] for i in mapped]
        return lanes(parts) if size <= 2 * most else _in_turns(lanes, parts, size, most)

    return with_vmap(function, rule)


def on_every_core(function: Callable[..., Any], most: int, *args: Any) -> Any:
    """`function(*args)` outside `jit`. On a CPU, threads share a `vmap` in turns of `most`."""
    leaves, structure = jax.tree.flatten(args)
    layout = None

    def run(arrays: Sequence[Any], axes: Axes | None) -> tuple[list[Any], list[int | None]]:
        nonlocal layout
        if axes is None or not are_on_one_cpu(arrays):
            return [], []
        batches = {
            i: np.moveaxis(np.asarray(arrays[i]), n, 0) for i, n in enumerate(axes) if n is not None
        }
        size = len(next(iter(batches.values())))
        if size <= min(most, _FEW_LANES):
            return [], []
        # Few turns are even in number and evenly filled. Many have one width, and so one program.
        # That ignores the number of cores, and so does each result.
        width = math.ceil(size / (2 * math.ceil(size / (2 * most))))
        width = most if size >= _MANY_TURNS * most else width
        whole = jax.tree.unflatten(structure, arrays)

        def turn(start: int) -> Any:
            lanes = np.arange(start, start + width) % size
            parts = {i: jax.device_put(x[lanes]) for i, x in batches.items()}
            return jax.device_get(jax.vmap(lambda parts: function(*_with(whole, parts)))(parts))

        turns = side_by_side(turn, range(0, size, width))
        joined = jax.tree.map(lambda *xs: jax.device_put(np.concatenate(xs)[:size]), *turns)
        results, layout = jax.tree.flatten(joined)
        return results, [0] * len(results)

    results = on_arrays(run, leaves)
    return function(*args) if layout is None else jax.tree.unflatten(layout, results)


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
            return function(*_with(primals, parts))

        return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))

    differentiable.defjvp(tangents, symbolic_zeros=True)
    # JAX cannot hand a `custom_jvp` a batch that is still a NumPy array.
    return lambda *args: differentiable(*jax.tree.map(jnp.copy, args))


def _with(tree: Any, changed: dict[int, Array]) -> Any:
    """`tree` with the leaves at these places replaced."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, [changed.get(i, x) for i, x in enumerate(leaves)])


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
