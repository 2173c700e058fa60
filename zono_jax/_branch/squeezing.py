"""Narrower intervals for the ReLUs of a part, from the line that failed to rule the part out.

An unsafe input lies where that line is not yet below zero, which is near one corner of the box.
There a neuron's operand moves far less, so its chord is lower, or it keeps to one side.
"""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine.backward import upper_bound
from zono_jax._engine.crossing import Choice
from zono_jax._engine.graph import Pass
from zono_jax._engine.vertices import Vertex
from zono_jax._floats import rounding
from zono_jax._relaxations import crown
from zono_jax._relaxations.band import Interval

#: An input is dropped if it is safe by this share of the bound, so that a margin is left.
SPARE = 1 / 32
#: A part costs a few operations for each pair of an input and a neuron.
_MOST_PAIRS = 2**15
#: The factors by which a bisection moves the multiplier.
_STRIDES = 2.0, 1.4, 1.2


def whole_ends(backward: Pass, count: int) -> list[Interval] | None:
    """Those of each layer's operands for so many parts, or None where squeezing does not pay."""
    if not all(isinstance(node, Vertex) and node.feedback is None for node in backward.nodes):
        return None
    (_, first), hulls = next(backward.vertices()), backward.kinks.values()
    pairs = first.radius.size * sum(hull.below.size for hull in hulls)
    if not (first.is_box and 0 < pairs <= _MOST_PAIRS):
        return None
    return [tuple(jnp.tile(end, (count, 1)) for end in hull.places[::2]) for hull in hulls]  # type: ignore[misc]


def within(backward: Pass, ends: list[Interval]) -> Pass:
    """The pass in which each layer of ReLUs has a row of hulls for each part."""
    nodes, vertices = list(backward.nodes), dict(backward.vertices())
    for (path, hull), each in zip(backward.kinks.items(), ends, strict=True):
        nodes[path[0]] = replace(vertices[path], hull=crown.restricted(hull.as_rows(), *each))
    return replace(backward, nodes=tuple(nodes))


def squeezed(
    backward: Pass, ends: list[Interval], bounds: Array, lines: Array
) -> tuple[list[Interval], Array]:
    """Each part's ends where its line may be unsafe, and the margin of all its other inputs."""
    radius, tops = next(backward.vertices())[1].radius[None], rounding.size(bounds)
    # The second spare covers the product's own error.
    falls, found = (1 + 2 * SPARE) * tops, []
    for (index,), (lower, upper) in zip(backward.kinks, ends, strict=True):
        most, own = _operand_lines(backward, index)
        below, above = jnp.split(highest(most, own * radius, falls, lines * radius), 2, axis=1)
        found.append(
            (jnp.where(-below > lower, -below, lower), jnp.where(above < upper, above, upper))
        )
    return found, jnp.where(bounds < 0, jnp.inf, SPARE * tops)


def highest(most: Array, own: Array, falls: Array, lines: Array) -> Array:
    """`[lines, own]`: how high each own line gets, where each line is within its fall of its top.

    All are over the unit box, and an own line reaches `most`. Along an input on which the two
    lines disagree, one of them has to fall. So for any multiplier m ≥ 0, the answer is at most

        most + m·fall - 2 Σ min(|own|, m·|line|), summed over those inputs.

    That is least where the inputs at which the own line is the steeper use up the fall.
    """
    ways, sizes = jnp.where(lines > 0, -1, 1).astype(lines.dtype), jnp.abs(lines)

    def step(state: tuple[Array, Array], stride: Array) -> tuple[tuple[Array, Array], None]:
        least, m = state
        against, held = ways[:, :, None] * own.T[None], m[:, None] * sizes[:, :, None]
        saved = 2 * jnp.clip(against, 0, held).sum(1)
        spent = m * falls[:, None]
        # A term of the sum is rounded twice, and one that is flushed only saves less.
        error = rounding.error(jnp.abs(most)[None] + spent + saved, own.shape[1] + 4)
        now = most[None] + spent - saved + error
        used = 2 * jnp.where(against > held, sizes[:, :, None], 0).sum(1)
        m = jnp.where(used > falls[:, None], m * stride, m / stride)
        return (jnp.where(now < least, now, least), m), None

    first = (ways @ own.T + jnp.abs(own).sum(1)[None]) / sizes.sum(1, keepdims=True)
    first = jnp.where(first > 0, first, 0)
    strides = jnp.array(_STRIDES, lines.dtype)
    return lax.scan(step, (jnp.full_like(first, jnp.inf), first), strides)[0][0]


def _operand_lines(backward: Pass, index: int) -> tuple[Array, Array]:
    """The bounds and the coefficients on the input: of a vertex's negated operands, and of them."""
    operands = replace(dict(backward.vertices())[index,], hull=None)
    nodes, sources = (*backward.nodes[:index], operands), backward.sources[: index + 1]
    units = jnp.eye(operands.radius.size, dtype=operands.radius.dtype)
    behind = replace(backward, nodes=nodes, sources=sources)
    most, met = upper_bound(behind, jnp.concatenate([-units, units]), {(0,): Choice()})
    return most, met[0,]
