"""Opens a result folder that a command wrote earlier."""

import json
from pathlib import Path

import numpy as np

from .._base.errors import InputError
from .._formats.data.arrays import read_arrays
from .folder import FORMAT_VERSION, PROGRESS


def read_results(results: Path) -> tuple[Path, dict[str, np.ndarray]]:
    """The file and the arrays of a result folder, or of its arrays.npz alone."""
    path = results / "arrays.npz" if results.is_dir() else results
    if path.name == "arrays.npz":
        _check_whole(path.parent)
        _check_version(path.with_name("summary.json"))
    return path, read_arrays(path)


def _check_whole(folder: Path) -> None:
    """The arrays may travel alone, but beside a run's other files they need its summary."""
    others = (folder / name for name in ("results.csv", "report.html", PROGRESS))
    if not (folder / "summary.json").exists() and any(path.exists() for path in others):
        raise InputError(
            f"{folder}: has no summary.json, so it is unfinished, and may mix two runs; repeat "
            "the command that writes it"
        )


def _check_version(summary: Path) -> None:
    try:
        version = json.loads(summary.read_bytes())["format_version"]
        is_later = version > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return  # The arrays are checked on their own, and may travel without a summary.
    if is_later:
        raise InputError(
            f"{summary}: has format version {version}, and this Brink reads up to "
            f"{FORMAT_VERSION}; upgrade Brink"
        )
