"""The forward step: one layer's rules, applied to the values before it."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine.forms import Form, Value, opened, total
from zono_jax._engine.rules import (
    DISCONTINUOUS,
    EXACT_ON_CONSTANTS,
    ON_SPANS,
    PASS_FAULTS_ON,
    RULES,
)
from zono_jax._engine.rules.constants import computed
from zono_jax._engine.rules.custom import apply_custom
from zono_jax._engine.rules.narrow import finished
from zono_jax._engine.rules.operation import Domain, Notes, Operand, Operation, Refusal, Span
from zono_jax._engine.stages import inlined, stage
from zono_jax._engine.vertices import Collector, Vertex
from zono_jax._floats import rounding
from zono_jax._graph import kinds
from zono_jax._graph.layers import Layer
from zono_jax._graph.program import Block, Literal

Custom = Mapping[str, Callable[..., Any]]

_WITHOUT_LOOPS = (
    kinds.MOVES | kinds.CONTRACTIONS | kinds.KINKS | {"add", "sub", "mul", "div", "store"}
)


class Ledger(NamedTuple):
    """What an analysis adds up over all its layers."""

    underflow: Array
    """The underflow bound: the most that a backward pass can lose by flushing coefficients to zero.

    That is the smallest normal number, with room to spare, times all that they could multiply. So
    it is finite only if nothing so far may overflow or be undefined.
    """
    roundings: Array
    """How often the model has rounded so far."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outcome:
    """What a layer gives."""

    results: tuple[Any, ...]
    vertices: tuple[Vertex, ...]
    wanted: dict[int, Array | None]
    ledger: Ledger
    sources: tuple[tuple[int, ...], ...] = field(metadata={"static": True})
    """The indices of what each vertex reads: first the layer's inputs, and then its vertices."""
    places: tuple[int | None, ...] = field(metadata={"static": True})
    """For each result that varies, the index of its vertex."""
    anchors: tuple[int | None, ...] = field(metadata={"static": True})


def forward(
    values: Sequence[Any],
    weights: Sequence[Any],
    ledger: Ledger,
    *,
    layer: Layer,
    domain: Domain,
    as_box: bool,
    custom: Custom | None = None,
) -> Outcome:
    """Each input is in `values` or in `weights`. With `as_box`, a result keeps no terms."""
    inputs = [w if x is None else x for x, w in zip(values, weights, strict=True)]
    forms = [opened(x, i) if isinstance(x, Value) else x for i, x in enumerate(inputs)]
    notes = Notes(ledger.roundings)
    results = _run(layer.block, forms, domain, notes, custom or {})

    varying = [y for y in results if isinstance(y, Form) and y.varies]
    collector = Collector(len(inputs), layer.joins, varying, domain.generators or domain.encloses)
    add = collector.add_box if as_box else collector.add
    places = tuple(add(y) if isinstance(y, Form) and y.varies else None for y in results)
    underflow = ledger.underflow + underflow_bound(
        [*notes.magnitudes, *collector.magnitudes], ledger.underflow.dtype
    )
    return Outcome(
        results=tuple(_stored(y) for y in results),
        vertices=tuple(collector.vertices),
        wanted={i: _union(masks, inputs[i]) for i, masks in notes.wanted.items()},
        ledger=Ledger(underflow, jnp.asarray(notes.roundings, underflow.dtype)),
        sources=tuple(collector.sources),
        places=places,
        anchors=tuple(y.anchor if isinstance(y, Form) else None for y in results),
    )


@stage("layer", "domain", "as_box")
def staged_forward(*args: Any, layer: Layer, domain: Domain, as_box: bool) -> Outcome:
    is_plain = all(op.name in _WITHOUT_LOOPS for op in layer.block.ops)
    with inlined() if is_plain else contextlib.nullcontext():
        return forward(*args, layer=layer, domain=domain, as_box=as_box)


def _stored(y: Operand) -> Any:
    if isinstance(y, Span):
        return Span(y.lower, y.upper)
    if not isinstance(y, Form):
        return jnp.asarray(y)
    # One type for the counts, whatever made them, so that the next layers can share a program.
    value = jax.tree.map(lambda x: lax.convert_element_type(x, y.center.dtype), y.value)
    value = replace(value, ball=y.ball)
    return y.center if y.exact and y.chain is None else value


