"""What made a result: the command, its settings, hashes of its inputs, versions and devices."""

import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import importlib.metadata
import os
import platform
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from .._base.blame import name_of
from .._runner.fingerprint import fingerprint

_CURRENT: contextvars.ContextVar["Provenance"] = contextvars.ContextVar("run")


@dataclasses.dataclass
class Provenance:
    """One run of a command. Its inputs are hashed on first use, which follows their loading.

    Attributes:
        command: The command line, or the call from Python.
        values: Of each argument and option.
        inputs: The names of those that are models, data or other files.
        settings: The declaration of each option that a resumed run has to share.
        start: The `time.monotonic()` at which the command began.
        head_start: The seconds that a process of our own had used by then.
    """

    name: str
    command: str
    values: Mapping[str, Any]
    inputs: Sequence[str]
    settings: Mapping[str, Any]
    start: float
    head_start: float = 0.0
    _datasets: dict[str, str] = dataclasses.field(default_factory=dict)
    _files: dict[Path, str] = dataclasses.field(default_factory=dict)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Inside, this is the `current_run`."""
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def note_dataset(self, name: str, data: Any) -> None:
        """Hashes data as it was read, which covers folders, names and files of labels."""
        self._datasets[name] = fingerprint(data.x, data.y)

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """The `run` of a summary."""
        packages = ("brink-jax", "jax", "jaxlib", "flax", "numpy")
        return {
            "command": self.command,
            "settings": {name: self.described(name) for name in self.values},
            "seed": self.values.get("seed"),
            "inputs": self.hashes(),
            "device": jax.local_devices()[0].device_kind,
            "devices": jax.device_count(),
            "processes": jax.process_count(),
            "versions": {name: version(name) for name in packages}
            | {"python": platform.python_version()},
        }

    def described(self, name: str) -> Any:
        """A value as JSON can hold it. A model or an array is named by its kind."""
        value = self.values[name]
        if isinstance(value, Path):
            return str(value)
        if name in self.inputs and isinstance(value, tuple) and all(map(_is_text, value)):
            return value
        is_plain = isinstance(value, int | float | tuple | dict) and name not in self.inputs
        return value if value is None or is_plain else name_of(value)

    def hashes(self) -> dict[str, dict[str, str]]:
        """The source and the hashes of each input that was given."""
        found = {}
        for name in (*self.inputs, "labels"):
            value = self.described(name) if name in self.values else None
            for number, given in enumerate(value if isinstance(value, tuple) else [value]):
                if not isinstance(given, str):
                    continue
                entry = {"source": given}
                if (path := _file_behind(name, given)) is not None:
                    entry["sha256"] = self._hash(path)
                if name in self._datasets:
                    entry["arrays_sha256"] = self._datasets[name]
                if name != "labels" or path is not None:
                    found[f"{name} {number + 1}" if number else name] = entry
        return found

    def _hash(self, path: Path) -> str:
        if path not in self._files:
            with path.open("rb") as file:
                self._files[path] = hashlib.file_digest(file, "sha256").hexdigest()
        return self._files[path]


def current_run() -> Provenance:
    """That of the command which is running."""
    return _CURRENT.get()


def version(package: str) -> str:
    """The installed version of a package."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _file_behind(name: str, source: str) -> Path | None:
    module = source.rpartition(":")[0]
    places = [source, getattr(sys.modules.get(module), "__file__", None)]
    if module.endswith(".py"):
        places.append(module)
    if name == "network":
        places.append(source.partition("=")[2])
    if name == "results":
        places.append(f"{source}/arrays.npz")
    return next((Path(place) for place in places if place and os.path.isfile(place)), None)
