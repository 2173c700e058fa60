"""Delimited text as people save it, cut into rows of cells and read as numbers."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..._base.errors import InputError
from ..._base.limits import allowance, read_whole
from ..._base.text import decode

MAX_COLUMNS = 1_000_000
DELIMITERS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas", " ": "spaces"}
MISSING = {"", "?", "-", "na", "n/a", "nan", "null", "#n/a"}

Row = tuple[int, list[str]]
"""A line's number, and its cells."""

#: The memory that a line takes while it is read, however short it is.
_LINE_BYTES = 256
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def read_lines(path: Path) -> list[str]:
    # Control-Z ends a file that DOS tools wrote.
    text = unicodedata.normalize("NFC", decode(_read_bytes(path)).removesuffix("\x1a"))
    if control := re.search("[\0-\x08\x0e-\x1f]", text):
        if line := text.count("\n", 0, control.start()):
            raise InputError(f"line {line + 1} holds the control character {control[0]!r}.")
        raise InputError(
            "it is not IDX, .npy, .npz, CSV, .mat, CIFAR-10's binary form or an image."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _read_bytes(path: Path) -> bytearray:
    data, stored = read_whole(path), path.stat().st_size
    lines, most = max(data.count(b"\n"), data.count(b"\r")), allowance(stored) // _LINE_BYTES
    if lines > most:
        raise InputError(
            f"it would decode to {lines:,} lines, and the limit for a file of {stored:,} bytes is "
            f"{most:,}."
        )
    return data


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def numbers_in(cells: list[str]) -> int:
    counts = Counter(cells).items()  # a row of pixels has few distinct cells
    return sum(n for cell, n in counts if is_number(cell.strip().replace("\N{MINUS SIGN}", "-")))


def value_of(cell: str) -> float:
    """The value of a cell that `numbers_in` counts."""
    return float(cell.replace("\N{MINUS SIGN}", "-").replace(",", "."))


def key_of(cell: str) -> str:
    """A heading, without its case and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", cell).casefold())


def find_delimiter(lines: list[str]) -> str:
    """The delimiter that cuts the first lines into the largest share of numbers.

    A decimal comma loses, since it leaves cells such as `5;0` that are not numbers.
    """
    sample = [line[:2_000] for line in lines[:200] if line.strip()][:30]

    def score(delimiter: str) -> tuple[float, bool]:
        cells = [cell.strip(" \t\"'") for line in sample for cell in line.split(delimiter)]
        cells = [cell for cell in cells if cell]
        # Weighed by length, so that the words of a title count for little.
        numeric = sum(len(cell) + 1 for cell in cells if is_number(cell))
        return numeric / sum(len(cell) + 1 for cell in cells or [""]), len(cells) > len(sample)

    return max(DELIMITERS, key=score)


def split_rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    """Each row's line number and cells, without blank rows, code fences and empty last cells."""
    for number, line in enumerate(lines, 1):
        if line.count(delimiter) > MAX_COLUMNS:
            raise InputError(f"line {number} has more than the limit of {MAX_COLUMNS:,} columns.")
        if line.startswith("```"):
            continue
        if '"' in line:
            (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        else:
            cells = line.split(None if delimiter == " " else delimiter)
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield number, cells


class Numbers:
    """Reads rows of numbers, and checks that the whole file means one thing by `,` and `.`."""

    def __init__(self, delimiter: str, hint: str) -> None:
        #: Ends the message on a cell that is no number.
        self._hint = hint
        #: The line and the cell in which each mark was first seen.
        self._seen: dict[str, tuple[int, str]] = {}
        #: The marks that cannot be thousands separators. Semicolons go with points that can.
        self._decimal = set() if delimiter == ";" else {"."}

    def read(self, line: int, cells: list[str], columns: list[int]) -> np.ndarray:
        """`columns` holds the place of each cell in its line, for messages."""
        joined = "".join(cells)
        for mark in ".,":
            if mark in joined and not (mark in self._seen and mark in self._decimal):
                marked = [cell.strip() for cell in cells if mark in cell]
                self._seen.setdefault(mark, (line, marked[0]))
                if not all(map(_COULD_BE_THOUSANDS.fullmatch, marked)):
                    self._decimal.add(mark)
        texts = cells if self.plain(joined) == joined else list(map(self.plain, cells))
        values = None if "_" in joined else _floats(texts)
        if values is not None:
            return values
        place = next(i for i, text in enumerate(texts) if "_" in text or _floats([text]) is None)
        cell = cells[place].strip()
        what = f"holds {cell[:40]!r}, which is not a finite number" if cell else "is empty"
        raise InputError(f"line {line}, column {columns[place] + 1} {what}. {self._hint}".strip())

    @staticmethod
    def plain(cell: str) -> str:
        """A number as Python writes it."""
        return cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")

    def finish(self) -> bool:
        """Whether the file has decimal commas."""
        found = [f"{cell!r} on line {line}" for line, cell in self._seen.values()]
        if len(found) == 2:
            raise InputError(
                f"it has both {found[0]} and {found[1]}. Save it with one decimal mark and no "
                "thousands separators."
            )
        if self._seen.keys() - self._decimal:
            raise InputError(
                f"{found[0]} could have decimals or a thousands separator. Save it with commas "
                "between values, decimal points and no thousands separators."
            )
        return "," in self._seen


def _floats(texts: list[str]) -> np.ndarray | None:
    try:
        with np.errstate(over="ignore"):
            values = np.fromiter(map(float, texts), np.float32, len(texts))
    except ValueError:
        return None
    return values if np.isfinite(values).all() else None
