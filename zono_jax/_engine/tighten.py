"""Narrows an interval to what a backward pass proves for each element that is wanted."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from spec_jax.threads import is_staged
from zono_jax._engine import patches, policy
from zono_jax._engine.backward import swept
from zono_jax._engine.forms import Value, intersect, scaled
from zono_jax._engine.graph import Cut, Pass
from zono_jax._engine.pooling import Pool
from zono_jax._engine.sieving import Sieve
from zono_jax._engine.stages import stage
from zono_jax._engine.tuning import ARRAYS, best_bound, tuned_bound
from zono_jax._engine.windows import Window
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
    still_wanted: Callable[[Value], Array] | None = None,
    cut: Cut | None = None,
) -> Value:
    """The pass's array with a narrower interval, at least where the flat `wanted` is true.

    The lines of its hulls are tuned for `steps` steps. `lanes` is None inside `jit`.
    Where each end takes a row of its own, the upper ones go first, and `still_wanted` then says
    which elements need the lower. A ReLU that has turned out to be dead does not.
    Give a `cut` if a ReLU reads the array: a dead one may then get the looser bound from there.
    """
    x = backward.x
    if not x.center.size:
        return x
    window, width = (None if steps else patches.plan(backward)) or (None, backward.width)
    still_wanted = None if backward.is_symmetric else still_wanted
    sides = 1 if backward.is_symmetric or still_wanted else 2
    size = policy.chunk(x.center.size, width, lanes, wanted is not None or steps > 0)

    def units(tree: tuple[Pass, Array | None], indices: Array) -> tuple[Any, Array]:
        shape: dict[str, Any] = {"count": x.center.size, "sides": sides, "window": window}
        rows, positions, bound = _units(indices, tree[0].underflow, tree[1], **shape)
        return rows if window is None else patches.Patches(rows, positions, window), bound

    def of_tile(tree: tuple[Pass, Array | None], indices: Array) -> Array:
        backward, (rows, bound) = tree[0], units(tree, indices)
        if steps and tuner:
            return tuner(rows, backward)
        if steps and policy.has_few_slopes(backward):
            return best_bound(rows, backward, steps=policy.BEST_STEPS)
        if steps:
            return tuned_bound(rows, backward, steps=steps)
        return swept(backward, rows, bound)[0]

    ends = Value(x.center, x.lower, x.upper)
    room = width * ARRAYS if steps else policy.room_for_row(backward, width)
    pool = Pool(of_tile, size, sides, room, x.center.dtype, tell)
    wanted = _uncertain(ends) if wanted is None else wanted
    if steps and tuner:
        return within_reach(x, pool.alone((backward, None), wanted))

    bare = replace(backward if steps else backward.untuned(), x=None)  # type: ignore[arg-type]
    sifts = backward.is_symmetric and not steps
    bounded = Sieve.of(pool, units, cut, x.center) if cut and sifts else pool

    def with_side(sign: Any, x: Value, wanted: Array) -> Value:
        return within_reach(x, bounded((bare, sign), wanted), sign)

    if still_wanted is None:
        return with_side(None, x, wanted)
    signs = np.array([1, -1], x.center.dtype)
    if is_staged():
        x = with_side(signs[0, ...], x, wanted)
        return with_side(signs[1, ...], x, _both(wanted, still_wanted(x)))

    def turn(x: Value, sign: Any) -> tuple[Value, None]:
        return with_side(sign, x, _both(wanted, still_wanted(x))), None

    return lax.scan(turn, Value(x.center, x.lower, x.upper, x.chain), signs)[0]


def within_reach(x: Value, bounds: Any, sign: Any = None) -> Value:
    """`x`, with flat bounds on how far it reaches below its center and above, or on one side."""
    return Value(x.center, *_narrowed(Value(x.center, x.lower, x.upper), bounds, sign), x.chain)


@stage()
def _both(wanted: Array, still: Array) -> Array:
    return wanted & still


@stage()
def _uncertain(x: Value) -> Array:
    return (x.lower != x.upper).ravel()


@stage("count", "sides", "window", hot=True)
def _units(
    indices: Array,
    underflow: Array,
    sign: Array | None,
    *,
    count: int,
    sides: int,
    window: Window | None,
) -> tuple[Array, Any, Array]:
    """These rows of the identity, their places if they are patches, and a bound to start from."""
    if window is None:
        rows, positions = jax.nn.one_hot(indices, count, dtype=underflow.dtype), None
    else:
        rows, positions = patches.units(indices, window, underflow.dtype)
        positions = jnp.tile(positions, (sides, 1))
    rows = scaled(sign, rows) if sides == 1 else jnp.concatenate([-rows, rows])
    return rows, positions, jnp.broadcast_to(underflow, len(rows))


@stage()
def _narrowed(x: Value, bounds: Array, sign: Array | None = None) -> tuple[Array, Array]:
    """With a sign, the bounds are only on that side of the center."""
    if sign is not None:
        bounds = jnp.where(jnp.stack([sign < 0, sign > 0])[:, None], bounds, jnp.inf)
    found = jnp.where(jnp.isfinite(bounds), bounds, jnp.inf)
    down, up = (found[side].reshape(x.center.shape) for side in (0, -1))
    down, up = (r + rounding.error(jnp.abs(x.center) + jnp.abs(r), 2) for r in (down, up))
    x = intersect(x, x.center - down, x.center + up)
    return x.lower, x.upper
