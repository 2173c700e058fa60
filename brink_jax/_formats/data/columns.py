"""The roles of a table's columns: inputs, the label, a file name, or none."""

import itertools
import math
import re
from typing import NamedTuple

from ..._base.blame import listed
from ..._base.errors import InputError
from .cells import key_of, numbers_in
from .column_kinds import (
    LABEL_KEYS,
    REMARK,
    ROW_NUMBER,
    TEXT_KEYS,
    TEXT_LABEL_KEYS,
    Column,
    holds_files,
    holds_prose,
    named_as,
)
from .dataset import Options
from .for_model import places_by_name
from .pixels import square_shape

_FILE_NAME = {"file", "filename", "path", "filepath", "name"}
#: A table with more columns is one of features.
_MOST_BESIDE_TEXT = 16


class Roles(NamedTuple):
    inputs: list[Column]
    label: Column | None
    file_name: Column | None = None
    left_out: tuple[str, ...] = ()


def text_roles(columns: list[Column], picked: str | None, options: Options) -> Roles | None:
    """A text and its label, unless there are numbers that could be inputs."""
    if len(columns) > _MOST_BESIDE_TEXT or options.shape is not None or options.schema:
        return None
    words = [c for c in columns if 2 * numbers_in(c.cells) < len(c.cells)]
    prose = [c for c in words if holds_prose(c.cells) and not REMARK.fullmatch(c.key)]
    texts = [c for c in words if c.key in TEXT_KEYS] or prose
    if picked is not None:
        texts = [c for c in words if c.key == key_of(picked)]
    if len(texts) != 1:
        return None
    rest = [c for c in columns if c not in texts and c not in _row_numbers(columns)]
    rest = [c for c in rest if c.heading or not texts[0].heading]
    named = [c for c in rest if c.key in TEXT_LABEL_KEYS]
    if options.labels not in (None, "none"):
        named = _asked_for(rest, options)
    elif not named and len(rest) == 1:
        named = [c for c in rest if c in words or len(set(c.cells)) < len(c.cells)]
    if picked is None and not set(rest) <= {*named, *words}:
        return None
    if options.labels == "none" or not (rest or options.labels):
        return Roles(texts, None)
    if len(named) != 1:
        raise InputError("it does not show which column labels its texts. Name it with --labels.")
    return Roles(texts, named[0])


def number_roles(columns: list[Column], picked: str | None, options: Options) -> Roles:
    """`picked` names the input columns, between commas. Without it, the rules find them."""
    file_name = _file_names(columns, options)
    if picked is not None:
        inputs = _pick(columns, picked)
        inputs = _models_inputs(inputs, options, must=False) or inputs
        named = [c for c in _asked_for(columns, options) if c not in inputs]
        if len(named) > 1 or (not named and options.labels not in (None, "none")):
            raise InputError("name one of the columns left unpicked with --labels.")
        return Roles(inputs, named[0] if named else None, file_name)

    if inputs := _models_inputs(
        columns, options, must=bool(options.schema and options.schema.texts)
    ):
        return _beside(inputs, columns, file_name, options)

    # A lone column of True and False may hold the labels. Several are dummies.
    if len(dummies := [c for c in columns if c.is_boolean]) > 1:
        for column in dummies:
            column.is_text, column.values = (
                False,
                [float(c.lower() == "true") for c in column.cells],
            )
    aside = {c: str(c) for c in _row_numbers(columns) + _remarks(columns, options)}
    inputs = [c for c in columns if c is not file_name and c not in aside]
    asked = _asked_for(inputs, options)
    for column in inputs:
        is_free = column not in asked and not set(column.cells) <= set(options.classes or ())
        if column.is_text and is_free and (column.holds_dates or column.holds_identifiers):
            aside[column] = f"{column} ({'dates' if column.holds_dates else 'identifiers'})"
    label = _find_label(columns, [c for c in inputs if c not in aside], options)
    inputs = [c for c in inputs if c not in aside and c is not label]
    numbers = [c for c in inputs if not c.is_text]
    if any(c.heading for c in columns) and _is_input(len(numbers), options):
        aside |= {c: str(c) for c in inputs if c.is_text}
        inputs = _in_pixel_order(numbers, options)
    if not inputs:
        raise InputError("it has no column of inputs.")
    return Roles(inputs, label, file_name, tuple(aside[c] for c in aside if c is not label))


