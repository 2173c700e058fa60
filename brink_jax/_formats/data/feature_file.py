"""The table of `--features`: for each feature by name, its move, its range and its kind."""

import csv
import dataclasses
import math
from pathlib import Path

import numpy as np

from ..._base.blame import blame
from ..._base.errors import InputError
from .cells import Numbers, read_lines, split_rows
from .dataset import Dataset

_NUMBERS = ("move", "low", "high")
_COLUMNS = ("feature", *_NUMBERS, "kind")
_KINDS = ("real", "whole", "category")


@dataclasses.dataclass(frozen=True, eq=False)
class FeatureTable:
    """An entry for each feature, in the data's order. What the file leaves open is NaN or None."""

    move: np.ndarray
    low: np.ndarray
    high: np.ndarray
    kinds: list[str | None]


def feature_names(data: Dataset) -> tuple[str, ...]:
    """The data's own names, or else each entry's place, from 0."""
    return data.features or tuple(map(str, range(math.prod(data.x.shape[1:]))))


def read_feature_file(path: Path, data: Dataset) -> FeatureTable:
    """The table at `path`, checked against the data that it describes."""
    with blame(path, csv.Error):
        if data.x.dtype.kind != "f":
            raise InputError("--features describes numeric features, and the data has none.")
        lines = read_lines(path)
        first = next((line for line in lines if "feature" in line.lower()), "")
        delimiter = max(",;\t", key=first.count)
        rows = [
            (line, [cell.strip() for cell in cells])
            for line, cells in split_rows(lines, delimiter)
            if not cells[0].startswith("#")
        ]
        header = [cell.lower() for cell in rows[0][1]] if rows else []
        if "feature" not in header or not len(header) == len(set(header) & set(_COLUMNS)) > 1:
            raise InputError(
                f"its header must name the column feature and some of {', '.join(_COLUMNS[1:])}, "
                f"and it has {', '.join(header) or 'none'}."
            )
        return _table(rows[1:], header, Numbers(delimiter, ""), data)


def _table(
    rows: list[tuple[int, list[str]]], header: list[str], numbers: Numbers, data: Dataset
) -> FeatureTable:
    names, columns = [name.strip() for name in feature_names(data)], data.x.reshape(len(data), -1).T
    move, low, high = np.full((3, len(names)), np.nan)
    table = FeatureTable(move, low, high, [None] * len(names))
    seen: set[str] = set()
    for line, cells in rows:
        if len(cells) > len(header):
            raise InputError(f"line {line} has {len(cells)} values, but the header has fewer.")
        row = dict(zip(header, cells, strict=False))
        if (name := row.get("feature", "")) in seen or names.count(name) != 1:
            known = ", ".join(names[:8]) + ", …" * (len(names) > 8)
            fault = (
                " again" if name in seen else f", which is not one feature of the data ({known})"
            )
            raise InputError(f"line {line} names {name!r}{fault}.")
        seen.add(name)
        i = names.index(name)
        for key in _NUMBERS:
            if row.get(key):
                numbers.read(line, [row[key]], [header.index(key)])
                # With all its digits, since a proof has to round it outward.
                getattr(table, key)[i] = float(numbers.plain(row[key]))
        table.kinds[i] = row.get("kind", "").lower() or None
        if fault := _fault(table, i, columns[i]):
            raise InputError(f"line {line}, for {name}: {fault}.")
    numbers.finish()
    return table


def _fault(table: FeatureTable, i: int, column: np.ndarray) -> str:
    if table.kinds[i] not in (None, *_KINDS):
        return f"the kind is one of {', '.join(_KINDS)}, not {table.kinds[i]!r}"
    if table.move[i] < 0:
        return "the move is negative"
    if table.low[i] > table.high[i]:
        return "low is above high"
    outside = (column < np.float32(table.low[i])) | (column > np.float32(table.high[i]))
    for wrong, what in (
        (outside, "outside its range"),
        ((column % 1 != 0) & (table.kinds[i] == "whole"), "not a whole number"),
    ):
        if wrong.any():
            return f"input {wrong.argmax()} has {column[wrong.argmax()]:g}, which is {what}"
    return ""
