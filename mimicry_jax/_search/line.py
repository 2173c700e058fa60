"""A safeguarded secant search for a zero of the margin, one prediction at a time.

The line is κ = sigmoid(genome + shift). It runs from the target's seed to the origin's as the
shift goes from -∞ to ∞, so it crosses a boundary.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

LONGEST_STEP = 2.0
# Rounding the image to 8 bits moves the margin too, so a smaller change tells nothing of the slope.
NOISE = 0.1


class Line(NamedTuple):
    """`shift` is the point to try next. A crossing lies between `low` and `high`."""

    shift: Array
    slope: Array
    low: Array
    high: Array
    last_shift: Array
    last_margin: Array
    steps: Array


def start(shift: Array, slope: Array) -> Line:
    """A search from `shift`, with a guess at the margin's slope."""
    low, high, nothing = jnp.array([-jnp.inf, jnp.inf, jnp.nan], jnp.float32)
    return Line(shift, slope, low, high, nothing, nothing, jnp.int32(0))


def between(origin_margin: Array, target_margin: Array) -> Line:
    """A search from the middle, between two seeds with these margins. Sigmoid's slope is 1/4."""
    return start(jnp.float32(0), jnp.maximum(origin_margin - target_margin, 1e-3) / 4)


def observe(line: Line, margin: Array) -> Line:
    """Take in the margin at `line.shift`, and choose the next point."""
    low = jnp.where(margin > 0, line.low, line.shift)
    high = jnp.where(margin > 0, line.shift, line.high)
    rise = margin - line.last_margin
    secant = rise / (line.shift - line.last_shift)
    stalled = margin * line.last_margin > 0
    slope = jnp.where(
        (secant > 0) & jnp.isfinite(secant) & (jnp.abs(rise) > NOISE),
        secant,
        jnp.where(stalled, line.slope / 2, line.slope),
    )
    step = jnp.clip(jnp.nan_to_num(-margin / slope, nan=1.0), -LONGEST_STEP, LONGEST_STEP)
    shift = line.shift + step
    bisects = jnp.isfinite(high - low) & ((shift <= low) | (shift >= high))
    shift = jnp.where(bisects, (low + high) / 2, shift)
    return Line(shift, slope, low, high, line.shift, margin, line.steps + 1)
