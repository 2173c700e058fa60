"""A case in float32, rounded so that a proof about the arrays is a proof about the query."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from spec_jax.formulas import _floats as floats
from spec_jax.formulas._cases import Atom, Case
from spec_jax.formulas._query import FormulaError, Query

MAX_COEFFICIENTS = 1 << 26
#: Within one comparison. A smaller coefficient would come near to underflow.
MAX_SPREAD = 100


class Box(NamedTuple):
    """Flat arrays. The outer box holds the case's, and the inner one lies in it.

    Where no float32 lies in an input's interval, both inner ends are the one nearest to its middle.
    """

    lower: np.ndarray
    upper: np.ndarray
    inner_lower: np.ndarray
    inner_upper: np.ndarray


class Unsafe(NamedTuple):
    """Unsafe where all atoms of some clause have `coefficients @ z <= limits`, in real arithmetic.

    z is y: the flat output, and then the products. Where anything rounds, be it a coefficient or
    the formula's own float32 arithmetic, z is y and then |y|, by which that rounding is bounded.
    The inputs that `related` names come last.
    """

    coefficients: np.ndarray
    limits: np.ndarray


class _Row(NamedTuple):
    places: list[int]
    values: list[float]
    limit: float


class _Column(NamedTuple):
    """Where an input is in z, and its largest magnitude."""

    place: int
    largest: Fraction


def round_box(query: Query, case: Case) -> Box:
    inputs, lower, upper = case.inputs, case.lower, case.upper
    down, nearest, up = inputs.rounded
    outer = down[lower], up[upper]
    if not (finite := np.isfinite(outer).all(axis=0)).all():
        name = query.input_name(inputs.place(int(finite.argmin())))
        raise FormulaError(f"a bound of {name} is outside the range of float32.")
    low, high = inputs.above[lower], inputs.below[upper]
    if (gaps := low > high).any():
        middle, values = nearest[lower], inputs.bounds.values
        for i in np.flatnonzero(gaps & (middle != nearest[upper])):
            middle[i] = floats.nearest(
                (Fraction(values[lower[i]]) + Fraction(values[upper[i]])) / 2
            )
        low, high = np.where(gaps, middle, low), np.where(gaps, middle, high)
    return Box(*outer, low, high)


def related(query: Query, cases: Sequence[Case]) -> list[int]:
    """The inputs of the boxes that a comparison relates to another, or to an output."""
    outputs = _count_outputs(query, cases)
    atoms = _distinct([case.clauses for case in cases]).values()
    places = {j for atom in atoms for j, _ in atom.weights + atom.error}
    return sorted(j - outputs for j in places if j >= outputs)


def round_unsafe(query: Query, cases: Sequence[Case]) -> list[Unsafe]:
    """For each case, a set that holds its unsafe outputs. All have the same z."""
    outputs, inputs = _count_outputs(query, cases), related(query, cases)
    largest = np.zeros(len(inputs), np.float32)
    for case in cases if inputs else ():
        largest = np.maximum(largest, np.abs(round_box(query, case)[:2]).max(0)[inputs])
    # They are counted from the end of z, whose length is not known yet.
    columns = {
        outputs + i: _Column(rank - len(inputs), Fraction(float(largest[rank])))
        for rank, i in enumerate(inputs)
    }
    tables = [_with_overflow(case.clauses, outputs) for case in cases]
    rows = {key: _row(atom, outputs, columns) for key, atom in _distinct(tables).items()}
    magnitudes = any(j >= outputs for row in rows.values() for j in row.places)
    width = outputs * (1 + magnitudes) + len(inputs)
    shapes = [(len(clauses), max(1, *map(len, clauses))) for clauses in tables]
    if sum(map(math.prod, shapes)) * width > MAX_COEFFICIENTS:
        raise FormulaError(f"its clauses have over the limit of {MAX_COEFFICIENTS:,} coefficients.")
    results = []
    for clauses, shape in zip(tables, shapes, strict=True):
        # A short clause repeats its first atom, and one without any keeps 0 ≤ 1.
        unsafe = Unsafe(np.zeros((*shape, width), np.float32), np.ones(shape, np.float32))
        for c, clause in enumerate(clauses):
            for a, atom in enumerate(clause):
                places, values, unsafe.limits[c, a] = rows[id(atom)]
                unsafe.coefficients[c, a, places] = values
            for array in unsafe if clause else ():
                array[c, len(clause) :] = array[c, 0]
        results.append(unsafe)
    return results


def _count_outputs(query: Query, cases: Sequence[Case]) -> int:
    return query.outputs + (len(cases[0].products) if cases else 0)


def _distinct(tables: Sequence[Sequence[Sequence[Atom]]]) -> dict[int, Atom]:
    """Clauses share their atoms, and fractions hash slowly."""
    return {id(atom): atom for clauses in tables for clause in clauses for atom in clause}


def _with_overflow(
    clauses: tuple[tuple[Atom, ...], ...], outputs: int
) -> tuple[tuple[Atom, ...], ...]:
    """Outputs so large that the formula's arithmetic could overflow count as unsafe."""
    inexact = (atom for clause in clauses for atom in clause if atom.peak)
    on_outputs = (a for a in inexact if any(j < outputs for j, _ in a.weights + a.error))
    peak = max((atom.peak for atom in on_outputs), default=0)
    if not peak:
        return clauses
    every = tuple((j, Fraction(1)) for j in range(outputs))
    room = Fraction(2**100) / peak if peak < 2**100 else Fraction(0)
    return (*clauses, (Atom((), every, -room, Fraction(0)),))


