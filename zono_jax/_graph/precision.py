"""Writes a program in the one dtype of the analysis, and notes how coarsely each operation rounds.

That follows from the operation's own dtypes and `precision`, and from the backend. An operation in
a wider dtype needs no note, since bounds on its exact and its float32 results hold all in between.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from zono_jax._floats import formats
from zono_jax._floats.formats import NARROW_DTYPES, Precision
from zono_jax._floats.regions import ANALYSED_DTYPES
from zono_jax._graph import kinds
from zono_jax._graph.program import Atom, Call, Literal, Op, Program, Type

_CAST = "convert_element_type"
_KEEP_THEIR_DTYPES = frozenset({"iota", "bitcast_convert_type"})
_PRODUCTS = frozenset({"mul", "div", "integer_pow", "pow"})


def note_precisions(program: Program, opaque: frozenset[str]) -> None:
    """Afterwards every float that depends on the input has the input's dtype."""
    retyper = _Retyper(program)
    for op in program.ops:
        retyper.add(op)
    program.ops = retyper.ops
    _note_products_of_exponentials(program, opaque)


def _note_products_of_exponentials(program: Program, opaque: frozenset[str]) -> None:
    """XLA writes `exp(a) * exp(b)` as `exp(a + b)`, and likewise a quotient or a power."""
    exponentials: set[Atom] = set()
    for place, op in enumerate(program.ops):
        factors = op.inputs if op.name in ("mul", "div") else op.inputs[:1]
        passes_on = op.name in kinds.MOVES | _PRODUCTS | {_CAST, "store"}
        passes_on &= all(_is_float(kind.dtype) for kind in op.call.results)
        if op.name == "exp" or (passes_on and exponentials.issuperset(factors)):
            exponentials.update(op.outputs)
            if op.name in _PRODUCTS - opaque:
                noted = (op.call.precision or Precision())._replace(adds_exponents=True)
                program.ops[place] = op._replace(call=replace(op.call, precision=noted))


def _is_float(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def cast(kind: Type, dtype: Any) -> Call:
    """The conversion of a constant to `dtype`."""
    (eqn,) = jax.make_jaxpr(lambda x: x.astype(dtype))(False).eqns
    return Call(_CAST, (kind,), (kind._replace(dtype=dtype),), eqn.primitive, eqn.params, (), False)


class _Retyper:
    def __init__(self, program: Program) -> None:
        self._program, self._dtype = program, program.types[0].dtype
        self._casts: dict[tuple[Atom, Any, bool], int] = {}
        self._counted: set[Atom] = set()
        """Narrow ranges that count further than their dtype can, unless it has excess precision."""
        self.ops: list[Op] = []

    def add(self, op: Op) -> None:
        is_retyped = self._needs_retyping(op.call) or self._program.output in op.outputs
        call = self._retyped(op.call) if is_retyped else op.call
        if op.name in kinds.CONTRACTIONS:  # so that it runs on any device, and stages are shared
            call = replace(call, params={**call.params, "precision": (lax.Precision.HIGHEST,) * 2})
        if op.name == "iota" and (dtype := call.results[0].dtype) in NARROW_DTYPES:
            is_long = max(call.results[0].shape) * formats.format_of(dtype).unit > 1
            self._counted.update(op.outputs if is_long else ())
        # The rule for such a product covers a flushed factor, so its weights can stay exact.
        is_covered = call.precision is not None and call.precision.sums == formats.FLOAT32
        operands = zip(op.inputs, call.operands, strict=True)
        inputs = tuple(self._in_dtype(x, kind.dtype, is_covered) for x, kind in operands)
        for y, kind in zip(op.outputs, call.results, strict=True):
            self._program.types[y] = kind
        self.ops.append(Op(call, inputs, op.outputs))

    def _needs_retyping(self, call: Call) -> bool:
        """Constants are worked out in float32 or float64, whichever the model has them in."""
        floats = {x.dtype for x in (*call.operands, *call.results) if _is_float(x.dtype)}
        if call.name in _KEEP_THEIR_DTYPES or not floats:
            return False
        if other := floats - {*NARROW_DTYPES, *ANALYSED_DTYPES}:
            raise call.refused(f"it computes in {other.pop()}, which is not covered")
        if call.name in kinds.CONTRACTIONS | {"reduce_precision"}:
            return True
        return floats != {self._dtype} if call.varies else not floats <= set(ANALYSED_DTYPES)

    def _retyped(self, call: Call) -> Call:
        operands, results = (
            tuple(x._replace(dtype=self._dtype) if _is_float(x.dtype) else x for x in types)
            for types in (call.operands, call.results)
        )
        precision = self._precision(call)
        if call.name == "reduce_precision":  # which is a cast down and up again
            call = replace(cast(operands[0], self._dtype), source=call.source, varies=call.varies)
        params = self._retyped_params(call)
        noted = None if precision == Precision() else precision
        return replace(call, operands=operands, results=results, params=params, precision=noted)

    def _precision(self, call: Call) -> Precision:
        dtypes = [x.dtype for x in call.operands]
        floats = [x.dtype for x in call.results if _is_float(x.dtype)]
        if call.name in kinds.CONTRACTIONS and floats and all(map(_is_float, dtypes)):
            asked = call.params["precision"]
            if (precision := formats.of_product(asked, dtypes, floats[0], self._dtype)) is None:
                raise call.refused(f"it asks for the algorithm {asked}, which is not covered")
            return precision
        targets = list(map(formats.format_of, floats))
        if call.name == "reduce_precision":
            targets.append(formats.of_bits(**call.params))
        return Precision(formats.if_coarser(self._dtype, *targets))

    def _retyped_params(self, call: Call) -> dict[str, Any]:
        params = dict(call.params)
        for key in ("new_dtype", "preferred_element_type"):
            if params.get(key) is not None and _is_float(params[key]):
                params[key] = self._dtype
        if params.get("fill_value") is not None:
            params["fill_value"] = float(np.asarray(params["fill_value"], call.results[0].dtype))
        if call.name in ("scatter-add", "scatter_add"):
            number = jax.ShapeDtypeStruct((), self._dtype)
            params["update_jaxpr"] = jax.make_jaxpr(lax.add)(number, number).jaxpr
        return params

    def _in_dtype(self, x: Atom, dtype: Any, is_covered: bool) -> Atom:
        """`x`, which is a constant unless it has this dtype already."""
        kind = self._program.type_of(x)
        if kind.dtype == dtype or not _is_float(kind.dtype):
            return x
        # A device that flushes a stored subnormal errs as if it had rounded it.
        stored = formats.format_of(kind.dtype)
        is_flushed = formats.flushes(kind.dtype) and stored.underflow > np.finfo(dtype).tiny
        is_flushed &= not (is_covered and kind.dtype == np.float32)
        if isinstance(x, Literal):
            value = float(x.array)
            with np.errstate(over="ignore"):
                wide = Literal.of(value, dtype)
            is_exact = float(wide.array) == value or np.isnan(value)
            if is_exact and not (is_flushed and 0 < abs(value) < stored.underflow):
                return wide
        if (key := (x, dtype, is_flushed)) not in self._casts:
            noted = Precision(stored) if is_flushed or x in self._counted else None
            call = replace(cast(kind, dtype), precision=noted)
            self._casts[key] = self._program.variable(call.results[0], varies=False)
            self.ops.append(Op(call, (x,), (self._casts[key],)))
        return self._casts[key]
