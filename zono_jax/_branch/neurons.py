"""Subproblems in which some ReLUs are held to one side, as in β-CROWN.

The network is analysed over the whole box. A subproblem is then one row of a backward pass.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._branch import squeezing
from zono_jax._branch.unsafe import Unsafe, clause_bounds, moved_weights
from zono_jax._engine import tuning
from zono_jax._engine.graph import Pass
from zono_jax._relaxations.band import Interval
from zono_jax._relaxations.crown import Hull


class _Care(NamedTuple):
    """What is spent on a subproblem."""

    steps: int
    beta_rate: float
    candidates: int
    """The neurons whose splits are tried."""


# Among many neurons, care saves a quarter of the subproblems, and makes each four times as dear.
_CAREFUL, _HASTY = _Care(16, 0.3, 4), _Care(3, 2.0, 1)
_SLOPE_RATE = 0.2
# A part with nothing left to split is a linear program. It gets a few turns of longer tuning.
_TRIES, _LONG_STEPS = 6, 200
# Only small networks are split to the end and need exact duals. Large ones need the memory.
MANY_NEURONS = 2048

Parameters = tuple[list[Array], Array]


class Part(NamedTuple):
    """One clause under some splits. The lists have an array for each layer with kinks."""

    clause: Array
    sides: list[Array]
    # The rest is where tuning starts, and comes from the parent.
    duals: list[Array]
    weights: Array
    scales: list[Array]
    """The usual size of a coefficient in each layer, and so of a β."""
    tries: Array
    ends: list[Interval] | None = None
    """Of the operands, at the inputs that may be unsafe. Without, they are the whole box's."""


Bound = Callable[[Pass, Part], tuple[Array, list[Array]]]
"""Each part's bound, and the coefficients that `tuning.bound_with` met on the way."""


def whole(backward: Pass, weights: Array) -> Part:
    """A part without splits for each row of the atoms' weights."""
    count = len(weights)
    duals = tuning.first_duals(backward, count)
    # Not bfloat16, for which a CPU would convert the whole queue to store one part in it.
    large = _care(backward) is _HASTY
    return Part(
        jnp.arange(count, dtype=jnp.int32),
        [jnp.zeros(dual.shape, jnp.int8) for dual in duals],
        [dual.astype(jnp.float16 if large else dual.dtype) for dual in duals],
        weights,
        [jnp.zeros((count, 1), weights.dtype) for _ in duals],
        jnp.zeros(count, jnp.int32),
        squeezing.whole_ends(backward, count),
    )


def examined(
    backward: Pass, unsafe: Unsafe, parts: Part
) -> tuple[tuple[Part, Part], Array, Array, Array]:
    """For a batch of parts: two children of each, its bound, how many children count, a margin."""
    clauses = jax.tree.map(lambda x: x[parts.clause], unsafe)

    def bound(own: Pass, parts: Part) -> tuple[Array, list[Array]]:
        return clause_bounds(own, clauses, parts.weights, parts.duals, parts.sides)

    steps = jnp.where(parts.tries.any(), _LONG_STEPS, _care(backward).steps)
    children, bounds, split, margins = branched(backward, bound, parts, steps)
    counts = jnp.where(split, 2, jnp.where(parts.tries + 1 < _TRIES, 1, 0))
    bounds = jnp.where(backward.holds, bounds, jnp.inf)
    return children, bounds, jnp.where(backward.holds, counts, 0), margins


def branched(
    backward: Pass, bound: Bound, parts: Part, steps: Array
) -> tuple[tuple[Part, Part], Array, Array, Array]:
    """Each part's children, its bound after tuning, whether it was split, and a margin.

    If it was not, its first child is all of it, and the second does not count. A part with `ends`
    loses inputs at which the bound's row is below zero by that margin.
    """
    care, own = _care(backward), _own_pass(backward, parts)

    def objective(parameters: Parameters) -> tuple[Array, list[Array]]:
        bounds, met = bound(own, parts._replace(duals=parameters[0], weights=parameters[1]))
        return bounds, [] if parts.ends is None else met[-1:]

    def move(now: Parameters, direction: Parameters) -> Parameters:
        duals = [
            jnp.where(
                side == 0,
                jnp.clip(dual - _SLOPE_RATE * way, 0, 1),
                jnp.maximum(dual - care.beta_rate * scale * way, 0),
            )
            for dual, way, side, scale in zip(
                now[0], direction[0], parts.sides, parts.scales, strict=True
            )
        ]
        return duals, moved_weights(now[1], direction[1])

    # A β may have overflowed in the queue.
    start = [jnp.nan_to_num(x).astype(parts.weights.dtype) for x in parts.duals], parts.weights
    radius = next(backward.vertices())[1].radius
    none = [] if parts.ends is None else [jnp.zeros((len(parts.clause), radius.size), radius.dtype)]
    bounds, ((duals, weights), lines), last = tuning.lowest(
        objective, start, move, steps, to_zero=True, found=none
    )
    parts, margins = parts._replace(duals=duals, weights=weights), jnp.full_like(bounds, jnp.inf)
    if parts.ends is not None:
        ends, margins = squeezing.squeezed(backward, parts.ends, bounds, *lines)
        parts = parts._replace(ends=ends)
    again = parts._replace(duals=last[0], weights=last[1], tries=parts.tries + 1)
    if not any(dual.size for dual in duals):
        return (again, parts), bounds, jnp.zeros(len(bounds), bool), margins

    own = _own_pass(backward, parts)
    now, (*met, _) = bound(own, parts)
    parts = _rescaled(parts, met)
    if parts.ends is not None:
        # An LP solver knows a part by its sides alone.
        sides = list(map(_settled, backward.kinks.values(), own.kinks.values(), parts.sides))
        parts, again = _held(parts, met, sides), _held(again, met, sides)
    halves, split = _best_halves(own, partial(bound, own), parts, met, care.candidates)

    def chosen(half: Array, same: Array) -> Array:
        return jnp.where(jnp.expand_dims(split, range(1, half.ndim)), half, same)

    children = jax.tree.map(chosen, halves[0], again), halves[1]
    return children, jnp.where(now < bounds, now, bounds), split, margins


