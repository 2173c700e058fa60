"""Projected gradient steps with momentum (MI-FGSM)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine.crossing import dot
from zono_jax._engine.lanes import most_in_any_lane

State = tuple[Array, ...]
"""It ends with the lowest value so far, and its place."""
Enough = Callable[[Array], Array]
"""Whether a search with this lowest value has what it came for."""


def lowest_seen(
    step: Callable[[State, Array], State], state: State, steps: int, is_enough: Enough | None
) -> State:
    """The last two of the state, after `step` has seen the start and so many more points.

    It stops once every lane of a `vmap` has enough. A lane keeps what it had then, and so does not
    depend on the others.
    """
    if is_enough is None:
        return lax.scan(lambda s, n: (step(s, n), None), state, jnp.arange(steps + 1))[0][-2:]

    def goes_on(carry: tuple[Array, State]) -> Array:
        is_open = ~is_enough(carry[1][-2])
        return (carry[0] <= steps) & (most_in_any_lane(is_open.astype(jnp.int32)) > 0)

    def advanced(carry: tuple[Array, State]) -> tuple[Array, State]:
        number, old = carry
        new = step(old, number)
        kept = (
            jnp.where(is_enough(old[-2]), a, b) for a, b in zip(old[-2:], new[-2:], strict=True)
        )
        return number + 1, (*new[:-2], *kept)

    return lax.while_loop(goes_on, advanced, (jnp.int32(0), state))[1][-2:]


def anywhere(key: Array, lower: Array, upper: Array) -> Array:
    return jnp.clip(jax.random.uniform(key, lower.shape, lower.dtype, lower, upper), lower, upper)


def descend(
    start: Array,
    objective: Callable[[Array], Array],
    lower: Array,
    upper: Array,
    steps: int,
    *,
    roams: bool = False,
    is_enough: Enough | None = None,
) -> State:
    """The lowest value of `objective` seen in the box, and its place.

    One that `roams` leaps from a plateau by `start - lower`, and comes back in at the other side.
    """
    # Five half-widths in all: about the paper's 22 steps of eps / 5.5, for any number of steps.
    stride = (upper - lower) * min(2.5 / steps, 1.0)

    def step(state: State, _: Array) -> State:
        point, momentum, lowest, best = state
        value, gradient = jax.value_and_grad(objective)(point)
        norm = dot(jnp.abs(gradient).reshape(1, -1), jnp.ones((1, start.size), start.dtype))[0]
        momentum = 0.75 * momentum + jnp.where(norm > 0, gradient / norm, 0)
        moved = jnp.clip(point - stride * jnp.sign(momentum), lower, upper)
        if roams:
            ahead = point + (start - lower)
            ahead = jnp.clip(jnp.where(ahead > upper, ahead - (upper - lower), ahead), lower, upper)
            moved = jnp.where(((gradient != 0) & (stride > 0)).any(), moved, ahead)
        better = value < lowest
        return moved, momentum, jnp.where(better, value, lowest), jnp.where(better, point, best)

    unseen = jnp.asarray(jnp.inf, start.dtype)
    return lowest_seen(step, (start, jnp.zeros_like(start), unseen, start), steps, is_enough)
