"""What comparisons between inputs imply: inputs that are always equal, and missing bounds."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from spec_jax.formulas._linear import MAX_BITS, negated, sides, total
from spec_jax.formulas._query import Apply, FormulaError, Query, Term, Variable, on_line


class Relation(NamedTuple):
    """Σ weight·x[input] ≤ limit, for pairs of an input and its weight."""

    weights: list[tuple[int, Fraction]]
    limit: Fraction


def tied(query: Query) -> np.ndarray:
    """For each input of the query, the input of the boxes that it is.

    Inputs that are asserted to be equal, outside any `or`, are one. A search could neither hit on
    that equality, nor close in on it by splitting.
    """
    ordered: set[tuple[int, int]] = set()
    for line, formula in query.assertions:
        for comparison in _conjuncts(formula):
            if comparison.operator in ("<=", ">=", "==") and _count_inputs(comparison) == 2:
                with on_line(line):
                    ordered.update(_order(comparison, query.in_float32))
    if not ordered:
        return np.arange(query.inputs)
    first = list(range(query.inputs))

    def root(i: int) -> int:
        while first[i] != i:
            first[i] = first[first[i]]
            i = first[i]
        return i

    for a, b in ordered:
        if (b, a) in ordered:
            low, high = sorted((root(a), root(b)))
            first[high] = low
    return np.unique(list(map(root, range(query.inputs))), return_inverse=True)[1]


def implied(
    relations: Sequence[Relation], end: Callable[[int, bool], Fraction | None]
) -> Iterator[tuple[int, bool, Fraction]]:
    """Bounds that are missing and follow, each as its input, whether it is upper, and its value.

    `end` gives an input's lower or upper bound, and has to know of each that has been yielded.
    """
    readers = defaultdict(list)
    for number, relation in enumerate(relations):
        for i, _ in relation.weights:
            readers[i].append(number)
    due = set(range(len(relations)))
    while due:
        found: dict[tuple[int, bool], Fraction] = {}
        for weights, limit in (relations[number] for number in sorted(due)):
            least = {i: w * x for i, w in weights if (x := end(i, w < 0)) is not None}
            room = limit - sum(least.values())
            for i, w in weights:
                if len(least) - (i in least) == len(weights) - 1 and end(i, w > 0) is None:
                    value, tighter = (room + least.get(i, 0)) / w, min if w > 0 else max
                    if max(map(int.bit_length, value.as_integer_ratio())) > MAX_BITS:
                        raise FormulaError(f"its bounds need numbers of over {MAX_BITS:,} bits.")
                    found[i, w > 0] = tighter(found.get((i, w > 0), value), value)
        yield from ((i, is_upper, value) for (i, is_upper), value in found.items())
        due = {number for i, _ in found for number in readers[i]}


def _conjuncts(formula: Term) -> Iterator[Apply]:
    if isinstance(formula, Apply) and formula.operator == "and":
        for operand in formula.operands:
            yield from _conjuncts(operand)
    elif isinstance(formula, Apply):
        yield formula


def _count_inputs(term: Term) -> int:
    if isinstance(term, Apply):
        return sum(map(_count_inputs, term.operands))
    return isinstance(term, Variable) and not term.is_output


def _order(comparison: Apply, in_float32: bool) -> list[tuple[int, int]]:
    """The pairs of inputs of which it says exactly that the first is at most the second."""
    a, b = sides(comparison, in_float32)
    weights = total([a.weights, negated(b).weights])
    inputs = [v for v in weights if isinstance(v, Variable) and not v.is_output]
    if a.error or b.error or a.peak or b.peak or not len(weights) == len(inputs) == 2:
        return []
    if sum(weights.values()):
        return []
    low, high = (v.place for v in sorted(inputs, key=lambda v: -weights[v]))
    pairs = {"<=": [(low, high)], ">=": [(high, low)], "==": [(low, high), (high, low)]}
    return pairs[comparison.operator]