def _own_pass(backward: Pass, parts: Part) -> Pass:
    return backward if parts.ends is None else squeezing.within(backward, parts.ends)


def _care(backward: Pass) -> _Care:
    is_condensed = any(vertex.feedback is not None for _, vertex in backward.vertices())
    neurons = sum(hull.below.size for hull in backward.kinks.values())
    return _HASTY if is_condensed or neurons > MANY_NEURONS else _CAREFUL


def _rescaled(parts: Part, met: list[Array]) -> Part:
    # Splits can cut a layer off from the output, and its β still have to move.
    scales = [
        jnp.maximum(jnp.abs(c).mean(1, keepdims=True), 0.9 * before)
        for c, before in zip(met, parts.scales, strict=True)
    ]
    return parts._replace(scales=scales)


def _settled(whole: Hull, own: Hull, side: Array) -> Array:
    """The side of each free neuron that is unstable in the whole box, and not in its part."""
    assert whole.unstable is not None
    (left, _, right), kink = own.places, whole.places[1][None]
    way = (kink <= left).astype(side.dtype) - (right <= kink).astype(side.dtype)
    return jnp.where(whole.unstable[None] & (side == 0), way, 0)


def _best_halves(
    own: Pass, bound: Callable[[Part], Any], parts: Part, met: list[Array], candidates: int
) -> tuple[tuple[Part, Part], Array]:
    """Tries the neurons whose chords cost most, and splits the one that gains most."""
    hulls = tuning.hulls(own) if parts.ends is None else own.kinks.values()
    costs = jnp.concatenate(list(map(chord_cost, hulls, met, parts.sides)), axis=1)
    places = jnp.arange(costs.shape[1], dtype=jnp.int32)[None]
    firsts = np.cumsum([c.shape[1] for c in met[:-1]]).tolist()

    def half(neuron: Array, side: Array) -> Part:
        """The neurons are counted across the layers."""
        return _held(
            parts, met, jnp.split(jnp.where(places == neuron[:, None], side, 0), firsts, 1)
        )

    def left_over(neuron: Array, side: Array) -> Array:
        return bound(half(neuron, side))[0]  # type: ignore[no-any-return]

    both = jnp.array([-1, 1], jnp.int8)
    if candidates == 1:
        neuron, cost = costs.argmax(1).astype(jnp.int32), costs.max(1)
    else:
        costs, neurons = lax.top_k(costs, min(candidates, costs.shape[1]))
        left = jax.vmap(jax.vmap(left_over, (1, None), 1), (None, 0))(neurons, both)
        choice = jnp.where(costs >= 0, jnp.nan_to_num(left.sum(0)), jnp.inf).argmin(1)[:, None]
        neuron, cost = (jnp.take_along_axis(x, choice, 1)[:, 0] for x in (neurons, costs))
    return (half(neuron, both[0]), half(neuron, both[1])), cost >= 0


def chord_cost(hull: Hull, c: Array, side: Array | int) -> Array:
    """What the chord above each neuron adds to the bound, or -1 if it cannot be split."""
    assert hull.unstable is not None
    left, kink, right = hull.places
    height = (right - kink) * (kink - left) / (right - left)
    cost = jnp.where(c > 0, c, -1e-3 * c) * height
    return jnp.where(hull.unstable & (side == 0), jnp.nan_to_num(cost), -1)


def _held(parts: Part, met: list[Array], more: list[Array]) -> Part:
    """Each part with more neurons held, to those of these sides that are not 0."""
    sides, duals = [], []
    for side, c, before, dual in zip(more, met, parts.sides, parts.duals, strict=True):
        # This β keeps the parent's multiplier, where one that is not negative can.
        beta = jnp.maximum(-c, 0) * jnp.where(side > 0, 1 - dual, dual)
        sides.append(jnp.where(side != 0, side, before))
        duals.append(jnp.where(side != 0, beta, dual))
    return parts._replace(sides=sides, duals=duals)
