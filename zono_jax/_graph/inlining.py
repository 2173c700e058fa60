"""From a jaxpr to a `Program`, with calls, loops and branches written out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from zono_jax._graph import formulas, kinds, tracing
from zono_jax._graph.folding import folded
from zono_jax._graph.program import Atom, Call, Literal, Op, Program, Type

BARRIER = Op(Call("barrier", (), ()), (), ())
"""No layer reaches across it, so that each step of a loop has the same layers."""


def inlined(jaxpr: core.Jaxpr, consts: Sequence[Any], opaque: frozenset[str]) -> Program:
    """Operations named in `opaque` are kept, even if they have a formula."""
    inliner = _Inliner(Program([_type(jaxpr.invars[0])]), opaque)
    (output,) = inliner.walk(jaxpr, consts, [0])
    program = inliner.program
    program.output = inliner.stored(output, rounds=True)
    program.prune()
    return program


def _type(atom: Any) -> Type:
    return Type(tuple(atom.aval.shape), atom.aval.dtype)


class _Inliner:
    def __init__(self, program: Program, opaque: frozenset[str]) -> None:
        self.program, self._opaque = program, opaque
        self._filled: dict[Atom, Literal] = {}
        self._sources: list[Any] = []

    def walk(self, jaxpr: core.Jaxpr, consts: Sequence[Any], args: Sequence[Atom]) -> list[Atom]:
        atoms: dict[Any, Atom] = dict(zip(jaxpr.invars, args, strict=True))
        for variable, const in zip(jaxpr.constvars, consts, strict=True):
            atoms[variable] = self._weight(tracing.on_this_mesh(const), _type(variable))

        def read(atom: Any) -> Atom:
            if not isinstance(atom, core.Literal):
                return atoms[atom]
            kind = _type(atom)
            if kind.shape:
                return self._weight(np.asarray(atom.val, kind.dtype), kind)
            return Literal.of(atom.val, kind.dtype)

        for eqn in jaxpr.eqns:
            self._sources.append(eqn.source_info)
            results = self._equation(eqn, [read(atom) for atom in eqn.invars])
            self._sources.pop()
            atoms.update(zip(eqn.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def stored(self, x: Atom, *, rounds: bool) -> int:
        """A new variable for `x`, which a layer has to produce. Storing can end a chain."""
        kind = self.program.type_of(x)
        return self._emit(Call("store", (kind,), (kind,), None, {"rounds": rounds}), [x])[0]

    def _weight(self, value: Any, kind: Type) -> int:
        variable = self.program.variable(kind, varies=False)
        self.program.weights[variable] = value
        return variable

    def _emit(self, call: Call, inputs: Sequence[Atom]) -> list[int]:
        varies = any(x in self.program.varying for x in inputs)
        outputs = [self.program.variable(kind, varies=varies) for kind in call.results]
        self.program.ops.append(Op(replace(call, varies=varies), tuple(inputs), tuple(outputs)))
        return outputs

    def _equation(self, eqn: core.JaxprEqn, args: list[Atom]) -> Sequence[Atom]:
        name = eqn.primitive.name
        if tracing.is_random(eqn):
            raise Call("random_bits", (), (), source=tuple(self._sources)).refused(
                f"a function that draws random numbers has no proof. {tracing.TRAINING_MODE}"
            )
        if formula := self._formula(eqn):
            return [self._traced(formula, *map(_type, eqn.invars))(*args)]
        if (body := tracing.body(eqn)) is not None:
            return self.walk(*tracing.opened(body), args)
        if name in kinds.COPIES:
            return args
        if any(hasattr(x.aval, "inner_aval") for x in (*eqn.invars, *eqn.outvars)):
            raise Call(name, (), (), source=tuple(self._sources)).refused("a Ref is not covered")
        if not eqn.outvars:  # debug_print and the like
            return []
        known = [x if isinstance(x, Literal) else self._filled.get(x) for x in args]
        varying = {self.program.types[x].shape for x in args if x in self.program.varying}  # type: ignore[index]
        if name in kinds.ELEMENTWISE and _type(eqn.outvars[0]).shape in varying:
            args = [number or x for number, x in zip(known, args, strict=True)]
        operands, results = tuple(map(self.program.type_of, args)), tuple(map(_type, eqn.outvars))
        params = tracing.without_shardings(eqn.params)
        call = Call(name, operands, results, eqn.primitive, params, tuple(self._sources))
        if name == "scan":
            return self._scan(eqn, call, args)
        if name == "cond":
            return self._cond(call, args)
        if name == "convert_element_type" and operands == results:
            return args
        result = folded(call, args, known)
        if result is not None and self.program.type_of(result) == results[0]:
            return [result]
        outputs = self._emit(call, args)
        if isinstance(result, Literal) and not varying:
            self._filled[outputs[0]] = result
        return outputs

    def _formula(self, eqn: core.JaxprEqn) -> Callable[..., Any] | None:
        name = eqn.primitive.name
        if name in self._opaque:
            return None
        if name not in formulas.FORMULAS:
            return formulas.of_call(eqn) or formulas.of_mixed_product(eqn)
        is_complex = _type(eqn.outvars[0]).dtype.kind == "c"
        return None if is_complex else partial(formulas.FORMULAS[name], **eqn.params)

    def _traced(self, f: Callable[..., Any], *types: Type) -> Callable[..., Atom]:
        """A function of arrays as one of variables."""
        closed = jax.make_jaxpr(f)(*(jax.ShapeDtypeStruct(*kind) for kind in types))
        return lambda *args: self.walk(*tracing.opened(closed), args)[0]

    def _scan(self, eqn: core.JaxprEqn, call: Call, args: list[Atom]) -> list[Atom]:
        """Each step with the same operations, and its index as a weight."""
        fixed, carried = tracing.scan_layout(eqn)
        consts, carry, xs = args[:fixed], args[fixed : fixed + carried], args[fixed + carried :]
        length, counter = call.params["length"], Type((), np.dtype("uint32"))
        if length == 0:
            raise call.refused("a scan of no steps is not covered")
        take = partial(lax.dynamic_index_in_dim, keepdims=False)
        put = partial(lax.dynamic_update_index_in_dim, axis=0)
        takes = [self._traced(take, self.program.type_of(x), counter) for x in xs]
        stacks = call.results[carried:]
        puts = [self._traced(put, y, Type(y.shape[1:], y.dtype), counter) for y in stacks]
        ys = [self._traced(partial(jnp.zeros, *y))() for y in stacks]
        # A loop stores its carry, which ends a chain. An unrolled one does not.
        rounds = length > 1 and call.params["unroll"] == 1 and call.params["unroll"] is not True
        for step in range(length)[:: -1 if call.params["reverse"] else 1]:
            self.program.ops.append(BARRIER)
            index = self._weight(np.uint32(step), counter)
            now = [taken(x, index) for taken, x in zip(takes, xs, strict=True)]
            results = self.walk(*tracing.opened(call.params["jaxpr"]), [*consts, *carry, *now])
            carry = [self.stored(self._as_data(x), rounds=rounds) for x in results[:carried]]
            ys = [
                self.stored(written(stack, y, index), rounds=False)
                for written, stack, y in zip(puts, ys, results[carried:], strict=True)
            ]
        self.program.ops.append(BARRIER)
        return [*carry, *ys]

    def _as_data(self, x: Atom) -> int:
        return x if isinstance(x, int) else self._weight(x.array, Type((), x.dtype))

    def _cond(self, call: Call, args: list[Atom]) -> list[Atom]:
        index, *operands = args
        flag = Type((), np.dtype(bool))

        def given(branch: int, x: Atom, kind: Type) -> Atom:
            """Ones for a branch that is never taken, which may be undefined on the operands."""
            if x not in self.program.varying or not jnp.issubdtype(kind.dtype, jnp.floating):
                return x
            taken = self._traced(lambda i: i == branch, call.operands[0])(index)
            (maybe,) = self._emit(Call("possibly", (flag,), (flag,)), [taken])
            return self._traced(lambda flag, y: jnp.where(flag, y, 1), flag, kind)(maybe, x)

        branches = [
            self.walk(
                *tracing.opened(body), list(map(partial(given, i), operands, call.operands[1:]))
            )
            for i, body in enumerate(call.params["branches"])
        ]
        return [
            self._traced(lax.select_n, call.operands[0], *[kind] * len(cases))(index, *cases)
            for kind, cases in zip(call.results, zip(*branches, strict=True), strict=True)
        ]
