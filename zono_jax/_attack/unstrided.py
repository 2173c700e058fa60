"""A model in the form that a CPU differentiates fastest, for searches that prove nothing."""

from typing import Any

import jax
from jax import Array
from jax.extend import core

from zono_jax._engine.convolution import convolve
from zono_jax._engine.model import Function


class _AsProducts(core.Primitive):
    def bind(self, *args: Any, **params: Any) -> Array:
        return convolve(params, *args, for_transpose=True)


_AS_PRODUCTS = _AsProducts("convolution_as_products")


def unstrided(f: Function, like: Array) -> Function:
    """`f`, up to rounding, with its outermost strided convolutions as matrix products on a CPU."""
    if jax.default_backend() != "cpu":
        return f
    closed = jax.make_jaxpr(lambda x: f(x))(jax.ShapeDtypeStruct(like.shape, like.dtype))
    if not any(map(_is_strided, closed.eqns)):
        return f
    eqns = [eqn.replace(primitive=_AS_PRODUCTS) if _is_strided(eqn) else eqn for eqn in closed.eqns]
    changed = core.jaxpr_as_fun(closed.replace(jaxpr=closed.jaxpr.replace(eqns=eqns)))
    return lambda x: changed(x)[0]


def _is_strided(eqn: core.JaxprEqn) -> bool:
    if eqn.primitive.name != "conv_general_dilated" or eqn.params["batch_group_count"] != 1:
        return False
    avals: list[Any] = [atom.aval for atom in (*eqn.invars, *eqn.outvars)]
    return max(eqn.params["window_strides"], default=1) > 1 and len({a.dtype for a in avals}) == 1
