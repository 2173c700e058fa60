"""Finds a source's format by its content, reads it, and applies the rules."""

import csv
import os
import tarfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.blame import blame, name_of
from ..._base.errors import InputError
from ..._base.limits import open_plain
from ..foreign import refuse_foreign_data
from . import cifar, folder, named
from .arrays import ZIP_DAMAGE, read_npy_array, read_npz
from .cells import key_of
from .class_names import read_class_names
from .dataset import Dataset, Options, Stored
from .idx import is_idx, read_idx, read_idx_array
from .label_table import read_label_table
from .labels import settle_labels
from .matlab import read_mat
from .objects import as_array, read_object
from .pixels import in_levels, settle_inputs, show
from .results import is_result_folder, read_found
from .samples import read_samples
from .table import is_spreadsheet, open_table

_NPY = b"\x93NUMPY"
_PLACES = (None, "none", "first", "last")
_DAMAGE = (*ZIP_DAMAGE, csv.Error, tarfile.TarError)


def load_dataset(
    source: Any,
    *,
    shape: Sequence[int] | None = None,
    layout: str | None = None,
    scale: int | None = None,
    labels: Any = None,
    classes: Sequence[str] | Path | None = None,
    resize: int | None = None,
) -> Dataset:
    """Reads images, features, signals or texts, and their labels if there are any.

    Each option overrides a rule of docs/data.md, and the result's `rules` tells which were applied.

    Args:
        source: A file, a folder, or a name such as `mnist:test`. `FILE:PART` picks an array or a
            split from a file that holds several, and `FILE:A,B,C` the input columns of a table.
            Or a NumPy, JAX or PyTorch array, a pair `(x, y)`, a DataFrame, a list of texts or a
            `Dataset`. It is never changed.
        shape: `(H, W)` or `(H, W, C)` for images, or `(F,)` for features. Image files are resized.
        layout: `"hwc"` or `"chw"`: how the file orders each image.
        scale: 1 or 255: the value of white.
        labels: `"first"`, `"last"`, `"none"`, the name of a column or an array, an IDX, .npy
            or CSV file, or the labels themselves.
        classes: The class names, in the order of the model's outputs, or the `Path` of a list.
        resize: Scales each image file's shorter side to this, and crops its centre to `shape`.

    Raises:
        ValueError: The source is unusable or ambiguous. The message names it and the cause.
    """
    names, aliases = read_class_names(classes) if isinstance(classes, Path) else (classes, {})
    sizes, order = None if shape is None else tuple(shape), layout and layout.lower()
    options = Options(sizes, order, scale, labels, names, resize, aliases)
    return read_dataset(source, options)


def read_dataset(source: Any, options: Options) -> Dataset:
    """`load_dataset`, with its options in one."""
    if isinstance(source, os.PathLike):
        source = os.fspath(source)
    with blame(name_of(source, "the data"), *_DAMAGE):
        _check(options)
        labels = options.labels
        if _is_pair(source):
            source, labels = source[0], source[1] if labels is None else labels
        if isinstance(labels, os.PathLike):
            labels = os.fspath(labels)
        are_given = labels is not None and not isinstance(labels, str)
        are_in_file = not are_given and labels not in _PLACES and os.path.isfile(labels)
        options = replace(options, labels="none" if are_given or are_in_file else labels)
        stored = (
            _read(*_locate(source), options)
            if isinstance(source, str)
            else read_object(source, options)
        )
        if are_given:
            stored.y, stored.classes, stored.rules["labels"] = as_array(labels), None, "as given"
        elif are_in_file:
            _read_labels(Path(labels), stored, options)
        elif labels == "none":
            stored.y = None
        return _settle(stored, options)


def _is_pair(source: Any) -> bool:
    """A tuple of two texts is data, as a list of them is."""
    return isinstance(source, tuple) and len(source) == 2 and not isinstance(source[1], str)


def _check(options: Options) -> None:
    if options.shape is not None and not (1 <= len(options.shape) <= 4 and min(options.shape) > 0):
        raise InputError(
            "--shape is H,W,C or H,W, a volume's four sizes, or a number of features, not "
            f"{options.shape}."
        )
    if options.resize is not None and len(size := options.shape or options.fit or ()) < 2:
        raise InputError("--resize needs --shape H,W: the size of the crop.")
    if options.resize is not None and not min(size[:2]) <= options.resize <= 8192:
        raise InputError(f"--resize is from {min(size[:2])}, the crop's shorter side, to 8,192.")
    if options.layout not in (None, "hwc", "chw"):
        raise InputError(f"--data-layout is hwc or chw, not {options.layout}.")
    if options.scale not in (None, 1, 255):
        raise InputError(f"--scale is 1 or 255, not {options.scale}.")
    if options.classes is not None and (
        isinstance(options.classes, str) or len(set(options.classes)) != len(options.classes)
    ):
        raise InputError("the class names must be a list of different names.")


def _locate(text: str) -> tuple[Path, str | None]:
    if not text:
        raise InputError("the name of the data is empty.")
    if (path := Path(text).expanduser()).exists():
        return path, None
    name, _, part = text.rpartition(":") if ":" in text else (text, "", "")
    if name.lower() in named.PUBLISHED:
        path = named.fetch(name.lower(), part.lower() or None)
        return path, part.lower() if name.lower() == "cifar10" else None
    if name and part and (path := Path(name).expanduser()).exists():
        return path, part
    raise InputError(
        f"no such file or folder, nor one of {', '.join(named.PUBLISHED)} with :train or :test."
    )


