"""Finds roots and powers of what no evaluation can make negative, such as `sqrt(x² + y²)`."""

from zono_jax._graph.program import Atom, Literal, Program

_NEVER_NEGATIVE = frozenset({"abs", "square", "exp", "sqrt"})
_KEEP_SIGNS = frozenset(
    {"add", "mul", "div", "reduce_sum", "cumsum", "broadcast_in_dim", "reshape", "squeeze"}
)


def mark_signs(program: Program, opaque: frozenset[str]) -> None:
    """The allowance for rounding a sum would take its interval below zero."""
    plain: set[Atom] = set()
    ops = []

    def holds(x: Atom) -> bool:
        return x in plain or (isinstance(x, Literal) and bool(x.array >= 0))

    for op in program.ops:
        name = "" if op.name in opaque else op.name
        if name in ("sqrt", "pow") and op.inputs[0] in plain and op.inputs[0] in program.varying:
            mark = program.derived("not_negative", op.inputs[:1], op)
            if mark.call.operands == mark.call.results:
                ops.append(mark)
                op = op._replace(inputs=(*mark.outputs, *op.inputs[1:]))
        ops.append(op)
        is_square = name == "mul" and len(set(op.inputs)) == 1
        is_square |= name == "integer_pow" and op.call.params["y"] % 2 == 0
        # A rounding to a narrow format is a cast from the analysis's dtype to itself.
        only_rounds = name == "convert_element_type" and op.call.operands == op.call.results
        keeps = name in _KEEP_SIGNS or only_rounds
        if (
            is_square
            or name in _NEVER_NEGATIVE
            or (keeps and all(map(holds, op.inputs)))
            or (name == "max" and any(map(holds, op.inputs)))
        ):
            plain.update(op.outputs)
    program.ops = ops
