"""A table's rows as inputs and labels: rows of numbers, or texts."""

import unicodedata

import numpy as np

from ..._base.errors import InputError
from ..._base.limits import MAX_BYTES
from .cells import key_of, numbers_in
from .column_kinds import REMARK, ROW_NUMBER, TEXT_KEYS, TEXT_LABEL_KEYS, holds_prose
from .columns import find_columns
from .dataset import Options, Stored
from .labels import check_spelling
from .table import Table

_TOTALS = {"total", "totals", "grandtotal", "sum"}
#: A table with more columns is one of features.
_MOST_BESIDE_TEXT = 16


def read_samples(table: Table, picked: str | None, options: Options) -> Stored:
    """`picked` names the input columns, between commas."""
    if options.shape is None and (found := _text_columns(table, picked, options)):
        stored = _read_texts(table, *found)
    else:
        stored = _read_rows(table, picked, options)
    if stored.y is not None and options.classes is None and not options.regression:
        check_spelling(stored.y.tolist(), table.place)
    return stored


def _read_rows(table: Table, picked: str | None, options: Options) -> Stored:
    columns = find_columns(table.sample, table.header, picked, options)
    hint = "To leave a column out, name the others, as FILE:A,B,C." if columns.features else ""
    x, texts = table.read(columns.inputs, hint)
    for cell in set(texts.get(0, ())) - set(options.classes or ()):
        if key_of(cell) in _TOTALS and texts[0].count(cell) == 1:
            place = table.place(texts[0].index(cell))
            raise InputError(f"{place} is a row of totals, and not a sample. Remove it.")
    rules = {"table": ", ".join([table.form, *columns.told]), "labels": columns.why_label}
    if columns.left_out:
        rules["left_out"] = ", ".join(columns.left_out)
    return Stored(
        x,
        None if columns.label is None else _stripped(texts[columns.label]),
        names=None if columns.file_name is None else tuple(_stripped(texts[columns.file_name])),
        rules=rules,
        features=columns.features,
        named_as=columns.named_as,
    )


def _read_texts(table: Table, text: int, label: int | None) -> Stored:
    columns = table.texts()
    rules = {
        "table": f"{table.form}, text in column {text + 1}",
        "labels": "none" if label is None else f"column {label + 1}",
    }
    for row, cell in enumerate(columns[text]):
        if not cell.strip():
            raise InputError(f"{table.place(row)} has no text.")
    y = None if label is None else _stripped(columns[label])
    return Stored(text_array(columns[text]), y, rules=rules, settled=True)


def text_array(texts: list[str]) -> np.ndarray:
    """The texts with their accents composed. Each takes the room of the longest."""
    if 4 * len(texts) * (longest := max(map(len, texts), default=0)) > MAX_BYTES:
        raise InputError(f"its texts, of up to {longest:,} characters, would take too much memory.")
    return np.array([unicodedata.normalize("NFC", text) for text in texts])


def _stripped(cells: list[str]) -> np.ndarray:
    return np.array([cell.strip() for cell in cells], object)


def _text_columns(
    table: Table, picked: str | None, options: Options
) -> tuple[int, int | None] | None:
    """The places of the text and of the label, unless there are numbers that could be inputs."""
    if len(table.sample[0]) > _MOST_BESIDE_TEXT:
        return None
    columns = [list(cells) for cells in zip(*table.sample, strict=True)]
    header = table.header or ["?"] * len(columns)
    keys = [key_of(cell) for cell in header]
    words = [i for i, cells in enumerate(columns) if 2 * numbers_in(cells) < len(cells)]
    if picked is not None:
        texts = [i for i in words if keys[i] == key_of(picked)]
    else:
        prose = [i for i in words if holds_prose(columns[i]) and not REMARK.fullmatch(keys[i])]
        texts = [i for i in words if keys[i] in TEXT_KEYS] or prose
    if len(texts) != 1:
        return None
    rest = [i for i, key in enumerate(keys) if i != texts[0] and not ROW_NUMBER.fullmatch(key)]
    rest = [i for i in rest if header[i].strip()]
    wanted = TEXT_LABEL_KEYS if options.labels in (None, "none") else {key_of(options.labels)}
    labels = [i for i in rest if keys[i] in wanted]
    if options.labels in ("first", "last"):
        labels = rest[:1] if options.labels == "first" else rest[-1:]
    elif not labels and len(rest) == 1 and options.labels in (None, "none"):
        repeats = len(set(columns[rest[0]])) < len(table.sample)
        labels = rest if repeats or rest[0] in words else []
    if picked is None and not set(rest) <= {*labels, *words}:
        return None
    if options.labels == "none" or not (rest or options.labels):
        return texts[0], None
    if len(labels) != 1:
        raise InputError("it does not show which column labels its texts. Name it with --labels.")
    return texts[0], labels[0]