def _models_inputs(columns: list[Column], options: Options, *, must: bool) -> list[Column]:
    """The columns that the model names, in its order, if they are all there.

    With `must`, a table that has only some of them is refused.
    """
    names = (options.schema.names if options.schema else None) or ()
    places = places_by_name([column.heading for column in columns], names)
    found = [columns[place] for place in places if place is not None]
    if must and 0 < len(found) < len(names):
        raise InputError(
            f"the model takes {names[places.index(None)]}, and not one column has that name "
            f"({listed(columns)}). Rename it, or pick the inputs in its order, as FILE:A,B,C."
        )
    return found if len(found) == len(names) else []


def _beside(
    inputs: list[Column], columns: list[Column], file_name: Column | None, options: Options
) -> Roles:
    """The roles of the columns that the model does not name."""
    file_name = None if file_name in inputs else file_name
    others = [c for c in columns if c not in inputs and c is not file_name]
    aside = _row_numbers(columns) + _remarks(columns, options)
    aside += [c for c in others if c.is_text and (c.holds_dates or c.holds_identifiers)]
    free = [c for c in others if c not in aside]
    named = _asked_for(free if options.labels in ("first", "last") else others, options)
    if options.labels is None and not named and len(free) == 1 and free[0].is_text:
        named = free
    if len(named) != 1 and options.labels != "none" and (named or free or options.labels):
        raise InputError(
            "it is not clear which column holds the labels. Give --labels none, or the name of a "
            f"column that the model does not take ({listed(named or free or others)})."
        )
    left_out = tuple(str(c) for c in others if c not in named)
    return Roles(inputs, named[0] if named else None, file_name, left_out)


def _asked_for(columns: list[Column], options: Options) -> list[Column]:
    """Those that `--labels` names, or without it those that are headed like labels."""
    if options.labels is None:
        return [c for c in columns if c.key in LABEL_KEYS]
    places = {"first": columns[:1], "last": columns[-1:], "none": []}
    return places.get(options.labels, [c for c in columns if c.key == key_of(options.labels)])


def _row_numbers(columns: list[Column]) -> list[Column]:
    if not any(c.heading for c in columns):
        return list(itertools.takewhile(lambda c: not any(c.cells), columns))
    index = columns[:1] if columns[0].heading in ("", "#") else []
    return index + [c for c in columns if ROW_NUMBER.fullmatch(c.key)]


def _remarks(columns: list[Column], options: Options) -> list[Column]:
    """The columns that are headed like remarks and hold text, unless that could be the labels."""
    asked = _asked_for(columns, options)
    remarks = [c for c in columns if REMARK.fullmatch(c.key) and c.is_text and c not in asked]
    if options.labels is not None or asked:
        return remarks
    return [c for c in remarks if len(set(c.cells)) == 1 or "" in c.cells]


def _file_names(columns: list[Column], options: Options) -> Column | None:
    """The column that names each input. At either end, one headed `name` may be the labels."""
    found = next((c for c in columns if c.key in _FILE_NAME), None)
    if found is None or found.key != "name" or holds_files(found.cells):
        return found
    if options.labels is not None:
        return None if options.labels == "last" and found is columns[-1] else found
    is_last = all(REMARK.fullmatch(c.key) for c in columns[found.place + 1 :])
    is_first = found.place == 0 and 2 * len(set(found.cells)) <= len(found.cells)
    is_free = found.is_text and not (_asked_for(columns, options) or found.holds_identifiers)
    return None if is_free and (is_first or is_last) else found


