"""A formula multiplied out into cases: a box of inputs, with the outputs that are unsafe for it."""

import functools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import numpy as np

from spec_jax.formulas._boxes import Inputs, boxes_of
from spec_jax.formulas._linear import Form, Weights, negated, on_rounded_inputs, sides, total
from spec_jax.formulas._products import Monomial, Product, check_count
from spec_jax.formulas._query import Apply, Bounded, FormulaError, Query, Variable, on_line
from spec_jax.formulas._relations import Relation, tied

#: The competition writes out up to 120,000.
MAX_CLAUSES = 250_000
#: Of comparisons written out while multiplying. It bounds both time and memory.
MAX_COMPARISONS = 5_000_000


class Atom(NamedTuple):
    """Σ weights[j]·v[j] - Σ error[j]·|v[j]| ≤ limit, which its comparison implies.

    v is the outputs, the case's products, and then the inputs of its box.

    Only float32 arithmetic gives it a `peak`, and only that or a product of inputs an `error`; see
    `linear.Form`. If it is `strict`, the two sides are not equal either.
    """

    weights: tuple[tuple[int, Fraction], ...]
    error: tuple[tuple[int, Fraction], ...]
    limit: Fraction
    peak: Fraction
    strict: bool = False


class Case(NamedTuple):
    """Unsafe where each input is within its bounds, and all atoms of some clause hold.

    `lower` and `upper` are rows of `inputs.bounds`. All cases of a query have the same `inputs` and
    `products`.
    """

    inputs: Inputs
    lower: np.ndarray
    upper: np.ndarray
    clauses: tuple[tuple[Atom, ...], ...]
    products: tuple[Product, ...]


#: Maps a set of blocks of bounds to its clauses, each a set of atoms. Both are given by their
#: numbers, and the clauses are a dict's keys, so that their order is the file's.
_Union: TypeAlias = dict[frozenset[int], dict[frozenset[int], None]]
_NONE: frozenset[int] = frozenset()


def expand(query: Query) -> list[Case]:
    """Cases whose union holds all that satisfies the query. Empty boxes are left out."""
    expansion = _Expansion(query)
    parts = []
    for line, formula in query.assertions:
        with on_line(line):
            parts.append(expansion.formula(formula))
    union = expansion.conjunction(parts)
    atoms, products = expansion.finished()
    union = _without_contradictions(union, atoms)
    blocks, groups, first = (
        list(expansion.blocks),
        list(union.values()),
        query.outputs + len(products),
    )

    def relations(case: int) -> list[Relation]:
        """Those between inputs, with no rounding, that every clause of the case has."""
        common = (atoms[i] for i in sorted(frozenset.intersection(*groups[case])))
        return [
            Relation([(j - first, w) for j, w in atom.weights], atom.limit)
            for atom in common
            if not atom.peak and atom.weights[0][0] >= first
        ]

    stated = [[blocks[i] for i in sorted(numbers)] for numbers in union]
    inputs, boxes = boxes_of(query, expansion.bounds, expansion.sources, stated, relations)
    # A box that several clauses repeat is one case.
    merged: dict[bytes, tuple[np.ndarray, dict[frozenset[int], None]]] = {}
    for case, ends in boxes.items():
        merged.setdefault(ends.tobytes(), (ends, {}))[1].update(groups[case])
    return [
        Case(
            inputs,
            lower,
            upper,
            tuple(tuple(atoms[i] for i in sorted(c)) for c in clauses),
            products,
        )
        for (lower, upper), clauses in merged.values()
    ]


def _without_contradictions(union: _Union, atoms: Sequence[Atom]) -> _Union:
    """Less the clauses that hold one sum both above and below a number, as y < 1 and y ≥ 1 do.

    Rounding would leave them the border, which no search can rule out.
    """
    sums: dict[object, int] = {}
    ends = {}
    for i in set().union(*(clause for _, clause in _clauses(union) if len(clause) > 1)):
        if (atom := atoms[i]).weights and not (atom.error or atom.peak):
            unit = atom.weights[0][1]
            key = sums.setdefault(tuple((j, w / unit) for j, w in atom.weights), len(sums))
            ends[i] = (key, unit > 0), (atom.limit / abs(unit), not atom.strict)
    sides = {side for side, _ in ends.values()}
    opposed = {i for i, ((key, is_upper), _) in ends.items() if (key, not is_upper) in sides}

    def is_possible(clause: frozenset[int]) -> bool:
        tightest = dict(sorted((ends[i] for i in clause & opposed), reverse=True))
        for (key, is_upper), (limit, is_closed) in tightest.items():
            if other := tightest.get((key, not is_upper)):
                room = limit + other[0]
                if room < 0 or (room == 0 and not is_closed):
                    return False
        return True

    if not opposed:
        return union
    kept = {bounds: dict.fromkeys(filter(is_possible, each)) for bounds, each in union.items()}
    return {bounds: clauses for bounds, clauses in kept.items() if clauses}


