"""Which way each element of a function can move as some inputs rise, by the signs of its weights.

This involves no rounding. So it shows that a column is unused, or that a network is monotone by
construction, where any bound on a slope of exactly zero would reach below zero.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zono_jax._graph import kinds
from zono_jax._graph.program import Atom, Literal, Op, Program

#: `[2, *shape]`: where an array may rise, and where it may fall.
Ways = np.ndarray

_RISING = {"add", "add_any", "max", "min", "clamp", "select_n", "store", "floor", "ceil", "round"}
_RISING |= {"logistic", "tanh", "erf", "atan", "exp", "expm1", "log", "log1p", "sqrt"}
COPYING = kinds.MOVES | {"gather", "dynamic_slice"}
_GATHERING = COPYING | {"reduce_sum", "cumsum", "reduce_max"}


def ways_of(program: Program, rises: np.ndarray) -> dict[Atom, Ways]:
    """For each variable that may move at all, wherever the function is defined."""
    ways: dict[Atom, Ways] = {0: np.stack([rises, np.zeros_like(rises)])}
    exact: dict[Atom, Any] = {x: np.asarray(value) for x, value in program.weights.items()}
    for op in program.ops:
        known = [x.array if isinstance(x, Literal) else exact.get(x) for x in op.inputs]
        if any(x in ways for x in op.inputs):
            given = [ways.get(x, np.zeros((2, *program.type_of(x).shape), bool)) for x in op.inputs]
            results = zip(op.outputs, op.call.results, _through(op, given, known), strict=True)
            for y, kind, moves in results:
                if moves.any():
                    ways[y] = np.stack([np.broadcast_to(way, kind.shape) for way in moves])
        elif op.call.primitive and all(x is not None for x in known) and _is_exact(op):
            exact.update(zip(op.outputs, map(np.asarray, results_of(op, known)), strict=True))
    return ways


def results_of(op: Op, operands: Sequence[Any]) -> list[Any]:
    """Runs the primitive."""
    results = op.call.bind(*operands)
    return list(results) if op.call.primitive.multiple_results else [results]


def _is_exact(op: Op) -> bool:
    """A computed float could have another sign in another order of evaluation."""
    types = (*op.call.operands, *op.call.results)
    return op.name in COPYING or all(kind.dtype.kind in "biu" for kind in types)


def _through(op: Op, given: list[Ways], known: list[Any]) -> list[Ways]:
    name, is_float = op.name, [kind.dtype == np.float32 for kind in op.call.operands]
    has_known_indices = all(f or x is not None for f, x in zip(is_float, known, strict=True))
    if name in _GATHERING and any(is_float) and has_known_indices:
        parts = list(zip(given, is_float, known, strict=True))
        sides = ([np.float32(ways[way]) if f else x for ways, f, x in parts] for way in range(2))
        moved = zip(*(results_of(op, side) for side in sides), strict=True)
        return [np.asarray(pair) != 0 for pair in moved]
    is_product = name in ("mul", "dot_general") and any(x is not None for x in known)
    if all(is_float) and (is_product or (name == "div" and known[1] is not None)):
        return [_scaled(op, given, known)]
    if name not in kinds.ELEMENTWISE:
        return [np.ones(2, bool)] * len(op.outputs)
    if name in ("ne", "eq") and op.inputs[0] == op.inputs[1]:  # A test for NaN.
        return [np.zeros(2, bool)]
    if name in ("neg", "sub"):
        given = [*given[:-1], given[-1][::-1]]
    rises, falls = (np.any(np.broadcast_arrays(*way), 0) for way in zip(*given, strict=True))
    is_monotone = name in _RISING | {"neg", "sub"} and op.call.results[0].dtype.kind == "f"
    return [np.stack([rises, falls] if is_monotone else [rises | falls] * 2)]


def _scaled(op: Op, given: list[Ways], known: list[Any]) -> Ways:
    """By a weight: a negative one swaps the two ways, and zero stops both."""
    place = int(known[1] is not None)
    weight, (rises, falls) = known[place], given[1 - place]

    def reached(moves: np.ndarray, passes: np.ndarray) -> np.ndarray:
        if op.name != "dot_general":
            return moves & passes
        operands = [np.float32(moves), np.float32(passes)][:: 1 if place else -1]
        return np.asarray(op.call.bind(*operands)) > 0

    # A weight of NaN counts as both.
    keeps, swaps = ~(weight <= 0), ~(weight >= 0)
    return np.stack(
        [
            reached(rises, keeps) | reached(falls, swaps),
            reached(falls, keeps) | reached(rises, swaps),
        ]
    )
