"""Which groups of its inputs a layer wants ellipsoids around. Any choice is sound."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from zono_jax._graph import kinds
from zono_jax._graph.program import Call, Op, Program, Type
from zono_jax._relaxations.ellipsoids import MOST_ELEMENTS

_FEWEST_ELEMENTS = 4
# The most entries in all the matrices that one operation makes.
_MOST_ENTRIES = 2**24
_KEEP_SHARES = kinds.MOVES | {"convert_element_type", "store", "select_n", "mul"}


class Groups(NamedTuple):
    """So many elements of a flat array, so far apart."""

    count: int  # type: ignore[assignment]
    stride: int
    is_normalized: bool = False


def softmaxes(program: Program) -> set[int]:
    """The variables that hold the results of a softmax."""
    found: set[int] = set()
    for op in program.ops:
        follows = op.name in _KEEP_SHARES and found.intersection(op.variables)
        if follows or op.name in ("share", "shares"):
            found.update(op.outputs)
    return found


def groups_of(program: Program, ops: Sequence[Op], shares: set[int]) -> dict[int, Groups]:
    """By variable, with a reshape followed back to its operand."""
    asked: dict[int, Groups] = {}
    for op in reversed(ops):
        if op.name == "standardized" and (stride := op.call.params["stride"]):
            groups = Groups(op.call.params["count"], stride, is_normalized=True)
            asked |= _if_small({op.inputs[2]: groups}, op.call.results[0].size * groups.count)
        elif op.name == "dot_general" and len(program.varying_inputs(op)) == 2:
            asked |= _of_product(op, shares)
        elif op.outputs and op.outputs[0] in asked and kinds.is_reshape(op):
            asked[op.variables[0]] = asked[op.outputs[0]]
    return asked


def along(kind: Type, axis: int) -> Groups:
    return Groups(kind.shape[axis], math.prod(kind.shape[axis + 1 :]))


def last_free_axis(call: Call, side: int) -> int | None:
    summed, batch = call.params["dimension_numbers"]
    free = set(range(len(call.operands[side].shape))) - {*summed[side], *batch[side]}
    return max(free, default=None)


def _of_product(op: Op, shares: set[int]) -> dict[int, Groups]:
    """A softmax weighs the vectors of the other operand. Otherwise it takes dot products."""
    summed, operands = op.call.params["dimension_numbers"][0], op.call.operands
    for side in (0, 1):
        if op.inputs[1 - side] in shares and (axis := last_free_axis(op.call, side)) is not None:
            groups = along(operands[side], axis)
            return _if_small({op.inputs[side]: groups}, op.call.results[0].size * groups.count)
    if len(summed[0]) != 1:
        return {}
    asked = {x: along(operands[i], summed[i][0]) for i, x in enumerate(op.inputs)}
    return _if_small(asked, op.call.results[0].size * operands[0].shape[summed[0][0]] ** 2)


def _if_small(asked: dict[Any, Groups], entries: int) -> dict[int, Groups]:
    fits = all(_FEWEST_ELEMENTS <= x.count <= MOST_ELEMENTS for x in asked.values())
    return asked if fits and 0 < entries <= _MOST_ENTRIES else {}
