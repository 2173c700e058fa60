"""The vertices that an analysis has made so far, and the part of them that one pass reads."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zono_jax._engine.forms import Value
from zono_jax._engine.stages import stage
from zono_jax._engine.vertices import Vertex
from zono_jax._floats import rounding
from zono_jax._relaxations.crown import Hull

Sources = tuple[Any, ...]
"""The index of each source, or None for one that a pass does not need."""


def _static(**options: Any) -> Any:
    return field(metadata={"static": True}, **options)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Loop:
    """The vertices of a run of like turns, each stacked along a first axis of turns.

    Its entries are what a turn reads from outside: first what the turn before hands on, then
    what all turns share. Its sources are those of the first turn.
    """

    vertices: tuple[Vertex | None, ...]
    done: Array | None
    """How many turns have been made, if not all."""
    sources: tuple[Sources, ...] = _static()
    """The indices of what each vertex reads: first the entries, and then the vertices."""
    exits: tuple[int, ...] = _static()
    """For each entry that is handed on, the vertex that gives it to the next turn."""
    sizes: tuple[int | None, ...] = _static()
    """The number of elements in each entry."""

    def behind(self, ports: Iterable[int]) -> "Loop":
        """With None for each vertex and entry that these ports do not depend on."""
        first, live, waiting = len(self.sizes), set(), list(ports)
        while waiting:
            if (index := waiting.pop()) not in live:
                live.add(index)
                waiting += self.sources[index - first] if index >= first else self.exits[index:][:1]
        return replace(
            self,
            vertices=tuple(x if first + i in live else None for i, x in enumerate(self.vertices)),
            sizes=tuple(size if i in live else None for i, size in enumerate(self.sizes)),
        )


@jax.tree_util.register_static
@dataclass(frozen=True)
class Port:
    """What the last turn so far of its one source, a loop, hands on at this entry."""

    entry: int


Node = Vertex | Loop | Port


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pass:
    """All that bounds `row · (x - x.center)`, for any rows of coefficients. x is the last node."""

    x: Value
    nodes: tuple[Node, ...]
    underflow: Array
    sources: tuple[Sources, ...] = _static()

    def vertices(self) -> Iterator[tuple[tuple[int, ...], Vertex]]:
        """Each with its index, and then that within its loop if it has one."""
        for index, node in enumerate(self.nodes):
            if isinstance(node, Vertex):
                yield (index,), node
            elif isinstance(node, Loop):
                yield from (((index, i), x) for i, x in enumerate(node.vertices) if x is not None)

    def untuned(self) -> "Pass":
        """Without the arrays that only tuning and splitting read, which a pool would copy."""

        def is_hull(x: Any) -> bool:
            return isinstance(x, Hull)

        return jax.tree.map(lambda x: x.lines_alone() if is_hull(x) else x, self, is_leaf=is_hull)  # type: ignore[no-any-return]

    @property
    def holds(self) -> Array:
        """False if some step may overflow or be undefined."""
        return jnp.isfinite(self.underflow)

    @property
    def width(self) -> int:
        """The most coefficients that a dense row has."""
        return max(x.radius.shape[-1] for _, x in self.vertices())

    @property
    def is_symmetric(self) -> bool:
        """Whether a row and its negation have the same bound."""
        return all(x.hull is None and x.shift is None for _, x in self.vertices())

    @property
    def tunable(self) -> dict[tuple[int, ...], Hull]:
        """The hulls whose lines can be tuned. One in a loop has a first axis of turns."""
        hulls = {path: x.hull for path, x in self.vertices()}
        return {path: x for path, x in hulls.items() if x is not None and x.is_tunable}

    @property
    def kinks(self) -> dict[tuple[int, ...], Hull]:
        """Those of them that can also be split."""
        return {path: x for path, x in self.tunable.items() if x.unstable is not None}


class Cut(NamedTuple):
    """A node of a pass, through which alone the later ones read the earlier."""

    place: int
    box: Vertex
    """Its interval, as a vertex that could stand for it."""


@dataclass
class Graph:
    """Each node comes after its sources. One that another has absorbed is None."""

    nodes: list[Any] = field(default_factory=list)
    sources: list[Sources] = field(default_factory=list)
    values: dict[int, Value] = field(default_factory=dict)
    """The center and the interval of each node that is a layer's result."""
    unmixed: set[int] = field(default_factory=set)
    """The nodes whose elements share no symbol, as in a box, though they may have a source."""

    def add(self, node: Node | None, sources: Sources) -> int:
        self.nodes.append(node)
        self.sources.append(sources)
        return len(self.nodes) - 1

    def add_box(self, x: Value) -> int:
        """A node for its interval alone."""
        return self.add(_as_interval(x, centered=True), ())

    def copy(self) -> "Graph":
        return Graph(list(self.nodes), list(self.sources), dict(self.values), set(self.unmixed))

    def is_box(self, index: int) -> bool:
        node = self.nodes[index]
        return isinstance(node, Vertex) and (node.is_box or index in self.unmixed)

    def is_of_boxes(self, index: int) -> bool:
        """Whether it is one step from boxes alone, so that no pass improves on its interval."""
        sources = self.sources[index]
        distinct = len(set(sources)) == len(sources)
        return isinstance(self.nodes[index], Vertex) and distinct and all(map(self.is_box, sources))

    def cut(self, backward: Pass, index: int) -> Cut | None:
        """The cut of a pass at this node, which is a layer's result, if there is one."""
        for place, node in enumerate(backward.nodes[:-1]):
            if node is self.nodes[index]:
                read = {source for sources in backward.sources[place + 1 :] for source in sources}
                if min(read) == place:
                    return Cut(place, _as_interval(self.values[index], centered=True))
        return None

    def pass_from(
        self, root: int, underflow: Array, *, depth: float, centered: bool = True
    ) -> Pass:
        """A pass that stops at the intervals behind `depth` layers with weights.

        Unless `centered`, it takes each of those about its own middle, which is tighter.
        """
        nodes: dict[int, tuple[Node, Sources]] = {}
        depths, ports = {root: 0}, {}  # type: ignore[var-annotated]
        for index in range(root, -1, -1):
            if index not in depths:
                continue
            node, sources = self.nodes[index], self.sources[index]
            mixes = [False] * len(sources)
            if depths[index] >= depth and index in self.values:
                node, sources = _as_interval(self.values[index], centered=centered), ()
            elif isinstance(node, Port):
                ports.setdefault(sources[0], []).append(node.entry)
            elif isinstance(node, Loop):
                node = node.behind(ports[index])
                sources = tuple(
                    None if n is None else s for s, n in zip(sources, node.sizes, strict=True)
                )
            else:
                mixes = [each is not None and each.mixes for each in node.maps]
            nodes[index] = node, sources
            for source, deeper in zip(sources, mixes, strict=False):
                if source is not None:
                    depths[source] = min(depths.get(source, root + 1), depths[index] + deeper)
        order = sorted(nodes)
        places = {index: place for place, index in enumerate(order)}
        renamed = tuple(tuple(places.get(s) for s in nodes[index][1]) for index in order)
        return Pass(
            self.values[root], tuple(nodes[index][0] for index in order), underflow, renamed
        )


@stage("centered")
def _as_interval(x: Value, *, centered: bool) -> Vertex:
    if centered:
        return Vertex(x.deviation.ravel())
    middle, radius = rounding.midpoint(x.lower, x.upper)
    # The shift is rounded here, and a pass then sums the products of a row with it.
    radius += rounding.error(x.deviation, x.center.size + 2)
    return Vertex(radius.ravel(), shift=(middle - x.center).ravel())
