"""Which neurons the output depends on, as where a query names one cell of a detector's grid.

The others are not tightened, and keep their intervals. So a mistake here cannot be unsound.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine.convolution import convolve
from zono_jax._engine.lanes import most_in_any_lane
from zono_jax._engine.stages import stage
from zono_jax._graph import kinds
from zono_jax._graph.layers import Kind, Layer, Network
from zono_jax._graph.program import Atom, Call, Literal, Type

# A wide interval does these no harm. In a logarithm or a divisor it would void the whole analysis,
# so any other operation needs all of its operands.
_PLACE_BY_PLACE = (kinds.KINKS | kinds.S_SHAPES | kinds.COMPARISONS) | {
    *("add", "sub", "neg", "mul", "div", "select_n", "convert_element_type", "store")
}
_WINDOWS = frozenset({"reduce_window_sum", "reduce_window_max", "reduce_window_min"})
_LINEAR = (kinds.CONTRACTIONS | _WINDOWS) | {
    *("reshape", "squeeze", "transpose", "rev", "broadcast_in_dim", "pad", "concatenate"),
    *("slice", "dynamic_slice", "gather", "reduce_sum"),
}
# What indices and the coefficients of a query are computed with.
_FOLDED = (_PLACE_BY_PLACE | _LINEAR) - {"store"}


def reaching(network: Network, weights: Mapping[int, Any]) -> dict[int, Array]:
    """Flat masks of the elements that matter, for the variables in which not all do."""
    masks: dict[int, Array] = {}
    whole, is_head = {network.output}, True
    for step in reversed(network.steps):
        is_head &= step.layer.kind is Kind.LINEAR
        found: Sequence[Array | None] = [None] * len(step.inputs)
        if is_head or any(y in masks for y in step.outputs):
            given = [masks.get(y) for y in step.outputs]
            found = _before(given, [weights.get(x) for x in step.inputs], layer=step.layer)
        for x, mask in zip(step.inputs, found, strict=True):
            if x in whole or mask is None or most_in_any_lane(mask.all().astype(int)):
                whole.add(x)
                masks.pop(x, None)
            else:
                masks[x] = masks[x] | mask if x in masks else mask
    return masks


@stage("layer")
def _before(
    after: Sequence[Array | None], weights: Sequence[Any], *, layer: Layer
) -> list[Array | None]:
    """The masks of a layer's inputs, from those of its outputs. None stands for all."""
    masks = dict(zip(layer.block.outputs, after, strict=True))
    known = dict(enumerate(weights))

    def given(atoms: Sequence[Atom]) -> list[Any]:
        return [x.array if isinstance(x, Literal) else known.get(x) for x in atoms]

    for call, atoms, outputs in layer.block.ops:
        operands = given(atoms)
        if call.name in _FOLDED and all(x is not None for x in operands):
            shapes = (kind.shape for kind in call.operands)
            known[outputs[0]] = call.bind(*map(jnp.broadcast_to, operands, shapes))
    for call, atoms, outputs in reversed(layer.block.ops):
        operands = given(atoms)
        mask = masks.get(outputs[0]) if len(outputs) == 1 else None
        for x, operand, part in zip(atoms, operands, _read(call, operands, mask), strict=True):
            if isinstance(x, int) and operand is None:
                other = masks.get(x, part)
                masks[x] = None if part is None or other is None else part | other
    return [masks.get(x) for x in range(len(weights))]


def _read(call: Call, operands: Sequence[Any], mask: Array | None) -> list[Array | None]:
    """What of each operand goes into these elements of the result. Known operands are given."""
    if call.name in _PLACE_BY_PLACE:
        fits = [kind.shape == call.results[0].shape for kind in call.operands]
        fits[-1] &= call.name != "div"
        fits += [True] * (len(operands) - len(fits))  # the gap between two that are compared
        return [mask if each else None for each in fits]
    free = [i for i, x in enumerate(operands) if x is None]
    if call.name not in _LINEAR or {_is_float(call.operands[i]) for i in free} != {True}:
        return [None] * len(operands)

    # With nothing negative, nothing cancels: the derivative is positive where an element counts.
    def positive(x: Any, kind: Type) -> Array:
        x = True if x is None else x != 0 if _is_float(kind) else x
        return jnp.broadcast_to(x, kind.shape).astype(kind.dtype)

    ones = list(map(positive, operands, call.operands))

    def apply(parts: dict[int, Array]) -> Array:
        args = [parts.get(i, x) for i, x in enumerate(ones)]
        if call.name in _WINDOWS:
            return lax.reduce_window(args[0], 0.0, lax.add, **call.params)
        if call.name == "conv_general_dilated":
            return convolve(call.params, *args, for_transpose=True)
        return call.bind(*args)

    y, pull = jax.vjp(apply, {i: ones[i] for i in free})
    (pulled,) = pull(jnp.ones_like(y) if mask is None else mask.reshape(y.shape).astype(y.dtype))
    return [pulled[i].ravel() > 0 if i in pulled else None for i in range(len(operands))]


def _is_float(kind: Type) -> bool:
    return jnp.issubdtype(kind.dtype, jnp.floating)
