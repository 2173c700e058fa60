"""What made a result: the command, its settings, hashes of its inputs, versions and devices."""

import dataclasses
import hashlib
import importlib.metadata
import os
import platform
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

#: The parameters that may name a file.
_INPUTS = (
    *("model", "against", "generator", "judge", "classifier", "checkpoint", "network"),
    *("old", "new", "data", "test", "labels", "features", "query", "results"),
    *("start", "findings"),
)
#: Those that change no result.
_DELIVERY = (
    *("out", "overwrite", "json", "junit", "serialise_assignments", "deadline"),
    *("fail_under", "fail_on_regression", "max_loss", "max_class_loss"),
)


@dataclasses.dataclass
class Provenance:
    """One run of a command. Its inputs are hashed on first use, which follows their loading."""

    name: str
    arguments: Sequence[str]
    settings: Mapping[str, Any]
    _datasets: dict[str, str] = dataclasses.field(default_factory=dict)
    _files: dict[Path, str] = dataclasses.field(default_factory=dict)

    def note_dataset(self, source: str, data: Any) -> None:
        """Hashes data as it was read, which covers folders, names and files of labels."""
        from .._runner.fingerprint import fingerprint

        self._datasets[source] = fingerprint(data.x, data.y)

    def record(self) -> dict[str, Any]:
        """The `run` of a summary."""
        import jax

        packages = ("brink-jax", "jax", "jaxlib", "flax", "numpy")
        return {
            "command": shlex.join(["brink", *self.arguments]),
            "settings": self.settings,
            "seed": self.settings.get("seed"),
            "inputs": self.inputs(),
            "device": jax.local_devices()[0].device_kind,
            "devices": jax.device_count(),
            "processes": jax.process_count(),
            "versions": {name: version(name) for name in packages}
            | {"python": platform.python_version()},
        }

    def decisive(self) -> dict[str, Any]:
        """The settings that a resumed run has to share. A file may move, if it stays the same."""
        free = {*_DELIVERY, *_INPUTS} - {"labels"}
        if not self.name.startswith("train"):
            free.add("batch_size")
        return {name: value for name, value in self.settings.items() if name not in free}

    def inputs(self) -> dict[str, dict[str, str]]:
        """The source and the hashes of each input that was given."""
        found = {}
        for name in _INPUTS:
            value = self.settings.get(name)
            for number, given in enumerate(value if isinstance(value, list | tuple) else [value]):
                if given is None:
                    continue
                entry = {"source": str(given)}
                if (path := _file_behind(name, str(given))) is not None:
                    entry["sha256"] = self._hash(path)
                if name in ("data", "test", "findings") and str(given) in self._datasets:
                    entry["arrays_sha256"] = self._datasets[str(given)]
                if name != "labels" or path is not None:
                    found[f"{name} {number + 1}" if number else name] = entry
        return found

    def _hash(self, path: Path) -> str:
        if path not in self._files:
            with path.open("rb") as file:
                self._files[path] = hashlib.file_digest(file, "sha256").hexdigest()
        return self._files[path]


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