def _pick(columns: list[Column], picked: str) -> list[Column]:
    if not any(c.heading for c in columns):
        raise InputError("it has no header, so its columns cannot be picked by name.")
    inputs = []
    for name in picked.split(","):
        exact = [c for c in columns if c.heading == name.strip()]
        found = exact or [c for c in columns if c.key == key_of(name)]
        if len(found) != 1:
            count = len(found) or "no"
            raise InputError(f"it has {count} columns called {name!r} ({listed(columns)}).")
        inputs += found
    if len(set(inputs)) < len(inputs):
        raise InputError("a column is picked twice.")
    return inputs


def _is_input(width: int, options: Options) -> bool:
    return width == math.prod(options.shape) if options.shape else bool(square_shape(width))


def _are_named_features(columns: list[Column], options: Options) -> bool:
    """That they have the width of an image then says nothing."""
    headings = [c.heading for c in columns]
    return any(headings) and not options.shape and named_as(headings) == "features"


def _in_pixel_order(columns: list[Column], options: Options) -> list[Column]:
    """Undoes a shuffle of columns such as pixel0, pixel1 or 1x1, 1x2. Sorting by name makes one."""
    forms = {re.sub(r"[0-9]{1,9}", "#", c.heading.lower()) for c in columns}
    is_numbered = len(forms) == 1 and re.fullmatch(r"[^#]*#|#x#", forms.pop())
    if not is_numbered or len(options.shape or ()) == 1 or _are_named_features(columns, options):
        return columns
    return sorted(columns, key=lambda c: [int(n) for n in re.findall(r"[0-9]{1,9}", c.heading)])


def _find_label(columns: list[Column], free: list[Column], options: Options) -> Column | None:
    """Any of the `columns` may be named as the label. Only one of the `free` ends is guessed."""
    if not free or options.labels == "none":
        return None
    named = _asked_for(free if options.labels in ("first", "last") else columns, options)
    if options.labels is None and len(free) > 2 and any(c.key == "x" for c in columns):
        named = [c for c in named if c.key != "y"]  # Beside x, it is a coordinate.
    if len(named) == 1:
        return named[0]
    if options.labels is not None:
        raise InputError(f"--labels {options.labels} is neither a file nor the name of one column.")
    label, is_clear = (None, False) if named else _label_at_an_end(free, options)
    if not is_clear:
        raise InputError(
            "it is not clear which column holds the labels. Give --labels first, last, none or a "
            f"column's name ({listed(named or [free[0], free[-1]])})."
        )
    return label


def _label_at_an_end(free: list[Column], options: Options) -> tuple[Column | None, bool]:
    """The label that the values show, if any, and whether they leave no doubt."""
    first, last = free[0], free[-1]
    is_named = _are_named_features(free[1:-1], options)
    if _is_input(len(free), options) and not (is_named and (first.is_text or last.is_text)):
        # Labels and an image that has lost its last column are as wide as an image.
        is_like_labels = first.is_small and 2 * first.values.count(0) < len(first.values)
        is_corner = len(free) > 1 and set(free[1].values) == {0}
        return None, is_named or not (is_like_labels and is_corner)
    if first.is_text or last.is_text:
        label, end = (first, "first") if first.is_text else (last, "last")
        # Two rows with a word at the end of each are the smallest table of classes.
        is_long = len(label.cells) > (2 if end == "last" else 1)
        if len(set(label.cells)) == len(label.cells) and is_long and not options.classes:
            raise InputError(
                f"its {end} column differs in every row, so it could hold identifiers. If it "
                f"holds the labels, give --labels {end}; if not, --labels none or their column."
            )
        # Beside measurements, a last column of 0 and 1 is as likely to be the label.
        return label, not last.is_small or all(c.is_whole for c in free[1:-1])
    if _is_input(len(free) - 1, options) and not is_named:
        # A corner pixel is blank throughout, or bright, or a fraction.
        is_pixel = bool(first.values) and not (first.is_whole and 0 < max(first.values) < 100)
        return first, not (is_pixel and last.is_small)
    return None, not any(c.is_whole and min(c.values) >= 0 for c in (first, last))
