"""A pass in which only the unstable ReLUs are left, joined by dense matrices.

In a large network nearly all neurons keep to one side over the whole box, and so are linear in
every subproblem. They are multiplied out once. What is left is one vertex that feeds itself.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zono_jax._engine import maps, progress
from zono_jax._engine.backward import Path, upper_bound
from zono_jax._engine.carrying import band_of
from zono_jax._engine.crossing import Choice
from zono_jax._engine.forms import Value, total
from zono_jax._engine.forward import underflow_bound
from zono_jax._engine.graph import Graph, Pass
from zono_jax._engine.stages import stage
from zono_jax._engine.vertices import Vertex, link_slack
from zono_jax._floats import rounding
from zono_jax._graph.program import Type
from zono_jax._relaxations import crown
from zono_jax._relaxations.band import size

#: A block has so many places, for neurons of one layer.
BLOCK = 64
#: Each neuron of the whole pass takes a search about as long as so many entries of a matrix.
_ENTRIES_A_NEURON, _MOST_ENTRIES = 2048, 2**26
_FEWEST_BLOCKS = 4


class Condensate(NamedTuple):
    """Row by row, each kept neuron's operand and then each output, as deviations:

        on_inputs @ inputs + on_neurons @ results of the kept neurons ± radius

    A neuron reads only those of earlier blocks. A place without a neuron has zeros. The radius has
    all other symbols, which can then no longer cancel between rows.
    """

    box: Array
    """The radius of each input."""
    on_inputs: Array
    on_neurons: Array
    radius: Array
    hull: crown.Hull
    output: tuple[Array, Array, Array]
    """Its center, and its ends."""
    underflow: Array


def condensed(backward: Pass) -> Condensate | None:
    """None if a search of it would be no quicker. It runs outside `jit` and `vmap`."""
    are_vertices = all(isinstance(node, Vertex) for node in backward.nodes)
    _, first = next(backward.vertices())
    if not (are_vertices and first.is_box and backward.kinks):
        return None
    blocks, box, outputs = blocks_of(backward), first.radius, backward.x.center.size
    entries = (len(blocks) * BLOCK + outputs) * (len(blocks) * BLOCK + box.size)
    neurons = sum(hull.below.size for hull in backward.kinks.values())
    if entries > min(_ENTRIES_A_NEURON * neurons, _MOST_ENTRIES):
        return None

    cut, operands, results = _cut(backward)
    read = [(results[index], places) for index, places in blocks]
    found = [_rows(cut, operands[index], places, read) for index, places in blocks]
    found += [_rows(cut, len(cut.nodes) - 1, x, read) for x in _in_blocks(np.arange(outputs))]
    on_inputs, on_neurons, rest = (
        np.concatenate(x)[: len(blocks) * BLOCK + outputs] for x in zip(*found, strict=True)
    )
    hull = hull_at(backward, blocks)
    output = backward.x.center, backward.x.lower, backward.x.upper
    arrays = box, on_inputs, on_neurons, rest, hull, output, backward.underflow
    bare = Condensate(*jax.device_put(arrays))
    radius, underflow = _with_slack(bare)
    return bare._replace(radius=radius, underflow=underflow)


def pass_of(found: Condensate) -> Pass:
    count = found.on_neurons.shape[1]
    feedback = found.on_neurons[:count].reshape(count, -1, BLOCK).swapaxes(0, 1)
    neurons = _product(found.radius[:count], found.on_inputs[:count])
    nodes = (
        Vertex(found.box),
        replace(neurons, hull=found.hull, feedback=feedback),
        _product(found.radius[count:], found.on_inputs[count:], found.on_neurons[count:]),
    )
    return Pass(Value(*found.output), nodes, found.underflow, ((), (0,), (0, 1)))


def blocks_of(backward: Pass) -> list[tuple[int, np.ndarray]]:
    """The vertex of each, and its elements there or -1. Empty ones let searches share programs."""
    blocks = [
        (index, places)
        for (index,), hull in backward.kinks.items()
        for places in _in_blocks(np.flatnonzero(hull.unstable))  # type: ignore[arg-type]
    ]
    step = max(2 ** len(blocks).bit_length() // 8, _FEWEST_BLOCKS)
    spare = -len(blocks) % step if blocks else step
    return blocks + [(min(backward.kinks)[0], np.full(BLOCK, -1))] * spare


def hull_at(backward: Pass, blocks: list[tuple[int, np.ndarray]]) -> crown.Hull:
    hulls = jax.device_get(backward.kinks)
    parts = (jax.tree.map(partial(_picked, places=at), hulls[index,]) for index, at in blocks)
    return jax.tree.map(lambda *each: np.concatenate(each), *parts)  # type: ignore[no-any-return]


def _in_blocks(places: np.ndarray) -> np.ndarray:
    return np.pad(places, (0, -len(places) % BLOCK), constant_values=-1).reshape(-1, BLOCK)


def _picked(x: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.where(places < 0, np.zeros((), x.dtype), x[..., places])


def _cut(backward: Pass) -> tuple[Pass, dict[int, int], dict[int, int]]:
    """A symmetric pass that ends at the inputs and the unstable neurons, and adds nothing for them.

    With it come the new places of each vertex without its hull, and with it.
    """
    graph, operands, results = Graph(), {}, {}  # type: ignore[var-annotated]
    for (index,), vertex in backward.vertices():
        sources = tuple(results[source] for source in backward.sources[index])
        radius = _with_shift(vertex.radius, vertex.shift) if index else _zeros(vertex.radius)
        linear = replace(vertex, radius=radius, shift=None, hull=None)
        operands[index] = results[index] = graph.add(linear, sources)
        if vertex.hull is not None:
            results[index] = graph.add(_band(vertex.hull), (operands[index],))
    cut = replace(backward, nodes=tuple(graph.nodes), sources=tuple(graph.sources))
    return cut, operands, results


_zeros = stage()(lambda x: jnp.zeros_like(x))


@stage()
def _with_shift(radius: Array, shift: Array | None) -> Array:
    return radius if shift is None else rounding.up(radius + jnp.abs(shift), 1)


@stage()
def _band(hull: crown.Hull) -> Vertex:
    """The result as a slope times the operand, but for an unstable ReLU's, which gets zeros."""
    slope, middle, radius = band_of(hull)
    slack = link_slack(rounding.size(slope) * size(hull.places[0], hull.places[2]), 0)
    radius = _with_shift(radius + slack, middle)
    if hull.unstable is not None:
        radius, slope = (jnp.where(hull.unstable, 0, x) for x in (radius, slope))
    return Vertex(radius, (slope,), (None,))


