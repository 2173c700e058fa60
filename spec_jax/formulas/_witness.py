"""Checks a witness against the formula as it is written.

The check reads the query's own terms, and none of the linear forms that the solver was given.
"""

import decimal
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from spec_jax.formulas import _floats as floats
from spec_jax.formulas._cases import Case
from spec_jax.formulas._query import Apply, Bounded, Bounds, Query, Term, Variable

#: As many as the longest number of a query.
MAX_DIGITS = 400

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    **{"+": operator.add, "*": operator.mul, "/": operator.truediv},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne},
}


class Witness(NamedTuple):
    """Decimals that satisfy a query, and read back as the input and output of a run."""

    inputs: list[str]
    outputs: list[str]

    def arrays(self) -> list[np.ndarray]:
        """The flat input and output, in float32 unless the outputs need float64."""
        x, y = (np.array(texts, np.float64) for texts in self)
        with np.errstate(over="ignore"):
            is_narrow = (y.astype(np.float32) == y).all()
        return [x.astype(np.float32), y.astype(np.float32)] if is_narrow else [x, y]


def check_witness(
    query: Query, case: Case, x: np.ndarray, run: Callable[[np.ndarray], np.ndarray]
) -> Witness | None:
    """The witness that a float32 input of the case's box makes, if it satisfies the query.

    `run` gives the outputs for the input as it will be printed, and read back in float64.
    """
    x = np.asarray(x, np.float32).reshape(-1)
    if not np.isfinite(x).all():
        return None
    bounds, sources = case.inputs.bounds, case.inputs.sources
    ends = case.lower.tolist(), case.upper.tolist()
    decimals = list(map(functools.partial(_decimal_for, bounds), x.tolist(), *ends))
    y = np.asarray(run(np.array(decimals, np.float64)), np.float64)
    if not np.isfinite(y).all():
        return None
    inputs, outputs = [decimals[i] for i in sources.tolist()], list(map(Decimal, y.tolist()))
    values: Any = (x[sources], y.astype(np.float32)) if query.in_float32 else (inputs, outputs)
    if not holds(query, *values):
        return None
    return Witness(list(map(_text, inputs)), list(map(_text, outputs)))


def holds(query: Query, x: Sequence[Any], y: Sequence[Any]) -> bool:
    """Whether all assertions hold, on decimals or, if the query is typed so, on float32 values."""
    places, operators, in_float32 = query.bounds.places, query.bounds.operators, query.in_float32
    constants: Any = query.bounds.rounded().nearest if in_float32 else query.bounds.values

    def value(term: Term) -> Any:
        if isinstance(term, Bounded):
            return all(_OPERATORS[operators[i]](x[places[i]], constants[i]) for i in term.rows)
        if isinstance(term, Variable):
            number = (y if term.is_output else x)[term.place]
            return number if in_float32 else Fraction(number)
        if not isinstance(term, Apply):
            return np.float32(floats.nearest(term)) if in_float32 else term
        operands = map(value, term.operands)
        if term.operator in ("and", "or"):
            return (all if term.operator == "and" else any)(operands)
        if term.operator == "-":  # The standard subtracts the sum of the rest.
            first, *rest = operands
            return first - functools.reduce(operator.add, rest) if rest else -first
        return functools.reduce(_OPERATORS[term.operator], operands)

    # The assertions on outputs come last in most files, and are the likeliest to fail.
    with np.errstate(all="ignore"):
        return all(value(formula) for _, formula in reversed(query.assertions))


def _decimal_for(bounds: Bounds, value: float, lower: int, upper: int) -> Decimal:
    """The float's exact expansion, unless only another decimal that reads as it is in bounds."""
    low, high = bounds.values[lower], bounds.values[upper]

    def inside(number: Decimal) -> bool:
        above = number > low if bounds.operators[lower] == ">" else number >= low
        return above and (number < high if bounds.operators[upper] == "<" else number <= high)

    if inside(exact := Decimal(value)):
        return exact
    for near in _between(low, high):
        if inside(near) and _reads_as(near, value):
            return near
    return exact


def _between(low: floats.Exact, high: floats.Exact) -> Iterator[Decimal]:
    """Ever longer decimals near the middle."""
    if low == high and isinstance(low, Decimal):
        yield low
    middle = (Fraction(low) + Fraction(high)) / 2
    for digits in (9, 17, 40, MAX_DIGITS):
        yield decimal.Context(digits).divide(middle.numerator, middle.denominator)


def _reads_as(number: Decimal, value: float) -> bool:
    """Readers round either straight to float32, or through a float64."""
    # The nearest tie is at least 2^-25 of a float32 away, so both ways agree this near to it.
    if abs(float(number) - value) < abs(value) * 2**-26:
        return True
    return floats.nearest(Fraction(number)) == floats.nearest(Fraction(float(number))) == value


def _text(number: Decimal) -> str:
    text = format(number, "f")
    return text if "." in text else text + ".0"
