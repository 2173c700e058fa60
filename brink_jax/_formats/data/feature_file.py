"""The table of `--features`: for each feature by name, its move, its range and its kind."""

import csv
import dataclasses
import hashlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.blame import blame, listed
from ..._base.errors import InputError
from .cells import read_numbers
from .column_kinds import PANDAS_INDEX, REMARK
from .dataset import Dataset
from .table import Table, open_table, table_of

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


class GivenFeatures(str):
    """A table from Python. As a file does, it has a name for messages and for a resumed run.

    It is made from a DataFrame, or a mapping such as `{"age": {"move": 2, "kind": "whole"}}`.
    """

    frame: Any

    def __new__(cls, given: Any, name: str = "") -> "GivenFeatures":
        import pandas as pd

        if isinstance(given, cls):
            return given
        if isinstance(given, Mapping) and all(isinstance(row, Mapping) for row in given.values()):
            frame = pd.DataFrame([{"feature": name, **row} for name, row in given.items()])
        elif isinstance(given, pd.DataFrame):
            frame = given.copy() if "feature" in given else given.reset_index(names="feature")
        else:
            raise ValueError('expected a file, a DataFrame, or a mapping as {"age": {"move": 2}}')
        digest = hashlib.sha256(frame.to_csv().encode()).hexdigest()[:12]
        named = super().__new__(cls, name or f"<features {digest}>")
        named.frame = frame
        return named


def feature_names(data: Dataset) -> tuple[str, ...]:
    """The data's own names, or else each entry's place, from 0."""
    return data.features or tuple(map(str, range(math.prod(data.x.shape[1:]))))


def read_feature_file(source: Path | GivenFeatures, data: Dataset) -> FeatureTable:
    """The table of a file or of `GivenFeatures`, checked against the data that it describes."""
    with blame(source, csv.Error, EOFError):
        if data.x.dtype.kind != "f" or data.is_image:
            raise InputError("--features describes numeric features, and the data has none.")
        if isinstance(source, GivenFeatures):
            table = table_of(source.frame)
        else:
            table = open_table(source, needed="feature")
        header = [cell.strip().lower() for cell in table.header or ()]
        columns = dict(zip(header, table.texts(), strict=True))
        for key in header:
            if PANDAS_INDEX.fullmatch(key) or REMARK.fullmatch(key):
                columns.pop(key, None)
        if (
            "feature" not in header
            or not len(set(header)) == len(header) > 1
            or columns.keys() - set(_COLUMNS)
        ):
            raise InputError(
                f"its header must name the column feature and some of {', '.join(_COLUMNS[1:])}, "
                f"and it has {listed(header)}."
            )
        return _checked(
            table, {key: [c.strip() for c in cells] for key, cells in columns.items()}, data
        )


def _checked(table: Table, columns: dict[str, list[str]], data: Dataset) -> FeatureTable:
    names, values = [name.strip() for name in feature_names(data)], data.x.reshape(len(data), -1).T
    places: list[int] = []
    for row, name in enumerate(columns["feature"]):
        if names.count(name) != 1:
            raise InputError(
                f"{table.place(row)} names {name!r}, which is not one feature of the data "
                f"({listed(names)})."
            )
        if names.index(name) in places:
            raise InputError(f"{table.place(row)} names {name!r} again.")
        places.append(names.index(name))

    move, low, high = np.full((3, len(names)), np.nan)
    features = FeatureTable(move, low, high, [None] * len(names))
    given = [
        (row, key) for key in _NUMBERS for row, cell in enumerate(columns.get(key, ())) if cell
    ]
    numbers = read_numbers(
        [columns[key][row] for row, key in given],
        lambda i: f"{table.place(given[i][0])}, column {given[i][1]}",
        table.decimal_marks,
    )
    for (row, key), number in zip(given, numbers, strict=True):
        getattr(features, key)[places[row]] = number
    for row, i in enumerate(places):
        features.kinds[i] = columns["kind"][row].lower() or None if "kind" in columns else None
        is_numeric = features.kinds[i] in ("real", "whole") or not np.isnan([low[i], high[i]]).all()
        if i in data.texts and is_numeric:
            raise InputError(f"{table.place(row)}: {names[i]} holds text, so it is a category.")
        if i in data.texts:
            features.kinds[i] = features.kinds[i] or "category"
        if fault := _fault(features, i, values[i]):
            raise InputError(f"{table.place(row)}, for {names[i]}: {fault}.")
    return features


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
        ((column % 1 > 0) & (table.kinds[i] == "whole"), "not a whole number"),
    ):
        if wrong.any():
            return f"input {wrong.argmax()} has {column[wrong.argmax()]:g}, which is {what}"
    return ""