def _union(masks: list[Array | None], x: Value) -> Array | None:
    """The elements that any mask wants. None is all, as where a mask is of a broadcast of x."""
    flat = [mask.ravel() for mask in masks if mask is not None and mask.size == x.center.size]
    return reduce(jnp.logical_or, flat) if len(flat) == len(masks) else None


def underflow_bound(magnitudes: Sequence[Array], dtype: Any) -> Array:
    """The most that is lost if a coefficient on each of these elements is flushed to zero.

    It is a sum, which unlike a compiled maximum drops no NaN.
    """
    by_size = defaultdict(list)
    for x in {id(x): x for x in magnitudes}.values():
        by_size[x.size].append(rounding.floor(dtype) * (1 + x.ravel()).astype(dtype))
    sums = [total(parts).sum() for parts in by_size.values()]
    return lax.stop_gradient(total([jnp.zeros((), dtype), *sums]))


def magnitude(x: Form | Value) -> Array:
    """Finite if the array is, and so is every partial sum of its chain."""
    result = jnp.abs(x.lower) + jnp.abs(x.upper) + jnp.abs(x.center)
    return result if x.chain is None else result + 2 * x.chain.mass


def _run(
    block: Block, inputs: Sequence[Operand], domain: Domain, notes: Notes, custom: Custom
) -> list[Operand]:
    values = list(inputs)
    for call, atoms, _ in block.ops:
        args = [x.array if isinstance(x, Literal) else values[x] for x in atoms]
        op = Operation(call, domain, notes, partial(_run, custom=custom))
        try:
            results = _apply(op, args, custom.get(call.name) if call.primitive else None)
        except Refusal as refusal:
            raise call.refused(refusal) from None
        results = list(results) if isinstance(results, list | tuple) else [results]
        # A result of a smaller shape would broadcast in silence, and a later sum come out short.
        assert [_shape(y) for y in results] == [kind.shape for kind in call.results], call
        values += results
    return [values[y] for y in block.outputs]


def _shape(x: Operand) -> tuple[int, ...]:
    return jnp.shape(x.center if isinstance(x, Form) else x.lower if isinstance(x, Span) else x)


def _apply(op: Operation, args: list[Any], own_rule: Callable[..., Any] | None) -> Any:
    name, has_span = op.call.name, any(isinstance(x, Span) for x in args)
    if name not in PASS_FAULTS_ON or own_rule or has_span:
        # These could hide an inf or a NaN behind a finite interval.
        op.notes.magnitudes += [magnitude(x) for x in args if isinstance(x, Form)]
    if op.call.primitive is None:
        return RULES[name](op, *args)

    certain = not any(isinstance(x, Form | Span) for x in args)
    floats = [d for d in op.dtypes if jnp.issubdtype(d, jnp.inexact)]
    is_complex = any(jnp.issubdtype(d, jnp.complexfloating) for d in floats)
    if is_complex and not op.call.varies:
        return computed(op, *args)
    if certain and (name in EXACT_ON_CONSTANTS or (name in RULES and not floats)):
        if name in DISCONTINUOUS and floats:
            # Whether a device flushes a subnormal would decide the result.
            for x, dtype in zip(args, op.dtypes, strict=False):
                if dtype in floats:
                    op.require(~rounding.is_subnormal(jnp.asarray(x)))
        # The lowering may have written a filled array as one number.
        return op.call.bind(
            *(jnp.broadcast_to(x, op.shape) for x in args) if name == "select_n" else args
        )
    results: Any
    if own_rule is not None and not has_span:
        results = apply_custom(own_rule, op, *args)
    elif (rule := (ON_SPANS if has_span else RULES).get(name)) is not None:
        results = rule(op, *args)
    elif op.call.varies:
        raise Refusal(
            "there is no rule for it on an integer or a boolean that depends on the input"
        )
    else:
        results = computed(op, *args)
    return [finished(op, y) for y in (results if isinstance(results, list) else [results])]


def no_rule(name: str) -> str:
    if name in ("custom_linear_solve", "triangular_solve"):
        return (
            "there is no rule for solving a system that depends on the input; if its matrix is "
            "constant, multiply by the inverse, as in jnp.linalg.inv(a) @ b"
        )
    return f"there is no rule for it; pass one as rules={{'{name}': rule}}"
