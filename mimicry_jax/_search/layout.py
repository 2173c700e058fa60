"""Convolutions in the one layout that XLA's CPU backend runs quickly inside a loop.

It reorders the axes of others only outside loops. A search is a loop, in which a network from
PyTorch, with its channels first, would take fifteen times as long.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def call_channels_last(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)`, with each convolution on a CPU done channels last."""
    if jax.default_backend() != "cpu":
        return function(x)
    traced = jax.make_jaxpr(lambda x: function(x))(x)
    if (jaxpr := _reordered(traced.jaxpr)) is traced.jaxpr:
        return function(x)
    return jax.core.eval_jaxpr(jaxpr, traced.consts, x)[0]


def _reordered(value: Any) -> Any:
    """A jaxpr, or a parameter that may be one. It is the same object if nothing needs to change."""
    if not hasattr(value, "eqns"):
        return value
    if (inner := getattr(value, "jaxpr", value)) is not value:
        return value if (new := _reordered(inner)) is inner else value.replace(jaxpr=new)
    equations = [_equation(equation) for equation in value.eqns]
    is_same = all(new is old for new, old in zip(equations, value.eqns, strict=True))
    return value if is_same else value.replace(eqns=equations)


def _equation(equation: Any) -> Any:
    params = equation.params
    if equation.primitive is not lax.conv_general_dilated_p:
        changed = {k: new for k, old in params.items() if (new := _reordered(old)) is not old}
        return equation.replace(params=params | changed) if changed else equation
    shapes = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in equation.invars]
    if params["dimension_numbers"] == _last(shapes[0].ndim):
        return equation
    (call,) = jax.make_jaxpr(jax.jit(functools.partial(_convolve, params)))(*shapes).jaxpr.eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _last(ndim: int) -> lax.ConvDimensionNumbers:
    """NHWC and HWIO, for any number of spatial axes."""
    image = (0, ndim - 1, *range(1, ndim - 1))
    return lax.ConvDimensionNumbers(image, (ndim - 1, ndim - 2, *range(ndim - 2)), image)


def _convolve(params: dict[str, Any], x: Array, kernel: Array) -> Array:
    old, new = params["dimension_numbers"], _last(x.ndim)
    y = lax.conv_general_dilated_p.bind(
        jnp.moveaxis(x, old.lhs_spec, new.lhs_spec),
        jnp.moveaxis(kernel, old.rhs_spec, new.rhs_spec),
        **params | {"dimension_numbers": new},
    )
    return jnp.moveaxis(y, new.out_spec, old.out_spec)
