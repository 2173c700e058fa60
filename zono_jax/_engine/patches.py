"""Rows of coefficients that are kept on their neuron's receptive field, and are zero elsewhere."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._engine import maps
from zono_jax._engine.convolution import transposed, windows
from zono_jax._engine.crossing import Choice, crossed
from zono_jax._engine.forms import scaled, total
from zono_jax._engine.graph import Pass
from zono_jax._engine.stages import inlined, stage
from zono_jax._engine.vertices import Vertex
from zono_jax._engine.windows import (
    Ints,
    Layout,
    Window,
    is_transpose,
    layout_after,
    point,
    slide_of,
)

# A patch has to cut each array of a vertex for each row, which a dense row need not. So it covers
# at most this share of its map,
_LARGEST_SHARE = 0.5
# and this if there are so many channels that dense convolutions fill their vectors.
_SHARE_IF_WIDE, _WIDE = 0.3, 16


class Patches(NamedTuple):
    values: Array
    """For each row, its window as `[*size, channels]`, flat. What lies off the map is not used."""
    positions: Array
    """`[rows, axes]`: where each row's neuron is in its own map."""
    window: Window

    @property
    def place(self) -> tuple[Array, np.ndarray, np.ndarray]:
        """What the corners are computed from. It is data, so that more layers share a program."""
        return self.positions, _ints(self.window.step), _ints(self.window.start)


