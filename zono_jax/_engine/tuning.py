"""Gradient steps on the slopes of a pass, as in α-CROWN. They choose t, so cannot be unsound."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._engine.backward import upper_bound
from zono_jax._engine.crossing import Choice
from zono_jax._engine.forms import total
from zono_jax._engine.graph import Pass
from zono_jax._engine.stages import stage
from zono_jax._relaxations.crown import Hull

Parameters = TypeVar("Parameters")

ARRAYS = 4
"""About how many times the memory of an untuned row a tuned one takes."""
_RATE = 0.5
_OVERSHOOT = 2
_FIRST_TANGENT = 0.3
# Strides shrink from the first to the second over the number of steps.
_FIRST_STRIDE, _LAST_STRIDES = 0.6, 0.4


def hulls(backward: Pass) -> list[Hull]:
    """Those of the pass's layers of ReLUs, with each array as one row."""
    return [jax.tree.map(lambda x: x.reshape(1, -1), hull) for hull in backward.kinks.values()]


def first_duals(backward: Pass, rows: int) -> list[Array]:
    return [jnp.repeat(lax.stop_gradient(hull.below), rows, 0) for hull in hulls(backward)]


def bound_with(
    backward: Pass, rows: Array, duals: Sequence[Array], sides: Sequence[Array] | None = None
) -> tuple[Array, list[Array]]:
    """`upper_bound`, with an array `[rows, size]` of duals, and of sides, for each of `hulls`.

    The coefficients on each of those come with it, and last those on the pass's first vertex.
    """
    choices = map(Choice, duals, [None] * len(duals) if sides is None else sides)
    chosen = {(0,): Choice()} | dict(zip(backward.kinks, choices, strict=True))
    bound, met = upper_bound(backward, rows, chosen)
    return bound, [met[path] for path in (*backward.kinks, (0,))]


@stage("steps", hot=True)
def tuned_bound(rows: Array, backward: Pass, *, steps: int) -> Array:
    """`upper_bound` after so many steps on each row's own slopes and tangents."""
    return _bound_at(tuned_duals(rows, backward, steps), rows, backward)


def tuned_duals(rows: Array, backward: Pass, steps: int) -> list[Array]:
    """Those slopes and tangents, for each of the pass's tunable hulls.

    A step goes by the gradient's sign alone. That needs no value, so the compiler leaves out the
    sums and their rounding terms, which only the last pass has. Among many slopes, it gains
    as much as a step of Adam.
    """
    fixed = lax.stop_gradient((rows, backward))

    def step(duals: list[Array], stride: Any) -> tuple[list[Array], None]:
        gradients = jax.grad(lambda duals: _bound_at(duals, *fixed).sum())(duals)
        moves = (jnp.where(g > 0, -stride, jnp.where(g < 0, stride, 0)) for g in gradients)
        return [jnp.clip(x + move, 0, 1) for x, move in zip(duals, moves, strict=True)], None

    strides = np.geomspace(_FIRST_STRIDE, _LAST_STRIDES / steps, steps, dtype=rows.dtype)
    return lax.scan(step, _start(backward, len(rows)), strides)[0]


@stage("steps", hot=True)
def best_bound(rows: Array, backward: Pass, *, steps: int) -> Array:
    """The best bound in so many steps of Adam, which follows ridges on which signs zigzag."""
    start = _start(backward, len(rows))
    return lowest(lambda x: (_bound_at(x, rows, backward), ()), start, moved_slopes, steps)[0]


def _bound_at(duals: list[Array], rows: Array, backward: Pass) -> Array:
    choices = dict(zip(backward.tunable, map(Choice, duals), strict=True))
    return upper_bound(backward, rows, choices)[0]


def _start(backward: Pass, rows: int) -> list[Array]:
    firsts = (
        hull.below if hull.bend is None else jnp.full_like(hull.below, _FIRST_TANGENT)
        for hull in backward.tunable.values()
    )
    return [jnp.repeat(lax.stop_gradient(x).reshape(1, -1), rows, 0) for x in firsts]


def moved_slopes(slopes: list[Array], direction: list[Array]) -> list[Array]:
    return [jnp.clip(x - _RATE * dx, 0, 1) for x, dx in zip(slopes, direction, strict=True)]


def lowest(
    objective: Callable[[Parameters], tuple[Array, Any]],
    start: Parameters,
    move: Callable[[Parameters, Parameters], Parameters],
    steps: int | Array,
    *,
    to_zero: bool = False,
    found: Any = (),
) -> tuple[Array, tuple[Parameters, Any], Parameters]:
    """For each row: the least value that Adam met, what gave it, and the last parameters.

    The objective gives arrays like `found` beside its values. Those and the parameters have a first
    axis of rows. `move` takes a step against a direction whose elements are of size 1 at first, and
    shrink. With `to_zero`, only the sign of the value matters. Steps near zero are then kept short,
    after Polyak, and need not shrink much of themselves.
    """
    import optax  # which takes longer to import than a small network takes to certify

    b1, b2, last_step = (0.9, 0.99, 0.5) if to_zero else (0.6, 0.9, 0.04)
    adam = optax.scale_by_adam(b1, b2, eps=1e-20)

    def step(index: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        now, moments, least, best = state
        value, pull, found = jax.vjp(objective, now, has_aux=True)
        (gradient,) = lax.stop_gradient(pull(jnp.ones_like(value)))
        gradient = jax.tree.map(lambda g: jnp.where(jnp.isfinite(g), g, 0), gradient)
        with jax.numpy_dtype_promotion("standard"):  # Optax raises a float to an integer power.
            direction, moments = adam.update(gradient, moments)
        fade = last_step ** (jnp.asarray(index, value.dtype) / jnp.asarray(steps, value.dtype))
        moved = move(now, jax.tree.map(lambda d: fade * d, direction))
        if to_zero:
            gains = jax.tree.map(lambda g, x, y: jnp.abs(g * (x - y)).sum(1), gradient, now, moved)
            share = _OVERSHOOT * jnp.abs(value) / total(jax.tree.leaves(gains))
            share = jnp.where(share < 1, share, 1)[:, None]
            moved = jax.tree.map(lambda x, y: x + share * (y - x), now, moved)
        better = value < least
        best = jax.tree.map(lambda x, y: jnp.where(better[:, None], x, y), (now, found), best)
        return lax.stop_gradient(moved), moments, jnp.where(better, value, least), best

    like = jax.tree.leaves(start)[0]
    unseen = jnp.full(len(like), jnp.inf, like.dtype)
    state: tuple[Any, ...] = start, adam.init(start), unseen, (start, found)  # type: ignore[arg-type]
    last, _, least, best = lax.fori_loop(0, steps + 1, step, state)
    return least, best, last
