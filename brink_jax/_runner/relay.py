"""A program that calls code outside JAX, as compiled legs with those calls between them.

No cache keeps a program that holds a callback, and such a one may hang if two threads run it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.stages import Traced

from .devices import DeviceGroup
from .rows import PyTree


def is_call(eqn: core.JaxprEqn) -> bool:
    return eqn.primitive.name == "pure_callback"


class Relay:
    """Runs as the compiled `traced` would on one device. A call inside a loop stays in its leg."""

    def __init__(
        self, traced: Traced, group: DeviceGroup, compile: Callable[[Traced], Any]
    ) -> None:
        closed: Any = traced.jaxpr
        self._jaxpr, self._consts = getattr(closed, "jaxpr", closed), closed.consts
        self._structure = jax.tree.structure(traced.out_info)
        #: Each maps the values of some variables to those of others.
        self._steps: list[tuple[Callable[..., Sequence[Any]], Sequence[Any], Sequence[Any]]] = []
        self.legs: list[Any] = []
        eqns, first = self._jaxpr.eqns, 0
        for last in [*(i for i, eqn in enumerate(eqns) if is_call(eqn)), len(eqns)]:
            self._add_leg(eqns[first:last], eqns[last:], group, compile)
            for call in eqns[last : last + 1]:
                self._steps.append((functools.partial(_called, call), call.invars, call.outvars))
            first = last + 1

    def __call__(self, *args: PyTree) -> PyTree:
        values = dict(zip(self._jaxpr.constvars, self._consts, strict=True))
        values.update(zip(self._jaxpr.invars, jax.tree.leaves(args), strict=True))

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [_value(a) if isinstance(a, core.Literal) else values[a] for a in atoms]

        for function, given, made in self._steps:
            values.update(zip(made, function(read(given)), strict=True))
        return jax.tree.unflatten(self._structure, read(self._jaxpr.outvars))

    def _add_leg(
        self, eqns: Sequence[Any], later: Sequence[Any], group: DeviceGroup, compile: Any
    ) -> None:
        own = {var for eqn in eqns for var in eqn.outvars}
        known = own | set(self._jaxpr.constvars)
        given = [var for var in _variables(eqn.invars for eqn in eqns) if var not in known]
        needed = _variables([*(eqn.invars for eqn in later), self._jaxpr.outvars])
        made = [var for var in needed if var in own]
        names = self._jaxpr.debug_info._replace(arg_names=None, result_paths=None)
        leg = self._jaxpr.replace(invars=given, outvars=made, eqns=eqns, debug_info=names)
        kinds = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in given]
        function = group.jit(lambda _, args: jax.core.eval_jaxpr(leg, self._consts, *args))
        self.legs.append(program := compile(function.trace((), kinds)))
        self._steps.append((lambda args: program((), args), given, made))


def _variables(lists: Any) -> list[Any]:
    """Each once, in order."""
    atoms = (atom for atoms in lists for atom in atoms)
    return list(dict.fromkeys(atom for atom in atoms if not isinstance(atom, core.Literal)))


def _value(literal: Any) -> np.ndarray:
    return np.asarray(literal.val, literal.aval.dtype)


def _called(eqn: Any, args: Sequence[Any]) -> list[np.ndarray]:
    results = zip(eqn.params["callback"](*jax.device_put(args)), eqn.outvars, strict=True)
    return [np.asarray(y, var.aval.dtype).reshape(var.aval.shape) for y, var in results]
