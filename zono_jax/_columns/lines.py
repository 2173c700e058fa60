"""Lower bounds that are linear in the input, so that runs on the same box can be compared."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from zono_jax._engine.backward import upper_bound
from zono_jax._engine.crossing import Choice
from zono_jax._engine.model import Model, analysed
from zono_jax._floats import rounding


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
        fall, met = upper_bound(backward, jnp.asarray(-rows), {(0,): Choice()})
        terms = rows * backward.x.center.reshape(1, -1)
        # The bound is reached at one corner, and the line rises from there along each side.
        slopes = jnp.zeros((len(rows), len(lower)), lower.dtype)
        if backward.nodes[0] is analysis.graph.nodes[0]:
            slopes = -met[0,] * jnp.where(shared, 0.5 * upper - 0.5 * lower, 0)[None]
        rise = jnp.abs(slopes).sum(1)
        mass = jnp.abs(terms).sum(1) + jnp.abs(fall) + 2 * rise
        offset = terms.sum(1) - fall + rise - rounding.error(mass, len(lower) + rows.shape[1] + 4)
        holds = backward.holds & jnp.isfinite(offset)
        return Lines(jnp.where(holds, offset, -jnp.inf), jnp.where(holds[:, None], slopes, 0))

    return analysed(f, lower, work, lower, upper, rules=None)


def under_all(lines: Lines) -> Lines:
    """One line under all of these: the lowest, less the most by which another dips below it.

    That is a bound on their difference, in which all that the two have in common cancels.
    """
    slopes = lines.slopes[lines.offset.argmin()]
    dips = jnp.abs(lines.slopes - slopes[None]).sum(1)
    error = rounding.error(jnp.abs(lines.offset) + dips, len(slopes) + 2)
    return Lines((lines.offset - dips - error).min(), slopes)
