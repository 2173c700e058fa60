"""Where a command's results go, and where its unfinished work waits until they are written."""

import contextlib
import itertools
import json
import os
import shutil
from pathlib import Path
from typing import Any

from .._base.atomic import check_writable, remove_partials, write_bytes
from .._base.errors import InputError
from .._base.folders import PROGRESS
from .._base.lock import NAME as LOCK
from .._base.lock import FolderLock, Held
from .._formats.earlier import settings_of_run
from .outcome import plain, show
from .provenance import Provenance

FORMAT_VERSION = 1
_RECORD = "run.json"


class Destination:
    """A result folder, or a model file, for one run of a command.

    The run holds a lock on the folder of its unfinished work until it is closed. Once there is
    work to keep, that folder gets a record of the settings and the inputs, and no later run may
    use the place unless told to overwrite it.
    """

    def __init__(
        self, out: Path | None, run: Provenance, *, overwrite: bool, is_file: bool = False
    ) -> None:
        self._out, self._run, self._overwrite, self._is_file = out, run, overwrite, is_file
        self._claimed: Path | None = None
        self._lock: FolderLock | None = None
        if out is None and overwrite and Path(f"brink-{run.name}").is_file():
            raise InputError(f"brink-{run.name}: is a file; name a folder with --out")
        if out is None:
            check_writable(Path(f"brink-{run.name}"))
            return
        try:
            self._check(out, with_inputs=False)
            self._hold(out)
            self._check(out, with_inputs=False)  # Another run may have ended meanwhile.
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise InputError(f"{out}: cannot write: {error.strerror}") from error
            raise

    def progress(self, claim: bool) -> Path:
        """The folder of unfinished work. With `claim`, it gets its record if need be."""
        return self._progress_of(self.place(claim=claim))

    def place(self, *, claim: bool) -> Path:
        """The result folder or the model file. Call it once the inputs have been read."""
        if self._claimed is not None:
            return self._claimed
        self._out = place = self._out or self._hold_default()
        self._check(place, with_inputs=True)
        progress = self._progress_of(place)
        if self._difference(progress, with_inputs=True):
            _empty(progress)
        if claim:
            text = json.dumps(self._identity(with_inputs=True), indent=2)
            write_bytes(progress / _RECORD, text.encode())
            self._claimed = place
        return place

    def finish(self) -> None:
        """Removes the unfinished work, now that the results are whole."""
        assert self._out is not None
        with contextlib.suppress(OSError):
            _empty(self._progress_of(self._out))
            if self._is_file:
                remove_partials(self._out)

    def close(self) -> None:
        """Lets other runs have the place."""
        if self._lock is not None:
            self._lock.release()
            self._lock = None

    @property
    def has_saved_work(self) -> bool:
        """Whether this run has put anything on disk."""
        return self._claimed is not None

    def _progress_of(self, place: Path) -> Path:
        return place.with_name(f"{place.name}.{PROGRESS}") if self._is_file else place / PROGRESS

    def _hold(self, place: Path) -> None:
        try:
            self._lock = FolderLock(self._progress_of(place))
        except Held:
            raise InputError(
                f"{place}: another run is writing it now; wait for that, or choose another --out"
            ) from None

    def _hold_default(self) -> Path:
        """This command's own unfinished folder, or else a new one."""
        name = self._run.name
        for progress in sorted(Path().glob(f"brink-{name}*/{PROGRESS}")):
            if self._difference(progress, with_inputs=True) == "":
                with contextlib.suppress(Held):
                    self._lock = FolderLock(progress)
                    return progress.parent
        if self._overwrite:
            self._hold(place := Path(f"brink-{name}"))
            return place
        for number in itertools.count(1):
            place = Path(f"brink-{name}-{number}" if number > 1 else f"brink-{name}")
            with contextlib.suppress(Held):
                if _is_unused(place):
                    self._lock = FolderLock(place / PROGRESS)
                    if _is_unused(place):
                        break
                    self.close()
        return place

    def _check(self, out: Path, *, with_inputs: bool) -> None:
        difference = None
        if out.name or not self._is_file:
            difference = self._difference(self._progress_of(out), with_inputs=with_inputs)
        if difference and not self._overwrite:
            if self._lock is None:
                self._hold(out)  # That run may be under way, and not unfinished.
            raise InputError(
                f"{out}: has an unfinished run with {difference}; repeat that command to "
                "finish it, choose another --out, or pass --overwrite to drop it"
            )
        overwrite = self._overwrite or difference == ""
        if out.exists() and out.is_dir() == self._is_file:
            found, wanted = ("folder", "file") if self._is_file else ("file", "folder")
            raise InputError(f"{out}: is a {found}; --out names a {wanted} here")
        # Once the work has begun, a file at that place is this run's own.
        if self._is_file and out.exists() and not (overwrite or with_inputs):
            raise InputError(f"{out}: exists; pass --overwrite to replace it")
        if out.is_dir() and not overwrite and any(x.name != PROGRESS for x in out.iterdir()):
            raise InputError(f"{out}: is not empty; pass --overwrite to replace the results in it")
        check_writable(out if self._is_file else out / "summary.json")

    def _identity(self, *, with_inputs: bool) -> dict[str, Any]:
        inputs = self._run.hashes() if with_inputs else {}
        return plain(
            {
                "format_version": FORMAT_VERSION,
                "kind": self._run.name,
                "command": self._run.command,
                "settings": {name: self._run.described(name) for name in self._run.settings},
                "inputs": inputs,
            }
        )

    def _difference(self, progress: Path, *, with_inputs: bool) -> str | None:
        """How the run in `progress` differs from this: "" if not at all, None if there is none."""
        if not os.path.exists(progress / _RECORD):
            return None
        ours = self._identity(with_inputs=with_inputs)
        try:
            theirs = json.loads((progress / _RECORD).read_bytes())
            if theirs["format_version"] > FORMAT_VERSION:
                return "a later version of Brink"
            if theirs["kind"] != ours["kind"]:
                return f"the command {theirs['kind']}"
            # A flag that only one of two releases has is left to the stages' fingerprints.
            for name, value in plain(settings_of_run(theirs, self._run.settings)).items():
                if ours["settings"].get(name, value) != value:
                    given = "left out" if value is None or value is False else show(value)
                    return f"--{name.replace('_', '-')} {given}"
            for name in sorted({*ours["inputs"], *theirs["inputs"]}) if with_inputs else ():
                if _content(ours["inputs"].get(name)) != _content(theirs["inputs"].get(name)):
                    return f"other contents for its {name}"
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return "a damaged record"
        return ""


def _empty(progress: Path) -> None:
    """Removes all but the lock. The record goes last, so that no work outlives it."""
    for path in sorted(progress.iterdir(), key=lambda path: path.name == _RECORD):
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != LOCK:
            path.unlink()


def _is_unused(folder: Path) -> bool:
    """Whether it holds no more than a run leaves that is killed before its first save."""
    spare = (folder / PROGRESS, folder / PROGRESS / LOCK)
    if not folder.is_dir():
        return not os.path.lexists(folder)
    return all(path in spare for path in folder.rglob("*"))


def _content(entry: dict[str, str] | None) -> Any:
    """What identifies an input: its hash, and for a module the name that is taken from it."""
    if entry is None:
        return None
    if "arrays_sha256" in entry:
        return entry["arrays_sha256"]
    _, colon, name = entry["source"].rpartition(":")
    return entry.get("sha256", entry["source"]), name if colon and name.isidentifier() else None
