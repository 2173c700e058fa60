"""One run at a time in a folder of unfinished work."""

import contextlib
from pathlib import Path

import filelock

NAME = "lock"


class Held(Exception):
    """Another process has the folder."""


class FolderLock:
    """Makes a folder and holds it. The system lets go of it when the process ends in any way."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._made = [path for path in (folder, *folder.parents) if not path.exists()]
        self._lock = filelock.FileLock(folder / NAME, timeout=0)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise Held from None
        except NotImplementedError:
            pass  # The file system has no locks, as on some clusters.
        except OSError:
            self._remove_if_empty()
            raise

    def release(self) -> None:
        """Also removes the folders that were made, if nothing was put in them."""
        with contextlib.suppress(OSError):
            (self.folder / NAME).unlink()
        self._lock.release()
        self._remove_if_empty()

    def _remove_if_empty(self) -> None:
        for path in (self.folder, *self._made):
            with contextlib.suppress(OSError):
                path.rmdir()
