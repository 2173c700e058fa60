"""Products of variables. Each is one more output, so that a polynomial is linear in the outputs."""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spec_jax.formulas._query import FormulaError, Variable

MAX_DEGREE, MAX_PRODUCTS = 8, 10_000


class Product(NamedTuple):
    """Of two variables or more, which are sorted."""

    factors: tuple[Variable, ...]

    @property
    def is_output(self) -> bool:
        return True

    @property
    def bases(self) -> list[Variable]:
        return [base for base, _ in Counter(self.factors).most_common()]

    @property
    def exponents(self) -> list[int]:
        """One for each of `bases`."""
        return [count for _, count in Counter(self.factors).most_common()]


Monomial = Variable | Product | None
"""None stands for 1."""


def factors_of(monomial: Monomial) -> tuple[Variable, ...]:
    if isinstance(monomial, Product):
        return monomial.factors
    return () if monomial is None else (monomial,)


def times(a: Monomial, b: Monomial) -> Monomial:
    if a is None or b is None:
        return b if a is None else a
    if len(factors := factors_of(a) + factors_of(b)) > MAX_DEGREE:
        raise FormulaError(f"a product has over the limit of {MAX_DEGREE} variables.")
    return Product(tuple(sorted(factors)))


def check_count(products: int) -> None:
    if products > MAX_PRODUCTS:
        raise FormulaError(f"multiplied out, it has over the limit of {MAX_PRODUCTS:,} products.")


def values_of(products: Sequence[Product], x: Any, y: Any, sources: np.ndarray) -> list[Any]:
    """Their values in turn, from a box's input and the outputs, in NumPy or in JAX.

    Neighbours with the same exponents share an array. A power stays one, since a verifier knows
    that a square is not negative, and not that a product of two operands is one.
    """
    both = y.__array_namespace__().concatenate([y, x])

    def power(bases: Sequence[Variable], exponent: int) -> Any:
        places = [v.place if v.is_output else len(y) + sources[v.place] for v in bases]
        base = both[np.array(places, np.int32)]
        return base if exponent == 1 else base**exponent

    return [
        functools.reduce(
            operator.mul, map(power, zip(*(each.bases for each in alike), strict=True), exponents)
        )
        for exponents, alike in itertools.groupby(products, lambda each: each.exponents)
    ]
