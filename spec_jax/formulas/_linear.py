"""Terms as exact linear forms, in the variables and their products.

In a query typed float32, the formula's own constants and operations round. A form then carries a
running bound on how far that takes the term from its exact value.
"""

import functools
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from spec_jax.formulas import _floats as floats
from spec_jax.formulas._products import Monomial, Product, check_count, factors_of, times
from spec_jax.formulas._query import Apply, FormulaError, Term, Variable

MAX_BITS = 4096

#: A weight for each variable or product, and under None the constant. No weight is 0.
Weights: TypeAlias = dict[Monomial, Fraction]

_ONE = Fraction(1)


class Form(NamedTuple):
    """The term is within Σ error[v]·|v| of Σ weights[v]·v, where None stands for v = 1.

    That holds unless an operation overflows, and none does while no |v| is over 2^127 / peak.
    `peak` is 0 for a term whose operations are all exact. Those v include the `products` that its
    operations formed on the way.
    """

    weights: Weights
    error: Weights
    peak: Fraction = Fraction(0)
    products: frozenset[Product] = frozenset()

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


def on_rounded_inputs(weights: Weights) -> Weights:
    """The error in the products if they are taken of the float32 that is nearest to each input."""
    errors: list[Weights] = []
    for v, w in weights.items():
        if isinstance(v, Product):
            most: Weights = {None: abs(w)}
            for factor in factors_of(v):
                moved: Weights = {factor: 1 + floats.UNIT_ROUNDOFF, None: floats.SMALLEST_NORMAL}
                most = _multiplied(most, {factor: _ONE} if factor.is_output else moved)
            errors += [most, {v: -abs(w)}]
    return total(errors)


def _multiplied(a: Weights, b: Weights) -> Weights:
    if min(len(a), len(b)) > 1:
        check_count(len(a) * len(b))
    return total({times(u, v): _bounded(p * q) for v, q in b.items()} for u, p in a.items())


def _scaled(weights: Weights, factor: Fraction) -> Weights:
    return {v: _bounded(w * factor) for v, w in weights.items()} if factor else {}


def _sum(forms: Sequence[Form], in_float32: bool) -> Form:
    forms = [form for form in forms if form.weights or form.error]
    exact = Form(total(f.weights for f in forms), total(f.error for f in forms))
    exact = _after(forms, exact)
    if not in_float32 or len(forms) < 2:
        return exact
    return _rounded(exact, total(f.magnitude for f in forms), len(forms) - 1)


def _product(in_float32: bool, a: Form, b: Form) -> Form:
    sizes = {v: abs(w) for v, w in a.weights.items()}
    error = total([_multiplied(sizes, b.error), _multiplied(a.error, b.magnitude)])
    exact = _after([a, b], Form(_multiplied(a.weights, b.weights), error))
    if not in_float32 or _is_sign(a) or _is_sign(b):
        return exact
    return _rounded(exact, exact.magnitude, 1)


def _after(operands: Sequence[Form], result: Form) -> Form:
    """The result, which overflows wherever one of its operands does."""
    peak = max((form.peak for form in operands), default=result.peak)
    return result._replace(
        peak=peak, products=result.products.union(*(f.products for f in operands))
    )


def _is_sign(form: Form) -> bool:
    """Whether it is exactly -1, 0 or 1, a product with which does not round."""
    return form.is_constant and not form.error and form.weights.get(None, 0) in (-1, 0, 1)


def _reciprocal(form: Form) -> Form:
    if not form.is_constant:
        raise FormulaError("a division by a variable is not supported.")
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
    peak = max(form.peak, _ONE, sum(magnitude.values(), Fraction(0)))
    products = form.products.union(v for v in magnitude if isinstance(v, Product))
    return Form(form.weights, error, peak, products)


def _bounded(value: Fraction) -> Fraction:
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > MAX_BITS:
        raise FormulaError(f"its arithmetic needs numbers over the limit of {MAX_BITS:,} bits.")
    return value
