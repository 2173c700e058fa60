"""Ellipsoids around groups of an array's elements, from a backward pass with a row for each.

Each noise symbol moves a group along one vector A, and so within the matrix A Aᵀ. The pass adds
those up as `_relaxations/ellipsoids.py` describes, each weighted by its length.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zono_jax._engine import policy
from zono_jax._engine.backward import gathered, on_sources, swept
from zono_jax._engine.carrying import band_of
from zono_jax._engine.crossing import Choice, dot
from zono_jax._engine.forms import scaled
from zono_jax._engine.graph import Pass
from zono_jax._engine.pooling import Pool
from zono_jax._engine.stages import stage
from zono_jax._engine.vertices import Vertex
from zono_jax._floats import balls, rounding
from zono_jax._graph.groups import Groups
from zono_jax._relaxations import band, ellipsoids
from zono_jax._relaxations.ellipsoids import Enclosure


def enclosed(backward: Pass, groups: Groups, lanes: int | None) -> Enclosure:
    """The enclosure of the pass's array. Its vertices have to have kept their slack."""
    center, count = backward.x.center, groups.count
    every = np.ones(center.size // count, bool)
    rows = policy.chunk(center.size, backward.width, lanes, False)
    # A sum over a vertex, and then one of two parts for each vertex and each turn of its loop.
    terms = backward.width + 2 * sum(math.prod(x.radius.shape[:-1]) for _, x in backward.vertices())

    def matrices(backward: Pass, indices: Array) -> Array:
        units, start = _units(backward.x.center, indices, backward.underflow, groups=groups)
        return _matrices(gathered(backward, units, start, _through), terms=terms)

    def along(backward: Pass, indices: Array) -> Array:
        centers, start = _centers(backward.x.center, indices, backward.underflow, groups=groups)
        return swept(backward, centers, start)[0]

    def of_each(of_tile: Callable[[Pass, Array], Array], chunk: int, sides: int) -> Array:
        pool = Pool(of_tile, min(max(chunk, 1), every.size), sides, backward.width, center.dtype)
        return pool.alone(backward, every)  # type: ignore[arg-type]

    ends = of_each(along, rows // 2, 2) if groups.is_normalized else None
    return _enclosure(of_each(matrices, rows // count, count**2), ends, groups=groups)


def unbounded(center: Array, groups: Groups) -> Enclosure:
    """One that says nothing."""
    nothing = jnp.full((groups.count**2, center.size // groups.count), jnp.inf, center.dtype)
    return _enclosure(nothing, nothing[:2] if groups.is_normalized else None, groups=groups)


def _members(center: Array, indices: Array, groups: Groups) -> Array:
    """`[groups, count, size]`: the rows of the identity for each of these groups."""
    count, stride, _ = groups
    firsts = indices // stride * (count * stride) + indices % stride
    places = firsts[:, None] + stride * jnp.arange(count, dtype=indices.dtype)[None]
    return jax.nn.one_hot(places, center.size, dtype=center.dtype)


@stage("groups")
def _units(
    center: Array, indices: Array, underflow: Array, *, groups: Groups
) -> tuple[Array, Array]:
    """Each row gathers its row of `Σ A Aᵀ / w`, then `Σ w`, and last its own rounding error."""
    rows = _members(center, indices, groups).reshape(-1, center.size)
    start = jnp.zeros((len(rows), groups.count + 2), center.dtype)
    return rows, start.at[:, -1].set(jnp.broadcast_to(underflow, len(rows)))


@stage("groups")
def _centers(
    center: Array, indices: Array, underflow: Array, *, groups: Groups
) -> tuple[Array, Array]:
    rows = _members(center, indices, groups).sum(1) * center.reshape(1, -1)
    return jnp.concatenate([-rows, rows]), jnp.broadcast_to(underflow, 2 * len(rows))


class _Symbols(NamedTuple):
    """Sets of symbols, each of which moves each group within a matrix `left rightᵀ`."""

    left: Array
    """`[groups, count, sets, symbols in a set]`."""
    right: Array
    squares: Array
    """About the trace of each matrix, with no cancellation in it."""
    masses: Array
    """A bound on the norm of each one's terms."""

    def sums(self) -> Array:
        """For each row, its row of `Σ left rightᵀ / w`, and then `Σ w`."""
        weights, (groups, count, sets, members) = jnp.sqrt(self.squares), self.left.shape
        left = self.left / weights[:, None, :, None]
        matrix = jnp.einsum("gisk,gjsk->gij", left, self.right, precision="highest")
        matrix = ellipsoids.raised(matrix, (self.masses / weights).sum(1), (sets + 1) * members)
        weight = jnp.broadcast_to(weights.sum(1)[:, None, None], (groups, count, 1))
        return jnp.concatenate([matrix, weight], 2).reshape(groups * count, -1)


def _of_balls(generators: Array) -> _Symbols:
    """Each set lies in the unit ball. The symbols of a box are sets of one."""
    squares = rounding.size(jnp.square(generators).sum((1, 3)))
    return _Symbols(generators, generators, squares, squares)


def _of_ellipsoids(rows: Array, matrices: Array) -> _Symbols:
    count, q = matrices.shape[-1], matrices.reshape(-1, *matrices.shape[-2:])
    right = ellipsoids.grouped(rows, matrices).reshape(*rows.shape[:2], -1, count)
    left = jnp.einsum("gisk,skl->gisl", right, q, precision="highest")
    each = rounding.size(jnp.square(right).sum(1))
    squares = rounding.size((each * jnp.abs(q).diagonal(0, 1, 2)[None]).sum(2))
    return _Symbols(left, right, squares, ellipsoids.size(q)[None] * each.sum(2))


@stage(hot=True)
def _through(rows: Array, sums: Array, vertex: Vertex, _: Choice) -> tuple[Array, list[Array]]:
    by_group = rows.reshape(-1, sums.shape[1] - 2, rows.shape[1])
    radius = vertex.radius if vertex.shift is None else vertex.radius + jnp.abs(vertex.shift)
    # The radius covers what a row rounds, but no two rows round alike.
    own = jnp.zeros_like(radius) if vertex.slack is None else vertex.slack
    if (hull := vertex.hull) is not None:
        slope, middle, width = band_of(hull)
        radius = jnp.abs(slope) * radius + jnp.abs(middle) + width
        own += rounding.error(band.size(hull.places[0], hull.places[2]), 1)
        rows = rows * slope[None]

    if vertex.ellipsoids is None:
        more = _of_balls((by_group * radius[None, None])[..., None]).sums()
    else:
        more = _of_ellipsoids(by_group, vertex.ellipsoids).sums()
    if vertex.ball is not None:  # An L1 ball lies in the L2 ball of its radii.
        more += _of_balls((by_group * vertex.ball[None, None])[:, :, None]).sums()
    sums += jnp.concatenate([more, dot(jnp.abs(rows), own[None])[:, None]], 1)
    rows = scaled(None if vertex.scale is None else vertex.scale[None], rows)
    return sums, on_sources(vertex, rows)


@stage("terms")
def _matrices(sums: Array, *, terms: int) -> Array:
    """Flat, with the groups last. None of the sums has more than so many terms."""
    count = sums.shape[1] - 2
    sums = sums.reshape(-1, count, count + 2)
    q, weight, own = sums[..., :-2], sums[:, 0, -2], sums[..., -1]
    q = ellipsoids.raised(q, q.trace(axis1=1, axis2=2), terms)
    # A weight has two uses, which may differ by the order of its sum, and by two roots' 1,024 each.
    q *= rounding.up(weight, (count + 1) * terms + 2200)[:, None, None]
    q = ellipsoids.with_ball(q, 2 * balls.length(own, "l2"))
    return jnp.moveaxis(q, 0, -1).ravel()


@stage("groups")
def _enclosure(entries: Array, ends: Array | None, *, groups: Groups) -> Enclosure:
    count, stride, _ = groups
    matrices = entries.T.reshape(-1, stride, count, count)
    if ends is None:
        return Enclosure(matrices)
    down, up = jnp.where(jnp.isfinite(ends), ends, jnp.inf).reshape(2, -1, stride)
    return Enclosure(matrices, (-down, up))
