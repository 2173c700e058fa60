"""The results of a search for natural changes: what was done, and which kinds break the model."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ..._models.levels import Subject
from ..._results import Gallery, Section, Table, Tile

_PICTURES = 24
_UNITS = {"blur": " px", "rotation": "°", "translation": " px", "occlusion": " px"}
_UNITS |= {"noise": " levels"}


def is_natural(result: Any) -> bool:
    """Whether a `FuzzResult` says what was done."""
    return hasattr(result, "changes")


def describe(result: Any, i: int) -> str:
    """What was done to input `i`."""
    return jax.tree.map(lambda rows: rows[i], result).describe()


def withdraw(result: Any, index: np.ndarray) -> None:
    """Forgets the changes of these inputs."""
    for kind, (strengths, _) in result.changes.items():
        strengths[index], result.alone[kind][index] = 0, np.nan


def figures(result: Any, counts: np.ndarray) -> dict[str, dict[str, Any]]:
    """For each kind, the inputs that it breaks alone, at what strength, and in a mixture.

    A change of a wrong answer may be a correction, so `counts` leaves such inputs out.
    """
    is_mixed = sum(strengths > 0 for strengths, _ in result.changes.values()) > 1
    table = {}
    for kind, alone in result.alone.items():
        broken = alone[~np.isnan(alone) & counts]
        table[kind] = {
            "alone": len(broken),
            "median_strength": float(np.median(broken)) if len(broken) else None,
            "in_a_mixture": int(np.sum(counts & is_mixed & (result.changes[kind][0] > 0))),
        }
    return dict(sorted(table.items(), key=lambda item: -(item[1]["alone"] or 0)))


def columns(result: Any) -> dict[str, Any]:
    """Each finding in words, and the mildest strength at which each kind is enough."""
    return {"change": [describe(result, i) for i in range(len(result.found))]} | {
        f"{kind}_alone": ["" if np.isnan(strength) else f"{strength:g}" for strength in alone]
        for kind, alone in result.alone.items()
    }


def sections(subject: Subject, result: Any, caption: Callable[[int], str]) -> list[Section]:
    """A table by kind of change, and the findings beside their originals."""
    counts = subject.is_right(result.label_before)
    rows = [
        [
            kind,
            f"{row['alone']} of {counts.sum()}",
            _strength(kind, row["median_strength"]),
            row["in_a_mixture"],
        ]
        for kind, row in figures(result, counts).items()
    ]
    header = ["change", "inputs broken alone", "median mildest strength", "part of a mixture"]
    note = "Mixtures are tried only where no change is enough alone."
    if not counts.all():
        note += " Inputs that the model gets wrong are left out."
    tiles = [
        Tile([subject.levels[i], result.adversarial[i]], f"{caption(i)}; {describe(result, i)}")
        for i in np.flatnonzero(result.found)[:_PICTURES]
    ]
    parts: list[Section] = [Table("By kind of change", header, rows, note)]
    if tiles:
        parts.append(Gallery("Findings", tiles, "Each original, and its mildest change."))
    return parts


def _strength(kind: str, strength: float | None) -> str | None:
    if strength is None:
        return None
    if kind == "jpeg":
        return f"quality {strength:g}"
    return f"{strength:.3g}{_UNITS[kind]}" if kind in _UNITS else f"{100 * strength:.3g}%"
