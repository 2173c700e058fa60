"""A generator's training state on disk, so that training resumes exactly where it stopped."""

from pathlib import Path
from typing import Any

import numpy as np

from ..._base.errors import InputError
from ..._formats import store
from ..._results.outcome import plain

_KIND = "training checkpoint"


def save_checkpoint(
    path: Path, arrays: dict[str, Any], settings: dict[str, Any], history: list[Any]
) -> None:
    """Store a state's arrays, the settings that made them, and the measurements so far."""
    store.write(path, _KIND, plain({"settings": settings, "history": history}), arrays)


def load_checkpoint(
    path: Path, settings: dict[str, Any]
) -> tuple[dict[str, np.ndarray], list[Any]]:
    """The stored arrays and measurements, provided that the same settings made them."""
    try:
        kind, config, arrays = store.read(path)
    except InputError as error:
        error.add_note(f"Restore it from a copy, or delete {path.parent} to start again.")
        raise
    if kind != _KIND:
        raise InputError(f"{path}: holds a {kind}, not a {_KIND}")
    for name, value in plain(settings).items():
        if config["settings"].get(name) != value:
            raise InputError(
                f"{path}: is from a run with another {name}; "
                f"choose another --out, or delete {path.parent} to start again"
            )
    return arrays, config["history"]
