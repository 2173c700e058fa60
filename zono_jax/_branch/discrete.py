"""The part of a model that computes with whole inputs alone, in integers and booleans.

The rest of the model sees those inputs only through this part's results. So two cells in which the
results are the same, for certain, are one problem: as where a patch lies off its image.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zono_jax._branch.cells import readers_of, way_of
from zono_jax._engine.model import Function
from zono_jax._graph import kinds, tracing
from zono_jax._graph.inlining import inlined
from zono_jax._graph.program import Literal, Op


@dataclass(frozen=True, eq=False)
class DiscretePart:
    """A function of the arrays that the model makes whole numbers of."""

    places: dict[int, np.ndarray]
    """For each of those variables, where its elements are in the flat input."""
    ops: list[Op]
    weights: dict[int, Any]
    results: list[int]

    def __call__(self, operands: dict[int, Array]) -> Array:
        """All results, flat. Each integer is cast to a float, whose bounds tell if that rounds."""
        values = self.weights | operands
        for op in self.ops:
            args = [x.array if isinstance(x, Literal) else values[x] for x in op.inputs]
            if op.name in ("select_n", "clamp"):  # A filled array may have become one number.
                args = [jnp.broadcast_to(x, op.call.results[0].shape) for x in args]
            values.update(zip(op.outputs, jax.tree.leaves(op.call.bind(*args)), strict=True))
        dtype = next(iter(operands.values())).dtype
        return jnp.concatenate([values[y].ravel().astype(dtype) for y in self.results])


def discrete_part(f: Function, like: Any, whole: np.ndarray) -> DiscretePart | None:
    """For the whole inputs at these flat places. None if it cannot run apart from the rest."""
    program = inlined(*tracing.trace(f, like), frozenset())
    readers = [(op, at - 1) for op, at in readers_of(program) if np.isin(at - 1, whole).any()]
    if not all(way_of(op) and at.min() >= 0 for op, at in readers):
        return None
    makers, results = {op.outputs[0]: op for op, _ in readers}, set[int]()
    for op in program.ops:
        reads = set(program.varying_inputs(op))
        is_integral = all(kind.dtype.kind in "biu" for kind in op.call.results)
        if reads and reads <= makers.keys() and is_integral and op.call.primitive:
            makers.update(dict.fromkeys(op.outputs, op))
        else:
            results.update(_before_copies(x, makers) for x in reads & makers.keys())

    places = {op.variables[0]: at for op, at in readers}
    needed, ops = set(results), []
    for op in reversed(program.ops):
        if (needed - places.keys()).intersection(op.outputs):
            needed.update(op.variables)
            ops.append(op)
    if not results or not all(op.call.primitive for op in ops):
        return None
    return DiscretePart(places, ops[::-1], program.weights, sorted(results))


def _before_copies(x: int, makers: dict[int, Op]) -> int:
    """A variable that says as much, and may be far smaller."""
    while kinds.is_reshape(makers[x]) or makers[x].name == "broadcast_in_dim":
        x = makers[x].variables[0]
    return x
