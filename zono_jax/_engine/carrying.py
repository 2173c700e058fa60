"""Bounds forward, with a zonotope of few generators. That pays where few inputs vary.

A backward pass costs a row for each neuron, and this a row for each symbol. The symbols are the
inputs that vary and the largest errors of each layer, and all other errors are kept as a box.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._engine.forms import Slope, Value, intersect, scaled, scaled_size, total
from zono_jax._engine.forward import Outcome
from zono_jax._engine.maps import Map
from zono_jax._engine.stages import stage
from zono_jax._engine.vertices import Vertex
from zono_jax._floats import rounding
from zono_jax._graph.layers import Kind, Step
from zono_jax._relaxations import crown
from zono_jax._relaxations.band import Interval

# One floor covers so many products that are flushed to zero.
_MOST_TERMS = 2**25


class Reduced(NamedTuple):
    """A flat deviation: `rows[0] + Σ symbol[j] * rows[j] ± radius`, with each symbol within ±1."""

    rows: Array
    radius: Array
    reach: Array
    """A bound on all of it but the first row."""


@dataclass
class Carrier:
    """The zonotope of each variable that is still to be read. A symbol has one row in all."""

    fresh: Callable[[int], int]
    """The symbols that a nonlinear result of this size adds."""
    inherited: Mapping[int, Interval] = field(default_factory=dict)
    """Intervals of some variables, from an analysis that holds, of a box around this one."""
    marks_sums: bool = False
    """Whether sums that are fewer than their terms get symbols too, as no pass cancels errors."""
    count: int = 1
    """The rows that are taken."""
    known: dict[int, Reduced] = field(default_factory=dict)

    def start(self, x: Value, vertex: Vertex, symbols: int) -> None:
        """From the input's box, whose widest elements get so many symbols."""
        self.known[0] = self._with_symbols(through(vertex, []), symbols)

    def narrowed(self, step: Step, outcome: Outcome) -> list[Any]:
        """The layer's results, each within the interval of its zonotope."""
        reads = zip(step.inputs, step.sole, strict=True)
        operands = [(self.known.pop if sole else self.known.get)(x, None) for x, sole in reads]
        known, results = self._through(step, outcome, operands), []
        for y, value, place in zip(step.outputs, outcome.results, outcome.places, strict=True):
            if place is not None:
                z, is_linear = known[place], step.layer.kind is Kind.LINEAR
                is_marked = not is_linear or (self.marks_sums and _joins(outcome, operands, z))
                self.known[y] = self._with_errors(z, operands) if is_marked else z
                value = within(value, z, self.inherited.get(y))
            results.append(value)
        return results

    def _through(self, step: Step, outcome: Outcome, operands: list[Any]) -> Any:
        """The zonotopes of the layer's inputs and vertices, by their indices."""
        known = list(operands)
        for vertex, sources in zip(outcome.vertices, outcome.sources, strict=True):
            known.append(through(vertex, [known[i] for i in sources]))
        return known

    def _with_errors(self, z: Reduced, operands: list[Any]) -> Reduced:
        return self._with_symbols(z, self.fresh(z.radius.size))

    def _with_symbols(self, z: Reduced, symbols: int) -> Reduced:
        if symbols := min(symbols, z.radius.size):
            z = with_symbols(z, first=self.count, count=symbols)
            self.count += symbols
        return z


def _joins(outcome: Outcome, operands: list[Any], z: Reduced) -> bool:
    """Whether a linear layer adds its operands up to fewer elements, where a symbol does most."""
    adds = any(each and each.fan_in > 1 for vertex in outcome.vertices for each in vertex.maps)
    return adds and all(z.radius.size < x.radius.size for x in operands if x is not None)


