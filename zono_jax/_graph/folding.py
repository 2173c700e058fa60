"""Arithmetic on literals, done ahead where no evaluation can give another result."""

import math
import operator
from collections.abc import Sequence
from fractions import Fraction

import jax.numpy as jnp
import numpy as np

from zono_jax._graph.program import Atom, Call, Literal

_EXACT = {
    **{name: getattr(operator, name) for name in ("neg", "gt", "ge", "lt", "le", "eq", "ne")},
    "convert_element_type": lambda x: x,
    "floor": math.floor,
    "ceil": math.ceil,
    "clamp": lambda least, x, most: min(max(x, least), most),
}
_OF_QUARTERS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


def folded(call: Call, inputs: Sequence[Atom], known: Sequence[Literal | None]) -> Atom | None:
    """What the operation gives, if that is one of its inputs or one number in every element.

    `known` has the number that fills each input, where one does.
    """
    if call.name == "select_n" and known[0] is not None:
        return inputs[1 + int(np.clip(int(known[0].array), 0, len(inputs) - 2))]
    if call.name in ("max", "min"):  # as `jnp.max` applies `initial`
        neutral = -np.inf if call.name == "max" else np.inf
        for mine, other in ((0, 1), (1, 0)):
            number = known[mine]
            if number and number.array == neutral and call.operands[other] == call.results[0]:
                return inputs[other]
    if not known or None in known or len(call.results) != 1:
        return None
    if call.name in ("broadcast_in_dim", "reshape", "squeeze"):
        return known[0]
    return _computed(call, [x.array for x in known if x])


def _computed(call: Call, arrays: list[np.ndarray]) -> Literal | None:
    dtype = call.results[0].dtype
    if call.name not in _EXACT | _OF_QUARTERS:
        return None
    is_float = jnp.issubdtype(dtype, jnp.floating)
    if call.name == "convert_element_type" and is_float and np.isinf(arrays[0]):
        result = arrays[0].astype(dtype)  # the filler of a mask
        return Literal.of(result, dtype) if np.isinf(result) else None
    if not all(map(_is_plain, arrays)) or not _is_plain(np.zeros((), dtype)):
        return None
    values = [Fraction(x.item()) for x in arrays]
    if call.name in _EXACT:
        exact = _EXACT[call.name](*values)
    elif all(x.denominator <= 4 for x in values):
        exact = _OF_QUARTERS[call.name](*values)
    else:
        return None
    if exact == 0 and is_float and (call.name == "neg" or any(map(np.signbit, arrays))):
        return None  # The zero may be a negative one.
    with np.errstate(all="ignore"):
        result = np.asarray(float(exact)).astype(dtype)
    return Literal.of(result, dtype) if _is_plain(result) and result.item() == exact else None


def _is_plain(x: np.ndarray) -> bool:
    """Whether every device takes it for the number that it is."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        return bool(np.isfinite(x) and (x == 0 or abs(x) >= jnp.finfo(x.dtype).tiny))
    return x.dtype.kind in "biu"
