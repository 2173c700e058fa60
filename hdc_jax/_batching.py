"""Rules for `vmap` that keep a large batch as cheap, for each example, as a small one."""

import functools
from collections.abc import Callable
from operator import itemgetter
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from ._entry import standard_promotion

PyTree = Any
Kernel = Callable[[PyTree, PyTree], Array]
State = TypeVar("State")


def rowwise(kernel: Kernel, *, cpu: int, accelerator: int, on_cpu: Kernel | None = None) -> Kernel:
    """Makes a function of `(tables, row)` from a `kernel(tables, rows)`. A row is a pytree.

    However deeply it is vmapped, the rows pass through the kernel in chunks, of `cpu` or of
    `accelerator` rows, so that the temporaries stay in cache and do not grow with the batch.
    A CPU runs `on_cpu` in the kernel's place, if there is one.
    """
    # Each level of `vmap` traces it again, with the same shapes, even after our call has ended.
    kernel, on_cpu = (jax.jit(standard_promotion(each)) for each in (kernel, on_cpu or kernel))

    @custom_vmap
    def rows_function(tables: PyTree, rows: PyTree) -> Array:
        return lax.platform_dependent(
            tables,
            rows,
            cpu=functools.partial(_in_even_chunks, on_cpu, cpu),
            default=functools.partial(in_chunks, kernel, accelerator),
        )

    @rows_function.def_vmap
    def rule(size: int, batched: list[PyTree], tables: PyTree, rows: PyTree) -> tuple[Array, bool]:
        if any(jax.tree.leaves(batched[0])):
            one = lambda i: rows_function(*_take([tables, rows], batched, i))  # noqa: E731
            return lax.map(one, jnp.arange(size)), True
        rows = _broadcast(rows, batched[1], size)
        result = rows_function(tables, jax.tree.map(lambda x: lax.collapse(x, 0, 2), rows))
        return result.reshape(*jax.tree.leaves(rows)[0].shape[:2], *result.shape[1:]), True

    return lambda tables, row: rows_function(tables, jax.tree.map(lambda x: x[None], row))[0]


def _in_even_chunks(kernel: Kernel, most: int, tables: PyTree, rows: PyTree) -> Array:
    count = len(jax.tree.leaves(rows)[0])
    return in_chunks(kernel, -(-count // max(-(-count // most), 1)), tables, rows)


def in_chunks(kernel: Kernel, size: int, tables: PyTree, rows: PyTree) -> Array:
    """`kernel(tables, rows)`, computed `size` rows at a time."""
    count = len(jax.tree.leaves(rows)[0])
    if count <= size:
        return kernel(tables, rows)

    def cut(x: Array) -> Array:
        x = jnp.pad(x, [(0, -count % size + size)] + [(0, 0)] * (x.ndim - 1), "edge")
        return x.reshape(-1, size, *x.shape[1:])

    chunks = jax.tree.map(cut, rows)
    first, others = (jax.tree.map(itemgetter(part), chunks) for part in (0, slice(1, None)))
    # Each step works on the chunk that the last one fetched. If the slice is fused into the
    # kernel instead, XLA's CPU backend does not vectorise it, and it takes eight times as long.
    _, result = lax.scan(lambda this, after: (after, kernel(tables, this)), first, others)
    return result.reshape(-1, *result.shape[2:])[:count]


def in_live_chunks(kernel: Kernel, size: int, tables: PyTree, rows: Array, live: Array) -> Array:
    """`in_chunks`, which spends no time on the rows that are not `live`. They get any result."""
    if len(rows) <= size:
        return kernel(tables, rows)
    places = jnp.cumsum(live, dtype=jnp.int32) - 1
    order = jnp.zeros(-(-len(rows) // size) * size, jnp.int32)
    order = order.at[jnp.where(live, places, len(order))].set(
        lax.iota(jnp.int32, len(rows)), mode="drop"
    )
    chunks = rows[order.reshape(-1, size)]

    def step(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return chunks[number + 1], carry[1].at[number].set(kernel(tables, carry[0]))

    like = jax.eval_shape(kernel, tables, chunks[0])
    start = chunks[0], jnp.zeros((len(chunks), *like.shape), like.dtype)
    _, results = lax.fori_loop(0, places[-1] // size + 1, step, start)
    return lax.collapse(results, 0, 2)[places]


def either(first: Array, a: PyTree, b: PyTree) -> PyTree:
    """The pytree `a` if `first`, and otherwise `b`."""
    return jax.tree.map(lambda a, b: jnp.where(first, a, b), a, b)


def lanes(width: int) -> int:
    """How many searches of `width` predictions a step to run together. No result depends on it."""
    return max(1, (128 if jax.default_backend() == "cpu" else 8192) // width)


def until_done(step: Callable[[State], State], state: State, *, lanes: int) -> State:
    """Steps a named tuple until its `done` is set. `step` must leave a done state as it is.

    A vmapped `while_loop` would step every example until the slowest ends. Under `vmap`, this
    steps `lanes` examples at a time, and gives a lane the next example when its own is done.
    """
    # `custom_vmap` sees arguments only, so what `step` closes over is made into arguments.
    traced = jax.make_jaxpr(lambda state: step(state))(state)
    structure = jax.tree.structure(state)

    def advance(closure: PyTree, state: Any) -> Any:
        leaves = jax.core.eval_jaxpr(traced.jaxpr, closure, *jax.tree.leaves(state))
        return jax.tree.unflatten(structure, leaves)

    @custom_vmap
    def loop(closure: PyTree, state: Any) -> Any:
        return lax.while_loop(lambda s: ~s.done, functools.partial(advance, closure), state)

    @loop.def_vmap
    def rule(size: int, batched: list[PyTree], closure: PyTree, states: Any) -> tuple[Any, Any]:
        states = _broadcast(states, batched[1], size)
        axes = jax.tree.map(lambda has: 0 if has else None, batched[0])

        def turn(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
            states, owner, taken = carry
            index = jnp.minimum(owner, size - 1)
            current = jax.tree.map(lambda leaf: leaf[index], states)
            current = current._replace(done=current.done | (owner >= size))
            current = jax.vmap(advance, (axes, 0))(_take(closure, batched[0], index), current)
            states = jax.tree.map(lambda a, b: a.at[owner].set(b, mode="drop"), states, current)
            queue = taken + jnp.cumsum(current.done, dtype=jnp.int32)
            return states, jnp.where(current.done, queue - 1, owner), jnp.minimum(queue[-1], size)

        width = min(lanes, size)
        start = (states, jnp.arange(width, dtype=jnp.int32), jnp.int32(width))
        if size:
            states = lax.while_loop(lambda carry: jnp.any(carry[1] < size), turn, start)[0]
        return states, jax.tree.map(lambda _: True, states)

    return loop(list(traced.consts), state)


def _broadcast(tree: PyTree, batched: PyTree, size: int) -> PyTree:
    return jax.tree.map(
        lambda leaf, has: leaf if has else jnp.broadcast_to(leaf, (size, *leaf.shape)),
        tree,
        batched,
    )


def _take(tree: PyTree, batched: PyTree, index: Array) -> PyTree:
    return jax.tree.map(lambda leaf, has: leaf[index] if has else leaf, tree, batched)
