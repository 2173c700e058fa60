"""Keeps the channels last between convolutions, so that no array is transposed at each layer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.extend import core

from zono_jax._attack.rewriting import StandIn
from zono_jax._graph.kinds import ELEMENTWISE
from zono_jax._graph.tracing import opened

_WINDOW = ("window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation")
#: The parameters that have an entry for each axis.
_FOR_EACH_AXIS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(ELEMENTWISE, ()),
    "pad": ("padding_config",),
    "slice": ("start_indices", "limit_indices", "strides"),
    "reduce_window_max": _WINDOW,
    "reduce_window_sum": _WINDOW,
}
Order = tuple[int, ...]


class ChannelsLast:
    """A stand-in for one evaluation, given that of convolutions whose channels are last.

    Each result is also given in the model's own order of axes, which XLA drops if nothing uses it.
    """

    def __init__(self, convolution: StandIn) -> None:
        self._convolution = convolution
        #: By an array's identity: the array, an order of its axes, and the array in that order.
        self._held: dict[int, tuple[Array, Order, Array]] = {}

    def __call__(self, eqn: core.JaxprEqn) -> Callable[..., Any] | None:
        if convolution := self._convolution(eqn):
            return partial(self._convolved, eqn, convolution)
        if eqn.primitive.name in _FOR_EACH_AXIS:
            return partial(self._applied, eqn)
        return partial(self._activated, eqn) if _is_elementwise_call(eqn) else None

    def _convolved(
        self, eqn: core.JaxprEqn, convolution: Callable[..., Array], x: Array, kernel: Array
    ) -> Array:
        numbers = eqn.params["dimension_numbers"]
        before, after = ((n, *space, c) for n, c, *space in (numbers.lhs_spec, numbers.out_spec))
        return self._hold(convolution(self._in_order(x, before), kernel), after)

    def _applied(self, eqn: core.JaxprEqn, *args: Any) -> Any:
        order = next((self._held[id(x)][1] for x in args if id(x) in self._held), None)
        if order is None:
            return eqn.primitive.bind(*args, **eqn.params)
        args = tuple(self._in_order(x, order) if np.ndim(x) else x for x in args)
        given = [name for name in _FOR_EACH_AXIS[eqn.primitive.name] if eqn.params[name]]
        moved = {name: tuple(eqn.params[name][axis] for axis in order) for name in given}
        return self._hold(eqn.primitive.bind(*args, **eqn.params | moved), order)

    def _activated(self, eqn: core.JaxprEqn, x: Array) -> list[Array]:
        if id(x) not in self._held:
            return [_called(eqn, x)]
        # The call is traced for one shape, but does not mind which element lies where.
        _, order, moved = self._held[id(x)]
        return [self._hold(_called(eqn, moved.reshape(x.shape)).reshape(moved.shape), order)]

    def _in_order(self, x: Array, order: Order) -> Array:
        _, held, moved = self._held.get(id(x), (x, None, x))
        return moved if held == order else lax.transpose(x, order)

    def _hold(self, moved: Array, order: Order) -> Array:
        x = moved.transpose(np.argsort(order))
        self._held[id(x)] = (x, order, moved)
        return x


def _is_elementwise_call(eqn: core.JaxprEqn) -> bool:
    """Whether it is an activation with a derivative of its own, such as `jax.nn.relu`."""

    def is_elementwise(body: Any) -> bool:
        return not opened(body)[1] and all(
            is_elementwise(inner.params["jaxpr"])
            if inner.primitive.name in ("jit", "pjit")
            else inner.primitive.name in ELEMENTWISE
            for inner in body.eqns
        )

    is_call = eqn.primitive.name == "custom_jvp_call" and len(eqn.invars) == len(eqn.outvars) == 1
    return is_call and is_elementwise(eqn.params["call_jaxpr"])


def _called(eqn: core.JaxprEqn, x: Array) -> Array:
    """Such a call on another operand, with its own derivative."""
    body = opened(eqn.params["call_jaxpr"])[0]
    alone = body.replace(eqns=[eqn.replace(invars=[*body.invars])], outvars=eqn.outvars)
    return jax.core.eval_jaxpr(alone, [], x)[0]
