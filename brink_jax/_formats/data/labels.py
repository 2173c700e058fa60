"""The rules that turn stored labels into class numbers."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from ..._base.errors import InputError
from .cells import MISSING, is_number, key_of, value_of

MAX_LABEL = 1_000_000
IN_SORTED_ORDER = "numbered in sorted order"
#: These tell classes apart, as in `<=50K` and `>50K`, or `A+` and `A-`.
_SIGNS = re.compile(r"[<>=≤≥+]|-$")


def settle_labels(
    y: np.ndarray, count: int, classes: Sequence[str] | None
) -> tuple[np.ndarray, tuple[str, ...] | None, dict[str, str]]:
    """int32 labels, the classes' names if there are any, and the rules that were applied."""
    rules, classes = {}, classes and [_plain(name) for name in classes]
    if y.ndim == 2 and y.shape in ((count, 1), (1, count)):
        y = y.reshape(-1)
    if y.ndim != 1 and not (y.ndim == 2 and y.dtype.kind in "biuf" and np.isin(y, (0, 1)).all()):
        raise InputError(f"its labels have shape {y.shape}, and are not one-hot rows or tags.")
    if len(y) != count:
        raise InputError(f"it has {count:,} inputs but {len(y):,} labels.")
    if y.ndim == 2 and (y.sum(axis=1) != 1).any():
        tags = tuple(classes) if classes else None
        return y.astype(np.int32), tags, {"classes": "independent tags, a column for each"}
    if y.ndim == 2:
        y, rules = y.argmax(axis=1), {"classes": "the place of the 1 in each one-hot row"}

    # As for support vector machines. They are names, so that a model's own are matched.
    if {_plain(str(label)).removesuffix(".0").lstrip("+") for label in set(y.tolist())} == {
        "-1",
        "1",
    }:
        numbers, texts = None, [f"{float(label):g}" for label in y.tolist()]
    elif y.dtype.kind in "biuf":
        numbers = _numbers(y)
        texts = [str(number) for number in numbers]
    else:
        texts = [(t.decode(errors="replace") if isinstance(t, bytes) else t) for t in y.tolist()]
        texts = [_plain(text) for text in texts]
        if "" in texts:
            raise InputError(f"input {texts.index('')} has an empty label.")
        numbers = None
        if all(map(is_number, texts)) and not set(texts) <= set(classes or ()):
            numbers = _numbers(np.array([value_of(text) for text in texts]))

    if numbers is not None and not set(texts) <= set(classes or ()):
        if classes is not None and numbers.max() >= len(classes):
            raise InputError(f"it has the label {numbers.max()}, but {len(classes)} class names.")
        return numbers, None if classes is None else tuple(classes), rules

    names = tuple(sorted(set(texts)) if classes is None else classes)
    index = {name: label for label, name in enumerate(names)}
    if unknown := sorted(set(texts) - set(names)):
        raise InputError(f"its label {unknown[0]!r} is not among the class names given.")
    listed = ", ".join(f"{label} {name}" for label, name in enumerate(names[:10]))
    how = IN_SORTED_ORDER if classes is None else "numbered as given"
    rules = {"classes": f"{how}: {listed}{', …' if len(names) > 10 else ''}"}
    return np.array([index[text] for text in texts], np.int32), names, rules


def _plain(name: str) -> str:
    """macOS spells the accents in a folder's name apart from their letters."""
    return unicodedata.normalize("NFC", name.strip())


def _numbers(y: np.ndarray) -> np.ndarray:
    values = y.astype(np.float64)
    bad = ~((values >= 0) & (values < MAX_LABEL) & (values == np.floor(values)))
    if bad.any():
        raise InputError(
            f"input {bad.argmax()} has the label {values[bad.argmax()]:g}. A label is a class name "
            f"or a whole number from 0 to {MAX_LABEL - 1:,}. For a regressor, use brink certify "
            "--tolerance."
        )
    return values.astype(np.int32)


def check_spelling(labels: list[str], place: Callable[[int], str]) -> None:
    """Refuses labels that would become classes of their own by accident."""
    spellings: dict[str, str] = {}
    for text in dict.fromkeys(labels):
        if text.lower() in MISSING:
            instead = f", but {text!r}" if text else ""
            raise InputError(f"{place(labels.index(text))} has no label{instead}.")
        if is_number(text) != is_number(labels[0]):
            other = labels[0]
        else:
            key = key_of(text) and key_of(text) + "".join(_SIGNS.findall(text))
            other = text if is_number(text) else spellings.setdefault(key or text, text)
        if other != text:
            raise InputError(
                f"{place(labels.index(other))} has the label {other[:30]!r}, and "
                f"{place(labels.index(text))} has {text[:30]!r}. If both are classes, list all "
                "classes with --class-names."
            )
