"""Lines below and above a function, as CROWN finds them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from spec_jax import on_any_mesh
from zono_jax._engine.backward import upper_bound
from zono_jax._engine.crossing import Choice
from zono_jax._engine.forms import Value, box
from zono_jax._engine.graph import Graph, Pass
from zono_jax._engine.model import Model, analysed
from zono_jax._engine.policy import UNTUNED_HULLS
from zono_jax._engine.rules.custom import Rules
from zono_jax._engine.stages import stage
from zono_jax._engine.vertices import Vertex
from zono_jax._floats import rounding
from zono_jax._floats.regions import Bounds, as_box
from zono_jax._graph.trees import widened


class Line(NamedTuple):
    """`jnp.tensordot(slope, x, x.ndim) + offset`. The slope has the output's axes, and then x's."""

    slope: Array
    offset: Array


@on_any_mesh
def linear_bounds(
    f: Callable[[Array], Any], lower: ArrayLike, upper: ArrayLike, *, rules: Rules | None = None
) -> Bounds:
    """Two `Line`s, between whose exact values `f(x)` lies for every x in the box.

    Their offsets are -inf and inf if the box is empty or not finite, or if `f` may overflow or be
    undefined in it.
    """

    def work(model: Model, lower: Array, upper: Array) -> Bounds:
        x, vertex = _input(lower, upper)
        analysis = model.over(x, Graph([vertex], [()]), UNTUNED_HULLS, keeps_input=True)
        backward = analysis.pass_from(model.network.output)
        return _lines(backward, x, (lower, upper), reads_input=backward.nodes[0] is vertex)

    f, lower, upper = widened(f, lower, upper)
    lower, upper = as_box(lower, upper)
    return analysed(f, lower, work, lower, upper, rules=rules)


@stage()
def _input(lower: Array, upper: Array) -> tuple[Value, Vertex]:
    x = box(lower, upper).value
    return x, Vertex(x.deviation.ravel())


@stage("reads_input", hot=True)
def _lines(backward: Pass, x: Value, ends: tuple[Array, Array], *, reads_input: bool) -> Bounds:
    """Without the input's radius, a pass bounds `row · Δy - slope · Δx` about the centers."""
    y, dtype = backward.x.center, x.center.dtype
    rows = jnp.concatenate([-jnp.eye(y.size, dtype=dtype), jnp.eye(y.size, dtype=dtype)])
    if reads_input:
        nodes = Vertex(jnp.zeros(x.center.size, dtype)), *backward.nodes[1:]
        bound, met = upper_bound(replace(backward, nodes=nodes), rows, {(0,): Choice()})
        slopes = met[0,]
    else:
        bound, slopes = upper_bound(backward, rows)[0], jnp.zeros((len(rows), x.center.size), dtype)
    offsets = _offsets(jnp.concatenate([-y.ravel(), y.ravel()]), bound, slopes, x)
    holds = jnp.isfinite(offsets) & jnp.all(ends[0] <= ends[1])
    below, above = jnp.where(holds, offsets, jnp.inf).reshape(2, *y.shape)
    slopes = jnp.where(holds[:, None], slopes, 0).reshape(2, *y.shape, *x.center.shape)
    return Bounds(Line(-slopes[0], -below), Line(slopes[1], above))


def _offsets(centers: Array, bound: Array, slopes: Array, x: Value) -> Array:
    """`centers + bound - slopes · x.center`, rounded up."""
    at_center = jnp.dot(slopes, x.center.ravel(), precision="highest")
    sizes = jnp.dot(jnp.abs(slopes), x.size.ravel(), precision="highest")
    error = rounding.error(jnp.abs(centers) + jnp.abs(bound) + sizes, x.center.size + 2)
    return centers + bound - at_center + error