def _rows(
    cut: Pass, node: int, places: np.ndarray, read: list[tuple[int, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """These elements' coefficients on the inputs and on `read`, and a bound on the rest."""
    progress.reporter(0, 1)("condensing")
    behind = replace(cut, nodes=cut.nodes[: node + 1], sources=cut.sources[: node + 1])
    wanted: dict[Path, Choice] = {(i,): Choice() for i in (0, *dict(read))}
    rows = places[:, None] == np.arange(cut.nodes[node].radius.size)  # type: ignore[union-attr]
    rest, met = jax.device_get(
        upper_bound(behind, jnp.asarray(rows.astype(cut.underflow.dtype)), wanted)
    )
    none = np.zeros((BLOCK, BLOCK), rest.dtype)
    on_neurons = [_picked(met[i,], at) if i <= node else none for i, at in read]
    return met[0,], np.concatenate(on_neurons, 1), rest


@stage()
def _with_slack(found: Condensate) -> tuple[Array, Array]:
    """The radius and the underflow bound, with room for a pass's roundings on the new matrices."""
    hull = found.hull
    heights = size(jnp.stack(hull.lows).min(0), jnp.stack(hull.highs).max(0))
    links = (found.on_inputs, found.box), (found.on_neurons, heights)
    mass = total([(rounding.size(w) * rounding.size(x)[None]).sum(1) for w, x in links])
    # A coefficient sums a term for each row, and has one more addition where two sums join.
    slack = link_slack(rounding.up(mass, found.box.size + heights.size), len(mass) + 1)
    lost = underflow_bound([mass], mass.dtype)
    return rounding.up(found.radius + slack, 1), found.underflow + lost


def _product(radius: Array, *matrices: Array) -> Vertex:
    """The sum of each matrix times its source."""
    each = (
        maps.Map(maps.matrix, None, (Type(w.shape[1:], w.dtype),), 0, *w.shape) for w in matrices
    )
    return Vertex(radius, matrices, tuple(each))
