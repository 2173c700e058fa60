"""One analysis: a forward step for each layer, with a backward pass before it where that helps."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from zono_jax._engine import points, policy
from zono_jax._engine.enclosing import enclosed, unbounded
from zono_jax._engine.forms import Value
from zono_jax._engine.forward import Custom, Ledger, Outcome, forward, staged_forward
from zono_jax._engine.graph import Graph, Pass
from zono_jax._engine.progress import silent
from zono_jax._engine.rules.operation import Domain, Span
from zono_jax._engine.stages import stage
from zono_jax._engine.tighten import Tuner, tightened
from zono_jax._engine.vertices import Vertex, absorbed, can_absorb
from zono_jax._graph import kinds
from zono_jax._graph.layers import Kind, Step
from zono_jax._relaxations.ellipsoids import Enclosure


class Narrower(Protocol):
    def narrowed(self, step: Step, outcome: Outcome) -> list[Any]:
        """The layer's results, in intervals that may be narrower. It sees every layer, in order."""


class Stop(NamedTuple):
    """An analysis just before a layer, from which it can go on with a narrower input to that."""

    analysis: "Analysis"
    step: Step
    variable: int

    @property
    def backward(self) -> Pass:
        return self.analysis.pass_from(self.variable)


@dataclass
class Analysis:
    """What is known of each variable so far."""

    domain: Domain
    custom: Custom
    weights: Mapping[int, Any]
    ledger: Ledger
    lanes: int | None
    """How many examples each stage takes, or None inside `jit`."""
    graph: Graph = field(default_factory=Graph)
    values: dict[int, Any] = field(default_factory=dict)
    nodes: dict[int, int] = field(default_factory=dict)
    """For a variable that varies, its place in the graph."""
    tight: set[int] = field(default_factory=set)
    """The variables whose intervals no pass would improve."""
    reaching: Mapping[int, Any] = field(default_factory=dict)
    """For some variables, a mask of the only elements that the output depends on."""
    cut_after: Step | None = None
    """A layer of ReLUs. A later row stops at its intervals if they show a neuron to be dead."""
    tightens: bool = True
    """Whether backward passes tighten the hidden intervals."""
    carrier: Narrower | None = None
    """What narrows each layer's intervals on the way forward, if anything does."""
    keeps_input: bool = False
    """Whether passes go all the way to the input's own vertex, the first of the graph."""
    absorbs: bool = True
    """Whether a vertex may take the place of an earlier layer's."""
    recenter: Callable[..., tuple[Value, Vertex, Array]] | None = None
    """Moves a factor to a new center. It gives the factor, its vertex and the underflow bound."""
    tuner: Tuner | None = None
    is_open: Array | None = None
    """If given, this is a last try at a proof: thorough where it is true, and idle elsewhere."""
    tell: Callable[[str], None] = silent
    enclosures: Mapping[int, Enclosure] = field(default_factory=dict)
    """Of some inputs of the layer that is being run."""
    stops: list[Stop] | None = None
    """If given, it gets one for each input at which a layer is not exact."""

    def copy(self) -> "Analysis":
        known = {"values": dict(self.values), "nodes": dict(self.nodes), "tight": set(self.tight)}
        return replace(self, graph=self.graph.copy(), **known)  # type: ignore[arg-type]

    def define(self, variable: int, value: Any, node: int | None) -> None:
        self.values[variable] = value
        self.tight.discard(variable)
        if node is not None:
            self.nodes[variable], self.graph.values[node] = node, value
            if self.graph.is_of_boxes(node):
                self.tight.add(variable)

    def pass_from(self, variable: int, depth: float = math.inf, *, centered: bool = True) -> Pass:
        root = self.nodes[variable]
        return self.graph.pass_from(root, self.ledger.underflow, depth=depth, centered=centered)

    def tighten(
        self,
        variable: int,
        wanted: Any,
        task: str,
        depth: float = math.inf,
        *,
        tunes: bool = True,
        reader: Step | None = None,
    ) -> None:
        """`reader` is the layer that wants these elements, and can say which it still does."""

        def still_wanted(x: Value) -> Any:
            assert reader is not None
            narrower = replace(self, values=self.values | {variable: x})
            return _wanted(reader, narrower._forward(reader, task))[variable]

        asks_again = reader is not None and wanted is not None
        backward = self.pass_from(variable, depth)
        if (reaching := self.reaching.get(variable)) is not None:
            wanted = reaching if wanted is None else wanted & reaching
        is_whole = wanted is None
        if self.is_open is not None:
            wanted = _if_open(wanted, self.is_open, size=backward.x.center.size)
        cut = None
        if self.cut_after is not None and reader is not None and policy.is_relu(reader):
            node = self.nodes.get(self.cut_after.outputs[0])
            cut = None if node is None else self.graph.cut(backward, node)
        value = tightened(
            backward,
            wanted,
            self._steps(backward) if tunes else 0,
            self.lanes,
            lambda part: self.tell(f"{task}, {part}"),
            self.tuner,
            still_wanted if asks_again else None,
            cut,
        )
        self.define(variable, value, self.nodes[variable])
        if is_whole:
            self.tight.add(variable)

    def _steps(self, backward: Pass) -> int:
        return policy.hidden_steps(backward, self.domain, thorough=self.is_open is not None)

    def run(self, step: Step, task: str = "") -> None:
        """Runs a layer, tightens the inputs at which it was not exact, and runs it again."""
        depth = policy.WRITTEN_OUT_DEPTH if self.lanes is None else math.inf
        self.enclosures = self._enclosed(step, depth) if self.domain.encloses else {}
        outcome = self._forward(step, task)
        wanted = _wanted(step, outcome)
        loose = [x for x in wanted if x not in self.tight]
        if loose and self.tightens and self.domain.relational and self.domain.tightens:
            for x in loose:
                # A cut needs tight intervals on its active neurons too.
                mask = _unless_dead(self.values[x]) if step is self.cut_after else wanted[x]
                if self.domain.near_point and mask is not None:
                    mask = points.worth_rows(self.values[x], mask, is_relu=policy.is_relu(step))
                self.tighten(x, mask, task, depth, tunes=False, reader=step)
            outcome = self._forward(step, task)
            # Tuning is for the neurons at which the layer is still not exact.
            loose = loose if self.domain.steps else []
            if tuned := [x for x in loose if self._steps(self.pass_from(x, depth))]:
                for x in tuned:
                    self.tighten(x, _wanted(step, outcome)[x], task, depth)
                outcome = self._forward(step, task)
        # A product of two varying matrices is linearised at their centers, so move those to the
        # middles of their intervals.
        if wanted and self.recenter and step.layer.has(kinds.CONTRACTIONS):
            for x in wanted:
                value, vertex, underflow = self.recenter(
                    self.values[x], self.ledger.underflow, joins=step.layer.joins
                )
                self.ledger = self.ledger._replace(underflow=underflow)
                self.define(x, value, self.graph.add(vertex, (self.nodes[x],)))
            outcome = self._forward(step, task)
        if self.stops is not None:
            self.stops += [Stop(replace(self.copy(), stops=None), step, x) for x in wanted]
        self._record(step, outcome)
        if self.domain.near_point and self.lanes is not None:
            self._box_narrow_results(step)

    def _box_narrow_results(self, step: Step) -> None:
        """Passes then end there. Only the host can choose so, outside `jit`."""
        for y in step.outputs:
            if y in self.nodes and points.is_narrow(self.values[y]):
                self.define(y, self.values[y], self.graph.add_box(self.values[y]))

    def _enclosed(self, step: Step, depth: float) -> dict[int, Enclosure]:
        """A trial turn of a loop makes no pass, but has to leave the same kinds of vertex."""
        asked = {step.inputs[i]: x for i, x in step.layer.groups if step.inputs[i] in self.nodes}
        if not self.tightens:
            return {x: unbounded(self.values[x].center, groups) for x, groups in asked.items()}
        return {x: enclosed(self.pass_from(x, depth), asked[x], self.lanes) for x in asked}

    def _forward(self, step: Step, task: str) -> Outcome:
        self.tell(f"{task}, {step.layer.kind.value}")
        known = {x: replace(self.values[x], enclosure=e) for x, e in self.enclosures.items()}
        given = [known.get(x, self.values.get(x, self.weights.get(x))) for x in step.inputs]
        values = [x if isinstance(x, Value | Span) else None for x in given]
        weights = [x if value is None else None for x, value in zip(given, values, strict=True)]
        options: dict[str, Any] = {"layer": step.layer, "domain": self.domain.of_rules}
        options["as_box"] = self._gives_box(step) and not self.keeps_input
        if step.layer.kind is Kind.CUSTOM:  # a user's function has no content to key a program on
            return jax.jit(partial(forward, custom=self.custom, **options))(
                values, weights, self.ledger
            )
        return staged_forward(values, weights, self.ledger, **options)

    def _gives_box(self, step: Step) -> bool:
        """Whether the result is a plain box: its elements share no symbol with any other value."""
        varying = [
            (x, sole) for x, sole in zip(step.inputs, step.sole, strict=True) if x in self.nodes
        ]
        is_lone = len(varying) == 1 and varying[0][1]
        return is_lone and step.layer.separate and self.graph.is_box(self.nodes[varying[0][0]])

    def _record(self, step: Step, outcome: Outcome) -> None:
        self.ledger, gives_box = outcome.ledger, self._gives_box(step)
        results = self.carrier.narrowed(step, outcome) if self.carrier else outcome.results
        places = [self.nodes.get(x) for x in step.inputs]
        links = [source for sources in outcome.sources for source in sources]
        once = {places[i] for i, sole in enumerate(step.sole) if sole and links.count(i) == 1}
        once -= {0} if self.keeps_input else set()
        once = once if self.absorbs else set()
        for vertex, sources in zip(outcome.vertices, outcome.sources, strict=True):
            places.append(self._added(vertex, [places[i] for i in sources], once))
        for y, value, place, anchor in zip(
            step.outputs, results, outcome.places, outcome.anchors, strict=True
        ):
            self.define(y, value, node := None if place is None else places[place])
            if gives_box and node is not None:
                self.graph.unmixed.add(node)
            if anchor is not None and step.inputs[anchor] in self.tight:
                self.tight.add(y)

    def _added(self, vertex: Vertex, sources: list[Any], once: set[int | None]) -> int:
        """Add it to the graph, in place of those of its sources that only it reads."""
        for link, source in reversed(list(enumerate(sources))):
            inner = self.graph.nodes[source]
            if source in once and isinstance(inner, Vertex) and can_absorb(vertex, link, inner):
                vertex = absorbed(vertex, link, inner, self.ledger.underflow)
                sources[link : link + 1] = self.graph.sources[source]
                self.graph.nodes[source] = None
        return self.graph.add(vertex, tuple(sources))


@stage("size")
def _if_open(wanted: Array | None, is_open: Array, *, size: int) -> Array:
    return jnp.broadcast_to(is_open, size) if wanted is None else wanted & is_open


@stage()
def _unless_dead(x: Value) -> Array:
    return x.upper.ravel() > 0


def _wanted(step: Step, outcome: Outcome) -> dict[int, Array | None]:
    return {step.inputs[i]: where for i, where in outcome.wanted.items()}
