"""Bounds on the difference of two runs of a function, on inputs that differ in some columns.

Where the function is continuous, that difference is the integral of its slope along the way. The
slope is another function, which is made here from the primitives, since a `custom_jvp` or a
`stop_gradient` may say anything. All of it is about exact arithmetic.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._api.bounds import bounds
from zono_jax._columns.signs import results_of, ways_of
from zono_jax._floats import rounding
from zono_jax._graph import kinds, tracing
from zono_jax._graph.inlining import inlined
from zono_jax._graph.program import Atom, Literal, Op, Program

#: A fall of no more than this counts as none. Bounds on an exact zero allow for subnormals.
NO_FALL = 2.0**-60
_SLICES = 16

_CONTINUOUS = kinds.MOVES | kinds.CONTRACTIONS | kinds.S_SHAPES | kinds.CURVES - {"pow"}
_CONTINUOUS |= {"add", "add_any", "sub", "neg", "mul", "div", "sin", "cos", "max", "min", "abs"}
_CONTINUOUS |= {"reduce_sum", "cumsum", "select_n", "gather", "dynamic_slice"}


def is_unused(f: Callable[[Any], Any], like: np.ndarray, columns: np.ndarray) -> bool:
    """Whether no path leads from these columns to the result, but through a weight of zero."""
    program = inlined(*tracing.trace(f, jnp.asarray(like)), frozenset())
    return program.output not in ways_of(program, columns)


class Slopes:
    """How one number changes as each column moves in its direction: 1, -1, or 0 for not at all."""

    def __init__(self, score: Callable[[Any], Any], directions: np.ndarray) -> None:
        like = jnp.zeros(len(directions), jnp.float32)
        self._program = inlined(*tracing.trace(score, like), frozenset())
        self._score, self.columns = score, np.flatnonzero(directions)
        self._steps = np.diag(np.float32(directions))[self.columns]
        self._ways = [ways_of(self._program, step != 0) for step in self._steps]
        # Moving down swaps the two ways.
        self.may_fall = np.array(
            [
                self._program.output in ways
                and ways[self._program.output][int(step.sum() > 0)].any()
                for step, ways in zip(self._steps, self._ways, strict=True)
            ]
        )

    def proves(self, lower: Array, upper: Array) -> Array:
        """Whether the score is proved never to fall, from one corner of the box across it.

        Slopes are bounded on slices of the box, so a fall may use up what was gained before it.
        """
        ends = jnp.linspace(0, 1, _SLICES + 1, dtype=lower.dtype)[:, None]
        is_cut = np.arange(len(lower)) == self.columns[0]
        cuts = lax.cummax(
            jnp.clip(lower[None] * (1 - ends) + upper[None] * ends, lower[None], upper[None])
        )
        cuts = cuts.at[0].set(lower).at[-1].set(upper)
        boxes = (
            jnp.where(is_cut[None], *ends)
            for ends in ((cuts[:-1], lower[None]), (cuts[1:], upper[None]))
        )
        least = jax.vmap(self.within)(*boxes)[0]
        if len(self.columns) > 1:
            return self.never_falls(least.min(0), lower, upper)
        gains = (least[:, 0] * jnp.diff(cuts[:, self.columns[0]]))[:: int(self._steps.sum())]
        totals = jnp.cumsum(gains - rounding.error(jnp.abs(gains), _SLICES + 2))
        return (totals >= -NO_FALL).all()

    def never_falls(self, least: Array, lower: Array, upper: Array) -> Array:
        """Whether the `least` slopes in a box prove that, for any move in the directions."""
        widths = (upper - lower)[self.columns]
        return ((least * widths >= -NO_FALL / 2 / len(widths)) & (least > -jnp.inf)).all()

    def within(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """The least and the greatest slope along each column; infinite if there may be a jump."""

        def watched(x: Array) -> Array:
            slopes, jumps = [], []
            for step, ways, may_fall in zip(self._steps, self._ways, self.may_fall, strict=True):
                slope, more = _along(self._program, ways, x, step) if may_fall else (0.0, [])
                slopes.append(jnp.asarray(slope, x.dtype))
                jumps += more
            parts = (*slopes, self._score(x), *jumps)
            return jnp.concatenate([part.ravel().astype(x.dtype) for part in parts])

        (least, most), count = bounds(watched, lower, upper), len(self.columns)
        holds = jnp.isfinite(least[count]) & (least == most)[count + 1 :].all()
        return (
            jnp.where(holds, jnp.where(self.may_fall, least[:count], 0), -jnp.inf),
            jnp.where(holds & self.may_fall, most[:count], jnp.inf),
        )


def _along(
    program: Program, ways: dict[Atom, Any], x: Array, step: np.ndarray
) -> tuple[Array, list[Array]]:
    """The slope at `x`, and the values that have to stay as they are for it to tell the truth."""
    values: dict[Any, Any] = {0: x, **program.weights}
    slopes: dict[Atom, Any] = {0: jnp.asarray(step)}
    jumps = []
    for op in program.ops:
        operands = [y.array if isinstance(y, Literal) else values[y] for y in op.inputs]
        given = [slopes.get(y) for y in op.inputs]
        if op.call.primitive is None:  # The inliner's own marks, which pass their operand on.
            results, changes = operands[: len(op.outputs)], given[: len(op.outputs)]
        elif op.name in _CONTINUOUS and any(slope is not None for slope in given):
            results, changes = _differentiated(op, operands, given)
        else:
            results, changes = results_of(op, operands), [None] * len(op.outputs)
            if any(slope is not None for slope in given):
                moved = [
                    (y, ways[z]) for y, z in zip(results, op.outputs, strict=True) if z in ways
                ]
                jumps += [y.ravel()[np.flatnonzero(way.any(0))] for y, way in moved]
        values.update(zip(op.outputs, results, strict=True))
        slopes.update((y, d) for y, d in zip(op.outputs, changes, strict=True) if y in ways)
    slope = slopes.get(program.output)
    return jnp.zeros(()) if slope is None else slope, jumps


def _differentiated(op: Op, operands: list[Any], given: list[Any]) -> tuple[Any, Any]:
    if op.name in ("max", "min", "abs"):
        # JAX's own rule compares an operand with the result, which no bound could decide.
        a, da, db = operands[0], *(0.0 if d is None else d for d in (given[0], given[-1]))
        if op.name == "abs":
            return results_of(op, operands), [jnp.where(a > 0, da, -da)]
        is_first = a > operands[1] if op.name == "max" else a < operands[1]
        return results_of(op, operands), [jnp.where(is_first, da, db)]
    moving = {i: operands[i] for i, slope in enumerate(given) if slope is not None}
    return jax.jvp(
        lambda moving: results_of(op, [moving.get(i, y) for i, y in enumerate(operands)]),
        (moving,),
        ({i: given[i] for i in moving},),
    )
