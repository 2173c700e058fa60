"""Rows of coefficients that are kept on their neuron's receptive field, and are zero elsewhere."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._engine import convolution, maps
from zono_jax._engine.crossing import Choice, crossed
from zono_jax._engine.forms import scaled, total
from zono_jax._engine.graph import Pass
from zono_jax._engine.stages import inlined, stage
from zono_jax._engine.vertices import Vertex
from zono_jax._engine.windows import (
    Ints,
    Layout,
    Window,
    block,
    is_transpose,
    layout_after,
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
        return self.window.place(self.positions)


def _ints(values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def first_window(backward: Pass) -> Window | None:
    """What rows start in, if the pass's array is a feature map.

    Behind a transposed convolution, only whole blocks of places read windows of one shape.
    """
    found: list[Window | None] = []
    for node, sources in zip(backward.nodes, backward.sources, strict=True):
        each = zip(node.maps, sources, strict=True) if isinstance(node, Vertex) else ()
        links = [(m, found[source]) for m, source in each]
        layout = next(filter(None, (layout_after(m, x and x.layout) for m, x in links)), None)
        found.append(layout and block(layout, _grain(layout, links)))
    return found[-1]


def _grain(layout: Layout, links: list[tuple[maps.Map | None, Window | None]]) -> Any:
    """The least steps on a vertex's map that are whole blocks on each of its sources."""
    grain: Any = 1
    for each, before in links:
        step = before.step if before and len(before.step) == len(layout.space) else 1
        slide = each and slide_of(each, layout)
        grain = np.lcm(grain, slide.grain(step) if slide else 1 if each else step)
    return grain


def plan(backward: Pass) -> tuple[Window, int] | None:
    """Where a pass starts in patches: their window, and about its widest row."""
    root = len(backward.nodes) - 1
    if (first := first_window(backward)) is None:
        return None
    reached, width = {root: first}, 1
    for index in range(root, -1, -1):
        node, window = backward.nodes[index], reached.get(index)
        found = behind(node, window) if window and isinstance(node, Vertex) else None
        if found is None:
            return None if index == root else (first, backward.width)
        reached.update(zip(backward.sources[index], found[1:], strict=True))
        width = max(width, found[0].elements)
    return first, width


def units(indices: Array, first: Window, dtype: Any) -> tuple[Array, Array]:
    """The values and positions of the rows of the identity, for these flat indices."""
    places = jnp.unravel_index(indices, first.layout.shape)
    *place, channel = (places[axis] for axis in first.layout.axes)
    position, within = zip(*map(jnp.divmod, place, first.size), strict=True)
    own = jnp.ravel_multi_index((*within, channel), (*first.size, first.layout.channels), "clip")
    return jax.nn.one_hot(own, first.elements, dtype=dtype), jnp.stack(position, 1)


def read_by(vertex: Vertex, window: Window) -> list[Window] | None:
    """The window on each source, if each has one."""
    if vertex.ellipsoids is not None:
        return None
    found = []
    for each in vertex.maps:
        if each is None:
            found.append(window)
        elif (slide := slide_of(each, window.layout)) and (read := slide.before(window)):
            found.append(read)
        else:
            return None
    return found


def lead_of(each: maps.Map | None, window: Window) -> Ints:
    """That of a link's slide."""
    slide = each and slide_of(each, window.layout)
    return slide.lead(window) if slide else ()


def behind(vertex: Vertex, window: Window) -> list[Window] | None:
    """This window and then that on each source, or None where rows have to become dense."""
    if (read := read_by(vertex, window)) is None:
        return None
    found = [window, *read]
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
        leads=tuple(lead_of(x, rows.window) for x in each),
        is_last=not vertex.maps,
    )
    parts = [dict(zip(own, parts, strict=True)).get(i, copied) for i in range(len(vertex.maps))]
    return bound, [Patches(x, rows.positions, w) for x, w in zip(parts, found[1:], strict=True)]


@stage("layout", "size", "leads", "is_last", hot=True)
@inlined()
def _through(
    rows: Array,
    bound: Array,
    vertex: Vertex,
    place: Any,
    *,
    layout: Layout,
    size: Ints,
    leads: tuple[Ints, ...],
    is_last: bool,
) -> tuple[Array, Any, list[Array]]:
    """The bound, the coefficients on the maps' results unless `is_last`, and those on sources."""

    own = partial(cut, place=place, layout=layout, size=size)
    if vertex.scale is None and vertex.hull is None and any(vertex.maps):
        # Cut to a window it has zeros, which keep a later layer's padding out of earlier ones.
        vertex = replace(vertex, scale=jnp.ones_like(vertex.radius))
    bound, rows = crossed(rows, bound, jax.tree.map(own, replace(vertex, weights=())), Choice())
    parts = [
        transposed(each, cut_weights(each, weights, own), rows, layout, size, lead)
        for each, weights, lead in zip(vertex.maps, vertex.weights, leads, strict=True)
    ]
    return bound, None if is_last else rows, parts


