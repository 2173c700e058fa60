"""Labels in a table of their own: a row for each file name, or for each input in order."""

from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from ..._base.errors import InputError
from .cells import as_digit, is_number, key_of
from .column_kinds import LABEL_KEYS, PANDAS_INDEX
from .dataset import Options, Stored
from .image_file import SUFFIXES
from .labels import check_spelling
from .table import Table

Columns = dict[int, list[str]]


def read_label_table(table: Table, name: str, stored: Stored, options: Options) -> None:
    """Gives `stored` its labels, from the table that messages call `name`."""
    keys = [key_of(cell) for cell in table.header or ()]
    columns = {i: [cell.strip() for cell in cells] for i, cells in enumerate(table.texts())}
    columns = {i: cells for i, cells in columns.items() if any(cells)}
    others = [i for i in columns if not (keys and PANDAS_INDEX.fullmatch(keys[i]))]
    if stored.names is None:
        if len(others) > 1:
            stored.y, stored.rules["labels"] = _tags([columns[i] for i in others]), f"from {name}"
            return
        labels, rows = columns[_label_column(others, keys)], list(range(len(table.lines)))
        known = labels
    else:
        files = _Files(stored.names)
        named = files.column_in(columns, keys)
        labels = columns[_label_column([i for i in others if i != named], keys)]
        rows = files.rows_in(columns[named], labels, table)
        # A first row that names no file, where no header was found, is the header.
        is_header = not (keys or 0 in rows or _is_image(columns[named][0]))
        known = labels[1:] if is_header else labels
    if options.classes is None and not options.regression:
        check_spelling(labels, table.place)
    stored.y = np.array(labels, object)[rows]
    stored.rules["labels"] = f"from {name}, {'by file name' if stored.names else 'in order'}"
    # A class that none of these inputs has still takes its place in the order.
    if set(known) != set(stored.y) and not any(map(is_number, known)):
        stored.classes = tuple(sorted(set(known)))


def _tags(columns: list[list[str]]) -> np.ndarray:
    digits = np.array([[*map(as_digit, cells)] for cells in columns]).T
    if not np.isin(digits, ("0", "1")).all():
        raise InputError("the inputs have no file names, so it needs one label in each row.")
    return digits.astype(int)


def _label_column(columns: list[int], keys: list[str]) -> int:
    candidates = [i for i in columns if keys and keys[i] in LABEL_KEYS] or columns
    if len(candidates) != 1:
        raise InputError("it is not clear which column holds the labels. Head that one `label`.")
    return candidates[0]


class _Files:
    """The inputs, by each way in which a row may name one: its path, its name or its stem."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._places: dict[str, set[int]] = {}
        for place, name in enumerate(names):
            path = _path(name)
            for key in (str(path), str(path.parent / path.stem), path.name, path.stem):
                self._places.setdefault(key, set()).add(place)

    def column_in(self, columns: Columns, keys: list[str]) -> int:
        """The column that names the inputs. The label 3, or the index 3, is not the file 3.png."""
        found = {
            i: len(set().union(*map(self._find, cells)))
            for i, cells in columns.items()
            if len(columns) > 1 and not (keys and keys[i] in LABEL_KEYS)
        }
        naming = [i for i, count in found.items() if count]
        whole = [i for i in naming if any(map(_is_image, columns[i]))]
        headed = [i for i in found if not (keys and PANDAS_INDEX.fullmatch(keys[i]))]
        # Where the files are named by pandas' index, the labels are the only other column.
        candidates = whole or [i for i in naming if i in headed or len(columns) == 2]
        if not candidates:
            name = self._names[0]
            raise InputError(
                f"none of its rows has a label beside an input's name, such as {name}."
            )
        best = [i for i in candidates if found[i] == max(map(found.__getitem__, candidates))]
        matches = [[*map(self._find, columns[i])] for i in best]
        if any(each != matches[0] for each in matches):
            raise InputError(
                f"both column {best[0] + 1} and column {best[1] + 1} could name the files. Give "
                "their whole names, or head the labels `label` and remove the other column."
            )
        return best[0]

    def rows_in(self, names: list[str], labels: list[str], table: Table) -> list[int]:
        """Each input's row."""
        rows: dict[int, int] = {}
        for row, name in enumerate(names):
            places = self._find(name)
            if len(places) > 1:
                raise InputError(f"{table.place(row)} names {name!r}, which several files are.")
            for place in places:
                if labels[first := rows.setdefault(place, row)] != labels[row]:
                    raise InputError(
                        f"{table.place(first)} and {table.place(row)} give {self._names[place]} "
                        "different labels."
                    )
        if missing := [name for place, name in enumerate(self._names) if place not in rows]:
            raise InputError(
                f"it has no row for {len(missing):,} of the inputs, such as {missing[0]}."
            )
        return [rows[place] for place in range(len(self._names))]

    def _find(self, cell: str) -> set[int]:
        """The inputs that a cell could mean. Its path may start above the folder that was read."""
        parts = _path(cell).parts
        tails = ("/".join(parts[i:]) for i in range(len(parts)))
        return next((self._places[tail] for tail in tails if tail in self._places), set())


def _is_image(name: str) -> bool:
    return _path(name).suffix.lower() in SUFFIXES


def _path(name: str) -> PurePosixPath:
    return PurePosixPath(name.strip().replace("\\", "/"))
