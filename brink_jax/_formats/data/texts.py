"""CSV files in which each input is a text."""

import csv
import itertools
import re
from collections.abc import Iterator

import numpy as np

from ..._base.errors import InputError
from ..._base.limits import MAX_BYTES
from .cells import DELIMITERS, Row, key_of, numbers_in
from .columns import LABEL_KEYS, REMARK, ROW_NUMBER
from .dataset import Options, Stored
from .labels import check_spelling

_TEXT_KEYS = {"text", "sentence", "message", "review", "tweet", "document", "sequence", "word"}
_LABEL_KEYS = LABEL_KEYS | {"language", "lang", "sentiment", "topic"}
_SAMPLE = 50
#: Titles and the like take no more lines than this.
_MOST_ABOVE = 10
#: A table with more columns is one of features.
_MOST_COLUMNS = 16


def read_texts(lines: list[str], picked: str | None, options: Options) -> Stored | None:
    """The texts and their labels, or None if this is a table of numbers."""
    above = _above_header(lines)
    lines = [""] * above + lines[above:]
    first = next((line for line in lines if line.strip()), "")
    delimiter = "\t" if "\t" in first else max(",;|", key=first.count)
    if first.count(delimiter) > 1000 or options.shape is not None:
        return None
    try:
        early = [cells for _, cells in itertools.islice(_rows(lines, delimiter, False), _SAMPLE)]
    except InputError:
        return None
    sample = [cells for cells in early[1:] if len(cells) == len(early[0]) <= _MOST_COLUMNS]
    if not sample or (found := _columns(early[0], sample, picked, options)) is None:
        return None
    text, label = found
    named = {*_TEXT_KEYS, *_LABEL_KEYS, key_of(picked or ""), key_of(options.labels or "")} - {""}
    has_header = not named.isdisjoint(map(key_of, early[0])) or not _is_prose([early[0][text]])

    texts, labels = [], []
    for line, cells in itertools.islice(_rows(lines, delimiter, True), has_header, None):
        if len(cells) != len(early[0]):
            raise InputError(
                f"line {line} has {len(cells)} values, but the first has {len(early[0])}. Put a "
                f"text that holds {DELIMITERS[delimiter]} in double quotes."
            )
        if has_header and cells == early[0]:  # Files that were joined repeat it.
            continue
        if not cells[text].strip():
            raise InputError(f"line {line} has no text.")
        texts.append(cells[text])
        labels += [] if label is None else [(line, cells[label].strip())]
    if 4 * len(texts) * (longest := max(map(len, texts))) > MAX_BYTES:
        raise InputError(f"its texts, of up to {longest:,} characters, would take too much memory.")
    if labels and options.classes is None:
        check_spelling(labels)
    rules = {"table": f"text in column {text + 1}, {'under a' if has_header else 'with no'} header"}
    rules["table"] += f" on line {above + 1}, above which nothing was read" * bool(above)
    rules["labels"] = "none" if label is None else f"column {label + 1}"
    y = np.array([name for _, name in labels], object) if labels else None
    return Stored(np.array(texts), y, rules=rules, settled=True)


def _above_header(lines: list[str]) -> int:
    """How many lines, such as titles, come before one that heads both a text and a label."""
    for number, line in enumerate(lines[:_MOST_ABOVE]):
        cells = re.split(r"[,;|\t]", line, maxsplit=_MOST_COLUMNS)[:_MOST_COLUMNS]
        keys = set(map(key_of, cells))
        if keys & _TEXT_KEYS and keys & _LABEL_KEYS and not any(_is_prose([c]) for c in cells):
            return number
    return 0


def _rows(lines: list[str], delimiter: str, strict: bool) -> Iterator[Row]:
    """Each row that is not blank. Between quotes, a text may span lines."""
    ended = (line + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"the quotes from line {start} on are not those of CSV: {error}."
        ) from None


def _columns(
    header: list[str], sample: list[list[str]], picked: str | None, options: Options
) -> tuple[int, int | None] | None:
    """The places of the text and of the label, unless there are numbers that could be inputs."""
    keys, columns = [key_of(cell) for cell in header], [list(c) for c in zip(*sample, strict=True)]
    words = [i for i, cells in enumerate(columns) if 2 * numbers_in(cells) < len(cells)]
    if picked is not None:
        texts = [i for i in words if keys[i] == key_of(picked)]
    else:
        prose = [i for i in words if _is_prose(columns[i]) and not REMARK.fullmatch(keys[i])]
        texts = [i for i in words if keys[i] in _TEXT_KEYS] or prose
    if len(texts) != 1:
        return None
    rest = [i for i, key in enumerate(keys) if i != texts[0] and not ROW_NUMBER.fullmatch(key)]
    rest = [i for i in rest if header[i].strip()]
    wanted = _LABEL_KEYS if options.labels in (None, "none") else {key_of(options.labels)}
    labels = [i for i in rest if keys[i] in wanted]
    if options.labels in ("first", "last"):
        labels = rest[:1] if options.labels == "first" else rest[-1:]
    elif not labels and len(rest) == 1 and options.labels in (None, "none"):
        labels = rest * (len(set(columns[rest[0]])) < len(sample) or rest[0] in words)
    if picked is None and not set(rest) <= {*labels, *words}:
        return None
    if options.labels == "none" or not (rest or options.labels):
        return texts[0], None
    if len(labels) != 1:
        raise InputError("it does not show which column labels its texts. Name it with --labels.")
    return texts[0], labels[0]


def _is_prose(cells: list[str]) -> bool:
    """Whether most cells differ, and have three words or more."""
    wordy = {cell for cell in cells if sum(word[0].isalpha() for word in cell.split()) >= 3}
    return 2 * len(wordy) > len(cells)
