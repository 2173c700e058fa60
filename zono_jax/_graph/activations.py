"""Finds activations that are products, such as GELU and SiLU, and makes one operation of each.

Taken apart, `x * sigmoid(x)` loses that both factors move with x. As one function of one value, it
can be bounded on short pieces of x's interval, whatever its formula.
"""

from zono_jax._graph import kinds
from zono_jax._graph.program import Op, Program, extracted

_MOST_OPS = 24
_GATES = kinds.S_SHAPES | kinds.KINKS | {"exp"}


def fuse_activations(program: Program, opaque: frozenset[str]) -> None:
    """Operations named in `opaque` stay out of them."""
    # For a variable that is a function of one other, that one and the operations between them.
    formulas: dict[int, tuple[int, dict[int, Op]]] = {}
    for place, op in enumerate(program.ops):
        inputs = program.varying_inputs(op)
        if not inputs or op.name in opaque or not _is_scalar_formula(program, op):
            continue
        roots, parts = zip(*(formulas.get(x, (x, {})) for x in inputs), strict=True)
        ops = {index: inner for part in parts for index, inner in part.items()} | {place: op}
        if len(set(roots)) > 1 or len(ops) > _MOST_OPS:
            continue
        is_product = op.name in ("mul", "div") and len(set(inputs)) == 2
        is_product &= program.types[roots[0]].dtype == op.call.results[0].dtype
        is_product &= op.call.results[0].dtype.kind == "f"
        if is_product and any(inner.name in _GATES for inner in ops.values()):
            block, operands = extracted((ops[index] for index in sorted(ops)), op.outputs)
            position = operands.index(roots[0])
            fused = program.derived("activation", operands, op, block=block, position=position)
            program.ops[place] = fused._replace(outputs=op.outputs)
        else:
            formulas[op.outputs[0]] = roots[0], ops
    program.prune()


def _is_scalar_formula(program: Program, op: Op) -> bool:
    if op.name not in kinds.ELEMENTWISE - {"store"}:
        return False
    shape = op.call.results[0].shape
    return all(
        kind.shape == shape if x in program.varying else kind.size == 1
        for x, kind in zip(op.inputs, op.call.operands, strict=True)
    )