def _row(atom: Atom, outputs: int, columns: dict[int, _Column]) -> _Row:
    """The atom in float32, scaled so that its largest coefficient is from 1 to 2."""
    scale = _to_integers([w for _, w in atom.weights])
    largest = max(abs(w) for _, w in atom.weights + atom.error)
    scale *= Fraction(2) ** -floats.exponent(largest * scale)
    least = Fraction(1, 2**MAX_SPREAD)
    if any(abs(w) * scale < least for _, w in atom.weights):
        raise FormulaError(
            f"a comparison's coefficients differ by over the limit of 2^{MAX_SPREAD}."
        )
    values = {j: floats.nearest(w * scale) for j, w in atom.weights}
    error = {j: abs(Fraction(values[j]) - w * scale) for j, w in atom.weights}
    for j, e in atom.error:
        error[j] = error.get(j, 0) + e * scale
    limit = atom.limit * scale
    for j in [j for j in error if j >= outputs]:
        place, size = columns[j]
        if size * atom.peak > 2**127:
            raise FormulaError("a comparison's arithmetic on inputs may overflow float32.")
        # An input is bounded, so its errors widen the limit. One is that of rounding the input
        # itself, since a network runs on the float32 that is nearest to a real one.
        values[place] = values.pop(j, 0.0)
        moved = size * floats.UNIT_ROUNDOFF + floats.SMALLEST_NORMAL
        limit += error.pop(j) * size + abs(Fraction(values[place])) * moved
    if abs(limit) > floats.LARGEST:
        raise FormulaError("a comparison's constant is outside the range of float32.")
    values |= {outputs + j: -floats.up(max(e, least)) for j, e in error.items() if e}
    return _Row(list(values), list(values.values()), floats.up(limit))


def _to_integers(weights: list[Fraction]) -> Fraction:
    """A factor that makes the weights integers that float32 holds, or 1 if there is none."""
    unit = weights[0] if weights else Fraction(1)
    multiple = 1
    for weight in weights:
        multiple = math.lcm(multiple, (weight / unit).denominator)
        if multiple > 2**24:
            return Fraction(1)
    factor = multiple / abs(unit)
    return factor if all(abs(w) * factor <= 2**24 for w in weights) else Fraction(1)
