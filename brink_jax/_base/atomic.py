"""Writing files so that an interruption or a full disk leaves the old ones whole."""

import contextlib
import errno
import glob
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .errors import InputError, ResourceError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete."""
    partial = path.with_name(f".{_short(path)}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise ResourceError(f"{path}: cannot write: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, data: bytes) -> None:
    """Replace `path` with `data`, all at once."""
    with replacing(path) as file:
        file.write(data)


def remove_partials(path: Path) -> None:
    """Removes what killed runs left of `path`. No other process may be writing it."""
    if path.name == _short(path):
        for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
            if partial.name.removeprefix(f".{path.name}.").removesuffix(".partial").isdecimal():
                partial.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Makes the renames so far reach the disk before those to come, where the system can."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def _short(path: Path) -> str:
    """Its name, cut so that a suffix fits in a name's 255 bytes."""
    return path.name if len(os.fsencode(path.name)) <= 200 else path.name[:50]


def check_writable(path: Path) -> None:
    """Fail now, and not after the work, if `path` could not be made. Leaves nothing behind."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{path}: cannot write in {folder}: {error.strerror}") from error
