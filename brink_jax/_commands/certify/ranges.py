"""The ranges of a regressor's outputs, as `brink certify --tolerance` reports them."""

import decimal
from collections.abc import Sequence
from typing import Any

import numpy as np

from spec_jax import Verdicts
from zono_jax._questions import Tolerance

from ..._results import Outcome, Section, Table
from ..._results.changes import by_input

_ROWS = 12
_DIGITS = 6


def describe(
    goal: Tolerance, verdicts: Verdicts, names: Sequence[str], words: np.ndarray
) -> Outcome:
    """The part that is particular to a regressor. Its headline goes on from the counts."""
    proved = goal.ranges
    values, lower, upper = goal.references, proved.lower[:, -1], proved.upper[:, -1]
    within, correct, broken = proved.room[:, -1] > 0, goal.correct, verdicts.broken
    wide = np.where(correct[:, None], values, 0).astype(np.float64)
    moves = np.maximum(upper - wide, wide - lower)
    furthest = moves[correct].max(0, initial=0)
    is_bounded = correct.any() and np.isfinite(furthest).all()

    tolerances = proved.tolerance if np.ptp(proved.tolerance) else proved.tolerance[:1]
    headline = f", for a tolerance of {', '.join(f'{each:g}' for each in tolerances)}."
    if is_bounded:
        headline += f" No output moves by more than {_outward(furthest.max(), 1)}."
    if not correct.all():
        headline += f" The model returns NaN or infinity for {np.sum(~correct):,}."

    columns: dict[str, Any] = {}
    size, fields = values.shape[1], {"output": values, "lower": lower, "upper": upper}
    for i in range(size):
        suffix = f"_{i}" if size > 1 else ""
        columns |= {name + suffix: field[:, i] for name, field in fields.items()}
        columns |= {f"within{suffix}": within[:, i]} if size > 1 else {}
        after = by_input(len(values), broken.index, broken.outputs[:, i])
        columns[f"counterexample_output{suffix}"] = after
    arrays = fields | {"within": within, "sweep_lower": proved.lower, "sweep_upper": proved.upper}

    sections: list[Section] = []
    if np.isfinite(moves).any():
        counts = [
            [
                i,
                proved.tolerance[i],
                f"{within[:, i].sum():,} of {len(values):,}",
                _outward(most, 1),
            ]
            for i, most in enumerate(furthest[:_ROWS])
        ]
        header = ["output", "tolerance", "proved to stay within it", "moves by at most"]
        note = f"The first {_ROWS} of {size:,}." if size > _ROWS else ""
        if size > 1:
            sections.append(Table("Each output", header, counts, note))
        shares = np.where(correct[:, None], moves / proved.tolerance, -1)
        rows = [
            [
                names[row],
                i,
                f"{values[row, i]:.{_DIGITS}g}",
                f"{_outward(lower[row, i], -1)} to {_outward(upper[row, i], 1)}",
                words[row],
            ]
            for row in np.argsort(-shares.max(1), kind="stable")[:_ROWS]
            for i in [shares[row].argmax()]
        ]
        header = ["input", "output", "value", "proved range", "verdict"]
        note = "The furthest moves first. results.csv has the range of every output at every input."
        sections.append(Table("Ranges", header, rows, note))
    summary = {"furthest_move": float(furthest.max()) if is_bounded else None}
    return Outcome(headline, summary, columns, arrays, sections)


def _outward(bound: float, direction: int) -> str:
    """A bound with few digits, which is still a bound."""
    rounding = decimal.ROUND_CEILING if direction > 0 else decimal.ROUND_FLOOR
    short = decimal.Context(_DIGITS, rounding).create_decimal_from_float(float(bound))
    return f"{float(short):.{_DIGITS}g}"
