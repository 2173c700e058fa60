"""Narrower intervals for the unstable ReLUs of a large network, from slopes tuned for each end.

The slopes are tuned in the condensate, where that is cheap. The whole pass then gives the bound,
since rounding errors that cannot cancel would grow by as much in each layer as tuning gains.
"""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from zono_jax._branch.condensing import BLOCK, Condensate, blocks_of, hull_at, pass_of
from zono_jax._engine import progress, tuning
from zono_jax._engine.backward import Path, upper_bound
from zono_jax._engine.crossing import Choice
from zono_jax._engine.graph import Pass
from zono_jax._engine.stages import stage
from zono_jax._relaxations import crown

_STEPS = 6

_restricted = stage()(crown.restricted)


def narrowed(backward: Pass, found: Condensate) -> Condensate:
    """`found` is what `condensed` made of this pass. It runs outside `jit` and `vmap`."""
    blocks, tell = blocks_of(backward), progress.reporter(0, 1)
    reads_neurons = np.asarray(found.on_neurons)[: len(blocks) * BLOCK].reshape(len(blocks), -1)
    numbers = np.flatnonzero(reads_neurons.any(1))
    for index, layer in itertools.groupby(numbers, lambda number: blocks[number][0]):
        vertex = dict(backward.vertices())[index,]
        ends = np.full((2, vertex.radius.size), np.nan, vertex.radius.dtype)
        for number in layer:
            tell(f"narrowing block {number + 1} of {len(blocks)}")
            places, slopes = blocks[number][1], _slopes(found, np.int32(number * BLOCK))
            bounds = _bounds(backward, index, places, _in_layers(backward, blocks, slopes))
            ends[:, places[places >= 0]] = bounds[:, places >= 0]
        nodes = list(backward.nodes)
        nodes[index] = replace(vertex, hull=_restricted(backward.kinks[index,], -ends[0], ends[1]))
        backward = replace(backward, nodes=tuple(nodes))
        found = found._replace(hull=hull_at(backward, blocks))
    return found


@stage(hot=True)
def _slopes(found: Condensate, first: ArrayLike) -> Array:
    """For the lower ends of a block's operands, and then for the upper ones."""
    count = found.on_neurons.shape[1]

    def with_block_as_outputs(x: Array) -> Array:
        return lax.concatenate([x[:count], lax.dynamic_slice_in_dim(x, first, BLOCK)], 0)

    to_block = found._replace(
        on_inputs=with_block_as_outputs(found.on_inputs),
        on_neurons=with_block_as_outputs(found.on_neurons),
        radius=with_block_as_outputs(found.radius),
    )
    units = np.eye(BLOCK, dtype=found.box.dtype)
    signed = jnp.concatenate([-units, units])
    return tuning.tuned_duals(signed, pass_of(to_block), _STEPS)[0]


def _in_layers(
    backward: Pass, blocks: list[tuple[int, np.ndarray]], slopes: Array
) -> dict[Path, np.ndarray]:
    duals = {
        path: np.zeros((len(slopes), hull.below.size), slopes.dtype)
        for path, hull in backward.kinks.items()
    }
    parts = np.split(np.asarray(slopes), len(blocks), 1)
    for (index, places), part in zip(blocks, parts, strict=True):
        duals[index,][:, places[places >= 0]] = part[:, places >= 0]
    return duals


def _bounds(
    backward: Pass, index: int, places: np.ndarray, duals: dict[Path, np.ndarray]
) -> np.ndarray:
    """How far these operands of a vertex reach below their centers, and above."""
    operands = replace(dict(backward.vertices())[index,], hull=None)
    nodes, sources = (*backward.nodes[:index], operands), backward.sources[: index + 1]
    units = (places[:, None] == np.arange(operands.radius.size)).astype(operands.radius.dtype)
    rows = jax.device_put(np.concatenate([-units, units]))
    choices = {path: Choice(jax.device_put(x)) for path, x in duals.items() if path[0] < index}
    bounds, _ = upper_bound(replace(backward, nodes=nodes, sources=sources), rows, choices)
    return np.asarray(bounds).reshape(2, BLOCK)
