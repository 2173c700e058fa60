"""Finished work on disk: .npz files, each written atomically and checked when it is read."""

import contextlib
import contextvars
import io
import re
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._base.atomic import write_bytes
from .._base.errors import InputError

FORMAT_VERSION = 1

Arrays = dict[str, np.ndarray]


class Journal:
    """A folder with a subfolder for each stage of a run, which is named by its fingerprint.

    `locate(claim)` gives the folder. `claim` is true when something is about to be written.
    """

    def __init__(self, locate: Callable[[bool], Path]) -> None:
        self._locate = locate

    def knows(self, label: str) -> bool:
        """Whether any stage of this label has left something."""
        return any(self._locate(False).glob(stage_name(label, "?" * 32)))

    @property
    def folder(self) -> Path:
        """It may not exist yet."""
        return self._locate(False)

    def read(self, stage: str, pattern: str) -> Iterator[Arrays]:
        """Each of the stage's files whose name matches. A damaged one is left out."""
        for path in sorted((self._locate(False) / stage).glob(f"{pattern}.npz")):
            try:
                arrays = decode(path.read_bytes())
                version = int(arrays.pop("format_version"))
            except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
                print(f"brink: warning: {path} is damaged; doing its work again", file=sys.stderr)
                continue
            if version > FORMAT_VERSION:
                raise InputError(f"{path}: is from a later version of Brink; upgrade Brink")
            yield arrays

    def write(self, stage: str, name: str, arrays: Arrays) -> None:
        """Adds a file to the stage, or replaces one."""
        data = encode(arrays | {"format_version": np.array(FORMAT_VERSION)})
        write_bytes(self._locate(True) / stage / f"{name}.npz", data)


def stage_name(label: str, digest: str) -> str:
    """The name of a stage's folder."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', label)[:40]}-{digest[:32]}"


def encode(arrays: dict[str, Any]) -> bytes:
    """The bytes of a .npz."""
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def decode(data: bytes) -> Arrays:
    """The inverse of `encode`."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # Reading a member to its end checks its CRC.
        return {
            name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)))
            for name in archive.namelist()
        }


_CURRENT: contextvars.ContextVar[Journal | None] = contextvars.ContextVar("journal")


@contextlib.contextmanager
def recording(journal: Journal | None) -> Iterator[None]:
    """Inside, a runner that has no folder of its own keeps its work in `journal`."""
    token = _CURRENT.set(journal)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def current() -> Journal | None:
    """The journal of the command that is running, if any."""
    return _CURRENT.get(None)


def is_in_command() -> bool:
    """Whether a command is running, with a journal or without."""
    return _CURRENT in contextvars.copy_context()
