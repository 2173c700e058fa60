"""Delimited text as people save it: which lines are its rows. NumPy reads their values."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from ..._base.errors import InputError
from .cells import key_of, numbers_in
from .header import find_header, find_heading

MAX_COLUMNS = 1_000_000
#: How many rows decide the header and the columns' roles, unless they have too many cells.
SAMPLE_ROWS, _SAMPLE_CELLS = 200, 50_000
#: Of two that cut the lines equally well, the earlier is the less likely to be part of a cell.
_DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
#: It stands between a row's cells once their quotes are gone. No file that is read holds it.
_CUT = "\x01"
_OTHER_MARK = str.maketrans(",.", ".,")


class Delimited:
    """The rows below the header, without comments, blank rows and repeated headers."""

    def __init__(self, lines: list[str], headings: Collection[str], needed: str | None) -> None:
        if max(lines[0].count(mark) for mark in _DELIMITERS) > MAX_COLUMNS:
            raise InputError(f"line 1 has more than the limit of {MAX_COLUMNS:,} columns.")
        filled = (line for line in lines[:SAMPLE_ROWS] if line.strip() and line[:2] != "# ")
        telling = [line for line in filled if needed is None or needed in _words(line)]
        self.delimiter = _find_delimiter(telling[: 1 if needed else 30])
        self._dialect: dict[str, Any] = {"delimiter": self.delimiter, "skipinitialspace": True}
        if self._has_plain_quotes(lines):
            self._dialect["quoting"] = csv.QUOTE_NONE
        blank = f'{self.delimiter} \t"'
        rows = [(n, row) for n, row in self._rows(lines) if row.strip(blank) and row[:3] != "```"]
        head = self._head(row for _, row in rows)
        if not head:
            raise InputError("it holds no rows.")
        self._may_be_short = needed is not None
        self.header, start = find_heading(head, needed) if needed else find_header(head, headings)
        self._width = len(self.header or head[start])
        self._model = "the header" if self.header else f"line {rows[start][0]}"
        # Files that were joined repeat it.
        headers = {rows[i][1] for i in range(start) if head[i] == self.header}
        rows = [(n, row) for n, row in rows[start:] if row not in headers and self._is_row(n, row)]
        if not rows:
            raise InputError("it has a header but no rows.")
        self.lines = [n for n, _ in rows]
        padding = _CUT * self._width if self._may_be_short else ""
        self._cut = [self._cut_up(row) + padding for _, row in rows]
        sample = self._head(row for _, row in rows)
        self.sample = [cells + [""] * (self._width - len(cells)) for cells in sample]
        self.form = f"separated by {_DELIMITERS[self.delimiter]}, data from line {self.lines[0]}"

    def numbers(self, columns: list[int], decimal: str) -> np.ndarray:
        """Raises `ValueError` unless each cell is a plain number with that decimal mark."""
        rows = self._cut if decimal == "." else [row.translate(_OTHER_MARK) for row in self._cut]
        return np.loadtxt(rows, float, comments=None, delimiter=_CUT, usecols=columns, ndmin=2)

    def cells(self, columns: list[int]) -> np.ndarray:
        """As strings, with a row for each row."""
        rows = (row.split(_CUT, max(columns, default=0) + 1) for row in self._cut)
        return np.array([[cells[i] for i in columns] for cells in rows], object)

    def _is_plain(self, row: str) -> bool:
        """Whether each delimiter in it ends a cell, and no cell begins with a space."""
        return '"' not in row and row[0] != " " and self.delimiter + " " not in row

    def _cut_up(self, row: str) -> str:
        if not self._is_plain(row):
            return _CUT.join(next(csv.reader([row], **self._dialect)))
        return row.replace(self.delimiter, _CUT)

    def _rows(self, lines: list[str]) -> Iterator[tuple[int, str]]:
        """Each row with its line's number. Between quotes, a cell may span lines."""
        if not any(line.count('"') % 2 for line in lines if '"' in line):
            yield from enumerate(lines, 1)
            return
        reader, start = csv.reader(lines, **self._dialect), 0
        for _ in reader:
            yield start + 1, "\n".join(lines[start : reader.line_num])
            start = reader.line_num

    def _head(self, rows: Iterable[str]) -> list[list[str]]:
        """The cells of the first rows, without their empty last ones."""
        head: list[list[str]] = []
        for row in itertools.islice(rows, SAMPLE_ROWS):
            head.append(_trimmed(next(csv.reader([row], **self._dialect))))
            if len(head) > 2 and len(head) * len(head[-1]) > _SAMPLE_CELLS:
                break
        return head

    def _is_row(self, line: int, row: str) -> bool:
        """False for a comment. A row of another length is refused."""
        if row.count(self.delimiter) + 1 == self._width and self._is_plain(row) and row[0] != "#":
            return True
        try:
            cells = next(csv.reader([row], strict=True, **self._dialect))
        except csv.Error as error:
            raise InputError(f"the quotes from line {line} are not CSV's: {error}.") from None
        filled = len(_trimmed(cells))
        is_remark = filled != self._width and (filled == 1 or row[1:2] == " ")
        if row.startswith("#") and (is_remark or self._may_be_short):
            return False
        if filled <= self._width and (self._width <= len(cells) or self._may_be_short):
            return True
        is_cut = filled > self._width and 2 * numbers_in(cells) < filled
        raise InputError(
            f"line {line} (starting {cells[0].strip()[:30]!r}) has {filled:,} values, but "
            f"{self._model} has {self._width:,}."
            + (" Put a text that holds a separator in quotes." if is_cut else "")
        )

    def _has_plain_quotes(self, lines: list[str]) -> bool:
        """Whether tabs alone cut the lines alike, and some quotes are not those of CSV."""
        if self.delimiter != "\t" or len({line.count("\t") for line in lines if line}) > 1:
            return False
        try:
            for line in lines:
                if '"' in line:
                    next(csv.reader([line], strict=True, **self._dialect))
        except csv.Error:
            return True
        return False


def _words(line: str) -> list[str]:
    """What stands between any of the delimiters but spaces."""
    return [key_of(cell) for cell in re.split("[,;|\t]", line)]


def _trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end > 1 and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def _find_delimiter(sample: list[str]) -> str:
    """The one that cuts the first rows into numbers, or else into equally many cells.

    A decimal comma loses, since it leaves cells such as `5;0` that are not numbers.
    """
    scores: dict[str, tuple[float, float]] = {}
    for delimiter in _DELIMITERS:
        reader = csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(len(cells), cells[:50]) for cells in reader]
        except csv.Error:  # A wide row that this one does not cut is too long for a cell.
            continue
        lower = rows[len(rows) // 2 :]  # Titles stand in the upper half.
        widths = Counter(width for width, _ in lower if width > 1)
        if not widths or 2 * widths.total() < len(lower):
            continue
        cells = [cell for _, some in lower for cell in some if cell.strip()]
        numbers = numbers_in(cells) / max(len(cells), 1)
        alike = [width for width, _ in rows].count(widths.most_common(1)[0][0]) / len(rows)
        if numbers > 0.5:
            scores[delimiter] = (numbers, alike)
        elif alike > 0.5 and (delimiter != " " or (alike == 1 and not scores)):
            scores[delimiter] = (0, alike)
    return max(scores, key=scores.__getitem__, default=",")
