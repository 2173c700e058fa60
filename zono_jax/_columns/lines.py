"""Lower bounds that are linear in the input, so that runs on the same box can be compared."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from zono_jax._engine import tuning
from zono_jax._engine.forms import Value
from zono_jax._engine.graph import Pass
from zono_jax._engine.model import Model, analysed
from zono_jax._floats import rounding

_STEPS = 3


class Lines(NamedTuple):
    """Each is `offset + slopes · t`, where t runs from -1 to 1 along each side of a box."""

    offset: Array
    slopes: Array


def lines_under(
    f: Callable[[Any], Any], rows: np.ndarray, lower: Array, upper: Array, shared: np.ndarray
) -> Lines:
    """A line under each `row · f(x)`, exact or not, in the `shared` sides alone.

    The rows hold 0, 1 and -1. An offset is -inf if `f` may be undefined in the box.
    """

    def work(model: Model, lower: Array, upper: Array) -> Lines:
        analysis = model.over_part(lower, upper, len(lower))
        backward = analysis.pass_from(model.network.output)
        reads_input = backward.nodes[0] is analysis.graph.nodes[0]
        half_widths = jnp.where(shared, 0.5 * upper - 0.5 * lower, 0)
        fall, slopes = _tuned(backward, jnp.asarray(-rows), half_widths, reads_input=reads_input)
        offset, slopes = _placed(backward.x, rows, fall, slopes)
        holds = backward.holds & jnp.isfinite(offset)
        return Lines(jnp.where(holds, offset, -jnp.inf), jnp.where(holds[:, None], slopes, 0))

    return analysed(f, lower, work, lower, upper, rules=None)


def _placed(x: Value, rows: np.ndarray, fall: Array, slopes: Array) -> Lines:
    """The lines with these slopes that reach `fall` below each row's value at the center."""
    terms = rows * x.center.reshape(1, -1)
    # The bound is reached at one corner, and the line rises from there along each side.
    rise = jnp.abs(slopes).sum(1)
    mass = jnp.abs(terms).sum(1) + jnp.abs(fall) + 2 * rise
    offset = terms.sum(1) - fall + rise - rounding.error(mass, slopes.shape[1] + rows.shape[1] + 4)
    # On a plateau, the interval can prove what no line that follows the slopes does.
    ends = jnp.minimum(*(rows * end.reshape(1, -1) for end in (x.lower, x.upper)))
    least = ends.sum(1) - rounding.error(jnp.abs(ends).sum(1), 2)
    is_flat = (least > 0) & (least > offset - rise)
    return Lines(jnp.where(is_flat, least, offset), jnp.where(is_flat[:, None], 0, slopes))


def _tuned(
    backward: Pass, rows: Array, half_widths: Array, *, reads_input: bool
) -> tuple[Array, Array]:
    """Upper bounds on the rows, and their lines' negated slopes; tuned at the box's middle."""
    flat = jnp.zeros((len(rows), len(half_widths)), rows.dtype)

    def at_the_middle(duals: list[Array]) -> tuple[Array, tuple[Array, Array]]:
        bound, (*_, on_input) = tuning.bound_with(backward, rows, duals)
        slopes = -on_input * half_widths[None] if reads_input else flat
        # A steep line is high in the middle, but leaves more of the box below zero.
        spread = jnp.sqrt((slopes**2).sum(1) + 2.0**-60)
        return bound - jnp.abs(slopes).sum(1) + spread, (bound[:, None], slopes)

    if duals := tuning.first_duals(backward, len(rows)):
        none = flat[:, :1] + jnp.inf, flat
        best = tuning.lowest(at_the_middle, duals, tuning.moved_slopes, _STEPS, found=none)[1]
    bound, slopes = best[1] if duals else at_the_middle(duals)[1]
    return bound[:, 0], slopes


def under_all(lines: Lines, gap: float = 0.0) -> Lines:
    """A line `gap` under all of these: the lowest, less the most by which another dips below it.

    That is a bound on their difference, in which all that the two have in common cancels.
    """
    slopes = lines.slopes[lines.offset.argmin()]
    dips = jnp.abs(lines.slopes - slopes[None]).sum(1)
    error = rounding.error(jnp.abs(lines.offset) + dips + gap, len(slopes) + 4)
    return Lines((lines.offset - dips - gap - error).min(), slopes)
