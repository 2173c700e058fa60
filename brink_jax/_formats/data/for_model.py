"""A table as a model takes it: its columns by name, and its texts as codes."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .cells import ABSENT
from .dataset import Dataset

BY_NAME = "matched with the model's inputs by name"


def places_by_name(headings: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """For each of a model's inputs, the place of the one column that has its name."""
    # Exporters write an underscore for what cannot stand in an identifier.
    ours, theirs = ([re.sub(r"\W", "_", n.strip()) for n in each] for each in (headings, names))
    if not set(theirs) <= set(ours):
        ours, theirs = ([name.casefold() for name in each] for each in (ours, theirs))
    is_clear = [ours.count(name) == theirs.count(name) == 1 for name in theirs]
    return [ours.index(name) if ok else None for name, ok in zip(theirs, is_clear, strict=True)]


def coded(cells: Sequence[str], known: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """A column's codes, with NaN where it is missing, and the texts that they stand for.

    The texts that the model knows come first. Spaces around one do not tell it from another.
    """
    codes = {text.strip(): float(i) for i, text in enumerate(known)}
    codes = dict.fromkeys(ABSENT, np.nan) | codes | {text: i for i, text in enumerate(known)}
    distinct = set(cells) - codes.keys()
    others = sorted({cell.strip() for cell in distinct} - codes.keys())
    codes |= {text: len(known) + i for i, text in enumerate(others)}
    codes |= {cell: codes[cell.strip()] for cell in distinct}
    return np.array([codes[cell] for cell in cells], np.float64), (*known, *others)


def first_columns(data: Dataset) -> dict[str, Any]:
    """For results.csv: each input's place, and its name if it has one."""
    return {"index": np.arange(len(data))} | ({} if data.names is None else {"name": data.names})


def column_arrays(data: Dataset) -> dict[str, np.ndarray]:
    """For a result folder: the names of classes and matched columns, and `texts[column, code]`."""
    is_named = data.features is not None and data.rules.get("columns") == BY_NAME
    arrays = {"features": np.array(data.features, str)} if is_named else {}
    arrays |= {"classes": np.array(data.classes, str)} if data.classes else {}
    if texts := data.texts:
        size = max(map(len, texts.values()))
        rows = [[*texts.get(i, ()), *[""] * size][:size] for i in range(max(texts) + 1)]
        arrays["texts"] = np.array(rows, str)
    return arrays
