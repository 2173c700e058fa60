"""A stack of subproblems with a fixed capacity."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zono_jax._engine.stages import stage


class Queue(NamedTuple):
    """Last in, first out, so that its length grows with the depth of the tree and not its size."""

    entries: Any
    """A pytree of arrays with a first axis of the capacity."""
    length: Array
    lost: Array
    """Whether a subproblem was given up, after which there can be no proof."""


def queue_of(entries: Any, capacity: int, valid: Array) -> Queue:
    """A queue of these entries, or an empty one that is lost if they are not `valid`."""
    count = len(jax.tree.leaves(entries)[0])

    def padded(x: Array) -> Array:
        return jnp.pad(x, [(0, capacity - count)] + [(0, 0)] * (x.ndim - 1))

    return Queue(jax.tree.map(padded, entries), jnp.where(valid, jnp.int32(count), 0), ~valid)


@stage("lanes")
def popped(queue: Queue, *, lanes: int) -> tuple[Queue, Any, Array]:
    """The rest of the queue, its top entries, and which of them are real. The others are copies."""
    rank = jnp.arange(lanes, dtype=jnp.int32)
    places = jnp.maximum(queue.length - 1 - rank % jnp.maximum(queue.length, 1), 0)
    top = jax.tree.map(lambda x: x[places], queue.entries)
    return queue._replace(length=jnp.maximum(queue.length - lanes, 0)), top, rank < queue.length


def pushed(
    queue: Queue, children: tuple[Any, Any], counts: Array, bounds: Array, kept: Array
) -> Queue:
    """The first `counts` children of each lane that is `kept`, with the highest `bounds` on top.

    A lane without children, or whose children do not fit, is lost.
    """
    capacity = len(jax.tree.leaves(queue.entries)[0])
    counts = jnp.where(kept, counts, 0).astype(jnp.int32)
    order = jnp.argsort(bounds)
    first = queue.length + jnp.cumsum(counts[order])[jnp.argsort(order)] - counts
    places = jnp.concatenate([jnp.where(counts > i, first + i, capacity) for i in range(2)])

    def stored(x: Array, *parts: Array) -> Array:
        return x.at[places].set(jnp.concatenate(parts).astype(x.dtype), mode="drop")

    length = queue.length + counts.sum(dtype=jnp.int32)
    lost = queue.lost | (kept & (counts == 0)).any() | (length > capacity)
    return Queue(
        jax.tree.map(stored, queue.entries, *children), jnp.minimum(length, capacity), lost
    )
