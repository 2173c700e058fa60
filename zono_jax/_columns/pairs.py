"""How far a score can fall between two float32 runs, if its slopes show that it never does."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from zono_jax._columns.signs import results_of
from zono_jax._columns.slopes import NO_FALL, Slopes
from zono_jax._floats import rounding
from zono_jax._graph import kinds, tracing
from zono_jax._graph.inlining import inlined
from zono_jax._graph.program import Atom, Literal

#: None of these widens a difference in an operand. The first two stay within 1.
_SQUASHES, _KINKS, _SUMS = {"logistic", "tanh"}, {"max", "min", "abs", "neg"}, {"add", "sub"}
_LARGEST = 2.0**60


def greatest_fall(
    score: Callable[[Any], Any], lower: np.ndarray, upper: np.ndarray, directions: np.ndarray
) -> float:
    """Between any two points of the box that differ only in the `directions`; inf if unknown."""
    error = _greatest_error(score, np.maximum(np.abs(lower), np.abs(upper)))
    if np.isinf(error):
        return np.inf
    slopes = Slopes(score, directions)
    holds = jax.jit(lambda *box: slopes.never_falls(slopes.within(*box)[0], *box))(lower, upper)
    return 2 * error + NO_FALL if holds else np.inf


def _greatest_error(f: Callable[[Any], Any], sizes: np.ndarray) -> float:
    """A crude bound on how far any float32 evaluation is from the exact one, for plain networks.

    Each array has one size and one error. A size is at least 1, and adds up the terms' sizes, so it
    bounds every partial result however sums and factors are regrouped. Each operation is charged
    as if all of the program's roundings fell in it.
    """
    program = inlined(*tracing.trace(f, jnp.asarray(sizes)), frozenset())
    roundings = sum(2 + op.call.operands[0].size for op in program.ops if op.inputs)
    unit = 2 * roundings * rounding.unit(np.float32) + rounding.function_error(np.float32)
    weights: dict[Any, Any] = dict(program.weights)
    known: dict[Atom, np.ndarray] = {0: np.array([max(float(sizes.max()), 1), unit])}
    for op in program.ops:
        given = [x.array if isinstance(x, Literal) else weights.get(x) for x in op.inputs]
        if op.name in kinds.MOVES and all(x is not None for x in given):
            weights.update(zip(op.outputs, results_of(op, given), strict=True))
            continue
        if unit > 0.5 or any(kind.dtype != np.float32 for kind in op.call.operands):
            return np.inf
        fixed = [np.abs(np.asarray(x, np.float64)) for x in given if x is not None]
        varying = [known[x] for x, value in zip(op.inputs, given, strict=True) if value is None]
        parts = np.array([*varying, *([np.max(x, initial=1), 0] for x in fixed)])
        if op.name in _SUMS:
            size, error = parts.sum(0)
        elif op.name in kinds.MOVES | _KINKS | _SQUASHES | {"store"}:
            size, error = 1 if op.name in _SQUASHES else parts[:, 0].max(), parts[:, 1].max()
        elif op.name in ("mul", "dot_general") and len(fixed) == len(varying) == 1:
            axes = op.call.params.get("dimension_numbers", [[(), ()]])[0][int(given[0] is None)]
            size, error = varying[0] * np.max(fixed[0].sum(tuple(axes)), initial=1)
        else:
            return np.inf
        if not size < _LARGEST:
            return np.inf
        known.update(dict.fromkeys(op.outputs, np.array([size, error + unit * (size + error)])))
    return float(known[program.output][1])