@stage(hot=True)
def through(vertex: Vertex, sources: Sequence[Reduced]) -> Reduced:
    """A vertex's zonotope, from those of its sources."""
    count = max((len(z.rows) for z in sources), default=1)
    rows, radius = jnp.zeros_like(vertex.radius)[None], jnp.zeros_like(vertex.radius)
    if sources:
        # After its map, a row is added to the others, scaled twice and shifted twice.
        links = zip(sources, vertex.maps, vertex.weights, strict=True)
        parts = [mapped(*link, len(sources) + 4) for link in links]
        rows = total([padded(rows, count) for rows, _ in parts])
        radius = total([radius for _, radius in parts])
    rows, radius = _moved(rows, radius, vertex.scale, vertex.shift, vertex.radius)
    if (hull := vertex.hull) is not None:
        rows, radius = _moved(rows, radius, *band_of(hull))
    # The radius went through two roundings on its link, the sum, and five in each move.
    radius = rounding.up(radius, len(sources) + 12)
    return Reduced(rows, radius, rounding.up(jnp.abs(rows[1:]).sum(0) + radius, count))


def mapped(z: Reduced, each: Map | None, weights: Any, later: int) -> tuple[Array, Array]:
    """The rows under a map or a slope, and a radius with room for so many `later` roundings."""
    roundings = 1 if each is None else each.fan_in + 1
    # What rounds in all rows together acts like a wider radius before the map.
    spread = z.radius + rounding.error(jnp.abs(z.rows[0]) + z.reach, roundings + later)
    if each is None:
        return scaled(None if weights is None else weights[None], z.rows), scaled_size(
            weights, spread
        )
    radius = each.apply(rounding.size(weights) if each.mixes else weights, spread[None])[0]
    is_covered = len(z.rows) * roundings <= _MOST_TERMS
    radius = rounding.up(radius, roundings) if is_covered else radius + jnp.inf
    return each.apply(weights, z.rows), radius


def _moved(
    rows: Array, radius: Array, slope: Slope, shift: Array | None, noise: Array
) -> tuple[Array, Array]:
    """`slope * z + shift ± noise`. The roundings of the rows are in their radius already."""
    if slope is not None:
        rows = slope[None] * rows
        radius = rounding.size(slope) * rounding.size(radius)
    if shift is not None:
        rows = jnp.where(np.arange(len(rows))[:, None] == 0, rows + shift[None], rows)
        noise += rounding.error(jnp.abs(shift), 3)
    return rows, radius + noise


def band_of(hull: crown.Hull) -> tuple[Array, Array, Array]:
    """A good slope, and the band for it."""
    slope = hull.above if hull.unstable is not None else 0.5 * hull.above + 0.5 * hull.below
    return slope, *band_around(hull, slope)


def band_around(hull: crown.Hull, slope: Array) -> tuple[Array, Array]:
    """The middle and the radius of `y - slope * x` in a centered hull. A ReLU's is DeepZ's."""
    apart, t = jax.tree.map(lambda x: x[:, None], (hull, slope))
    top, bottom = (crown.upper_bound(apart, c * jnp.ones_like(t), c * t, None) for c in (1, -1))
    return rounding.midpoint(-bottom, top)


@stage("first", "count")
def with_symbols(z: Reduced, *, first: int, count: int) -> Reduced:
    """Its largest radii become symbols, from row `first` on, which later layers can cancel."""
    places = jnp.arange(z.radius.size)
    largest = places if count == len(places) else lax.top_k(z.radius, count)[1]
    chosen = largest[:, None] == places[None]
    rows = jnp.concatenate([padded(z.rows, first), jnp.where(chosen, z.radius[None], 0)])
    return Reduced(rows, jnp.where(chosen.any(0), 0, z.radius), z.reach)


@stage()
def within(x: Value, z: Reduced, inherited: Interval | None = None) -> Value:
    """`x`, whose deviation lies in `z`, with the interval that follows."""
    x = x if inherited is None else intersect(x, *inherited)
    shift, reach = (part.reshape(x.center.shape) for part in (z.rows[0], z.reach))
    reach += rounding.error(jnp.abs(x.center) + jnp.abs(shift) + reach, 2)
    return intersect(x, x.center + shift - reach, x.center + shift + reach)


def padded(rows: Array, count: int) -> Array:
    return jnp.pad(rows, ((0, count - len(rows)), (0, 0)))
