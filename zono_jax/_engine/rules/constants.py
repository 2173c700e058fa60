"""Operations that are covered on constants alone. They are run, and their results widened."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from zono_jax._engine.forms import Form, box, lift, rounded
from zono_jax._engine.rules.operation import Operand, Operation, Refusal, Span
from zono_jax._floats import conditioning, rounding
from zono_jax._graph import kinds, tracing

_OUTSIDE = "compute its result outside the function, which makes that a weight"
_ON_BITS = frozenset({"bitcast_convert_type", "nextafter"})
# Over the few roundings by which an operand is uncertain, these are greatest and least at its ends.
_FUNCTIONS = kinds.SPECIAL_FUNCTIONS | {"asinh", "acosh", "atanh", "cumlogsumexp"}
# No form holds a complex number and its error, so nothing that could cancel may follow these.
_OF_SPECTRA = frozenset({"convert_element_type", "complex", "conj", "fft", "real", "imag", "abs"})


def computed(op: Operation, *values: Operand) -> list[Operand]:
    name = op.call.name
    if "callback" in name or name == "ffi_call":
        raise Refusal(f"it runs code outside JAX; {_OUTSIDE}")
    if op.call.precision is not None and name not in kinds.SPECIAL_FUNCTIONS:
        raise Refusal(f"there is no bound on its rounding error at reduced precision; {_OUTSIDE}")
    for x in values:
        if isinstance(x, Span):
            op.require(x.lower == x.upper)
    xs = [rounded(x) if isinstance(x, Form) else x for x in values]
    is_certain = not any(isinstance(x, Form) for x in xs)
    has_floats = any(jnp.issubdtype(dtype, jnp.inexact) for dtype in op.dtypes)
    if not (has_floats or _has_floats_inside(op.params)) or (name in _ON_BITS and is_certain):
        return _run(op, xs, "center")
    if any(jnp.issubdtype(dtype, jnp.complexfloating) for dtype in op.dtypes):
        if name in _OF_SPECTRA and is_certain:
            return [_of_spectrum(op, xs[0], *_run(op, xs, "center"))]
    elif name in _FUNCTIONS:
        parts = ["center"] if is_certain else ["center", "lower", "upper"]
        return [_of_function(op, *(_run(op, xs, part)[0] for part in parts))]
    elif name in conditioning.ERRORS and (name != "custom_linear_solve" or _is_direct(op)):
        return _of_matrix(op, xs, _run(op, xs, "center"))
    raise Refusal(f"there is no bound on its rounding error; {_OUTSIDE}")


def _has_floats_inside(params: Any) -> bool:
    """Whether the body of a loop, say, computes with floats."""
    leaves = jax.tree.leaves(dict(params))
    bodies = (tracing.opened(x)[0] for x in leaves if isinstance(x, core.Jaxpr | core.ClosedJaxpr))
    return any(
        any(jnp.issubdtype(y.aval.dtype, jnp.inexact) for y in eqn.outvars)  # type: ignore[attr-defined]
        or _has_floats_inside(eqn.params)
        for body in bodies
        for eqn in body.eqns
    )


def _run(op: Operation, xs: list[Any], part: str) -> list[Any]:
    args = (
        getattr(x, part) if isinstance(x, Form) else x.lower if isinstance(x, Span) else x
        for x in xs
    )
    results = op.call.bind(*args)
    return list(results) if op.call.primitive.multiple_results else [results]


def _within(op: Operation, lower: Array, upper: Array, error: Array) -> Form:
    error = jnp.broadcast_to(lax.stop_gradient(error), lower.shape)
    op.require(jnp.isfinite(lower + upper + error))
    return box(lower - error, upper + error, varies=False)


def _of_function(op: Operation, *values: Array) -> Form:
    op.require(jnp.isfinite(reduce(jnp.add, values)))
    lower, upper = reduce(jnp.minimum, values), reduce(jnp.maximum, values)
    # Once for our own evaluation, once for the model's, and once to spare.
    size = jnp.maximum(-lower, upper)
    error = 3 * rounding.function_error(lower.dtype) * (1 + size)
    if op.call.name == "erf_inv":
        # Each evaluation rounds x². Near ±1 the slope, which is below exp(y²), magnifies that.
        error += 2 * rounding.unit(lower.dtype) * jnp.exp(size * size)
    return _within(op, lower, upper, error)


def _of_spectrum(op: Operation, x: Any, y: Array) -> Operand:
    """A Fourier transform errs in proportion to the length of its whole result."""
    if jnp.iscomplexobj(y):
        return y
    length = conditioning.norm(jnp.abs(y if op.call.name == "fft" else x))
    return _within(op, y, y, 3 * rounding.function_error(y.dtype) * length)


def _of_matrix(op: Operation, xs: list[Any], results: list[Array]) -> list[Operand]:
    forms = [lift(x) for x in xs if isinstance(x, Form) or x.dtype.kind == "f"]
    given = [
        conditioning.Given(x.center, jnp.zeros_like(x.center) if x.exact else x.deviation)
        for x in forms
    ]
    errors = conditioning.ERRORS[op.call.name](*lax.stop_gradient((given, results)), **op.params)
    return [y if e is None else _within(op, y, y, e) for y, e in zip(results, errors, strict=True)]


def _is_direct(op: Operation) -> bool:
    """Whether it solves by triangular factors, and its first operand is the matrix."""
    jaxprs, shape = op.params["jaxprs"], op.operand_shape(0)
    steps = [eqn.primitive.name for eqn in jaxprs.matvec.eqns]
    multiplies = steps.count("dot_general") == 1 and set(steps) <= kinds.MOVES | {"dot_general"}
    is_matrix = op.params["const_lengths"].matvec == 1 and shape[-2:] == shape[-1:] * 2
    is_lone = len(op.call.results) == 1
    return multiplies and is_matrix and is_lone and "triangular_solve" in str(jaxprs.solve)
