"""An analysis of those inputs and evaluations at which some variables lie in given intervals.

Every claim of the engine then speaks of those alone. That needs a variable to have one value,
whichever analysis looks at it: the exact value of its chain.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine.analysis import Analysis
from zono_jax._engine.forms import Value, box, intersect
from zono_jax._engine.forward import Outcome, magnitude, underflow_bound
from zono_jax._engine.graph import Graph, Pass
from zono_jax._engine.model import Model
from zono_jax._engine.rules.operation import Domain
from zono_jax._engine.stages import stage
from zono_jax._engine.vertices import Vertex, link_slack
from zono_jax._graph import kinds
from zono_jax._graph.layers import Step
from zono_jax._relaxations import crown
from zono_jax._relaxations.band import Interval


class Use(NamedTuple):
    """A layer's reading of a variable as the operand of something nonlinear."""

    variable: int
    step: Step
    wanted: Array | None
    """The flat elements at which the layer is not exact. None is all of them."""
    nodes: list[int]
    """The layer's vertices that a narrower interval could make more precise."""


class Held(NamedTuple):
    """What the analysis found. None of it counts unless the pass holds."""

    backward: Pass
    """From the output, through a fence on each operand."""
    intervals: dict[int, Interval]
    """Of each operand, flat."""
    fences: dict[int, int]
    """For each operand, its fence's place in the pass."""
    uses: list[Use]
    is_empty: Array


def held(
    model: Model, ends: Interval, intervals: Mapping[int, Interval], domain: Domain, *, passes: bool
) -> Held:
    """The analysis of a box, with the operands in these flat intervals.

    A narrowed interval can hide an overflow, so they have to come from an analysis that holds.
    """
    x, vertex = _input(*intervals.get(0, ends), shape=ends[0].shape)
    holder = _Holder(graph := Graph([vertex], [()]), intervals)
    options = {"carrier": holder, "tightens": passes, "keeps_input": True, "absorbs": False}
    analysis = model.over(x, graph, domain, recenter=recentered, **options)
    operands = sorted({use.variable for use in holder.uses})
    backward, places = _fenced(analysis, operands, model.network.output)
    values = {x: analysis.values[x] for x in operands}
    found = {x: (value.lower.ravel(), value.upper.ravel()) for x, value in values.items()}
    # Both ends hold at every point of the part, so they cross only if it has none.
    crossed = holder.crossed + [(lower > upper).any() for lower, upper in found.values()]
    return Held(
        backward,
        found,
        {x: places[analysis.nodes[x]] + 1 for x in operands},
        [use._replace(nodes=[places[i] for i in use.nodes if i in places]) for use in holder.uses],
        jnp.array(crossed, bool).any(),
    )


@dataclass
class _Holder:
    """Narrows each operand where it is made, and notes what reads it."""

    graph: Graph
    intervals: Mapping[int, Interval]
    uses: list[Use] = field(default_factory=list)
    crossed: list[Array] = field(default_factory=list)
    unsteady: set[int] = field(default_factory=set)
    """What follows a stand-in, and so has another value in another analysis."""

    def narrowed(self, step: Step, outcome: Outcome) -> list[Any]:
        self._note_uses(step, outcome)
        if step.layer.has(kinds.STAND_INS) or self.unsteady.intersection(step.inputs):
            self.unsteady.update(step.outputs)
        results = list(outcome.results)
        for place, y in enumerate(step.outputs):
            if y in self.intervals:
                results[place], crossed = _within(results[place], *self.intervals[y])
                self.crossed.append(crossed)
        return results

    def _note_uses(self, step: Step, outcome: Outcome) -> None:
        behind = [{i} for i in range(len(step.inputs))]
        for sources in outcome.sources:
            behind.append(set().union(*(behind[source] for source in sources)))
        # A vertex with no operand behind it, such as a step's, may be loose on account of any.
        causes = [
            x & set(outcome.wanted) or set(outcome.wanted) for x in behind[len(step.inputs) :]
        ]
        for i, wanted in outcome.wanted.items():
            if step.inputs[i] not in self.unsteady:
                nodes = [node for node, x in enumerate(causes, len(self.graph.nodes)) if i in x]
                self.uses.append(Use(step.inputs[i], step, wanted, nodes))


@stage("shape")
def _input(lower: Array, upper: Array, *, shape: tuple[int, ...]) -> tuple[Value, Vertex]:
    x = box(lower.reshape(shape), upper.reshape(shape)).value
    return x, Vertex(x.deviation.ravel())


@stage()
def _within(x: Value, lower: Array, upper: Array) -> tuple[Value, Array]:
    """`x` in the interval, and whether it misses it. Later rules get no ends that cross."""
    lower, upper = lower.reshape(x.center.shape), upper.reshape(x.center.shape)
    x = intersect(x, lower, upper)
    misses = x.lower > x.upper
    lower, upper = jnp.where(misses, lower, x.lower), jnp.where(misses, upper, x.upper)
    return replace(x, lower=lower, upper=upper), misses.any()


def _fenced(analysis: Analysis, operands: list[int], output: int) -> tuple[Pass, dict[int, int]]:
    """The pass in which whatever read an operand reads its fence, and each old node's place."""
    values, underflow = (
        {analysis.nodes[x]: analysis.values[x] for x in operands},
        analysis.ledger.underflow,
    )
    graph, places, read = Graph(), {}, {}  # type: ignore[var-annotated]
    for index in range(analysis.nodes[output] + 1):
        sources = tuple(read[source] for source in analysis.graph.sources[index])
        places[index] = read[index] = graph.add(analysis.graph.nodes[index], sources)
        if (x := values.get(index)) is not None:
            vertex, underflow = fence(x, x.center, underflow, is_tuned=True)
            read[index] = graph.add(vertex, (places[index],))
    return Pass(
        analysis.values[output], tuple(graph.nodes), underflow, tuple(graph.sources)
    ), places


@stage("joins")
def recentered(x: Value, underflow: Array, *, joins: int) -> tuple[Value, Vertex, Array]:
    """A cut leaves the center where it was, which may be far outside the interval."""
    middle = lax.optimization_barrier(0.5 * x.lower + 0.5 * x.upper)
    vertex, underflow = fence(x, middle, underflow, is_tuned=False)
    # Its coefficient joins those of other readers, whose sum stands on the old deviation.
    radius = vertex.radius + link_slack(x.deviation.ravel(), joins)
    return Value(middle, x.lower, x.upper, x.chain), replace(vertex, radius=radius), underflow


@stage("is_tuned")
def fence(x: Value, center: Array, underflow: Array, *, is_tuned: bool) -> tuple[Vertex, Array]:
    """A copy of `x` about this center, as the hull of y = x; and the new underflow bound.

    There t - c is a Lagrange multiplier on the ends. The kink is the lower end, so a side of 1
    drops no corner, and makes the dual that multiplier. The link has no slope and takes the place
    of others, so it adds no rounding.
    """
    lower, upper = x.lower.ravel(), x.upper.ravel()
    corners, one = (lower, lower, upper), jnp.ones_like(lower)
    unstable = jnp.zeros(one.shape, bool) if is_tuned else None
    line = crown.Hull(corners, corners, corners, one, one, unstable)
    hull, radius = crown.centered(line, x.center.ravel(), center.ravel())
    return Vertex(radius, (None,), (None,), hull=hull), underflow + underflow_bound(
        [magnitude(x)], underflow.dtype
    )
