"""The outcome of a command, as plain data."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from .charts import Chart
from .gate import Gate


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of numbers or text under a header."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""


@dataclasses.dataclass(frozen=True)
class Tile:
    """Pictures side by side, each HW or HWC, uint8 or floats in [0, 1], over one caption."""

    images: Sequence[ArrayLike]
    caption: str


@dataclasses.dataclass(frozen=True)
class Gallery:
    """Tiles of pictures."""

    title: str
    tiles: Sequence[Tile]
    note: str = ""


Section = Table | Gallery | Chart


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a command has to say.

    Attributes:
        headline: the answer, in a sentence.
        summary: for summary.json and `--json`.
        columns: for results.csv, each with a value for every input.
        arrays: for arrays.npz.
        sections: for the report.
        images: to save as images/candidate-NNNNN.png, numbered by their row.
        texts: to save as they are, each under its path answers/instance-NNNNN.txt.
        warnings: for standard error, the summary and the report.
        gate: for `--junit` and the exit status.
    """

    headline: str
    summary: Mapping[str, Any]
    columns: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    arrays: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)
    sections: Sequence[Section] = ()
    images: Mapping[int, ArrayLike] = dataclasses.field(default_factory=dict)
    texts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    warnings: Sequence[str] = ()
    gate: Gate = dataclasses.field(default_factory=Gate)

    def joined(self, other: "Outcome", headline: str) -> "Outcome":
        """With another part's figures after its own, and that part's sections first."""
        return dataclasses.replace(
            self,
            headline=headline,
            summary={**self.summary, **other.summary},
            columns={**self.columns, **other.columns},
            arrays={**self.arrays, **other.arrays},
            sections=[*other.sections, *self.sections],
        )


def plain(value: Any) -> Any:
    """A value that strict JSON can hold: no NumPy types, and None for NaN and infinity."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def show(value: Any) -> str:
    """A value as a person reads it."""
    value = plain(value)
    if isinstance(value, dict):
        return ", ".join(f"{key}: {show(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(show, value))
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e4 else f"{value:.0f}"
    return "–" if value is None else str(value)
