"""Labels in a CSV file of their own: a row for each file name, or for each input in order."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from ..._base.errors import InputError
from .cells import DELIMITERS, Row, is_number, key_of, numbers_in, read_lines, split_rows
from .columns import LABEL_KEYS
from .dataset import Options, Stored
from .image_file import SUFFIXES
from .labels import check_spelling


def read_label_table(path: Path, stored: Stored, options: Options) -> None:
    """Gives `stored` its labels."""
    lines = read_lines(path)
    files = _Files(stored.names or ())
    readings = [_rows(lines, delimiter) for delimiter in DELIMITERS]
    scores = [files.best_column(rows) for rows in readings]
    best = max(range(len(scores)), key=lambda i: scores[i][0])
    if scores[best][0]:
        labels, everything = _by_name(readings[best], scores[best][1], files, path.name)
        stored.rules["labels"] = f"from {path.name}, by file name"
    else:
        labels = everything = _in_order(_rows(lines, ","), stored)
        stored.rules["labels"] = f"from {path.name}, in order"
    if options.classes is None:
        check_spelling(everything)
    stored.y = np.array([text for _, text in labels], object)
    # A class that none of these inputs has still takes its place in the order.
    names = {text for _, text in everything}
    if names != set(stored.y) and not any(map(is_number, names)):
        stored.classes = tuple(sorted(names))


class _Files:
    """The inputs, by each way in which a row may name one: its path, its name or its stem."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._places: dict[str, set[int]] = {}
        for place, name in enumerate(names):
            path = _path(name)
            for key in (str(path), str(path.parent / path.stem), path.name, path.stem):
                self._places.setdefault(key, set()).add(place)

    def find(self, cell: str) -> set[int]:
        """The inputs that a cell could mean. Its path may start above the folder that was read."""
        parts = _path(cell).parts
        tails = ("/".join(parts[i:]) for i in range(len(parts)))
        return next((self._places[tail] for tail in tails if tail in self._places), set())

    def best_column(self, rows: list[Row]) -> tuple[int, int]:
        """How many inputs the column that names most of them names, and its place."""
        named: dict[int, set[int]] = {}
        for _, cells in rows:
            for i, cell in enumerate(cells if len(cells) > 1 else ()):
                named.setdefault(i, set()).update(self.find(cell))
        heads = [cells for _, cells in rows if not LABEL_KEYS.isdisjoint(map(key_of, cells))][:1]
        for i, cell in enumerate(heads[0] if heads else ()):
            if key_of(cell) in LABEL_KEYS:  # The label 3 is not the file 3.png.
                named.pop(i, None)
        # Nor is a row's number, where another column has whole file names.
        whole = {i for _, cells in rows for i, cell in enumerate(cells) if _is_image(cell)}
        counts = [(len(found), i) for i, found in named.items() if i in whole or not whole]
        return max(counts, key=lambda item: item[0], default=(0, 0))


def _path(name: str) -> PurePosixPath:
    return PurePosixPath(name.strip().replace("\\", "/"))


def _is_image(name: str) -> bool:
    return _path(name).suffix.lower() in SUFFIXES


def _rows(lines: list[str], delimiter: str) -> list[Row]:
    rows = split_rows(lines, delimiter)
    return [(line, cells) for line, cells in rows if not cells[0].lstrip().startswith("# ")]


def _by_name(
    rows: list[Row], column: int, files: _Files, table: str
) -> tuple[list[tuple[int, str]], list[tuple[int, str]]]:
    """The line and the label for each input, and those of all the table's rows."""

    def name_in(cells: list[str]) -> str:
        return cells[column].strip() if column < len(cells) else ""

    start = next(i for i, (_, cells) in enumerate(rows) if files.find(name_in(cells)))
    width = max(len(cells) for _, cells in rows[start:])
    # Rows for other files may come first, and the header is then the first of the full width.
    full = [i for i, (_, cells) in enumerate(rows[:start]) if len(cells) == width]
    heads = [i for i in full if not LABEL_KEYS.isdisjoint(map(key_of, rows[i][1]))] or [
        i for i in full if not (numbers_in(rows[i][1]) or _is_image(name_in(rows[i][1])))
    ]
    header = rows[heads[0]][1] if heads else None
    start = heads[0] + 1 if heads else min([*full, start])
    label = _label_column(header, [cells for _, cells in rows[start:]], column, width)

    found: dict[int, tuple[int, str]] = {}
    everything = []
    for line, cells in rows[start:]:
        if cells == header:
            continue
        entry = line, cells[label].strip() if label < len(cells) else ""
        everything.append(entry)
        places = files.find(name_in(cells))
        if len(places) > 1:
            raise InputError(f"line {line} names {name_in(cells)!r}, which several files could be.")
        for place in places:
            if (first := found.setdefault(place, entry))[1] != entry[1]:
                raise InputError(
                    f"lines {first[0]} and {line} give {files.names[place]} different labels."
                )
    if missing := [name for place, name in enumerate(files.names) if place not in found]:
        raise InputError(f"it has no row for {len(missing):,} of the inputs, such as {missing[0]}.")
    return [found[place] for place in range(len(files.names))], everything


def _label_column(header: list[str] | None, rows: list[list[str]], names: int, width: int) -> int:
    others = [i for i in range(width) if i != names]
    others = [i for i in others if any(i < len(cells) and cells[i].strip() for cells in rows)]
    headed = [i for i in others if header and key_of(header[i]) in LABEL_KEYS]
    # pandas' index has no heading.
    candidates = headed or [i for i in others if not header or header[i].strip()]
    if len(candidates) != 1:
        raise InputError("it is not clear which column holds the labels. Head that one `label`.")
    return candidates[0]


def _in_order(rows: list[Row], stored: Stored) -> list[tuple[int, str]]:
    if stored.names is not None:
        raise InputError(
            f"none of its rows has a label beside the name of an input, such as {stored.names[0]}."
        )
    if any(len(cells) > 1 for _, cells in rows):
        raise InputError("the inputs have no file names, so it needs one label in each row.")
    labels = [(line, cells[0].strip()) for line, cells in rows]
    has_header = bool(labels) and (
        key_of(labels[0][1]) in LABEL_KEYS - {"y"}
        or (len(labels) > 1 and not is_number(labels[0][1]) and is_number(labels[1][1]))
    )
    return labels[has_header:]
