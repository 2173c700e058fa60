"""Terms as exact linear forms.

In a query typed float32, the formula's own constants and operations round. A form then carries a
running bound on how far that takes the term from its exact value.
"""

import functools
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from spec_jax.formulas import _floats as floats
from spec_jax.formulas._query import Apply, FormulaError, Term, Variable

MAX_BITS = 4096

#: A weight for each variable, and under None the constant. No weight is 0.
Weights: TypeAlias = dict[Variable | None, Fraction]

_ONE = Fraction(1)


class Form(NamedTuple):
    """The term is within Σ error[v]·|v| of Σ weights[v]·v, where None stands for v = 1.

    That holds unless an operation overflows, and none does while no |v| is over 2^127 / peak.
    `peak` is 0 for a term whose operations are all exact.
    """

    weights: Weights
    error: Weights
    peak: Fraction = Fraction(0)

    @property
    def is_constant(self) -> bool:
        return all(v is None for v in (*self.weights, *self.error))

    @property
    def magnitude(self) -> Weights:
        """A bound on the term's absolute value, in the form of `error`."""
        return total([{v: abs(w) for v, w in self.weights.items()}, self.error])


def linearise(term: Term, in_float32: bool) -> Form:
    if isinstance(term, Variable):
        return Form({term: _ONE}, {})
    if isinstance(term, Fraction):
        if not in_float32:
            return Form({None: term} if term else {}, {})
        if abs(term) > floats.LARGEST:
            raise FormulaError("a constant is outside the range of float32.")
        error = abs(Fraction(floats.nearest(term)) - term)
        return Form({None: term} if term else {}, {None: error} if error else {})
    assert isinstance(term, Apply)
    first, *rest = forms = [linearise(operand, in_float32) for operand in term.operands]
    if term.operator == "+":
        return _sum(forms, in_float32)
    if term.operator == "-":
        return _sum([first, *map(negated, rest)], in_float32) if rest else negated(first)
    factors = rest if term.operator == "*" else map(_reciprocal, rest)
    return functools.reduce(functools.partial(_product, in_float32), factors, first)


def sides(comparison: Apply, in_float32: bool) -> tuple[Form, Form]:
    """p - q compares with 0 as p does with q, in floats too, and then nothing rounds."""
    match comparison.operands:
        case (Apply("-", (a, b)), 0) | (0, Apply("-", (b, a))):
            pass
        case _:
            a, b = comparison.operands
    return linearise(a, in_float32), linearise(b, in_float32)


def negated(form: Form) -> Form:
    return form._replace(weights={v: -w for v, w in form.weights.items()})


def total(parts: Iterable[Weights]) -> Weights:
    sums: Weights = {}
    for part in parts:
        for v, w in part.items():
            sums[v] = _bounded(sums[v] + w) if v in sums else w
    return {v: w for v, w in sums.items() if w}


def _scaled(weights: Weights, factor: Fraction) -> Weights:
    return {v: _bounded(w * factor) for v, w in weights.items()} if factor else {}


def _sum(forms: Sequence[Form], in_float32: bool) -> Form:
    forms = [form for form in forms if form.weights or form.error]
    exact = Form(total(f.weights for f in forms), total(f.error for f in forms))
    exact = exact._replace(peak=max((f.peak for f in forms), default=exact.peak))
    if not in_float32 or len(forms) < 2:
        return exact
    return _rounded(exact, total(f.magnitude for f in forms), len(forms) - 1)


def _product(in_float32: bool, a: Form, b: Form) -> Form:
    if not (a.is_constant or b.is_constant):
        raise FormulaError("a product of variables is not linear, and is not supported.")
    if not a.is_constant or (b.is_constant and _is_sign(b)):
        a, b = b, a
    factor, doubt = a.weights.get(None, Fraction(0)), a.error.get(None, Fraction(0))
    error = total([_scaled(b.error, abs(factor)), _scaled(b.magnitude, doubt)])
    exact = Form(_scaled(b.weights, factor), error, max(a.peak, b.peak))
    return _rounded(exact, exact.magnitude, 1) if in_float32 and not _is_sign(a) else exact


def _is_sign(constant: Form) -> bool:
    """Whether it is exactly -1, 0 or 1, a product with which does not round."""
    return not constant.error and constant.weights.get(None, 0) in (-1, 0, 1)


def _reciprocal(form: Form) -> Form:
    if not form.is_constant:
        raise FormulaError("a division by a variable is not linear, and is not supported.")
    if not form.weights:
        raise FormulaError("it divides by zero.")
    return Form({None: 1 / form.weights[None]}, {})


def _rounded(form: Form, magnitude: Weights, operations: int) -> Form:
    """Allows for rounded operations, in any order, on values that add up to at most `magnitude`."""
    if (share := operations * floats.UNIT_ROUNDOFF) > 0.25:
        raise FormulaError("a float32 sum is too long for its rounding to be bounded.")
    underflow: Weights = {None: 2 * operations * floats.SMALLEST_NORMAL}
    # 2nu is at least γ(n) = nu / (1 - nu), and keeps the denominators short.
    error = total([form.error, _scaled(magnitude, 2 * share), underflow])
    return Form(form.weights, error, max(form.peak, _ONE, sum(magnitude.values(), Fraction(0))))


def _bounded(value: Fraction) -> Fraction:
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > MAX_BITS:
        raise FormulaError(f"its arithmetic needs numbers over the limit of {MAX_BITS:,} bits.")
    return value
