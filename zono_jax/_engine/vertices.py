"""The factors of the generator matrix.

A matrix with a row for each neuron and a column for each symbol does not fit large networks. So
each layer leaves a few vertices, and a backward pass multiplies out the rows that are asked for.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine.forms import Form, Slope, Symbol, scaled, scaled_size, total
from zono_jax._engine.maps import Map
from zono_jax._engine.stages import stage
from zono_jax._floats import rounding
from zono_jax._relaxations import crown


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Vertex:
    """An array's deviation from its center, flat: `scale * Σ map(source) + shift ± radius`.

    Each element's `± radius` is a noise symbol of its own. With a hull, that sum is the operand
    of an activation, and the vertex lies in the hull over it.
    """

    radius: Array
    weights: tuple[Any, ...] = ()
    """For each source, those of its map. Without a map they are a slope for each element."""
    maps: tuple[Map | None, ...] = field(default=(), metadata={"static": True})
    scale: Slope = None
    shift: Array | None = None
    hull: crown.Hull | None = None
    slack: Array | None = None
    """The part of the radius that covers a pass's own rounding, where rows are taken together."""
    ball: Array | None = None
    """For an input, the radii of a ball in `norm`, any point of which is added."""
    norm: str = field(default="linf", metadata={"static": True})
    ellipsoids: Array | None = None
    """Without sources: matrices that hold each group of its elements, as the radii do too."""
    feedback: Array | None = None
    """`[block, operand, result in the block]`: what its operands also read of its own results."""

    @property
    def is_box(self) -> bool:
        others = self.shift, self.hull, self.ball, self.ellipsoids
        return not self.maps and all(x is None for x in others)


def can_absorb(outer: Vertex, link: int, inner: Vertex) -> bool:
    """Whether one vertex can stand for both, if nothing but that link reads `inner`."""
    obstacles = outer.maps[link], outer.scale, inner.hull, inner.shift, inner.ball
    if any(x is not None for x in (*obstacles, inner.ellipsoids)):
        return False
    unscaled = outer.weights[link] is None and inner.scale is None
    return inner.is_box or unscaled or len(outer.maps) == 1


def absorbed(outer: Vertex, link: int, inner: Vertex, underflow: Array | None = None) -> Vertex:
    """`outer` with the links of `inner` in place of that one. If both scale, give `underflow`."""
    parts = (outer.radius, inner.radius), (outer.slack, inner.slack), inner.scale
    radius, slack, scale = _rescaled(outer.weights[link], *parts, underflow)
    return replace(
        outer,
        radius=radius,
        slack=slack,
        scale=scale if inner.maps else None,
        weights=(*outer.weights[:link], *inner.weights, *outer.weights[link + 1 :]),
        maps=(*outer.maps[:link], *inner.maps, *outer.maps[link + 1 :]),
    )


@stage()
def _rescaled(
    slope: Slope, radii: Any, slacks: Any, scale: Slope, underflow: Array | None
) -> tuple[Array, Array | None, Slope]:
    def merged(outer: Any, inner: Any) -> Any:
        return outer if inner is None else rounding.up(outer + scaled_size(slope, inner), 3)

    radius = radii[0]
    if slope is not None and scale is not None:
        radius += underflow  # their product may underflow
    return (
        merged(radius, radii[1]),
        merged(*slacks),
        slope if scale is None else scaled(slope, scale),
    )


def link_slack(deviation: Array, roundings: int) -> Array:
    """Per unit of coefficient, what a backward pass's roundings on one link can change.

    An error in a coefficient acts through the deviation that it multiplies. Besides those given,
    there are two for scaling, and two for the scale of a vertex that absorbs this one.
    """
    return rounding.error(deviation, roundings + 4)


