"""Zonotopes as explicit generator matrices."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from spec_jax import on_any_mesh
from zono_jax._engine import maps
from zono_jax._engine.backward import generators as generators_of
from zono_jax._engine.forms import Value
from zono_jax._engine.graph import Graph, Pass
from zono_jax._engine.model import Model, analysed
from zono_jax._engine.policy import domains
from zono_jax._engine.rules.custom import Rules
from zono_jax._engine.stages import stage
from zono_jax._engine.vertices import Vertex, link_slack
from zono_jax._floats import rounding
from zono_jax._graph.program import Type
from zono_jax._graph.trees import Packed, Packing, checked_dtype, map_leaves, packed_box

_METHODS = "deepz", "deepz-paper"
_ROWS_AT_ONCE = 128


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Zonotope:
    """The set of `center + generators @ e`, for every vector `e` with entries in [-1, 1].

    `generators` has the center's shape and then one axis of symbols. Both may be pytrees, whose
    leaves share the symbols.
    """

    center: Any
    generators: Any

    @property
    def lower(self) -> Any:
        """The least value of each element, rounded down."""
        return map_leaves(partial(_end, 0, -jnp.inf), self.center, self.generators)

    @property
    def upper(self) -> Any:
        """The greatest value of each element, rounded up."""
        return map_leaves(partial(_end, 1, jnp.inf), self.center, self.generators)


def _end(side: int, unknown: float, center: ArrayLike, generators: Array) -> Array:
    end = rounding.around(jnp.asarray(center), _radius(generators))[side]
    return jnp.where(jnp.isnan(end), unknown, end)


def _radius(generators: Array) -> Array:
    return rounding.up(jnp.abs(generators).sum(-1), generators.shape[-1])


def _diagonal(radius: Array) -> Array:
    return jnp.diag(radius.ravel()).reshape(*radius.shape, radius.size)


@on_any_mesh
def from_box(lower: Any, upper: Any) -> Zonotope:
    """A zonotope that contains the box, with one symbol for each element.

    An element whose `lower` exceeds its `upper` is unbounded, so that nothing is proved from it.
    """
    lower, upper, packing = packed_box(lower, upper)
    center, radius = rounding.midpoint(lower, upper)
    generators = _diagonal(jnp.where(lower <= upper, radius, jnp.inf))
    return Zonotope(packing.unpacked(center), packing.unpacked(generators))


@on_any_mesh
def propagate(
    f: Callable[[Any], Any],
    zonotope: Zonotope,
    *,
    method: str = "deepz",
    rules: Rules | None = None,
    max_symbols: int | None = None,
) -> Zonotope:
    """A zonotope that contains `f(x)`, exact or in floating point, for every x in `zonotope`.

    With `max_symbols`, the result has at most that many: the smallest are merged into one for
    each output element, which keeps `lower` and `upper` and loses some of how outputs move
    together. If `f` may overflow or be undefined, the result is unbounded.

    With `method="deepz-paper"`, sigmoid and tanh always get the band of the paper's Theorem 3.2.
    """
    if method not in _METHODS:
        raise ValueError(f"method must be one of {', '.join(_METHODS)}, not {method!r}")
    domain = replace(domains(method)[0], generators=True)
    packing = Packing.of(zonotope.center)
    flat, given = Packed(f, packing), _packed(zonotope, packing)

    def work(model: Model, given: Zonotope) -> Zonotope:
        x, vertices = _as_vertices(given)
        analysis = model.over(x, Graph(vertices, [(), (0,)]), domain)
        return _written_out(analysis.pass_from(model.network.output), max_symbols=max_symbols)

    result = analysed(flat, given.center, work, given, rules=rules)
    return Zonotope(flat.result.unpacked(result.center), flat.result.unpacked(result.generators))


def _packed(zonotope: Zonotope, packing: Packing) -> Zonotope:
    dtype = checked_dtype("the zonotope", zonotope.center, zonotope.generators)
    centers, generators = (
        [jnp.asarray(x, dtype) for x in packing.leaves("generators", tree)]
        for tree in (zonotope.center, zonotope.generators)
    )
    symbols = generators[0].shape[-1:]
    for center, matrix in zip(centers, generators, strict=True):
        if not symbols or matrix.shape != center.shape + symbols:
            raise ValueError(
                f"generators must have the center's shape {center.shape} and then an axis of "
                f"symbols, which all leaves share, not {matrix.shape}"
            )
    return Zonotope(packing.packed(centers), packing.packed(generators, symbols))


@stage()
def _as_vertices(zonotope: Zonotope) -> tuple[Value, list[Vertex]]:
    """The zonotope's interval, a vertex for its symbols, and one for its generators."""
    center, count = zonotope.center, zonotope.generators.shape[-1]
    generators = zonotope.generators.reshape(center.size, count)
    spread = _radius(generators)
    slack = link_slack(spread, center.size)
    # This covers a zonotope that was cast from a wider dtype.
    radius = slack + rounding.error(jnp.abs(center.ravel()) + spread, 1)
    matrix = maps.Map(maps.matrix, None, (Type((count,), center.dtype),), 0, center.size, count)
    symbols = Vertex(jnp.ones(count, center.dtype))
    x = Value(center, zonotope.lower, zonotope.upper)
    return x, [symbols, Vertex(radius, (generators,), (matrix,), slack=slack)]


@stage("max_symbols", hot=True)
def _written_out(backward: Pass, *, max_symbols: int | None) -> Zonotope:
    center = backward.x.center
    shared, own = _multiplied_out(backward, max_symbols)
    holds = backward.holds & jnp.isfinite(center.ravel() + own + _radius(shared)).all()
    own = jnp.where(holds, own, jnp.inf).reshape(center.shape)
    shared = jnp.where(holds, shared, 0).reshape(*own.shape, shared.shape[-1])
    return Zonotope(jnp.where(holds, center, 0), jnp.concatenate([shared, _diagonal(own)], -1))


def _multiplied_out(backward: Pass, max_symbols: int | None) -> tuple[Array, Array]:
    """The generators that the elements of the array share, and a radius of each element's own."""
    y = backward.x
    count = y.center.size
    if max_symbols is not None and max_symbols < count:
        raise ValueError(f"max_symbols must be at least the output's size, {count}")
    turns = max(math.ceil(count / _ROWS_AT_ONCE), 1)
    # An index past the end gives a row of zeros.
    chunks = jnp.arange(turns * math.ceil(count / turns)).reshape(turns, -1)

    def rows(indices: Array) -> tuple[Array, Array]:
        return generators_of(backward, jax.nn.one_hot(indices, count, dtype=y.center.dtype))

    symbols = jax.eval_shape(rows, chunks[0])[0].shape[-1]
    if max_symbols is None or symbols + count <= max_symbols:
        shared, own = lax.map(rows, chunks)
    else:

        def add_sizes(sizes: Array, indices: Array) -> tuple[Array, None]:
            return sizes + jnp.abs(rows(indices)[0]).sum(0), None

        sizes, _ = lax.scan(add_sizes, jnp.zeros(symbols, y.center.dtype), chunks)
        kept = jnp.sort(jnp.argsort(-lax.stop_gradient(sizes))[: max_symbols - count])

        def reduced(indices: Array) -> tuple[Array, Array]:
            generators, own = rows(indices)
            merged = _radius(generators.at[:, kept].set(0))
            return generators[:, kept], rounding.up(own + merged, 1)

        shared, own = lax.map(reduced, chunks)
    return shared.reshape(chunks.size, shared.shape[-1])[:count], own.ravel()[:count]
