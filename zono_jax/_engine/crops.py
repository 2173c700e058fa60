"""A pass cut down to what one place of its last feature map depends on.

That is a small network of its own, in which slopes can be tuned and neurons split. A row that
passes only once is a patch instead.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from zono_jax._engine import patches
from zono_jax._engine.graph import Pass
from zono_jax._engine.maps import Map
from zono_jax._engine.vertices import Vertex
from zono_jax._engine.windows import Window

Windows = tuple[Window | None, ...]
"""For each node of a pass, what a place of the last reads of it. None is nothing."""


def plan(backward: Pass) -> Windows | None:
    """None unless windows reach all the way back."""
    if (first := patches.first_window(backward)) is None:
        return None
    found = {len(backward.nodes) - 1: first}
    for index, node in reversed(list(enumerate(backward.nodes))):
        if index not in found:
            continue
        read = patches.read_by(node, found[index]) if isinstance(node, Vertex) else None
        if read is None:
            return None
        for source, window in zip(backward.sources[index], read, strict=True):
            if (union := window.union(found.get(source, window))) is None:
                return None
            found[source] = union
    return tuple(map(found.get, range(len(backward.nodes))))


def around(backward: Pass, windows: Windows, index: Array) -> tuple[Pass, Array]:
    """The crop at the place of this flat element, and the element's row in it."""
    assert windows[-1] is not None
    row, position = patches.units(index[None], windows[-1], backward.underflow.dtype)

    def cut(x: Array, window: Any) -> Array:
        return patches.cut(x.ravel(), window.place(position), window.layout, window.size)

    def cropped(vertex: Any, sources: tuple[int, ...], window: Window) -> Vertex:
        own, links, weights = partial(cut, window=window), [], []
        for each, given, read, source in zip(
            vertex.maps, vertex.weights, patches.read_by(vertex, window) or (), sources, strict=True
        ):
            whole = windows[source]
            links.append(_Link(each, window, read, whole))
            on_map = cut(jnp.ones(backward.nodes[source].radius.shape, bool), whole)  # type: ignore[union-attr]
            weights.append((patches.cut_weights(each, given, own), on_map))
        bare = jax.tree.map(lambda x: own(x)[0], replace(vertex, weights=()))
        return replace(bare, weights=tuple(weights), maps=tuple(links))  # type: ignore[no-any-return]

    parts = zip(backward.nodes, backward.sources, windows, strict=True)
    nodes: Any = tuple(window and cropped(node, read, window) for node, read, window in parts)
    return replace(backward, x=None, nodes=nodes), row  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Link:
    """What a backward pass takes for a vertex's map. It reads a part of its source's window.

    What lies off the source's map is a constant of the padding. It gets no coefficient, so that
    the zeros with which its arrays are filled count for nothing.
    """

    each: Map | None
    window: Window
    read: Window
    whole: Any
    channels: int = 0

    def transpose(self, weights: Any, rows: Array) -> Array:
        given, on_map = weights
        window, lead = self.window, patches.lead_of(self.each, self.window)
        rows = patches.transposed(self.each, given, rows, window.layout, window.size, lead)
        rows = patches.placed(rows, *self.read.within(self.whole), self.whole.size)
        return rows if self.each is None else jnp.where(on_map, rows, 0)
