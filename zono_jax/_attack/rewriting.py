"""A model with some of its operations replaced, for searches that prove nothing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax import Array, lax
from jax.extend import core

from zono_jax._engine.model import Function
from zono_jax._graph import tracing

StandIn = Callable[[core.JaxprEqn], Callable[..., Any] | None]
"""What to call on an equation's operands in its place, if anything."""


def traced(f: Function, like: Array) -> Any:
    """The jaxpr of `f` for inputs like this one, with its weights as constants."""
    closed = jax.make_jaxpr(lambda x: f(x))(jax.ShapeDtypeStruct(like.shape, like.dtype))
    return closed.replace(consts=lax.stop_gradient(closed.consts))


def replaces(stand_ins: Sequence[StandIn], eqn: core.JaxprEqn) -> bool:
    """Whether they change the equation, or one that it calls."""
    return _replacement(stand_ins, eqn) is not None


def rewritten(closed: Any, x: Array, *stand_ins: StandIn) -> Array:
    """What the jaxpr gives for `x`, with the first stand-in that each equation has."""
    return _evaluated(stand_ins, closed, x)[0]


class _Replaced(core.Primitive):
    def __init__(self, original: core.Primitive, function: Callable[..., Any]) -> None:
        super().__init__(f"replaced_{original.name}")
        self.multiple_results, self._function = original.multiple_results, function

    def bind(self, *args: Any, **_: Any) -> Any:
        return self._function(*args)


def _evaluated(stand_ins: Sequence[StandIn], closed: Any, *args: Any) -> list[Array]:
    jaxpr, consts = tracing.opened(closed)
    eqns = [
        eqn.replace(primitive=_Replaced(eqn.primitive, function))
        if (function := _replacement(stand_ins, eqn))
        else eqn
        for eqn in jaxpr.eqns
    ]
    return jax.core.eval_jaxpr(jaxpr.replace(eqns=eqns), consts, *args)


def _replacement(stand_ins: Sequence[StandIn], eqn: core.JaxprEqn) -> Callable[..., Any] | None:
    if eqn.primitive.name in ("jit", "pjit"):
        body = eqn.params["jaxpr"]
        changes = any(_replacement(stand_ins, inner) for inner in body.eqns)
        return partial(_evaluated, stand_ins, body) if changes else None
    return next(filter(None, (stand_in(eqn) for stand_in in stand_ins)), None)
