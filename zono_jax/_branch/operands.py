"""Subproblems in which the operands of nonlinear operations are held to narrower intervals.

Each is analysed afresh, so a cut narrows the relaxations on its element and all that follow.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._branch.holding import Held, Use, held
from zono_jax._branch.neurons import chord_cost
from zono_jax._branch.unsafe import Unsafe, clause_bounds, moved_weights, rows_of
from zono_jax._engine import policy, tuning
from zono_jax._engine.backward import Path, upper_bound
from zono_jax._engine.crossing import Choice
from zono_jax._engine.forms import total
from zono_jax._engine.graph import Pass
from zono_jax._engine.model import Model
from zono_jax._engine.stages import stage
from zono_jax._engine.vertices import Vertex
from zono_jax._floats import rounding
from zono_jax._graph import kinds
from zono_jax._graph.layers import Kind
from zono_jax._relaxations.band import Interval

_STEPS = 16
_SLOPE_RATE, _PULL_RATE = 0.2, 0.5
# A part with nothing left to cut gets so many turns of tuning.
_TRIES = 8
# Each cut of an element lowers its score by this factor, since its cost may be another's fault.
_FATIGUE = 0.9
# Hidden intervals get backward passes in each part, up to so many operations and layers.
_MOST_OPERATIONS, _MOST_LAYERS = 1e8, 20
_BENT_AT_ZERO = kinds.KINKS | kinds.COMPARISONS


class Duals(NamedTuple):
    """What is tuned, as one row. The keys are places in the pass."""

    slopes: dict[int, Array]
    """For each layer of ReLUs, its α."""
    pulls: dict[int, tuple[Array, Array]]
    """For each fence, the multipliers of its lower and its upper ends."""
    weights: Array


class Part(NamedTuple):
    """One clause, and the inputs and evaluations at which each operand lies in its interval."""

    clause: Array
    intervals: dict[int, Interval]
    cuts: dict[int, Array]
    """How often each element was cut."""
    duals: Duals
    scales: dict[int, Array]
    """For each fence, the usual size of a coefficient on it, and so of a multiplier."""
    tries: Array


def whole(model: Model, lower: Array, upper: Array, unsafe: Unsafe) -> tuple[Part, Array]:
    """A part without cuts for each clause, and whether the model is defined all over the box."""
    found = held(model, (lower, upper), {}, policy.HULLS, passes=True)
    zeros = {found.fences[x]: jnp.zeros_like(ends[0])[None] for x, ends in found.intervals.items()}
    hulls = {place: hull for (place,), hull in found.backward.kinks.items() if place not in zeros}
    duals = Duals(
        {place: hull.below[None] for place, hull in hulls.items()},
        {place: (zero, zero) for place, zero in zeros.items()},
        jnp.ones_like(unsafe.limits[:1]),
    )
    cuts = {x: jnp.zeros(ends[0].shape, jnp.uint8) for x, ends in found.intervals.items()}
    scales = dict.fromkeys(zeros, jnp.zeros((), lower.dtype))
    none = jnp.zeros((), jnp.int32)
    part = Part(none, found.intervals, cuts, duals, scales, none)
    clauses = jnp.arange(len(unsafe.limits), dtype=jnp.int32)
    return jax.vmap(lambda clause: part._replace(clause=clause))(clauses), found.backward.holds


def examined(
    model: Model, box: Interval, unsafe: Unsafe, part: Part
) -> tuple[tuple[Part, Part], Array, Array]:
    """The part's two children, its bound, and how many children count."""
    network = model.network
    passes = len(network.steps) <= _MOST_LAYERS and policy.operations(network) <= _MOST_OPERATIONS
    found = held(model, box, part.intervals, policy.UNTUNED_HULLS, passes=passes)
    bound, duals, met = _tuned(found.backward, unsafe, part)
    scales = {
        found.fences[x]: jnp.maximum(_scale(found, met, x), 0.9 * part.scales[found.fences[x]])
        for x in found.intervals
    }
    part = part._replace(intervals=found.intervals, duals=duals, scales=scales)
    children, split = _halves(found, met, part)
    holds = found.backward.holds
    return (
        children,
        jnp.where(holds, jnp.where(found.is_empty, -jnp.inf, bound), jnp.inf),
        jnp.where(holds, jnp.where(split, 2, jnp.where(part.tries + 1 < _TRIES, 1, 0)), 0),
    )


