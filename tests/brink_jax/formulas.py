"""Random VNN-LIB formulas as nested tuples, with a plain definition of their truth."""

import functools
import operator
from fractions import Fraction

import numpy as np

INPUTS, OUTPUTS = 2, 3
COMPARE = {
    **{"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt},
    **{"==": operator.eq, "!=": operator.ne},
}


def draw(rng, constants):
    """A box or two, and an and/or of linear comparisons on the outputs."""

    def term(depth):
        kind = rng.choice("YYc+-*" if depth else "YYc")
        if kind in "Yc":
            return ("Y", rng.randrange(OUTPUTS)) if kind == "Y" else rng.choice(constants)
        if kind == "*":
            return ("*", *rng.sample([rng.choice(constants), term(depth - 1)], 2))
        return (kind, *(term(depth - 1) for _ in range(rng.randint(1, 2))))

    def formula(depth):
        if depth and rng.random() < 0.7:
            return (rng.choice(("and", "or")), *(formula(depth - 1) for _ in range(2)))
        return (rng.choice([*COMPARE, "<=", ">="]), ("Y", rng.randrange(OUTPUTS)), term(2))

    def box():
        bounds = []
        for i in range(INPUTS):
            low, high = sorted(rng.sample(constants, 2), key=Fraction)
            bounds += [(rng.choice(("<=", "<")), low, ("X", i)), ("<=", ("X", i), high)]
        return ("and", *bounds)

    if rng.random() < 0.3:
        return ("or", ("and", box(), formula(1)), ("and", box(), formula(1)))
    return ("and", ("or", box(), box()), formula(2))


def text(tree, kind):
    """The query in version 1.0 if `kind` is None, and otherwise in 2.0 with that type."""

    def write(tree):
        if isinstance(tree, str):
            return tree
        if tree[0] in ("X", "Y"):
            return f"{tree[0]}_{tree[1]}" if kind is None else f"{tree[0]}[{tree[1]}]"
        return f"({tree[0]} {' '.join(map(write, tree[1:]))})"

    return f"{header(kind)}(assert {write(tree)})\n"


def header(kind=None, inputs=INPUTS, outputs=OUTPUTS):
    if kind is None:
        names = [f"X_{i}" for i in range(inputs)] + [f"Y_{j}" for j in range(outputs)]
        return "".join(f"(declare-const {name} Real)\n" for name in names)
    return (
        "(vnnlib-version <2.0>)\n(declare-network net\n"
        f"  (declare-input X {kind} [{inputs}])\n  (declare-output Y {kind} [{outputs}]))\n"
    )


def truth(tree, x, y, kind):
    return bool(number(tree, x, y, kind))


def number(tree, x, y, kind):
    """In fractions, or for the type float32 in NumPy's float32."""
    typed = np.float32 if kind == "float32" else Fraction

    def value(tree):
        if isinstance(tree, str):
            return typed(tree)
        if tree[0] in ("X", "Y"):
            return typed(float((x if tree[0] == "X" else y)[tree[1]]))
        parts = [value(part) for part in tree[1:]]
        if tree[0] in ("and", "or"):
            return (all if tree[0] == "and" else any)(parts)
        if tree[0] == "-":
            return parts[0] - parts[1] if len(parts) == 2 else -parts[0]
        return functools.reduce((COMPARE | {"+": operator.add, "*": operator.mul})[tree[0]], parts)

    return value(tree)


def comparisons(tree):
    if tree[0] in ("and", "or"):
        return [leaf for part in tree[1:] for leaf in comparisons(part)]
    return [tree]
