"""Finds that a query about two runs of one network asks whether a score can fall."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spec_jax.formulas._cases import Atom
from spec_jax.formulas._encoding import Encoding


class Fall(NamedTuple):
    """From the first run to the second, `sign` times one output falls by at least `least`.

    Attributes:
        output: Its place.
        sign: 1 or -1.
        least: Above 0.
        directions: For each input, whether it may only rise (1), only fall (-1), or stays (0).
    """

    output: int
    sign: int
    least: float
    directions: tuple[int, ...]


def falls_of(encoding: Encoding, clause: Sequence[Atom]) -> Iterator[Fall]:
    """Each fall that the clause implies.

    Example:
        >>> next(falls_of(encoding, encoding.cases[0].clauses[0])).least
    """
    if encoding.products:
        return
    outputs, (first, second) = encoding.query.outputs, np.split(encoding.sources, 2)
    # Each says that one variable less another is at most a limit.
    differences = {}
    for atom in clause:
        if len(atom.weights) == 2 and not atom.error and not atom.peak:
            (low, negative), (high, positive) = sorted(atom.weights, key=lambda term: term[1])
            if positive == -negative:
                differences[high, low] = atom.limit / positive
    directions = []
    for a, b in zip((first + outputs).tolist(), (second + outputs).tolist(), strict=True):
        rises, falls = (differences.get(pair, 1) <= 0 for pair in ((a, b), (b, a)))
        if a != b and not (rises or falls):
            return
        directions.append(0 if a == b else 1 if rises else -1)
    for (high, low), limit in differences.items():
        is_of_one_output = max(high, low) < outputs and abs(high - low) == outputs // 2
        if is_of_one_output and limit < 0 and any(directions):
            least = 0.999 * float(-limit)  # The factor covers the fraction's rounding.
            yield Fall(min(high, low), 1 if high > low else -1, least, tuple(directions))
