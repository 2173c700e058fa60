"""A number that stands for a missing cell in trees that route NaN, since bounds need numbers.

The trees are changed so that all numbers up to `FLOOR` go the way of a missing value. On rows above
`FLOOR` the model is then the same, and at `STAND_IN` it gives what it gave at NaN.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from zono_jax._columns.signs import COPYING, results_of
from zono_jax._forests.forest import FOREST, Nodes
from zono_jax._forests.keys import key_of
from zono_jax._graph import tracing
from zono_jax._graph.inlining import inlined
from zono_jax._graph.program import Atom, Literal, Program

FLOOR = np.float32(-(2.0**60))
STAND_IN = 2 * FLOOR
_FLOOR, _END = key_of(np.array([FLOOR, np.inf], np.float32))


def rerouted(
    f: Callable[[Any], Any], row: np.ndarray
) -> tuple[dict[bytes, np.ndarray], np.ndarray]:
    """Each forest's new nodes by its old ones, and the columns in which `STAND_IN` is then NaN.

    Those are the columns of a row that only trees read, and only as they are.
    """
    program = inlined(*tracing.trace(f, jnp.asarray(row)), frozenset())
    forests, is_covered = _readers(program, row.size)
    for nodes, columns in forests:
        is_covered[columns[_needs_two_ranges(Nodes(*nodes))]] = False
    changed = {}
    for nodes, columns in forests:
        node = Nodes(*nodes)
        is_changed = is_covered[columns] & (node.yes != node.no)
        changed[nodes.tobytes()] = np.where(is_changed, _routed(node), nodes).astype(np.int32)
    # Two forests with the same nodes may read different columns.
    is_apart = len(changed) == sum(op.name == FOREST.name for op in program.ops)
    return changed, is_covered[1:] & is_apart


def _readers(program: Program, size: int) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
    """Each forest's nodes with the column that each reads, and which columns only forests read.

    Columns count from 1 here, and 0 is any other value. The copies are run on those numbers.
    """
    copies: dict[Atom, Any] = {0: np.arange(1, size + 1, dtype=np.float32)}
    known: dict[Atom, Any] = {x: np.asarray(value) for x, value in program.weights.items()}
    forests, only_in_trees = [], np.arange(size + 1) > 0
    for op in program.ops:
        given = [x.array if isinstance(x, Literal) else known.get(x) for x in op.inputs]
        is_float = [kind.dtype == np.float32 for kind in op.call.operands]
        has_indices = all(f or x is not None for f, x in zip(is_float, given, strict=True))
        read = [copies[x] for x in op.inputs if x in copies]
        if not read:
            if op.call.primitive and has_indices and not any(is_float):
                known.update(zip(op.outputs, results_of(op, given), strict=True))
        elif op.name == FOREST.name and has_indices and _is_one_row(copies.get(op.inputs[0])):
            nodes = np.asarray(given[1])
            forests.append((nodes, np.asarray(read[0], int).ravel()[Nodes(*nodes).feature]))
        elif op.name in COPYING and has_indices:
            parts = zip(op.inputs, op.call.operands, is_float, given, strict=True)
            operands = [copies.get(x, np.zeros(*kind)) if f else y for x, kind, f, y in parts]
            results = map(np.nan_to_num, results_of(op, operands))
            copies.update(zip(op.outputs, results, strict=True))
        else:
            for columns in read:
                only_in_trees[np.asarray(columns, int)] = False
    return forests, only_in_trees


def _is_one_row(features: np.ndarray | None) -> bool:
    return features is not None and features.size == features.shape[-1]


def _needs_two_ranges(node: Nodes) -> np.ndarray:
    """A node that sends one value and a missing one the same way cannot be changed."""
    is_inner = (node.low > _FLOOR + 1) & (node.high < _END) & (node.low <= node.high)
    return is_inner & (node.missing != node.no)  # type: ignore[no-any-return]


def _routed(node: Nodes) -> np.ndarray:
    """The nodes, with all keys up to the floor going the way of a missing value."""
    low = np.maximum(node.low, _FLOOR + 1)
    left_out = node._replace(low=low)
    taken_in = node._replace(low=np.full_like(low, -_END), high=np.maximum(node.high, _FLOOR))
    alone = taken_in._replace(high=np.full_like(low, _FLOOR))
    # A range that is open above becomes its opposite, which leaves the low keys out.
    opposite = Nodes(
        node.feature, np.full_like(low, _FLOOR + 1), low - 1, node.no, node.yes, node.missing
    )
    cases = [node.missing == node.no, low > node.high, low == _FLOOR + 1]
    return np.select(cases, np.array([left_out, alone, taken_in]), np.array(opposite))
