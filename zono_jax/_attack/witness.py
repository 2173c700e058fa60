"""The search for an input whose output is unsafe."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zono_jax._attack.descent import anywhere, descend
from zono_jax._attack.surrogates import for_attack
from zono_jax._engine.model import Function

_POLISH_STEPS = 12


class Candidate(NamedTuple):
    """The input that came nearest to an unsafe output, or furthest into one."""

    x: Array
    excess: Array


def attacked(
    key: Array,
    f: Function,
    excess_of: Function,
    region: tuple[Array, Array],
    best: Candidate,
    boxes: tuple[Array, Array],
    clauses: Array,
    steps: int,
) -> Candidate:
    """`best`, or a better one from a descent toward each clause within its box and the region.

    `excess_of` gives by how much an output misses each clause. A last descent near the best of
    them moves a witness off the border of the unsafe set, so that it survives another library's
    rounding.
    """
    least, most = region
    lane_key, scale_key, polish_key = jax.random.split(key, 3)

    quick = for_attack(f, least)

    def excess(x: Array, model: Function = quick) -> Array:
        return excess_of(model(x).astype(x.dtype))

    def lane(key: Array, lower: Array, upper: Array, clause: Array) -> tuple[Array, ...]:
        lower, upper = jnp.clip(lower, least, most), jnp.clip(upper, least, most)
        start = _start(key, quick, lower, upper)
        return descend(start, lambda x: excess(x)[clause], lower, upper, steps, roams=True)

    values, points = jax.vmap(lane)(jax.random.split(lane_key, len(clauses)), *boxes, clauses)
    best = _better(best, Candidate(points[values.argmin()], values.min()))
    reach = (most - least) * 10 ** jax.random.uniform(scale_key, (), least.dtype, -3, 0)
    near = jnp.maximum(best.x - reach, least), jnp.minimum(best.x + reach, most)
    value, point = descend(
        anywhere(polish_key, *near), lambda x: excess(x).min(), *near, _POLISH_STEPS
    )
    x = _better(best, Candidate(point, value)).x
    # What is reported is the model on this one input, and not on a batch.
    inside = jnp.all((least <= x) & (x <= most))
    return Candidate(x, jnp.where(inside, excess(x, f).min(), jnp.inf))


def _start(key: Array, f: Function, lower: Array, upper: Array) -> Array:
    """Mostly, the corner that moves the outputs furthest in a random direction.

    Uniform points of a large box all have about the same output, and descend to the same place.
    """
    point_key, direction_key, choice_key = jax.random.split(key, 3)
    point = anywhere(point_key, lower, upper)
    y, pull = jax.vjp(f, point)
    (gradient,) = pull(jax.random.normal(direction_key, y.shape, y.dtype))
    corner = jnp.where(gradient > 0, upper, jnp.where(gradient < 0, lower, point))
    return jnp.where(jax.random.bernoulli(choice_key, 0.75), corner, point)


def _better(old: Candidate, new: Candidate) -> Candidate:
    return jax.tree.map(lambda a, b: jnp.where(new.excess < old.excess, b, a), old, new)
