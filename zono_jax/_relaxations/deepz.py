"""The two transformers of Singh, Gehr, Mirman, Püschel and Vechev (2018).

The paper writes a result as λx + μ₁ + μ₂ε, with a fresh symbol ε. Here that is a `Band` of slope λ,
whose offset runs from μ₁ - μ₂ to μ₁ + μ₂.
"""

import jax.numpy as jnp
from jax import Array

from zono_jax._floats import rounding
from zono_jax._relaxations.band import Band, Function, Interval, line_size, ratio, size


def theorem_3_1(lower: Array, upper: Array, threshold: Interval) -> Band:
    """ReLU, with λ = u / (u - l). It is `max(x, t)` for t anywhere in `threshold`, usually 0."""
    least, most = (jnp.maximum(lower, t) for t in threshold)  # a t below x changes nothing
    highest = jnp.maximum(upper, most)
    slope = jnp.where(most <= lower, 1, jnp.minimum(ratio(highest - most, upper - lower), 1))
    # max(x, t) - slope * x is convex: least at the kink, and greatest at an end.
    below = least - slope * jnp.minimum(least, upper)
    above = jnp.maximum(most - slope * lower, highest - slope * upper)
    error = rounding.error(size(least, highest) + line_size(slope, lower, upper), 2)
    return Band(slope, (below - error, above + error), (least, highest))


def theorem_3_2(lower: Array, upper: Array, f: Function, derivative: Function) -> Band:
    """Sigmoid, tanh and any S-shaped `f` with values in [-1, 1], with λ = min(f'(l), f'(u))."""
    # Absolute, since some libraries compute these functions to an absolute error only.
    inexact = rounding.function_error(lower.dtype)
    # Not above the least derivative, so that f(x) - slope * x never decreases.
    slope = jnp.maximum(jnp.minimum(derivative(lower), derivative(upper)) - 4 * inexact, 0)
    # Once for our own evaluation of f, once for the model's, and once for this rounding.
    least, most = f(lower) - 3 * inexact, f(upper) + 3 * inexact
    error = rounding.error(2 + line_size(slope, lower, upper), 2)
    return Band(slope, (least - slope * lower - error, most - slope * upper + error), (least, most))
