"""The result folder: summary.json, results.csv, arrays.npz and report.html."""

import contextlib
import csv
import io
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from .._base.atomic import replacing, sync_folder, write_bytes
from .._base.errors import ResourceError
from .._base.folders import FILES, FORMAT_VERSION, PROGRESS
from .outcome import Outcome, plain
from .pictures import to_png
from .report import render

_STALE = (
    *("images/candidate-*.png", "answers/instance-*.txt"),
    *(f".{name}.*.partial" for name in FILES),
)


def summary_of(outcome: Outcome, name: str, run: Mapping[str, Any]) -> dict[str, Any]:
    """The summary, with what made it."""
    record = {
        "format_version": FORMAT_VERSION,
        "kind": name,
        **outcome.summary,
        "warnings": outcome.warnings,
        "run": run,
    }
    return plain(record)


def write_folder(folder: Path, outcome: Outcome, name: str, run: Mapping[str, Any]) -> None:
    """Write the results. Earlier ones stay whole until all the new ones are on the disk."""
    staged = folder / PROGRESS / "results"
    shutil.rmtree(staged, ignore_errors=True)
    try:
        _write_files(staged, outcome, name, run)
        _move_files(staged, folder)
    except OSError as error:
        raise ResourceError(f"{folder}: cannot write: {error.strerror or error}") from error
    finally:
        shutil.rmtree(staged, ignore_errors=True)
        with contextlib.suppress(OSError):
            staged.parent.rmdir()


def _write_files(folder: Path, outcome: Outcome, name: str, run: Mapping[str, Any]) -> None:
    with replacing(folder / "arrays.npz") as file:
        np.savez_compressed(file, **cast(Mapping[str, Any], outcome.arrays))
    write_bytes(folder / "results.csv", _csv(outcome.columns).encode(errors="backslashreplace"))
    for path, text in outcome.texts.items():
        write_bytes(folder / path, text.encode(errors="backslashreplace"))
    for row, image in outcome.images.items():
        write_bytes(folder / "images" / f"candidate-{row:05}.png", to_png(image))
    write_bytes(folder / "report.html", render(outcome, name, run).encode(errors="replace"))
    summary = json.dumps(summary_of(outcome, name, run), indent=2)
    write_bytes(folder / "summary.json", f"{summary}\n".encode())


def _move_files(staged: Path, folder: Path) -> None:
    """summary.json goes first and comes last, so that it marks a folder of one run."""
    files = [path.relative_to(staged) for path in sorted(staged.rglob("*")) if path.is_file()]
    for parent in {path.parent for path in files}:
        (folder / parent).mkdir(exist_ok=True)
    (folder / "summary.json").unlink(missing_ok=True)
    for pattern in _STALE:
        for stale in folder.glob(pattern):
            stale.unlink()
    for path in files:
        if path != Path("summary.json"):
            (staged / path).replace(folder / path)
    sync_folder(folder)
    (staged / "summary.json").replace(folder / "summary.json")


def _csv(columns: Mapping[str, Any]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    for row in zip(*map(plain, columns.values()), strict=True):
        writer.writerow(map(_cell, row))
    return text.getvalue()


def _cell(value: Any) -> Any:
    # A spreadsheet would run a file name such as "=cmd()" as a formula.
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
