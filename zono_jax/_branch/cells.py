"""Inputs that a model only reads as whole numbers, by a cast or by `floor`, `ceil` or `round`.

All values of such an input that give one number are a *cell*, and any of them stands for the rest.
So the halves of a box need not share a border, at which the bounds would mix two cells.
"""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zono_jax._engine.model import Function
from zono_jax._floats.rounding import without_subnormals
from zono_jax._graph import kinds, tracing
from zono_jax._graph.inlining import inlined
from zono_jax._graph.program import Literal, Op, Program

#: Below this, float32 has every whole number, and every sum of two.
_EXACT = 2**22

Cells = dict[tuple[str, Any], np.ndarray]
"""For each way to make a whole number, a mask of the inputs that are read in that way alone."""


class Cut(NamedTuple):
    """For each input, where the first half would end and the second start."""

    end: Array
    start: Array
    cells: Array
    """How many the input has, or 0 if it is not whole."""


def cells_of(f: Function, like: Any, opaque: Collection[str]) -> Cells:
    """Operations named in `opaque` have rules of the user's, and stay as they are."""
    program = inlined(*tracing.trace(f, like), frozenset(opaque))
    readings: dict[Any, np.ndarray] = {}
    for op, places in readers_of(program):
        readings.setdefault(way_of(op), np.zeros(like.size + 1, bool))[places] = True
    is_lone = sum(readings.values()) == 1
    masks = {way: (mask & is_lone)[1:].reshape(like.shape) for way, mask in readings.items() if way}
    return {way: mask for way, mask in masks.items() if mask.any()}


def readers_of(program: Program) -> Iterator[tuple[Op, np.ndarray]]:
    """Each operation that computes with a copy of inputs, if any at all makes whole numbers.

    With it come the places of that operand's inputs, from 1 on. 0 is any other element.
    """
    kind = program.types[0]
    copies = {0: np.arange(1, kind.size + 1, dtype=np.int32).reshape(kind.shape)}
    for op in program.ops if any(map(way_of, program.ops)) else ():
        if read := [copies[x] for x in op.variables if x in copies]:
            if moved := _moved(op, copies):
                copies.update(zip(op.outputs, moved, strict=True))
            else:
                yield from ((op, places) for places in read)


def range_of(cells: Cells, lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """Which inputs of the box are whole, and the first and the last number of those."""
    is_whole, ends = jnp.zeros(lower.shape, bool), jnp.stack(without_subnormals(lower, upper))
    numbers = ends
    for (name, method), mask in cells.items():
        # Each of these never falls, and leaves a whole number as it is.
        own = jax.lax.round(ends, method) if name == "round" else getattr(jnp, name)(ends)
        is_whole, numbers = is_whole | mask, jnp.where(mask[None], own, numbers)
    return is_whole & (jnp.maximum(-lower, upper) < _EXACT), numbers[0], numbers[1]


def cut_of(cells: Cells, lower: Array, upper: Array) -> Cut:
    """In the middle, or for a whole input between its two middle cells."""
    middle = 0.5 * lower + 0.5 * upper
    cut = Cut(middle, middle, jnp.zeros_like(middle))
    if not cells:
        return cut
    is_whole, first, last = range_of(cells, lower, upper)
    cell = jnp.floor(0.5 * (first + last))
    between = Cut(jnp.maximum(cell, lower), jnp.minimum(cell + 1, upper), last - first + 1)
    return Cut(*(jnp.where(is_whole, new, old) for new, old in zip(between, cut, strict=True)))


def way_of(op: Op) -> tuple[str, Any] | None:
    """How the operation makes whole numbers of floats, if it does."""
    if not op.call.varies or not op.call.operands or op.call.operands[0].dtype.kind != "f":
        return None
    if op.name == "convert_element_type" and op.call.results[0].dtype.kind in "iu":
        return "trunc", None
    is_step = op.name in ("floor", "ceil", "round")
    return (op.name, op.call.params.get("rounding_method")) if is_step else None


def _moved(op: Op, copies: dict[int, np.ndarray]) -> list[np.ndarray] | None:
    """The places in its results, if it only copies elements to places that are known by now."""
    if op.name in kinds.MOVES:
        kinds_in = zip(op.inputs, op.call.operands, strict=True)
        given = [copies.get(x, np.zeros(kind.shape, np.int32)) for x, kind in kinds_in]  # type: ignore[arg-type]
    elif op.name == "dynamic_slice" and all(isinstance(x, Literal) for x in op.inputs[1:]):
        given = [copies[op.inputs[0]], *(x.array for x in op.inputs[1:])]  # type: ignore[index, union-attr]
    else:
        return None
    with jax.ensure_compile_time_eval():
        return list(map(np.asarray, jax.tree.leaves(op.call.bind(*given))))
