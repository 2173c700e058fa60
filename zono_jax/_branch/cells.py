"""Inputs that a model only reads as whole numbers, by a cast or by `floor`, `ceil` or `round`.

All values of such an input that give one number are a *cell*, and any of them stands for the rest.
So the halves of a box need not share a border, at which the bounds would mix two cells.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zono_jax._engine.model import Function
from zono_jax._graph import kinds, tracing
from zono_jax._graph.inlining import inlined
from zono_jax._graph.program import Literal, Op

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
    if not any(map(_way_of, program.ops)):
        return {}
    # For each copy of some inputs, their places from 1 on. 0 is any other element.
    copies = {0: np.arange(1, like.size + 1, dtype=np.int32).reshape(like.shape)}
    readings: dict[Any, np.ndarray] = {}
    for op in program.ops:
        if read := [copies[x] for x in op.variables if x in copies]:
            if moved := _moved(op, copies):
                copies.update(zip(op.outputs, moved, strict=True))
                continue
            mask = readings.setdefault(_way_of(op), np.zeros(like.size + 1, bool))
            for places in read:
                mask[places] = True
    is_lone = sum(readings.values()) == 1
    masks = {way: (mask & is_lone)[1:].reshape(like.shape) for way, mask in readings.items() if way}
    return {way: mask for way, mask in masks.items() if mask.any()}


def cut_of(cells: Cells, lower: Array, upper: Array) -> Cut:
    """In the middle, or for a whole input between its two middle cells."""
    middle = 0.5 * lower + 0.5 * upper
    cut = Cut(middle, middle, jnp.zeros_like(middle))
    for (name, method), mask in cells.items():
        # Each of these never falls, and leaves a whole number as it is.
        first, last = (
            jax.lax.round(end, method) if name == "round" else getattr(jnp, name)(end)
            for end in (lower, upper)
        )
        cell = jnp.floor(0.5 * (first + last))
        between = Cut(jnp.maximum(cell, lower), jnp.minimum(cell + 1, upper), last - first + 1)
        holds = mask & (jnp.maximum(-lower, upper) < _EXACT)
        cut = Cut(*(jnp.where(holds, new, old) for new, old in zip(between, cut, strict=True)))
    return cut


def _way_of(op: Op) -> tuple[str, Any] | None:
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