def cut_weights(each: maps.Map | None, weights: Any, cut: Callable[[Array], Array]) -> Any:
    """A link's weights on a window. A kernel is the same for all."""
    if each is None and weights is not None:
        return cut(weights)
    if each is not None and each.function is maps.winners:
        return jax.vmap(cut)(weights.reshape(len(weights), -1))
    return weights


def transposed(
    each: maps.Map | None, weights: Any, rows: Array, layout: Layout, size: Ints, lead: Ints
) -> Array:
    """The transpose of a link that slides, without its padding, on each window."""
    if each is None or is_transpose(each):
        return scaled(weights, rows)
    slide = slide_of(each, layout)
    assert slide is not None
    wider, gap = slide.covering(size, lead)
    none, last = ((0, 0),) * len(size), len(size) + 1

    shape = len(rows), *wider, slide.operand.channels
    if each.function is maps.contraction:
        params, spec = each.setting[0].params, (0, last, *range(1, last))
        numbers = lax.ConvDimensionNumbers(spec, params["dimension_numbers"].rhs_spec, spec)
        changed = {
            **params,
            "padding": tuple(zip(lead, gap, strict=True)),
            "dimension_numbers": numbers,
        }
        maps_of_rows = rows.reshape(len(rows), *size, layout.channels)
        return convolution.transposed(changed, maps_of_rows, weights, shape).reshape(len(rows), -1)

    grid = rows.reshape(len(rows), -1, layout.channels)
    if each.function in (maps.sums, maps.broadcast):
        grid = grid.sum(2, keepdims=True)
        return jnp.repeat(grid, shape[-1], 2).reshape(len(rows), -1)

    first = slide.first_channel
    ends = [(0, 0, 0), (0, 0, 0), (-first, first + shape[-1] - layout.channels, 0)]
    rows = lax.pad(grid, np.zeros((), rows.dtype), ends).reshape(len(rows), -1)
    if each.function is maps.padded:
        return rows

    def pooled(x: Array) -> Array:
        ones, ends = (1,) * x.ndim, ((0, 0), *none, (0, 0))
        taps = convolution.windows(
            x, 0, (1, *slide.taps, 1), (1, *slide.strides, 1), ends, ones, ones
        )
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


def cut(x: Array, place: Any, layout: Layout, size: Ints) -> Array:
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
    # As in `cut`, the last axis is joined with the channels.
    values = rows.reshape(len(rows), *size[:-1], -1)
    corners = _corners(place, layout, size)
    for axis in reversed(range(len(size))):
        run = layout.channels if axis == len(size) - 1 else 1
        length, starts = (
            run * layout.space[axis],
            layout.space[axis] + size[axis] - corners[:, axis],
        )
        ends = [(length, length) if i == axis + 1 else (0, 0) for i in range(values.ndim)]
        part = partial(lax.dynamic_slice_in_dim, slice_size=length, axis=axis)
        values = jax.vmap(part)(jnp.pad(values, ends), run * starts)
    values = values.reshape(len(rows), *layout.space, layout.channels)
    return values.transpose(0, *(np.argsort(layout.axes) + 1)).reshape(len(rows), -1)


def joined(x: Patches, y: Patches) -> Patches | None:
    """The sum on the union of the two windows, if they move together."""
    if (union := x.window.union(y.window)) is None:
        return None
    parts = x.window.within(union), y.window.within(union)
    return x._replace(
        values=_joined((x.values, y.values), parts=parts, size=union.size), window=union
    )


@stage("parts", "size", hot=True)
def _joined(values: Sequence[Array], *, parts: Sequence[tuple[Ints, Ints]], size: Ints) -> Array:
    return total([placed(x, *part, size) for x, part in zip(values, parts, strict=True)])


def placed(rows: Array, offset: Ints, own: Ints, size: Ints) -> Array:
    """Windows of their `own` size, in wider ones."""
    ends = ((a, whole - a - n) for a, n, whole in zip(offset, own, size, strict=True))
    grid = rows.reshape(len(rows), *own, -1)
    return jnp.pad(grid, [(0, 0), *ends, (0, 0)]).reshape(len(rows), -1)