class Collector:
    """Turns the forms that a layer hands on into vertices.

    A source below `first` is that input of the layer, and the others count on from there.
    """

    def __init__(self, first: int, joins: int, results: Sequence[Form], keeps_slack: bool) -> None:
        self.vertices: list[Vertex] = []
        self.sources: list[tuple[int, ...]] = []
        self.magnitudes: list[Array] = []
        """Every size that a coefficient is multiplied by, for the underflow bound."""
        self._first, self._joins, self._keeps_slack = first, joins, keeps_slack
        self._uses: Counter[Symbol] = Counter()
        self._places: dict[Symbol, int] = {}
        for form in results:
            self._count(form)

    def add(self, x: Form) -> int:
        """A new vertex for the form."""
        return self._placed(*self._of_form(x))

    def add_box(self, x: Form) -> int:
        """A new vertex for its interval alone."""
        return self._placed(Vertex(x.deviation.ravel()), ())

    def _kept(self, slack: Array | None) -> Array | None:
        return slack if self._keeps_slack else None

    def _sums(self, symbols: Iterable[Symbol]) -> int:
        """The most additions that a coefficient goes through, where it joins others on these."""
        joins = (self._uses[s] - 1 + (0 if s.input is None else self._joins) for s in symbols)
        return max(joins)

    def _count(self, x: Form) -> None:
        for symbol in x.terms:
            self._uses[symbol] += 1
            if self._uses[symbol] == 1:
                for link in symbol.links:
                    self._count(link.operand)

    def _placed(self, vertex: Vertex, sources: tuple[int, ...]) -> int:
        self.vertices.append(vertex)
        self.sources.append(sources)
        self.magnitudes.append(vertex.radius)
        return self._first + len(self.vertices) - 1

    def _place_of(self, symbol: Symbol) -> int:
        if symbol.input is not None:
            return symbol.input
        if symbol not in self._places:
            self._places[symbol] = self._placed(*self._of_symbol(symbol))
        return self._places[symbol]

    def _operand(self, x: Form) -> int:
        (symbol, slope), *others = x.terms.items()
        bare = slope is None and x.noise is None and not others
        self.magnitudes.append(x.deviation)
        return self._place_of(symbol) if bare else self.add(x)

    def _of_form(self, x: Form) -> tuple[Vertex, tuple[int, ...]]:
        own = [s for s in x.terms if s.is_fresh and self._uses[s] == 1]
        linked = {s: slope for s, slope in x.terms.items() if s not in own}
        slopes = tuple(None if slope is None else slope.ravel() for slope in linked.values())
        radius, slack = x.radius(own).ravel(), None
        self.magnitudes += [symbol.deviation for symbol in linked]
        if linked:
            deviations = (s.deviation.ravel() for s in linked)
            slack = link_slack(
                total(list(map(scaled_size, slopes, deviations))), self._sums(linked)
            )
            radius = rounding.up(radius + slack, 1)
        vertex = Vertex(radius, slopes, (None,) * len(linked), slack=self._kept(slack))
        sources: tuple[int, ...] = ()
        for symbol in linked:
            if symbol.links and self._uses[symbol] == 1:
                inner, behind = self._of_symbol(symbol)
                if can_absorb(vertex, len(sources), inner):
                    vertex = absorbed(vertex, len(sources), inner)
                    sources += behind
                    continue
                self._places[symbol] = self._placed(inner, behind)
            sources += (self._place_of(symbol),)
        return vertex, sources

    def _of_symbol(self, symbol: Symbol) -> tuple[Vertex, tuple[int, ...]]:
        if symbol.is_fresh:
            return Vertex(symbol.deviation.ravel()), ()
        if symbol.enclosure is not None:
            return Vertex(symbol.deviation.ravel(), ellipsoids=symbol.enclosure.matrices), ()
        if symbol.hull is not None:
            operand, center = symbol.links[0].operand, symbol.links[0].weights
            vertex, sources = self._of_form(operand)
            hull, radius = crown.centered(symbol.hull, operand.center, center)
            radius = rounding.up(vertex.radius + radius.ravel(), 1)
            return replace(vertex, radius=radius, hull=jax.tree.map(jnp.ravel, hull)), sources
        maps = tuple(link.map for link in symbol.links)
        fan_out = max(each.fan_out for each in maps if each is not None)
        sums = self._sums(s for link in symbol.links for s in link.operand.terms)
        slack = link_slack(lax.stop_gradient(symbol.deviation).ravel(), fan_out + sums)
        vertex = Vertex(
            slack, tuple(link.weights for link in symbol.links), maps, slack=self._kept(slack)
        )
        return vertex, tuple(self._operand(link.operand) for link in symbol.links)
