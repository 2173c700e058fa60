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
from collections.abc import Iterator, Mapping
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
        typed: The command line, if there is one.
        arguments: The positional ones, by name.
        options: The command's `Options`.
        start: The `time.monotonic()` at which the command began.
        head_start: The seconds that a process of our own had used by then.
    """

    name: str
    typed: str | None
    arguments: Mapping[str, Any]
    options: Any
    start: float
    head_start: float = 0.0
    _datasets: dict[str, str] = dataclasses.field(default_factory=dict)
    _files: dict[Path, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        declared = self.options.declared()
        self.values = {**self.arguments, **{name: getattr(self.options, name) for name in declared}}
        #: The names of the models, the data and the other files.
        self.inputs = [*self.arguments, *(k for k in declared if declared[k].role == "input")]
        #: The options that a resumed run has to share.
        self.settings = {name: each for name, each in declared.items() if each.role == "setting"}

    @property
    def command(self) -> str:
        """The command line, or the call from Python."""
        parts, declared = [], self.options.declared()
        for name in self.values:
            value = self.described(name)
            shown = value if str(value).startswith("<") else repr(value)
            if name in self.arguments:
                parts.append(shown)
            elif value != declared[name].default:
                parts.append(f"{name}={shown}")
        return self.typed or f"brink_jax.{self.name}({', '.join(parts)})"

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
        self._datasets[name] = fingerprint(data.x, data.y, *data.texts.items())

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
        may_be_object = name in self.arguments or self.options.declared()[name].kind is Any
        return name_of(value) if may_be_object and value is not None else value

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