def _ints(values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def plan(backward: Pass) -> tuple[Layout, int] | None:
    """Where a pass starts in patches: the layout of its array, and about its widest row."""
    layouts: list[Layout | None] = []
    for node, sources in zip(backward.nodes, backward.sources, strict=True):
        links = zip(node.maps, sources, strict=True) if isinstance(node, Vertex) else ()
        layouts.append(next(filter(None, (layout_after(m, layouts[s]) for m, s in links)), None))
    root = len(layouts) - 1
    if (layout := layouts[root]) is None:
        return None
    reached, width = {root: point(layout)}, 1
    for index in range(root, -1, -1):
        node, window = backward.nodes[index], reached.get(index)
        found = behind(node, window) if window and isinstance(node, Vertex) else None
        if found is None:
            return None if index == root else (layout, backward.width)
        reached.update(zip(backward.sources[index], found[1:], strict=True))
        width = max(width, found[0].elements)
    return layout, width


def units(indices: Array, layout: Layout, dtype: Any) -> tuple[Array, Array]:
    """The values and positions of the rows of the identity, for these flat indices."""
    places = jnp.unravel_index(indices, layout.shape)
    *position, channel = (places[axis] for axis in layout.axes)
    return jax.nn.one_hot(channel, layout.channels, dtype=dtype), jnp.stack(position, 1)


def behind(vertex: Vertex, window: Window) -> list[Window] | None:
    """This window and then that on each source, or None where rows have to become dense."""
    if vertex.ellipsoids is not None:
        return None
    found = [window]
    for each in vertex.maps:
        slide = each and slide_of(each, window.layout)
        if each and not slide:
            return None
        found.append(slide.before(window) if slide else window)
    share = _SHARE_IF_WIDE if min(x.layout.channels for x in found) >= _WIDE else _LARGEST_SHARE
    # Where rows end, cutting takes less time than making them dense.
    share = share if vertex.maps else 1
    return found if math.prod(window.size) <= share * math.prod(window.layout.space) else None


def through(
    vertex: Vertex, rows: Patches, found: Sequence[Window], bound: Array
) -> tuple[Array, list[Patches]]:
    # A link that only copies is kept from the stage, so that layers with and without one share it.
    links = enumerate(zip(vertex.maps, vertex.weights, strict=True))
    own = {i: (each, weights) for i, (each, weights) in links if each or weights is not None}
    each, weights = zip(*own.values(), strict=True) if own else ((), ())
    bound, copied, parts = _through(
        rows.values,
        bound,
        replace(vertex, maps=each, weights=weights),
        rows.place,
        layout=rows.window.layout,
        size=rows.window.size,
        is_last=not vertex.maps,
    )
    parts = [dict(zip(own, parts, strict=True)).get(i, copied) for i in range(len(vertex.maps))]
    return bound, [Patches(x, rows.positions, w) for x, w in zip(parts, found[1:], strict=True)]


@stage("layout", "size", "is_last", hot=True)
@inlined()
def _through(
    rows: Array,
    bound: Array,
    vertex: Vertex,
    place: Any,
    *,
    layout: Layout,
    size: Ints,
    is_last: bool,
) -> tuple[Array, Any, list[Array]]:
    """The bound, the coefficients on the maps' results unless `is_last`, and those on sources."""

    def cut(x: Array) -> Array:
        return _cut(x, place, layout, size)

    if vertex.scale is None and vertex.hull is None and any(vertex.maps):
        # Cut to a window it has zeros, which keep a later layer's padding out of earlier ones.
        vertex = replace(vertex, scale=jnp.ones_like(vertex.radius))
    bound, rows = crossed(rows, bound, jax.tree.map(cut, replace(vertex, weights=())), Choice())
    parts = []
    for each, weights in zip(vertex.maps, vertex.weights, strict=True):
        if each is None or is_transpose(each):
            parts.append(scaled(None if weights is None else cut(weights), rows))
            continue
        if each.function is maps.winners:
            weights = jax.vmap(cut)(weights.reshape(len(weights), -1))
        parts.append(_transposed(each, weights, rows, layout, size))
    return bound, None if is_last else rows, parts


def _transposed(each: maps.Map, weights: Any, rows: Array, layout: Layout, size: Ints) -> Array:
    """The transpose of a map that slides, without its padding, on each window."""
    slide = slide_of(each, layout)
    assert slide is not None
    wider = slide.before(point(layout)._replace(size=size))
    none, last = ((0, 0),) * len(size), len(size) + 1

    shape = len(rows), *wider.size, wider.layout.channels
    if each.function is maps.contraction:
        params, spec = each.setting[0].params, (0, last, *range(1, last))
        numbers = lax.ConvDimensionNumbers(spec, params["dimension_numbers"].rhs_spec, spec)
        changed = {**params, "padding": none, "dimension_numbers": numbers}
        maps_of_rows = rows.reshape(len(rows), *size, layout.channels)
        return transposed(changed, maps_of_rows, weights, shape).reshape(len(rows), -1)

    if each.function is maps.padded:
        grid, first = rows.reshape(*shape[:-1], layout.channels), slide.first_channel
        return grid[..., first : first + shape[-1]].reshape(len(rows), -1)

    def pooled(x: Array) -> Array:
        ones, ends = (1,) * x.ndim, ((0, 0), *none, (0, 0))
        taps = windows(x, 0, (1, *slide.taps, 1), (1, *slide.strides, 1), ends, ones, ones)
        flat = [tap.reshape(rows.shape) for tap in taps]
        return total(
            flat if weights is None else list(map(jnp.where, weights, flat, [0] * len(flat)))
        )

    return jax.vjp(pooled, jnp.zeros(shape, rows.dtype))[1](rows)[0].reshape(len(rows), -1)


def _corners(place: Any, layout: Layout, size: Ints) -> Array:
    """In the map with a window's width of zeros around it. One further out sees only those."""
    positions, step, start = place
    corners = positions * step[None] + (start + _ints(size))[None]
    return jnp.clip(corners, 0, _ints(np.add(layout.space, size))[None])


def _cut(x: Array, place: Any, layout: Layout, size: Ints) -> Array:
    """Each row's window of a flat array, with zeros past the edges."""
    grid = x.reshape(layout.shape).transpose(layout.axes)
    # The last axis is joined with the channels, which makes the pieces to copy longer.
    grid = lax.collapse(jnp.pad(grid, [*((n, n) for n in size), (0, 0)]), -2)
    runs = _ints([1] * (len(size) - 1) + [layout.channels])
    axes = tuple(range(len(size)))
    numbers = lax.GatherDimensionNumbers(tuple(axis + 1 for axis in axes), (), axes)
    corners, sizes = _corners(place, layout, size) * runs[None], (runs * size).tolist()
    return lax.gather(grid, corners, numbers, sizes, mode="promise_in_bounds").reshape(
        len(corners), -1
    )


def dense(rows: Patches) -> Array:
    return _dense(rows.values, rows.place, layout=rows.window.layout, size=rows.window.size)


@stage("layout", "size", hot=True)
def _dense(rows: Array, place: Any, *, layout: Layout, size: Ints) -> Array:
    """The map is cut from each row's window, with zeros around that, one axis at a time."""
    # As in `_cut`, the last axis is joined with the channels.
    values = rows.reshape(len(rows), *size[:-1], -1)
    corners = _corners(place, layout, size)
    for axis in reversed(range(len(size))):
        run = layout.channels if axis == len(size) - 1 else 1
        length, starts = (
            run * layout.space[axis],
            layout.space[axis] + size[axis] - corners[:, axis],
        )
        ends = [(length, length) if i == axis + 1 else (0, 0) for i in range(values.ndim)]
        cut = partial(lax.dynamic_slice_in_dim, slice_size=length, axis=axis)
        values = jax.vmap(cut)(jnp.pad(values, ends), run * starts)
    values = values.reshape(len(rows), *layout.space, layout.channels)
    return values.transpose(0, *(np.argsort(layout.axes) + 1)).reshape(len(rows), -1)


def joined(x: Patches, y: Patches) -> Patches | None:
    """The sum on the union of the two windows, if they move together."""
    a, b = x.window, y.window
    if (a.layout, a.step) != (b.layout, b.step):
        return None
    start = np.minimum(a.start, b.start)
    end = np.maximum(np.add(a.start, a.size), np.add(b.start, b.size))
    union = a._replace(start=tuple(start.tolist()), size=tuple((end - start).tolist()))
    parts = tuple((tuple((w.start - start).tolist()), w.size) for w in (a, b))
    return x._replace(
        values=_joined((x.values, y.values), parts=parts, size=union.size), window=union
    )


@stage("parts", "size", hot=True)
def _joined(values: Sequence[Array], *, parts: Sequence[tuple[Ints, Ints]], size: Ints) -> Array:
    def padded(x: Array, offset: Ints, own: Ints) -> Array:
        ends = ((a, whole - a - n) for a, n, whole in zip(offset, own, size, strict=True))
        return jnp.pad(x.reshape(len(x), *own, -1), [(0, 0), *ends, (0, 0)]).reshape(len(x), -1)

    return total([padded(x, *part) for x, part in zip(values, parts, strict=True)])
