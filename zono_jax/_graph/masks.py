"""Masks of infinities, as in `softmax(x, where=mask)`, attention and `max(where=mask)`.

No form holds an infinity. But a maximum passes over a masked element and its exponential is zero,
so any value that is low enough will do in its place.
"""

from typing import NamedTuple

import numpy as np

from zono_jax._graph.program import Literal, Op, Program

# Flax masks with the most negative float32, and JAX's attention with 0.7 of that.
_HUGE = 1e38
_PASS_OVER = {-1: ("reduce_max", "argmax"), 1: ("reduce_min", "argmin")}


class _Masked(NamedTuple):
    """`x`, but with `sign` times infinity where `select` takes its input at `place`."""

    x: int
    select: Op
    place: int
    sign: int


def replace_masks(program: Program, opaque: frozenset[str]) -> None:
    """What reads a masked array in any other way still reads the infinities."""
    masked: dict[int, _Masked] = {}
    ops: list[Op] = []

    def on_finite(op: Op, found: _Masked, axes: tuple[int, ...] | None = None) -> int:
        """The result of the operation, with a stand-in for the infinities of its first operand."""
        params = {"axes": axes, "sign": found.sign, "keeps": found.place == 1}
        stand_in = program.derived(
            "masked", [found.x, found.select.inputs[0]], found.select, **params
        )
        y = op.outputs[0] if axes is not None else program.variable(op.call.results[0], varies=True)
        ops.extend(
            [stand_in, op._replace(inputs=(*stand_in.outputs, *op.inputs[1:]), outputs=(y,))]
        )
        return y

    for op in program.ops:
        name = None if op.name in opaque else op.name
        found = masked.get(op.inputs[0]) if op.inputs else None  # type: ignore[arg-type]
        if found and name in _PASS_OVER[found.sign]:
            on_finite(op, found, op.call.params["axes"])
        elif found and found.sign < 0 and name == "exp":
            inputs = [found.select.inputs[0], *[on_finite(op, found)] * 2]
            inputs[found.place] = Literal.of(0, op.call.results[0].dtype)
            ops.append(found.select._replace(inputs=tuple(inputs), outputs=op.outputs))
        else:
            ops.append(op)
            if found and name == "sub" and op.call.operands[0] == op.call.results[0]:
                masked[op.outputs[0]] = found._replace(x=on_finite(op, found))
            elif name == "select_n" and (found := _mask(program, op)):
                masked[op.outputs[0]] = found
    program.ops = ops
    program.prune()


def _mask(program: Program, op: Op) -> _Masked | None:
    varying = program.varying_inputs(op)
    if len(op.inputs) != 3 or len(varying) != 1 or op.call.operands[0].dtype != bool:
        return None
    for place in (1, 2):
        filler = op.inputs[place]
        is_huge = isinstance(filler, Literal) and abs(float(filler.array)) >= _HUGE
        if is_huge and op.inputs[3 - place] == varying[0]:
            return _Masked(varying[0], op, place, int(np.sign(filler.array)))  # type: ignore[union-attr]
    return None
