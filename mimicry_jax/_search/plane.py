"""Broyden's method for a point where three or more classes tie, one prediction at a time.

It is what the line search is to two classes: there is a shift for each target's seed, and as many
margins to bring to zero. Steps stay within a radius, which shrinks when one fails.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .line import LONGEST_STEP, NOISE
from .objectives import Candidate, logits_of, margins


class Plane(NamedTuple):
    """`shift` is the point to try next, and `base` the best one so far.

    `slope`, `[classes, targets]`, covers every class's logit, since the targets may change.
    """

    shift: Array
    slope: Array
    radius: Array
    base: Array
    base_logits: Array
    base_gap: Array
    steps: Array


def start(shift: Array, slope: Array) -> Plane:
    """A search from `shift`, with a guess at the slopes."""
    logits = jnp.zeros(len(slope), jnp.float32)
    radius, gap = jnp.float32(LONGEST_STEP / 2), jnp.float32(jnp.inf)
    return Plane(shift, slope, radius, shift, logits, gap, jnp.int32(0))


def observe(plane: Plane, candidate: Candidate) -> Plane:
    """Take in the candidate at `plane.shift`, and choose the next point."""
    logits, moved = logits_of(candidate.probabilities), plane.shift - plane.base
    length, rise = jnp.linalg.norm(moved), logits - plane.base_logits
    change = jnp.abs(rise[candidate.origin] - rise[candidate.target]).max()
    secant = plane.slope + jnp.outer(rise - plane.slope @ moved, moved) / length**2
    slope = jnp.where((change > NOISE) & jnp.isfinite(secant).all(), secant, plane.slope)

    gap = jnp.linalg.norm(margins(candidate))
    better = gap < plane.base_gap
    base = jnp.where(better, plane.shift, plane.base)
    logits = jnp.where(better, logits, plane.base_logits)
    radius = jnp.where(better, jnp.clip(2 * length, plane.radius, LONGEST_STEP), length / 2)

    jacobian = slope[candidate.origin][None] - slope[candidate.target]
    normal = jacobian.T @ jacobian
    # A little damping, for a target that no shift moves.
    normal = normal + 1e-4 * jnp.trace(normal) * jnp.eye(len(normal), dtype=normal.dtype)
    residual = logits[candidate.origin] - logits[candidate.target]
    step = -jnp.linalg.solve(normal, jacobian.T @ residual)
    step = jnp.nan_to_num(step * jnp.minimum(1, radius / jnp.linalg.norm(step)))
    gap = jnp.where(better, gap, plane.base_gap)
    return Plane(base + step, slope, radius, base, logits, gap, plane.steps + 1)
