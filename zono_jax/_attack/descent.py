"""Projected gradient steps with momentum (MI-FGSM)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine.crossing import dot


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
) -> tuple[Array, Array]:
    """The lowest value of `objective` seen in the box, and its place.

    One that `roams` leaps from a plateau by `start - lower`, and comes back in at the other side.
    """
    # Five half-widths in all: about the paper's 22 steps of eps / 5.5, for any number of steps.
    stride = (upper - lower) * min(2.5 / steps, 1.0)

    def step(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], None]:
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
        return (
            moved,
            momentum,
            jnp.where(better, value, lowest),
            jnp.where(better, point, best),
        ), None

    unseen = jnp.asarray(jnp.inf, start.dtype)
    state: tuple[Array, ...] = (start, jnp.zeros_like(start), unseen, start)
    (_, _, lowest, best), _ = lax.scan(step, state, length=steps + 1)
    return lowest, best