@stage(hot=True)
def _tuned(backward: Pass, unsafe: Unsafe, part: Part) -> tuple[Array, Duals, list[Array]]:
    """The bound of the part's clause, the duals that gave it, and each vertex's coefficients."""
    clause = jax.tree.map(lambda x: x[part.clause][None], unsafe)
    hulls = {place: hull for (place,), hull in backward.kinks.items()}
    sides = [jnp.full((1, x.below.size), i in part.scales, jnp.int8) for i, x in hulls.items()]

    def joined(now: Duals) -> list[Array]:
        duals = now.slopes | {place: up - down for place, (up, down) in now.pulls.items()}
        return [duals[place] for place in hulls]

    def objective(now: Duals) -> tuple[Array, tuple[()]]:
        bound, _ = clause_bounds(backward, clause, now.weights, joined(now), sides)
        # A fence's gradient is taken at its lower end. These zeros move it to the upper one.
        for place, (_, down) in now.pulls.items():
            left, _, right = hulls[place].places
            bound += ((down - lax.stop_gradient(down)) * (right - left)[None]).sum(1)
        return bound, ()

    def move(now: Duals, way: Duals) -> Duals:
        def pulled(place: int, end: int) -> Array:
            step = _PULL_RATE * part.scales[place] * way.pulls[place][end]
            return jnp.maximum(now.pulls[place][end] - step, 0)

        return Duals(
            {i: jnp.clip(x - _SLOPE_RATE * way.slopes[i], 0, 1) for i, x in now.slopes.items()},
            {place: (pulled(place, 0), pulled(place, 1)) for place in now.pulls},
            moved_weights(now.weights, way.weights),
        )

    def first_slope(place: int, inherited: Array) -> Array:
        """A ReLU that was cut at its kink stays unstable by its operand's rounding."""
        left, kink, right = hulls[place].places
        is_cut = jnp.minimum(kink - left, right - kink) < 0.01 * (right - left)
        return jnp.where(is_cut[None], hulls[place].below[None], inherited)

    start = part.duals._replace(slopes={i: first_slope(i, x) for i, x in part.duals.slopes.items()})
    bounds, (duals, _), _ = tuning.lowest(objective, start, move, _STEPS, to_zero=True)
    choices: dict[Path, Choice] = {(place,): Choice() for place in range(len(backward.nodes))}
    choices |= dict(zip(backward.kinks, map(Choice, joined(duals), sides), strict=True))
    _, met = upper_bound(backward, rows_of(clause, duals.weights)[1], choices)
    return bounds[0], duals, [met[path][0] for path in sorted(met)]


def _scale(found: Held, met: list[Array], operand: int) -> Array:
    """No coefficient reaches the fence of a step or of a comparison, but one reaches its result."""
    results = [node for use in found.uses if use.variable == operand for node in use.nodes]
    own, *others = (jnp.abs(met[node]).mean() for node in (found.fences[operand], *results))
    return jnp.where(own > 0, own, total([own, *others]))


def _halves(found: Held, met: list[Array], part: Part) -> tuple[tuple[Part, Part], Array]:
    """The part cut at the element whose relaxations cost most, and whether it could be cut."""
    scores, points = {}, {}
    for x, (lower, upper) in part.intervals.items():
        uses = [use for use in found.uses if use.variable == x]
        is_bent = any(use.step.layer.has(_BENT_AT_ZERO) for use in uses)
        points[x] = _cut_point(lower, upper, is_bent=is_bent)
        cost = jnp.stack([_cost(found, met, use) for use in uses]).max(0)
        divisible = (lower < points[x]) & (points[x] < upper)
        scores[x] = jnp.where(divisible, cost * _FATIGUE ** part.cuts[x].astype(cost.dtype), -1)
    every = jnp.concatenate([*scores.values(), jnp.full(1, -1, part.duals.weights.dtype)])
    chosen, split, first = every.argmax(), every.max() >= 0, 0
    left, right, cuts = {}, {}, {}
    for x, (lower, upper) in part.intervals.items():
        here = split & (first + jnp.arange(lower.size) == chosen)
        left[x] = lower, jnp.where(here, points[x], upper)
        right[x] = jnp.where(here, points[x], lower), upper
        cuts[x] = part.cuts[x] + here.astype(jnp.uint8)
        first += lower.size
    part = part._replace(cuts=cuts, tries=jnp.where(split, 0, part.tries + 1))
    return (part._replace(intervals=left), part._replace(intervals=right)), split


def _cut_point(lower: Array, upper: Array, *, is_bent: bool) -> Array:
    """One float for both halves, and no subnormal: the middle, or the likeliest place of a kink."""
    middle = 0.5 * lower + 0.5 * upper
    at_zero = rounding.is_subnormal(middle) | (is_bent & (lower < 0) & (upper > 0))
    return lax.optimization_barrier(jnp.where(at_zero, 0, middle))


def _cost(found: Held, met: list[Array], use: Use) -> Array:
    """What the layer's relaxations add to the bound for each element, or below 0 where none."""
    lower, upper = found.intervals[use.variable]
    cost, share = jnp.zeros_like(lower), (upper - lower) / (upper - lower).sum()
    for node in use.nodes:
        each = _looseness(found.backward.nodes[node], met[node])  # type: ignore[arg-type]
        is_elementwise = use.step.layer.kind is Kind.ACTIVATION and each.size == cost.size
        cost += each if is_elementwise else each.sum() * share
    cost = jnp.nan_to_num(cost)
    return cost if use.wanted is None else jnp.where(use.wanted, cost, -1)


def _looseness(vertex: Vertex, c: Array) -> Array:
    if (hull := vertex.hull) is None:
        return jnp.abs(c) * 2 * vertex.radius
    if hull.unstable is not None:
        return jnp.maximum(chord_cost(hull, c, 0), 0)
    return jnp.abs(c) * 0.5 * (hull.highs[0] - hull.lows[0] + hull.highs[2] - hull.lows[2])
