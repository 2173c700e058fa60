"""Bounds on a forest over a box, by the leaves that the box can reach."""

import itertools
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._floats import rounding
from zono_jax._forests.forest import Nodes, by_output
from zono_jax._forests.keys import key_of


def branches(low: Any, high: Any, lower: Any, upper: Any) -> tuple[Any, Any]:
    """Whether some key in [lower, upper] is in a node's [low, high], and whether some is not."""
    return (lower <= high) & (low <= upper), (high < upper) | (lower < low)


def with_rounding(least: Array, most: Array, mass: Array, *, roundings: int) -> tuple[Array, Array]:
    """Widens the ends of a sum whose terms' sizes add up to `mass` at most.

    No partial sum exceeds the larger of the positive terms' total and the negative terms', which
    is half of the mass and the sum's own size together.
    """
    largest = 0.5 * (mass + jnp.maximum(jnp.abs(least), jnp.abs(most)))
    # Two more for terms that were float64, and two for the cast of an end. The rest is for the
    # mass, which is itself short by a share of γ(n) at most.
    error = rounding.error(largest, roundings + 4 + (1 + roundings**2 // 2**19))
    return least - error, most + error


def reached(
    lower: Array,
    upper: Array,
    nodes: Array,
    trees: Array,
    values: Array,
    *,
    levels: tuple[int, ...],
    outputs: int,
) -> tuple[Array, Array]:
    """The sums of each tree's least and greatest leaf. Any leading axes of the box are a batch."""
    if lower.ndim > 1:
        one = partial(reached, levels=levels, outputs=outputs)
        return jax.vmap(one, (0, 0, None, None, None))(lower, upper, nodes, trees, values)
    keys, count = (key_of(lower), key_of(upper)), levels[-1]
    # The nodes of one height are taken in windows of one size. What a window gets wrong about
    # higher nodes, their own windows put right.
    size = max(-(-(count - levels[0]) // max(len(levels) - 1, 1)), 1)
    starts = [i for ends in itertools.pairwise(levels) for i in range(*ends, size)]

    def window(least: Array, start: Array) -> tuple[Array, None]:
        node = Nodes(*lax.dynamic_slice_in_dim(nodes, start, size, 1))
        yes, no = branches(node.low, node.high, *(end[node.feature] for end in keys))
        ways = [
            jnp.where(a[:, None], least[b], jnp.inf) for a, b in ((yes, node.yes), (no, node.no))
        ]
        return lax.dynamic_update_slice_in_dim(least, jnp.minimum(*ways), start, 0), None

    signed = jnp.pad(jnp.concatenate([values, -values], 1), ((0, count - levels[0]), (0, 0)))
    least, negated = jnp.split(
        lax.scan(window, signed, jnp.array(starts, np.int32))[0][trees[0]], 2, 1
    )
    terms = least, -negated, jnp.maximum(jnp.abs(least), jnp.abs(negated))
    sums = (by_output(each, trees, outputs) for each in terms)
    # The model's sum rounds for each tree, and so do these.
    return with_rounding(*sums, roundings=2 * trees.shape[1])
