"""The roles of a table's columns: inputs, the label, a file name, or none."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..._base.errors import InputError
from .cells import BOOLEANS, as_digit, is_number, key_of, value_of
from .column_kinds import (
    LABEL_KEYS,
    REMARK,
    ROW_NUMBER,
    holds_amounts,
    holds_dates,
    holds_files,
    holds_identifiers,
    named_as,
)
from .dataset import Options
from .pixels import square_shape

_FILE_NAME = {"file", "filename", "path", "filepath", "name"}


class Columns(NamedTuple):
    """Places in a row. `told` and `why_label` say how they were chosen."""

    inputs: list[int]
    label: int | None
    file_name: int | None
    features: tuple[str, ...] | None
    told: list[str]
    left_out: list[str]
    why_label: str
    named_as: str | None


def find_columns(
    sample: list[list[str]], header: list[str] | None, picked: str | None, options: Options
) -> Columns:
    """`picked` names the input columns, between commas. Without it, the rules find them."""
    width, keys = len(header or sample[0]), [key_of(cell) for cell in header or ()]
    sample = _with_digits(sample, header)
    file_name = _file_names(sample, keys, options)
    if picked is not None:
        inputs = _pick(header, picked)
        rest = [i for i in range(width) if i not in inputs]
        label, why = _named_label(header or [], rest, options)
        told, left_out = [], []
    else:
        skipped = [0] if header and header[0].strip() in ("", "#") else []
        skipped += [i for i, key in enumerate(keys) if ROW_NUMBER.fullmatch(key)]
        if not header:
            skipped = list(itertools.takewhile(lambda i: _is_blank(sample, i), range(width)))
        skipped += _remarks(sample, keys, options)
        inputs = [i for i in range(width) if i != file_name and i not in skipped]
        apart = _dates_and_identifiers(sample, header, inputs, options)
        inputs = [i for i in inputs if i not in apart]
        label, why = _find_label(sample, header, inputs, options)
        inputs = [i for i in inputs if i != label]
        texts = [i for i in inputs if _is_text(sample, i)]
        if header and _is_input(len(inputs) - len(texts), options):
            skipped, inputs = skipped + texts, [i for i in inputs if i not in texts]
        in_file_order, inputs = inputs, _in_pixel_order(inputs, header, options)
        if not inputs:
            raise InputError("it has no column of inputs.")
        names = [
            (name.strip()[:30] or f"column {i + 1}")
            for i, name in enumerate(header or [""] * width)
        ]
        left_out = [names[i] for i in skipped if i != label]
        left_out += [f"{names[i]} ({kind})" for i, kind in apart.items()]
        told = ["pixels put in the order of their numbers"] if inputs != in_file_order else []

    features, kind = None, named_as([header[i] for i in inputs]) if header else None
    if header and (picked is not None or kind != "pixels" or not square_shape(len(inputs))):
        features = tuple(header[i].strip() for i in inputs)
    are_features = kind == "features" or not square_shape(len(inputs))
    if features and (picked is not None or (len(options.shape or "F") == 1 and are_features)):
        order = "the file's order" if picked is None else "the order given"
        told.append(f"features in {order} ({_listed(features)})")
    return Columns(inputs, label, file_name, features, told, left_out, why, kind)


def _with_digits(sample: list[list[str]], header: list[str] | None) -> list[list[str]]:
    """The sample, in which amounts such as `5%` and dummies such as `True` count as numbers.

    A lone column of True and False stays text, since it may hold the labels.
    """
    texts = {i: _texts(sample, i) for i in range(len(sample[0])) if _is_text(sample, i)}
    dummies = [i for i, cells in texts.items() if all(c.lower() in BOOLEANS for c in cells)]
    amounts = [i for i, cells in texts.items() if holds_amounts(header[i] if header else "", cells)]
    sample = [list(cells) for cells in sample]
    for cells in sample:
        for i in dummies if len(dummies) > 1 else ():
            cells[i] = as_digit(cells[i])
        for i in amounts:
            cells[i] = "0.5"  # Any fraction serves: the column is an input, and is refused if read.
    return sample


def _file_names(sample: list[list[str]], keys: list[str], options: Options) -> int | None:
    """The column that names each input. At either end, one headed `name` may be the labels."""
    place = next((i for i, key in enumerate(keys) if key in _FILE_NAME), None)
    if place is None or keys[place] != "name" or holds_files(texts := _texts(sample, place)):
        return place
    if options.labels is not None:
        return None if (options.labels, place) == ("last", len(keys) - 1) else place
    is_last = all(REMARK.fullmatch(key) for key in keys[place + 1 :])
    at_an_end = is_last or (place == 0 and 2 * len(set(texts)) <= len(texts))
    is_free = LABEL_KEYS.isdisjoint(keys) and _is_text(sample, place)
    return None if at_an_end and is_free and not holds_identifiers("", texts) else place


def _dates_and_identifiers(
    sample: list[list[str]], header: list[str] | None, columns: list[int], options: Options
) -> dict[int, str]:
    """The columns of text that are neither inputs nor classes, unless they are asked for."""
    wanted = LABEL_KEYS if options.labels is None else {key_of(options.labels)}
    asked = {"first": columns[:1], "last": columns[-1:]}.get(options.labels or "", [])
    found = {}
    for i in columns:
        heading = header[i] if header else ""
        if not _is_text(sample, i) or i in asked or key_of(heading) in wanted:
            continue
        if set(texts := _texts(sample, i)) <= set(options.classes or ()):
            continue
        if holds_dates(heading, texts):
            found[i] = "dates"
        elif holds_identifiers(heading, texts):
            found[i] = "identifiers"
    return found


def _remarks(sample: list[list[str]], keys: list[str], options: Options) -> list[int]:
    """The columns that are headed like remarks and hold text, unless that could be the labels."""
    if options.labels in ("first", "last"):
        return []
    has_label = options.labels is not None or not LABEL_KEYS.isdisjoint(keys)
    found = []
    for i, key in enumerate(keys):
        if REMARK.fullmatch(key) and key != key_of(options.labels or "") and _is_text(sample, i):
            texts = {cells[i].strip() for cells in sample}
            found += [i] * (has_label or len(texts) == 1 or "" in texts)
    return found


def _listed(names: Sequence[str]) -> str:
    return ", ".join(name.strip()[:30] for name in names[:8]) + ", …" * (len(names) > 8)


def _pick(header: list[str] | None, picked: str) -> list[int]:
    if not header:
        raise InputError("it has no header, so its columns cannot be picked by name.")
    places = []
    for name in picked.split(","):
        exact = [i for i, cell in enumerate(header) if cell.strip() == name.strip()]
        found = exact or [i for i, cell in enumerate(header) if key_of(cell) == key_of(name)]
        if len(found) != 1:
            raise InputError(
                f"it has {len(found) or 'no'} columns called {name!r} ({_listed(header)})."
            )
        places += found
    if len(set(places)) < len(places):
        raise InputError("a column is picked twice.")
    return places


def _named_label(header: list[str], rest: list[int], options: Options) -> tuple[int | None, str]:
    """The label among the columns that were not picked as inputs."""
    if options.labels == "none":
        return None, "none, as given"
    if options.labels in ("first", "last"):
        named = [i for i in rest if i == (0 if options.labels == "first" else len(header) - 1)]
    else:
        wanted = LABEL_KEYS if options.labels is None else {key_of(options.labels)}
        named = [i for i in rest if key_of(header[i]) in wanted]
    if len(named) == 1:
        return named[0], f"the column {header[named[0]].strip()}"
    if options.labels is not None:
        raise InputError(f"--labels {options.labels} is not one of the columns left unpicked.")
    if named:
        raise InputError("several columns could hold the labels. Name one with --labels.")
    return None, "none, since no other column is headed like a label"


def _texts(sample: list[list[str]], column: int) -> list[str]:
    return [cells[column].strip() for cells in sample]


def _is_text(sample: list[list[str]], column: int) -> bool:
    return not any(is_number(cells[column]) for cells in sample)


def _is_blank(sample: list[list[str]], column: int) -> bool:
    return not any(cells[column].strip() for cells in sample)


def _is_input(width: int, options: Options) -> bool:
    return width == math.prod(options.shape) if options.shape else bool(square_shape(width))


def _in_pixel_order(columns: list[int], header: list[str] | None, options: Options) -> list[int]:
    """Undoes a shuffle of columns such as pixel0, pixel1 or 1x1, 1x2. Sorting by name makes one."""
    if not header or not _is_input(len(columns), options) or len(options.shape or "HW") == 1:
        return columns
    names = {i: header[i].strip().lower() for i in columns}
    forms = {re.sub(r"[0-9]{1,9}", "#", name) for name in names.values()}
    if named_as(list(names.values())) == "features" and not options.shape:
        return columns
    if len(forms) > 1 or not re.fullmatch(r"[^#]*#|#x#", forms.pop()):
        return columns
    return sorted(columns, key=lambda i: [int(n) for n in re.findall(r"[0-9]{1,9}", names[i])])


def _find_label(
    sample: list[list[str]], header: list[str] | None, columns: list[int], options: Options
) -> tuple[int | None, str]:
    """The label's column, and the reason for choosing it."""
    if not columns or options.labels == "none":
        return None, "none, as given"
    first, last = columns[0], columns[-1]
    if options.labels in ("first", "last"):
        return (
            first if options.labels == "first" else last,
            f"the {options.labels} column, as given",
        )
    wanted = LABEL_KEYS if options.labels is None else {key_of(options.labels)}
    named = [i for i, cell in enumerate(header or ()) if key_of(cell) in wanted]
    if header and options.labels is None and "x" in map(key_of, header) and len(columns) > 2:
        named = [i for i in named if key_of(header[i]) != "y"]  # Beside x, it is a coordinate.
    if header and len(named) == 1:
        return named[0], f"the column {header[named[0]].strip()}"
    if options.labels is not None:
        raise InputError(f"--labels {options.labels} is neither a file nor the name of one column.")
    ends = f" ({_listed([header[first], header[last]])})" if header and not named else ""
    unclear = InputError(
        "it is not clear which column holds the labels. Give --labels first, last, none or a "
        f"column's name{ends}."
    )
    if named:
        raise unclear

    def values(column: int) -> list[float] | None:
        cells = [cells[column].strip() for cells in sample]
        return [value_of(c) for c in cells] if all(map(is_number, cells)) else None

    head, tail = values(first), values(last)
    # That 256 features have the width of an image says nothing of their labels.
    is_named = bool(header) and not options.shape
    is_named = is_named and named_as([(header or [])[i] for i in columns[1:-1]]) == "features"
    has_text = _is_text(sample, first) or _is_text(sample, last)
    if _is_input(len(columns), options) and not (is_named and has_text):
        # Labels and an image that has lost its last column are as wide as an image.
        second = values(columns[1]) if len(columns) > 1 else None
        if (
            head
            and not is_named
            and second
            and not any(second)
            and _is_small(head)
            and 2 * head.count(0) < len(head)
        ):
            raise unclear
        return None, "none, since the columns make a whole input"
    for column, place in ((first, "first"), (last, "last")):
        if _is_text(sample, column):
            _check_classes(_texts(sample, column), place, options)
            # Beside measurements, a last column of 0 and 1 is as likely to be the label.
            if tail and _is_small(tail) and any(not _is_whole(values(i)) for i in columns[1:-1]):
                raise unclear
            return column, f"the {place} column, since it holds text"
    if _is_input(len(columns) - 1, options) and not is_named:
        if head and tail and _looks_like_pixels_then_label(head, tail):
            raise unclear
        return first, "the first column, since the others make a whole input"
    if any(v and all(x >= 0 and x.is_integer() for x in v) for v in (head, tail)):
        raise unclear
    return None, "none, since neither the first nor the last column holds whole numbers"


def _check_classes(texts: list[str], place: str, options: Options) -> None:
    """Two rows with a word at the end of each are the smallest table of classes."""
    if len(set(texts)) == len(texts) > (2 if place == "last" else 1) and not options.classes:
        raise InputError(
            f"its {place} column differs in every row, so it could hold identifiers. If it holds "
            f"the labels, give --labels {place}; if not, --labels none or the label's column."
        )


def _is_whole(values: list[float] | None) -> bool:
    return values is not None and all(value.is_integer() for value in values)


def _is_small(values: list[float]) -> bool:
    return all(value.is_integer() for value in values) and 0 < max(values) < 50


def _looks_like_pixels_then_label(head: list[float], tail: list[float]) -> bool:
    """A corner pixel is blank throughout, or bright, or a fraction; a label is a small number."""
    blank, fraction = max(head) == 0, not all(value.is_integer() for value in head)
    return _is_small(tail) and (blank or fraction or max(head) >= 100)
