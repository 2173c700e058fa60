"""Opens a model file of any kind."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._base.blame import blame
from .._base.errors import InputError
from .._formats.foreign import refuse_pickled_estimator
from .._formats.hub import names_pretrained
from .._formats.store import is_stored, load_stored

_PICKLE, _ZIP = b"\x80", b"PK"


def load_model(path: str | os.PathLike[str], *, output: str | Sequence[str] | None = None) -> Any:
    """The model in a file, told by its content.

    An ONNX file gives a callable on one example, in the file's own layout and without the batch
    axis. It takes an argument for each input, and returns a tuple if it has several outputs, of
    which `output` picks some by name. An NVIDIA checkpoint gives a generator, with a warning for
    each setting that had to be assumed. A file from `save_model` gives what was saved.
    """
    if names_pretrained(os.fspath(path)):
        raise InputError(f"{path}: a model of transformers or timm opens with load_classifier.")
    path = Path(path)
    if is_onnx(path):
        from .._formats.onnx import load_onnx

        return load_onnx(path, output=output)
    if output is not None:
        raise InputError(f"{path}: it has one output, so leave --output out.")
    if is_stored(path):
        return load_stored(path)
    from .._formats.nvidia import load_checkpoint

    generator, notes = load_checkpoint(path)
    for note in notes:
        warnings.warn(f"{path}: {note}", stacklevel=2)
    return generator


def is_onnx(path: Path) -> bool:
    """Whether a model file is of none of the other kinds. ONNX has no mark of its own."""
    if path.is_dir():
        raise InputError(
            f"{path}: is a folder with no config.json, and not a model. MODEL comes before DATA."
        )
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: is not a regular file. Save a pipe's contents to a file first.")
    try:
        with path.open("rb") as file:
            head = file.read(64)
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}") from error
    if not head:
        raise InputError(f"{path}: is empty")
    if head.startswith(_PICKLE):
        with blame(path):
            refuse_pickled_estimator(head)
    is_safetensors = head[5:9] == b"\0\0\0{"
    return not (is_stored(path) or is_safetensors or head.startswith((_PICKLE, _ZIP)))
