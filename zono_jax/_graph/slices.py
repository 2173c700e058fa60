"""Joins slices that follow each other, as an exporter writes `x[::2, ::2]`, into one."""

from dataclasses import replace

import numpy as np

from zono_jax._graph.program import Atom, Op, Program


def join_slices(program: Program, opaque: frozenset[str]) -> None:
    """Each would be a vertex that every row crosses. Those named in `opaque` stay as they are."""
    slices: dict[Atom, Op] = {}
    readers = program.readers()
    for place, op in enumerate(program.ops):
        if op.name != "slice" or op.name in opaque or not op.call.results[0].size:
            continue
        if (first := slices.get(op.inputs[0])) is not None:
            program.ops[place] = _joined(first, op)
        if readers[op.outputs[0]] == 1:
            slices[op.outputs[0]] = program.ops[place]
    program.prune()


def _joined(first: Op, second: Op) -> Op:
    (outer, gaps), (inner, steps) = map(_starts_and_strides, (first, second))
    starts, strides = outer + gaps * inner, gaps * steps
    limits = starts + strides * (np.array(second.call.results[0].shape, int) - 1) + 1
    named = {"start_indices": starts, "limit_indices": limits, "strides": strides}
    params = {name: tuple(x.tolist()) for name, x in named.items()}
    call = replace(second.call, operands=first.call.operands, params=params)
    return Op(call, first.inputs, second.outputs)


def _starts_and_strides(op: Op) -> tuple[np.ndarray, np.ndarray]:
    starts = np.array(op.call.params["start_indices"], int)
    return starts, np.array(op.call.params["strides"] or np.ones_like(starts), int)
