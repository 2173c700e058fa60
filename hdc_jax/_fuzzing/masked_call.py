"""Runs a large classifier on only those mutants whose answer is needed."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from spec_jax import stateless

#: A classifier that computes fewer values than this for an input costs less than the bookkeeping.
_LARGE = 2**18
#: So many values at a time keep a CPU's cores busy.
_BUSY = 2**26
_MOST_ROWS = 8


def masked_call(model: Callable[[Array], Any], x: Array, live: Array) -> Array:
    """`model(x)` if `live`. Under `vmap` on a CPU, the other lanes cost next to nothing."""

    def function(x: Array) -> Array:
        return jnp.asarray(stateless(model)(x))

    traced = jax.make_jaxpr(function)(x)
    equations = list(_equations(traced.jaxpr))
    size = sum(math.prod(getattr(v.aval, "shape", ())) for e in equations for v in e.outvars)
    calls_host = any("callback" in equation.primitive.name for equation in equations)
    if calls_host or size < _LARGE or jax.default_backend() != "cpu":
        # An input of NaN tells a black box that nobody needs the answer.
        return jax.core.eval_jaxpr(traced.jaxpr, traced.consts, jnp.where(live, x, jnp.nan))[0]
    (out,), jaxpr = traced.out_avals, _channels_last(traced.jaxpr)
    many = jax.vmap(lambda weights, x: jax.core.eval_jaxpr(jaxpr, weights, x)[0], (None, 0))

    def live_rows(weights: list[Array], xs: Array, live: Array) -> Array:
        widest = max(1, min(_BUSY // size, _MOST_ROWS, len(xs)))
        order = jnp.pad(jnp.argsort(~live), (0, widest), "edge")
        count = live.sum(dtype=jnp.int32)

        def some(width: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            index = lax.dynamic_slice(order, (state[0],), (width,))
            return state[0] + width, state[1].at[index].set(many(weights, xs[index]))

        # The last few searches are the longest, and would leave a wide batch mostly empty.
        state = jnp.int32(0), jnp.zeros((len(xs), *out.shape), out.dtype)
        passes = [(widest, widest // 2), (-(-widest // 4), 0)] if widest > 1 else [(1, 0)]
        for width, left in passes:
            is_due = functools.partial(lambda left, state: count - state[0] > left, left)
            state = lax.while_loop(is_due, functools.partial(some, width), state)
        return state[1]

    rows = custom_vmap(live_rows)

    @rows.def_vmap
    def rule(count: int, batched: list[Any], weights: Any, *arrays: Array) -> tuple[Array, bool]:
        xs, live = (
            array if has else jnp.broadcast_to(array, (count, *array.shape))
            for array, has in zip(arrays, batched[1:], strict=True)
        )
        if any(batched[0]):
            axes = [0 if has else None for has in batched[0]]
            return jax.vmap(many, (axes, 0))(weights, xs), True
        answers = rows(weights, xs.reshape(-1, *x.shape), live.ravel())
        return answers.reshape(*live.shape, *out.shape), True

    return rows(list(traced.consts), x[None], live[None])[0]


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for parameter in jax.tree.leaves(equation.params):
            if hasattr(inner := getattr(parameter, "jaxpr", parameter), "eqns"):
                yield from _equations(inner)


def _channels_last(jaxpr: Any) -> Any:
    """The jaxpr, or a parameter that may be one, with each convolution done channels last.

    XLA's CPU backend sees to that only outside loops. Inside, other layouts take 15 times as long.
    """
    if not hasattr(jaxpr, "eqns"):
        return jaxpr
    if getattr(jaxpr, "jaxpr", jaxpr) is not jaxpr:
        return jaxpr.replace(jaxpr=_channels_last(jaxpr.jaxpr))
    equations = []
    for equation in jaxpr.eqns:
        if equation.primitive is lax.conv_general_dilated_p:
            shapes = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in equation.invars]
            call = jax.jit(functools.partial(_convolve, equation.params))
            (new,) = jax.make_jaxpr(call)(*shapes).jaxpr.eqns
            equations.append(new.replace(invars=equation.invars, outvars=equation.outvars))
        else:
            params = {name: _channels_last(value) for name, value in equation.params.items()}
            equations.append(equation.replace(params=params))
    return jaxpr.replace(eqns=equations)


def _convolve(params: dict[str, Any], x: Array, kernel: Array) -> Array:
    (batch, channel, *space), (outputs, inputs, *window), out = params["dimension_numbers"]
    last = (0, x.ndim - 1, *range(1, x.ndim - 1))
    numbers = lax.ConvDimensionNumbers(last, (x.ndim - 1, x.ndim - 2, *range(x.ndim - 2)), last)
    y = lax.conv_general_dilated_p.bind(
        x.transpose(batch, *space, channel),
        kernel.transpose(*window, inputs, outputs),
        **params | {"dimension_numbers": numbers},
    )
    return jnp.moveaxis(y, last, out)
