"""Narrows an interval to what a backward pass proves for each element that is wanted."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine import patches, policy
from zono_jax._engine.backward import swept
from zono_jax._engine.forms import Value, intersect
from zono_jax._engine.graph import Pass
from zono_jax._engine.lanes import most_in_any_lane
from zono_jax._engine.stages import stage
from zono_jax._engine.tuning import tuned_bound
from zono_jax._engine.windows import Layout, point
from zono_jax._floats import rounding

Tuner = Callable[[Array, Pass], Array]
"""Bounds rows of a pass in place of the gradient steps, wherever those would be taken."""


def tightened(
    backward: Pass,
    wanted: Array | None,
    steps: int,
    lanes: int | None,
    tell: Callable[[str], None],
    tuner: Tuner | None = None,
) -> Value:
    """The pass's array with a narrower interval, at least where the flat `wanted` is true.

    If it depends on ReLUs' hulls, their slopes are tuned for `steps` steps where that is cheap.
    `lanes` is None inside `jit`.
    """
    x = backward.x
    if not x.center.size:
        return x
    steps = steps if policy.is_worth_tuning(backward) else 0
    layout, width = (None if steps else patches.plan(backward)) or (None, backward.width)
    ranks, count = _ranked(Value(x.center, x.lower, x.upper), wanted)
    is_sparse = wanted is not None or steps > 0
    size = policy.chunk(x.center.size, width, lanes, is_sparse)
    sides = 1 if backward.is_symmetric else 2

    def narrowed(ends: tuple[Array, Array], start: Any) -> tuple[Array, Array]:
        rows, positions, bound = _units(
            ranks, start, backward.underflow, size=size, sides=sides, layout=layout
        )
        if steps:
            bound = tuner(rows, backward) if tuner else tuned_bound(rows, backward, steps=steps)
        else:
            given = rows if layout is None else patches.Patches(rows, positions, point(layout))
            bound, _ = swept(backward, given, bound)
        return _narrowed(Value(x.center, *ends), ranks, start, bound, sides=sides)

    ends = x.lower, x.upper
    if lanes is not None:
        for start in range(0, most := int(count), size):
            tell(f"bounding neuron {start + 1:,} of {most:,}")
            ends = narrowed(ends, start)
    elif x.center.size <= size:
        ends = narrowed(ends, 0)
    else:

        @partial(jax.checkpoint, prevent_cse=False)
        def chunk(ends: Any, start: Array) -> tuple[Any, None]:
            return lax.cond(start < count, narrowed, lambda ends, _: ends, ends, start), None

        ends, _ = lax.scan(chunk, ends, jnp.arange(0, x.center.size, size))
    return Value(x.center, *ends, x.chain)


@stage()
def _ranked(x: Value, wanted: Array | None) -> tuple[Array, Array]:
    """For each element how many up to it are wanted, and the most that any lane wants."""
    wanted = (x.lower != x.upper).ravel() if wanted is None else wanted
    ranks = jnp.cumsum(wanted, dtype=jnp.int32)
    return ranks, most_in_any_lane(ranks[-1])


def _slots(ranks: Array, start: Array) -> Array:
    """For each wanted element its place in the chunk from `start`, and -1 for the others."""
    return jnp.where(jnp.diff(ranks, prepend=0) > 0, ranks - 1 - start, -1)


@stage("size", "sides", "layout", hot=True)
def _units(
    ranks: Array, start: Array, underflow: Array, *, size: int, sides: int, layout: Layout | None
) -> tuple[Array, Any, Array]:
    """The rows of the identity for a chunk of the wanted elements, their places, and a bound."""
    if layout is None:
        places = jnp.arange(size, dtype=ranks.dtype)
        rows = (_slots(ranks, start)[None] == places[:, None]).astype(underflow.dtype)
        positions = None
    else:
        indices = jnp.searchsorted(ranks, start + 1 + jnp.arange(size, dtype=ranks.dtype))
        rows, positions = patches.units(indices, layout, underflow.dtype)
        positions = jnp.tile(positions, (sides, 1))
    rows = rows if sides == 1 else jnp.concatenate([-rows, rows])
    return rows, positions, jnp.broadcast_to(underflow, len(rows))


@stage("sides")
def _narrowed(
    x: Value, ranks: Array, start: Array, bound: Array, *, sides: int
) -> tuple[Array, Array]:
    slots, bound = _slots(ranks, start), bound.reshape(sides, -1)
    inside = (slots >= 0) & (slots < bound.shape[1])
    found = jnp.take(bound, slots, 1, mode="clip")
    found = jnp.where(inside[None] & jnp.isfinite(found), found, jnp.inf)
    down, up = (found[side].reshape(x.center.shape) for side in (0, -1))
    down, up = (r + rounding.error(jnp.abs(x.center) + jnp.abs(r), 2) for r in (down, up))
    x = intersect(x, x.center - down, x.center + up)
    return x.lower, x.upper
