"""Descent within an L2 or L1 ball, by Frank-Wolfe steps with momentum (Chen and others, 2020).

A point is `x + eps * d`, for a d in the unit ball. Each step goes toward another such d, and so
needs no projection.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._attack.descent import Enough, State, lowest_seen
from zono_jax._floats import balls

_RESCALINGS = 8


def descend_in_ball(
    key: Array,
    objective: Callable[[Array], Array],
    ball: tuple[Array, Array, str],
    box: tuple[Array, Array],
    steps: int,
    is_enough: Enough | None = None,
) -> tuple[Array, Array]:
    """The lowest value of `objective` that was seen in both the ball and the box, and its place."""
    x, eps, norm = ball
    moves = jnp.broadcast_to(box[1] > box[0], x.shape)
    down, up = (jnp.where(moves, jnp.abs(end - x) / eps, 0).ravel() for end in box)
    # What rounding `x + eps * d` to floats, and measuring it again, can add to the length of d.
    coarse = balls.length(jnp.where(moves, jnp.abs(x) / eps, 0).ravel(), norm)
    overstated = balls.length(jnp.eye(1, x.size, dtype=x.dtype)[0], norm) - 1
    spare = jnp.finfo(x.dtype).eps * (coarse + 16) + 2 * overstated

    def place(d: Array) -> Array:
        return jnp.clip(x + eps * jnp.maximum(1 - spare, 0) * d.reshape(x.shape), *box)

    def furthest(way: Array) -> Array:
        room = jnp.where(way > 0, up, down)
        weight = jnp.where((room > 0) & jnp.isfinite(way), jnp.abs(way), 0)
        return jnp.sign(way) * (_in_proportion if norm == "l2" else _greatest_first)(weight, room)

    def step(state: State, turn: Array) -> State:
        d, momentum, lowest, best = state
        value, gradient = jax.value_and_grad(lambda d: objective(place(d)))(d)
        size = jnp.abs(gradient).sum()
        momentum = 0.5 * momentum + jnp.where(size > 0, gradient / size, 0)
        moved = d + (furthest(-momentum) - d) * (1 + turn.astype(x.dtype)) ** -0.5
        better = value < lowest
        return moved, momentum, jnp.where(better, value, lowest), jnp.where(better, d, best)

    start = 0.5 * furthest(jax.random.normal(key, (x.size,), x.dtype))
    state = start, jnp.zeros_like(start), jnp.asarray(jnp.inf, x.dtype), start
    lowest, best = lowest_seen(step, state, steps, is_enough)
    is_inside = balls.contains(x, eps, norm, place(best))
    return jnp.where(is_inside, lowest, jnp.inf), jnp.where(is_inside, place(best), x)


def _in_proportion(weight: Array, room: Array) -> Array:
    """The multiple of `weight` that has an L2 length of 1 once it is cut to `room`, from below."""

    def rescaled(_: int, d: Array) -> Array:
        length = jnp.linalg.norm(d)
        return jnp.minimum(jnp.where(length > 0, d / length, 0), room)

    return lax.fori_loop(0, _RESCALINGS, rescaled, weight)


def _greatest_first(weight: Array, room: Array) -> Array:
    """An L1 length of 1, spent on the elements with the greatest weights."""
    order = jnp.argsort(-weight)
    spent = jnp.minimum(jnp.cumsum(room[order]), 1)
    return jnp.zeros_like(room).at[order].set(jnp.diff(spent, prepend=0))
