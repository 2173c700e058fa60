"""A model in the form that a CPU differentiates fastest, for searches that prove nothing.

Inside a loop, XLA's convolutions for CPUs, and all their gradients, are many times slower than
the same sums with the channels last, or written as matrix products.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
from jax import Array, lax
from jax.extend import core

from zono_jax._engine.convolution import convolve, transposed
from zono_jax._engine.model import Function
from zono_jax._graph import tracing


class _Rewritten(core.Primitive):
    def bind(self, *args: Any, **params: Any) -> Any:
        if not self.multiple_results:
            return _convolved(params, *args)
        return _evaluated(params["jaxpr"], args)


_CONVOLUTION, _CALL = _Rewritten("convolution_as_products"), _Rewritten("call_with_products")
_CALL.multiple_results = True


def as_products(f: Function, like: Array) -> Function:
    """`f`, up to rounding, with quicker convolutions on a CPU. Its weights are constants."""
    if jax.default_backend() != "cpu":
        return f
    closed = jax.make_jaxpr(lambda x: f(x))(jax.ShapeDtypeStruct(like.shape, like.dtype))
    if not any(map(_stand_in, closed.eqns)):
        return f
    fixed = closed.replace(consts=lax.stop_gradient(closed.consts))
    return lambda x: _evaluated(fixed, [x])[0]


def _convolved(params: dict[str, Any], x: Array, kernel: Array) -> Array:
    def backward(given: tuple[Array, Array], rows: Array) -> tuple[Array, Array]:
        x, kernel = given
        pull = jax.vjp(partial(convolve, params, x, for_transpose=True), kernel)[1]
        return transposed(params, rows, kernel, x.shape), pull(rows)[0]

    apply = jax.custom_vjp(partial(convolve, params))
    apply.defvjp(lambda *given: (convolve(params, *given), given), backward)
    return apply(x, kernel)


def _evaluated(closed: Any, args: Sequence[Any]) -> list[Array]:
    jaxpr, consts = tracing.opened(closed)
    eqns = [eqn.replace(primitive=_stand_in(eqn) or eqn.primitive) for eqn in jaxpr.eqns]
    return jax.core.eval_jaxpr(jaxpr.replace(eqns=eqns), consts, *args)


def _stand_in(eqn: core.JaxprEqn) -> core.Primitive | None:
    if eqn.primitive.name in ("jit", "pjit"):
        return _CALL if any(map(_stand_in, eqn.params["jaxpr"].eqns)) else None
    if eqn.primitive.name != "conv_general_dilated" or eqn.params["batch_group_count"] != 1:
        return None
    avals: list[Any] = [atom.aval for atom in (*eqn.invars, *eqn.outvars)]
    return _CONVOLUTION if len({a.dtype for a in avals}) == 1 else None