def _read(path: Path, part: str | None, options: Options) -> Stored:
    head = b"" if path.is_dir() else _head(path)
    is_results = is_result_folder(path)
    is_images = not is_results and (path.is_dir() or path.suffix.lower() in folder.SUFFIXES)
    if options.resize is not None and not is_images:
        raise InputError("--resize applies to image files only.")
    if is_images and len(options.shape or options.fit or ()) == 4:
        raise InputError("it holds images. Give volumes or clips as an array, such as an .npz.")
    if head.startswith(b"PK") and not is_spreadsheet(path):
        return read_npz(path, part, options)
    if head.startswith(b"MATLAB "):
        return read_mat(path, part, options)

    is_archive = head[257:262] == b"ustar"
    is_batches = path.is_dir() and cifar.is_cifar_folder(path)
    is_batch = path.name.removesuffix(".gz").endswith(".bin") and not path.is_dir()
    is_array = is_idx(head) or head.startswith(_NPY)
    if not (is_archive or is_batch or is_images or is_results or is_array):
        refuse_foreign_data(head)
        headings = {key_of(name) for name in [*(part or "").split(","), options.labels or ""]}
        headings |= set(map(key_of, (options.schema and options.schema.names) or ()))
        table = open_table(path, headings - {"", "none", "first", "last"})
        return read_samples(table, part, options)

    if part is not None and not (is_archive or is_batches):
        raise InputError(f"it has no parts, so leave out :{part}.")
    if options.labels not in (None, "none"):
        raise InputError(
            f"--labels {options.labels} is not a file, and this format has no columns."
        )
    if is_results:
        return read_found(path, options)
    if is_archive:
        return cifar.read_cifar_archive(path, part)
    if is_batches:
        return cifar.read_cifar_folder(path, part)
    if is_images:
        return folder.read_images(path, options)
    if head.startswith(_NPY):
        return Stored(read_npy_array(path))
    # A CIFAR-10 record may begin as an IDX header does, so the size decides.
    if is_batch and not (is_idx(head) and path.stat().st_size % cifar.RECORD):
        return cifar.read_cifar_batch(path)
    return read_idx(path, options)


def _head(path: Path) -> bytes:
    if not path.is_file():
        raise InputError("it is not a regular file. Save a pipe's contents to a file first.")
    with open_plain(path) as file:
        if head := file.read(512):
            return head
    raise InputError("the file is empty.")


def _read_labels(path: Path, stored: Stored, options: Options) -> None:
    with blame(path, *_DAMAGE):
        head = _head(path)
        if is_idx(head) or head.startswith(_NPY):
            stored.y = read_idx_array(path) if is_idx(head) else read_npy_array(path)
            stored.rules["labels"] = f"from {path.name}"
        elif head.startswith(b"PK") and not is_spreadsheet(path):
            raise InputError("a file of labels is IDX, .npy or a table.")
        else:
            refuse_foreign_data(head)
            read_label_table(open_table(path), path.name, stored, options)


def _settle(stored: Stored, options: Options) -> Dataset:
    if stored.x.size == 0:
        raise InputError("it holds no inputs.")
    shape = stored.x.shape[1:]
    if stored.texts and not options.takes_missing:
        raise InputError("it has columns of text, which only a model with text inputs takes.")
    is_missing = np.isnan(stored.x) if stored.x.dtype.kind == "f" and len(shape) == 1 else False
    if stored.texts or (options.takes_missing and np.any(is_missing)):
        filled = replace(stored, x=np.where(is_missing, 0, stored.x))
        stored = settle_inputs(filled, replace(options, shape=shape))
        stored.x = np.where(is_missing, np.float32(np.nan), stored.x)
    elif not stored.settled or np.any(is_missing):
        stored = settle_inputs(stored, options)
    elif options.scale == 1 or options.layout == "chw":
        raise InputError("its format fixes the scale and the layout, so leave those options out.")
    elif options.shape is not None and shape[: len(options.shape)] != options.shape:
        raise InputError(f"its inputs are {show(shape)}, not --shape {show(options.shape)}.")
    elif len(shape) == 3 and stored.x.dtype != np.uint8 and not options.keep_floats:
        stored = in_levels(stored, 1, keep_floats=False, may_round=True)
    if "inputs" not in stored.rules:  # A run's findings have been through a processor already.
        stored = folder.in_own_size(stored, options.own_size)

    rules = dict(stored.rules)
    data = Dataset(stored.x, None, stored.names, None, rules, stored.features, stored.rounding)
    data = replace(data, texts=stored.texts)
    if stored.y is None:
        rules.setdefault("labels", "none")
        return data
    if options.regression:
        rules["labels"] = f"{rules.get('labels', 'those of the data')}, set aside"
        return data
    if options.aliases and stored.y.ndim == 1 and stored.y.dtype.kind in "OU":
        stored.y = np.array([options.aliases.get(label, label) for label in stored.y], object)
    y, classes, applied = settle_labels(stored.y, len(data), options.classes or stored.classes)
    return replace(data, y=y, classes=classes, rules=rules | applied)
