"""Opens a result folder that a command wrote earlier, to replay it or as data."""

import json
from pathlib import Path

import numpy as np

from ..._base.errors import InputError
from ..._base.folders import FORMAT_VERSION, PROGRESS
from ..earlier import labels_in_table
from .arrays import read_arrays
from .dataset import Dataset, Options, Stored, are_settled

Arrays = dict[str, np.ndarray]
_BESIDE_ARRAYS = ("results.csv", "report.html", PROGRESS)


def is_result_folder(path: Path) -> bool:
    """Whether a command wrote it."""
    others = (path / name for name in ("summary.json", *_BESIDE_ARRAYS))
    return (path / "arrays.npz").is_file() and any(other.exists() for other in others)


def read_results(results: Path) -> tuple[Path, Arrays]:
    """The file and the arrays of a result folder, or of its arrays.npz alone."""
    path = results / "arrays.npz" if results.is_dir() else results
    if path.name == "arrays.npz":
        _check_whole(path.parent)
        _check_version(path.with_name("summary.json"))
    return path, read_arrays(path)


def read_found(folder: Path, options: Options) -> Stored:
    """The findings, counterexamples or boundary inputs of a result folder, as data."""
    path, arrays = read_results(folder)
    if "counterexample" in arrays:
        what, x, y = "counterexamples", arrays["counterexample"], kept_labels(path, arrays)
        whose = "those of the inputs that they were found near"
    elif {"index", "adversarial", "label_before"} <= set(arrays):
        forms = (f"adversarial{suffix}" for suffix in ("_text", "_features", ""))
        what, x = "findings", arrays[next(name for name in forms if name in arrays)]
        y, whose = true_labels(path, arrays), "the true ones of their originals"
        if y is None:
            y, whose = arrays["label_before"], "the fuzzed model's for their originals"
    elif {"image", "origin"} <= set(arrays):
        what, x, y = "boundary inputs", arrays["image"], arrays["origin"]
        whose = "the classes in which their searches began"
        found = arrays.get("found", np.ones(y.shape, bool)).astype(bool)
        if found.ndim != 1 or not found.shape == y.shape == x.shape[:1]:
            raise InputError("its arrays have different numbers of rows.")
        x, y = x[found], y[found]
    else:
        raise InputError("only the results of brink fuzz, certify, compare and boundary are data.")
    if not x.size:
        raise InputError(f"its run found no {what}.")
    x, rules = checked_inputs(x), {"inputs": f"the {what} of a result folder"}
    has_labels = y is not None and options.labels is None
    rules, data = rules | ({"labels": whose} if has_labels else {}), saved_rows(x, arrays)
    return Stored(x, y, rules=rules, settled=True, features=data.features, texts=data.texts)


def saved_rows(x: np.ndarray, arrays: Arrays) -> Dataset:
    """Inputs from a result folder, with the names and the texts of their columns."""
    names, table = arrays.get("features"), arrays.get("texts", np.zeros((0, 0), str))
    if (names is not None and names.shape != x.shape[1:]) or table.ndim != 2:
        raise InputError("its names of columns do not fit its rows.")
    texts = {i: tuple(filter(None, map(str, row))) for i, row in enumerate(table) if any(row)}
    for i, own in texts.items():
        if (
            x.ndim != 2
            or i >= x.shape[1]
            or not np.isin(np.nan_to_num(x[:, i]), range(len(own))).all()
        ):
            raise InputError("its texts do not fit its rows.")
    return Dataset(x, features=None if names is None else tuple(map(str, names)), texts=texts)


def checked_inputs(x: np.ndarray) -> np.ndarray:
    """Saved texts, images as uint8 or in [0, 1], or float32 rows or signals."""
    if x.dtype.kind in "iuf" and not are_settled(x):
        with np.errstate(over="ignore"):
            x = x.astype(np.float32)
    if are_settled(x) or (x.dtype == np.float32 and x.ndim == 2 and not np.isinf(x).any()):
        return x  # A table's missing cells are NaN.
    raise InputError("what it holds are not texts, images in [0, 1], or finite features.")


def true_labels(path: Path, arrays: Arrays) -> np.ndarray | None:
    """Of the findings of `brink fuzz`, if its data had labels."""
    if "true_label" in arrays:
        return arrays["true_label"]
    return labels_in_table(path, ("true_label",), arrays["index"])


def kept_labels(path: Path, arrays: Arrays) -> np.ndarray | None:
    """The label that each counterexample should have kept. A regressor's have none."""
    if "counterexample_true_label" in arrays:
        return arrays["counterexample_true_label"]
    index = arrays.get("counterexample_index")
    return None if index is None else labels_in_table(path, ("label", "predicted"), index)


def _check_whole(folder: Path) -> None:
    """The arrays may travel alone, but beside a run's other files they need its summary."""
    others = (folder / name for name in _BESIDE_ARRAYS)
    if not (folder / "summary.json").exists() and any(path.exists() for path in others):
        raise InputError(
            f"{folder}: has no summary.json, so it is unfinished, and may mix two runs; repeat "
            "the command that writes it"
        )


def _check_version(summary: Path) -> None:
    try:
        version = json.loads(summary.read_bytes())["format_version"]
        is_later = version > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return  # The arrays are checked on their own, and may travel without a summary.
    if is_later:
        raise InputError(
            f"{summary}: has format version {version}, and this Brink reads up to "
            f"{FORMAT_VERSION}; upgrade Brink"
        )
