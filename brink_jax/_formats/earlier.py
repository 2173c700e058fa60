"""Readers of what earlier releases stored, each into today's form."""

import csv
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._base.blame import blame


def settings_of_run(record: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Of an unfinished run. Release 0.1.0 has each flag as it was typed, or its default then."""
    if "arguments" not in record:
        return record["settings"]
    typed = {word.partition("=")[0] for word in record["arguments"]}
    return {
        name: option.value_of(record["settings"][name])
        if typed & set(option.spelling.split("/"))
        else option.default
        for name, option in options.items()
        if name in record["settings"]
    }


def training_checkpoint(progress: Path, digest: str) -> list[np.ndarray]:
    """The leaves of a classifier's training state, if they lie in a checkpoint of their own."""
    from . import store

    if not (path := progress / f"checkpoint-{digest[:32]}.safetensors").exists():
        return []
    arrays = store.read(path)[2]
    return [arrays[str(place)] for place in range(len(arrays))]


def training_snapshot(restore: Callable[[Any], Any], first: Any) -> tuple[Any, ...]:
    """That state, from a snapshot with a 64-bit step and sum of losses, or else the first."""
    step, (weights, moments), total = restore((np.int64(0), first[1:3], np.float64(0)))
    return np.int32(step), weights, moments, np.float32(total)


def labels_in_table(path: Path, names: tuple[str, ...], index: np.ndarray) -> np.ndarray | None:
    """The first of these columns in the results.csv beside `path`, where 0.1.0 has its labels."""
    table = path.with_name("results.csv")
    if path.name != "arrays.npz" or not table.is_file():
        return None
    with blame(table, csv.Error, KeyError, TypeError, ValueError, OverflowError):
        with table.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file)
            name = next((name for name in names if name in (reader.fieldnames or ())), None)
            if name is None:
                return None
            labels = {int(row["index"]): int(row[name]) for row in reader}
        return np.array([labels[i] for i in index], np.int32)