class _Expansion:
    def __init__(self, query: Query) -> None:
        self.in_float32, self.outputs = query.in_float32, query.outputs
        self.bounds, self.sources = query.bounds.copy(), tied(query)
        self.blocks: dict[tuple[int, ...], int] = {}
        self.atoms: dict[Atom, int] = {}
        #: Until all are known, they count down from -1.
        self.products: dict[Product, int] = {}
        self.rows: dict[tuple[int, str, int, int], int] = {}
        self.written = 0

    def formula(self, formula: Apply | Bounded) -> _Union:
        if isinstance(formula, Bounded):
            return self.block(formula.rows)
        operator, operands = formula
        if operator in ("and", "or"):
            parts = [self.formula(part) for part in operands if isinstance(part, Apply | Bounded)]
            return self.conjunction(parts) if operator == "and" else self.disjunction(parts)
        a, b = sides(formula, self.in_float32)
        if operator in ("<", "<="):
            return self.comparison(a, b, strict=operator == "<")
        if operator in (">", ">="):
            return self.comparison(b, a, strict=operator == ">")
        strict = operator == "!="
        both = [self.comparison(a, b, strict=strict), self.comparison(b, a, strict=strict)]
        return self.disjunction(both) if strict else self.conjunction(both)

    def comparison(self, a: Form, b: Form, *, strict: bool) -> _Union:
        """a ≤ b, or a < b."""
        weights, error = total([a.weights, negated(b).weights]), total([a.error, b.error])
        error = error if self.in_float32 else on_rounded_inputs(weights)
        for product in sorted(a.products | b.products):
            self.place(product)
        limit, doubt = -weights.pop(None, Fraction(0)), error.pop(None, Fraction(0))
        peak = max(a.peak, b.peak)
        variables = [v for v in weights | error if v is not None]
        if peak and len(variables) < 2 and not any(v.is_output for v in variables):
            raise FormulaError(
                "float32 arithmetic that rounds is not supported in the bound of an input. Write "
                "the bound as a constant, or declare the tensors real."
            )
        row, errors = self.numbered(weights), self.numbered(error)
        if not row and not peak:
            holds = limit + doubt > 0 or (limit + doubt == 0 and not strict)
            return {_NONE: {_NONE: None}} if holds else {}
        if len(variables) == 1 and isinstance(v := variables[0], Variable) and not v.is_output:
            return self.bound(v, weights[v], limit, strict)
        atom = Atom(row, errors, limit + doubt, peak, strict and not peak)
        return {_NONE: {frozenset([self.atoms.setdefault(atom, len(self.atoms))]): None}}

    def numbered(self, weights: Weights) -> tuple[tuple[int, Fraction], ...]:
        """By their places in an atom, where inputs that are tied have the same one."""
        sums: dict[int, Fraction] = {}
        for v, w in weights.items():
            j = self.place(v)
            sums[j] = sums[j] + w if j in sums else w
        return tuple(sorted((j, w) for j, w in sums.items() if w))

    def place(self, v: Monomial) -> int:
        if isinstance(v, Product):
            check_count(len(self.products))
            return self.products.setdefault(v, -1 - len(self.products))
        assert v is not None
        return v.place if v.is_output else self.outputs + int(self.sources[v.place])

    def finished(self) -> tuple[list[Atom], tuple[Product, ...]]:
        """The atoms in the order of their numbers, with the products in their final places."""
        products = tuple(sorted(self.products, key=lambda product: product.exponents))
        if not products:
            return list(self.atoms), ()
        places = {self.products[v]: j for j, v in enumerate(products, self.outputs)}

        def moved(row: tuple[tuple[int, Fraction], ...]) -> tuple[tuple[int, Fraction], ...]:
            shift = len(products)
            return tuple(
                sorted((places.get(j, j + shift * (j >= self.outputs)), w) for j, w in row)
            )

        atoms = [a._replace(weights=moved(a.weights), error=moved(a.error)) for a in self.atoms]
        return atoms, products

    def bound(self, input: Variable, weight: Fraction, limit: Fraction, strict: bool) -> _Union:
        operator, value = ("<" if weight > 0 else ">") + ("" if strict else "="), limit / weight
        key = (input.place, operator, *value.as_integer_ratio())
        if key not in self.rows:
            self.rows[key] = self.bounds.add(input.place, operator, value)
        return self.block((self.rows[key],))

    def block(self, rows: tuple[int, ...]) -> _Union:
        return {frozenset([self.blocks.setdefault(rows, len(self.blocks))]): {_NONE: None}}

    def disjunction(self, parts: Sequence[_Union]) -> _Union:
        union: _Union = {}
        for part in parts:
            for bounds, clauses in part.items():
                union.setdefault(bounds, {}).update(clauses)
        self.charge(_count(union), _count(union))
        return union

    def conjunction(self, parts: Sequence[_Union]) -> _Union:
        if not all(parts):
            return {}
        # Most parts have one clause, and joining those at once takes linear time.
        plain = [next(_clauses(part)) for part in parts if _count(part) == 1]
        bounds, atoms = (_NONE.union(*(pair[i] for pair in plain)) for i in (0, 1))
        self.charge(1, len(bounds) + len(atoms))
        choices = [part for part in parts if _count(part) > 1]
        return functools.reduce(self.product, [*choices, {bounds: {atoms: None}}])

    def product(self, a: _Union, b: _Union) -> _Union:
        written = sum(
            len(other) * sum(map(len, one)) + _count(other) * sum(len(c) for _, c in _clauses(one))
            for one, other in ((a, b), (b, a))
        )
        self.charge(_count(a) * _count(b), written)
        union: _Union = {}
        for bounds_a, clauses_a in a.items():
            for bounds_b, clauses_b in b.items():
                clauses = union.setdefault(bounds_a | bounds_b, {})
                clauses.update((p | q, None) for p in clauses_a for q in clauses_b)
        return union

    def charge(self, clauses: int, comparisons: int) -> None:
        self.written += comparisons
        if clauses > MAX_CLAUSES or self.written > MAX_COMPARISONS:
            raise FormulaError(
                "multiplied out into an or of ands, its formula is over the limit of "
                f"{MAX_CLAUSES:,} clauses or {MAX_COMPARISONS:,} comparisons."
            )


def _clauses(union: _Union) -> Iterator[tuple[frozenset[int], frozenset[int]]]:
    return ((bounds, clause) for bounds, clauses in union.items() for clause in clauses)


def _count(union: _Union) -> int:
    return sum(map(len, union.values()))
